"""From windows of tokens to what the head reads at each of their places."""

import math
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import partial
from itertools import chain, pairwise

import numpy as np
import torch
from torch import Tensor, nn

from boundlm.corpus.batches import Ints, ranges
from boundlm.predictors.network.backbone import Backbone, Site
from boundlm.predictors.network.blocks import Block, bands
from boundlm.predictors.network.product import Product, noise

_MOST_ROWS = 2048


def _copy(
    backbone: Backbone, weight: Callable[[Site], Tensor], depth: int | None = None
) -> Backbone:
    """Its first `depth` layers, with other weights. Many threads may run a copy at once."""
    shared = {id(x): x for x in chain(backbone.parameters(), backbone.buffers())}
    copy = deepcopy(backbone, {**shared, id(backbone.prepared): {}})
    for layers in [x for x in copy.modules() if depth and isinstance(x, nn.ModuleList)]:
        del layers[depth:]
    modules = dict(copy.model.named_modules())
    # Matrices come last: each is then changed and laid out in one go, with its bias at hand.
    for site in sorted(backbone.sites, key=lambda site: len(site.shape)):
        path, _, name = site.name.rpartition(".")
        if path not in modules or (backbone.is_enforced and site == backbone.head):
            continue
        if backbone.is_enforced and site.roles[0] not in ("vector", "embedding", "head"):
            matrix = weight(site).T if site.transposed else weight(site)
            copy.model.set_submodule(path, Product(matrix, modules[path].bias))
        else:
            setattr(modules[path], name, nn.Parameter(weight(site), requires_grad=False))
    if backbone.is_enforced:
        copy.attend_in_blocks()
        _fuse_gelus(modules.values())
    return copy


def _fuse_gelus(layers: Iterable[nn.Module]) -> None:
    """In the MLPs of GPT-2 and Pythia. On its own, torch's GELU takes a twentieth of the time."""
    for layer in layers:
        first = getattr(layer, "c_fc", None) or getattr(layer, "dense_h_to_4h", None)
        if isinstance(first, Product) and isinstance(layer.act, nn.GELU):
            first.gelu, layer.act = layer.act.approximate, nn.Identity()


def _block_rows(backbone: Backbone) -> int:
    """On a CPU, about as many as keep a layer's activations in a core's cache."""
    if backbone.device.type != "cpu":
        return 4096
    return min(_MOST_ROWS, max(256, (1 << 17) >> (backbone.head.shape[1] - 1).bit_length()))


def _in_blocks(copy: Backbone, ids: Ints, lengths: Ints, packed: bool) -> Tensor:
    """Unless `packed`, each window starts a block, so a token's row follows from its position."""
    rows, positions = _block_rows(copy), ranges(np.zeros_like(lengths), lengths)
    cuts = range(0, len(ids), rows) if packed else np.flatnonzero(positions % rows == 0)
    block, features = None, []
    for start, end in pairwise([*cuts, len(ids)]):
        block = Block(positions[start:end], rows, copy.device, block)
        features.append(copy(block.padded(ids[start:end])[None], block)[0, : end - start])
        block.check()
    return torch.cat(features)


def _slots_agree(backbone: Backbone) -> bool:
    """Whether this machine's kernels give a token the same bits wherever in a block it lies.

    The test uses noise for weights: a file's own could be made to hide a difference.
    """

    def weight(site: Site) -> Tensor:
        shape = backbone.parameter(site).shape
        return noise(shape, 1 / math.sqrt(site.shape[1]) if site.shape[1:] else 1, backbone.device)

    copy, rows = _copy(backbone, weight, depth=1), _block_rows(backbone)
    counts = [(rows, 1)]
    counts += [(2 * slots, high) for _, high, slots in bands(rows, backbone.longest_context)]
    lengths = np.concatenate([np.full(*pair) for pair in counts if pair[0] > 2])
    lengths = np.minimum(lengths, backbone.longest_context)
    positions = ranges(np.zeros_like(lengths), lengths)
    ids = positions % backbone.sites[0].shape[0]
    features = _in_blocks(copy, ids, lengths, packed=True)
    last = features[-int(lengths[-1]) :]
    # A configuration that flattens every row, as a huge epsilon does, would pass unseen.
    return len(last.unique(dim=0)) == len(last) and torch.equal(features, last[positions])


class Body:
    def __init__(self, backbone: Backbone, weight: Callable[[Site], Tensor]) -> None:
        test = partial(_slots_agree, backbone)
        self.is_packed = backbone.is_enforced and backbone.passes("body", test)
        self._copy = _copy(backbone, weight)

    def read(self, ids: Ints, lengths: Ints) -> Tensor:
        """[tokens, width], for windows of the given lengths that lie end to end in `ids`."""
        if self._copy.is_enforced:
            return _in_blocks(self._copy, ids, lengths, self.is_packed)
        # Alone, a window cannot depend on the batch, whatever the model does with it.
        windows = torch.from_numpy(ids).to(self._copy.device).split(lengths.tolist())
        return torch.cat([self._copy(window[None])[0] for window in windows])
