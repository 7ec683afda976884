"""From one vector to the trainable weights of a user's module."""

import json
from binascii import crc_hqx
from collections import defaultdict
from collections.abc import Iterable, Iterator
from copy import deepcopy
from types import CellType, FunctionType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from boundlm.predictors.network.backbone import Site, dense
from boundlm.predictors.network.layout import Layout, factor_sizes
from boundlm.predictors.network.specs import Parameterisation
from boundlm.support.errors import InputError

_SIGNS_CHECKED = 32


def copy_of(module: Any) -> nn.Module:
    """The user's own stays as it is, for it is the start."""
    if not isinstance(module, nn.Module):
        raise InputError(f"`module` must be a torch.nn.Module, not a {type(module).__name__}.")
    for name, part in module.named_modules(prefix="module"):
        if isinstance(vars(part).get("subspace"), Subspace):
            raise InputError(f"`{name}` is wrapped already. Give the module as it was before.")
        if isinstance(part, nn.modules.batchnorm._BatchNorm) and not part.track_running_stats:
            raise InputError(
                f"`{name}` makes an example's score depend on the rest of its batch. "
                "Set track_running_stats=True, or use GroupNorm."
            )
    for name, x in module.named_parameters():
        if nn.parameter.is_lazy(x) or x.is_meta:
            raise InputError(f"`{name}` has no values yet. Load them, or run a lazy module once.")
        if x.requires_grad and (x.is_complex() or x.layout != torch.strided):
            raise InputError(f"`{name}` is complex or sparse. Freeze it, or make it dense reals.")
    copies: dict[int, Any] = {}
    try:
        copy = deepcopy(module, copies)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"The module must allow copy.deepcopy, which says: {error}") from None
    # `deepcopy` shares functions, so a lambda over a layer would still call the original.
    for attributes in map(vars, copy.modules()):
        for name, f in attributes.items():
            if isinstance(f, FunctionType) and f.__closure__:
                held = [cell.cell_contents for cell in f.__closure__]
                cells = tuple(CellType(copies.get(id(x), x)) for x in held)
                attributes[name] = FunctionType(
                    f.__code__, f.__globals__, None, f.__defaults__, cells
                )
                attributes[name].__kwdefaults__ = f.__kwdefaults__
    return copy


def places_of(module: nn.Module) -> dict[Tensor, list[tuple[nn.Module, str]]]:
    """Each trainable weight, with its owner and its name there. A tied one has several."""
    places: dict[Tensor, list[tuple[nn.Module, str]]] = defaultdict(list)
    for owner in module.modules():
        for name, x in owner._parameters.items():
            if x is not None and x.requires_grad and x.numel():
                places[x].append((owner, name))
    if not places:
        raise InputError("The module has nothing to train: no parameter has requires_grad.")
    return places


class Subspace:
    """A `rank` or `dimension` of 0 stands for none, as does one that would save no numbers."""

    def __init__(self, module: nn.Module, rank: int, dimension: int, seed: int) -> None:
        if seed >> 32:
            raise InputError("`seed` must be below 2**32.")
        self._sites, self._padding = list[Site](), list[int | None]()
        for index, (weight, ((owner, _), *ties)) in enumerate(places_of(module).items()):
            size, rows = weight.numel(), len(torch.atleast_1d(weight.squeeze()))
            is_factored = 0 < rank * (rows + size // rows) < size
            shape = (rows, size // rows) if is_factored else (size,)
            self._sites.append(Site(str(index), ("mlp",), shape))
            is_table = isinstance(owner, nn.Embedding | nn.EmbeddingBag) and not ties
            self._padding.append(vars(owner)["padding_idx"] if is_table else None)
        self.rank, self.seed = rank * any(len(x.shape) == 2 for x in self._sites), seed
        fields = {"structure": "lora", "rank": self.rank or 1, "roles": ["mlp"]}
        form = Parameterisation.checked(fields, "sublora")
        count = sum(factor_sizes(self._sites, form))
        self.dimension = dimension if dimension < count else 0
        self.size, self._form = self.dimension or count, form.changed(dimension=self.dimension)
        self._layouts: dict[torch.device, Layout] = {}
        # Signs, as the same seed gives other last digits on another processor.
        saved = [x for x in module.state_dict().values() if type(x) is Tensor]
        floats = [x for x in saved if x.is_floating_point() and x.layout == torch.strided]
        signs = [(x.shape, (x.flatten()[:_SIGNS_CHECKED].float() > 0).tolist()) for x in floats]
        self.check = crc_hqx(json.dumps([[x.shape for x in self._sites], signs]).encode(), 0xFFFF)

    def weights(self, vector: Tensor, starts: Iterable[Tensor]) -> Iterator[Tensor]:
        if vector.device not in self._layouts:
            backbone: Any = SimpleNamespace(sites=self._sites, device=vector.device)
            with torch.inference_mode(False):  # Training may follow.
                self._layouts[vector.device] = Layout(backbone, self._form, self.seed)
        layout = self._layouts[vector.device]
        changes = layout.changes(vector.split(layout.sizes)).values()
        for start, factors, padding in zip(starts, changes, self._padding, strict=True):
            change = dense(factors).view(start.shape)
            if padding is not None:
                change = change.index_fill(0, torch.tensor(padding, device=change.device), 0)
            yield (start.detach().to(change.device) + change).to(start)
