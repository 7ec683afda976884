"""Transformers from scratch: their weights follow from a seed and, if they copy, the tokenizer."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from boundlm.corpus.seeded import WEIGHTS, Stream
from boundlm.predictors.network.backbone import Backbone, Site
from boundlm.predictors.network.blocks import Block
from boundlm.predictors.network.layers import COPIER_START, Copier, Layer, earlier
from boundlm.predictors.network.specs import MAX_WEIGHTS, Architecture, Role
from boundlm.predictors.ngram.alphabet import Alphabet
from boundlm.support.errors import InputError

_ROLES: dict[str, Role] = {
    "tokens": "embedding",
    "positions": "embedding",
    "query": "query",
    "key": "key",
    "value": "value",
    "attended": "attention",
    "controls": "attention",
    "expand": "mlp",
    "contract": "mlp",
    "readout": "head",
    "head": "head",
}
_COMMON = 4096
"""A copying network learns embeddings for so many first ids. Few later ones would repay theirs."""
_ZIPF_OFFSET = 16
_SILENT = ("tokens", "attended", "contract", "copier.query", "controls")


class _Layers(nn.Module):
    def __init__(self, shape: Architecture, vocabulary: int, context: int) -> None:
        super().__init__()
        width, copies = shape.width, shape.style == "copying"
        size = (min(vocabulary, _COMMON), width // 2) if copies else (vocabulary, width)
        self.tokens = nn.Embedding(*size)
        if shape.style == "gpt2":
            self.positions = nn.Embedding(context, width)
        self.blocks = nn.ModuleList(Layer(width, shape.heads) for _ in range(shape.layers))
        self.norm = nn.LayerNorm(width, bias=False)
        if copies:
            self.copier, self.readout = Copier(width), nn.Linear(width, width // 2)
        self.head = nn.Linear(width * (1 + copies), vocabulary, bias=copies)


def _empty_layers(shape: Architecture, vocabulary: int, context: int) -> tuple[_Layers, list[Site]]:
    if shape.weights(vocabulary, context) > MAX_WEIGHTS:
        raise InputError(f"The network would have more than {MAX_WEIGHTS:,} weights.")
    with torch.device("meta"):
        layers, sites = _Layers(shape, vocabulary, context), []
    for name, weight in layers.named_parameters():
        role = _ROLES[name.split(".")[-2]] if weight.ndim > 1 else "vector"
        has_corner = shape.style == "copying" and name == "head.weight"
        corner = tuple(layers.tokens.weight.shape) if has_corner else None
        sites.append(Site(name, (role,), tuple(weight.shape), corner=corner))
    return layers, sites


def scratch_sites(shape: Architecture, vocabulary: int, context: int) -> list[Site]:
    """A `Transformer`'s sites, without the work of drawing its weights."""
    return _empty_layers(shape, vocabulary, context)[1]


class Transformer(Backbone):
    model: _Layers
    turns: Tensor | None

    def __init__(self, shape: Architecture, vocabulary: int, context: int, seed: int) -> None:
        super().__init__()
        self.shape, self.longest_context = shape, context
        self.model, self.sites = _empty_layers(shape, vocabulary, context)
        self.head = next(site for site in self.sites if site.name == "head.weight")
        self.tied_to = self.sites[0] if shape.style == "gpt2" else None
        weights = {
            site.name: self._draw(site, Stream(seed, WEIGHTS + index))
            for index, site in enumerate(self.sites)
        }
        self.model.load_state_dict(weights, assign=True)
        if self.tied_to:
            self.model.head.weight = self.model.tokens.weight
        self.register_buffer("turns", None if self.tied_to else self._turns(context))
        self.requires_grad_(False).eval()

    def _draw(self, site: Site, stream: Stream) -> Tensor:
        if site.roles == ("vector",):
            return torch.ones(site.shape, dtype=torch.float32)
        if site == self.head and self.shape.style != "copying":
            return torch.zeros(site.shape, dtype=torch.float32)
        if self.shape.style != "gpt2":
            scale = 1.0 if site.roles == ("embedding",) else site.shape[1] ** -0.5
        elif site.name.endswith(("attended.weight", "contract.weight")):
            scale = 0.02 / math.sqrt(2 * self.shape.layers)
        else:
            scale = 0.02
        return torch.from_numpy(stream.normal(*site.shape)).mul_(scale)

    def _turns(self, context: int) -> Tensor:
        """Cosines and signed sines: [2, context, head width]."""
        half = self.shape.width // self.shape.heads // 2
        rates = 1000.0 ** (-torch.arange(half, dtype=torch.float64) / half)
        angles = torch.arange(context)[:, None] * rates
        sines = torch.cat([-angles.sin(), angles.sin()], dim=1)
        return torch.stack([angles.cos().repeat(1, 2), sines]).float()

    def _layers(self, x: Tensor, block: Block | None) -> Tensor:
        positions, turns = slice(x.shape[1]) if block is None else block.positions[0], None
        if self.turns is None:
            x = x + self.model.positions.weight[positions]
        else:
            turns = self.turns[:, positions, None]
        for layer in self.model.blocks:
            x = layer(x, turns, block)
        return self.model.norm(x)

    def forward(self, ids: Tensor, block: Block | None = None) -> Tensor:
        return self._layers(self.model.tokens(ids), block)


class CopyingTransformer(Transformer):
    """It starts from Zipf's law over the ids, and lifts the tokens that its context suggests.

    Its embeddings are the head's rows as they start: a token's rank, its shape, and a random code.
    """

    embeddings: Tensor
    stacks = True

    def __init__(
        self, shape: Architecture, vocabulary: int, context: int, seed: int, alphabet: Alphabet
    ) -> None:
        super().__init__(shape, vocabulary, context, seed)
        model, half = self.model, shape.width // 2
        logs = torch.arange(vocabulary, dtype=torch.float64).add(_ZIPF_OFFSET).log()
        traits, codes = model.head.weight.tensor_split([half], 1)
        # A common token needs less of a lift, and is then less disturbed by other tokens' codes.
        sizes = (logs / logs[-1] / codes.shape[1] ** 0.5)[:, None]
        codes.copy_(torch.where(codes < 0, -sizes, sizes))
        shapes = alphabet.shape_of[alphabet.symbol_of]
        traits.zero_()[np.arange(vocabulary), 1 + shapes % (half - 1)] = 1
        traits[:, 0] = 1 + (logs - logs[-1]) / 4
        model.head.bias.copy_(logs[-1] - logs)
        model.copier.controls.bias.copy_(torch.tensor(COPIER_START).flatten())
        # The readout's other rows stay random: with the head's zeros too, neither could move.
        model.readout.weight[: 1 + alphabet.shapes] = model.readout.bias[:] = 0
        for site in self.sites:
            if site.name.removesuffix(".weight").endswith(_SILENT):
                self.parameter(site).zero_()
        self.register_buffer("embeddings", model.head.weight.data)

    def forward(self, ids: Tensor, block: Block | None = None) -> Tensor:
        model, (common, half) = self.model, self.model.tokens.weight.shape
        traits, codes = self.embeddings[ids].tensor_split([half], -1)
        own = traits + model.tokens(ids % common) * (ids < common)[..., None]
        x = self._layers(torch.cat([earlier(own, 1, block), own], -1), block)
        places = (
            torch.arange(ids.shape[1], device=ids.device) if block is None else block.positions[0]
        )
        return torch.cat([model.readout(x), model.copier(x, codes, places, block)], -1)
