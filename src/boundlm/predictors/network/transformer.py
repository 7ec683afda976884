"""The from-scratch transformer, with every weight drawn from a seed."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from boundlm.corpus.seeded import WEIGHTS, Stream
from boundlm.predictors.network.backbone import Backbone, Site
from boundlm.predictors.network.blocks import Block
from boundlm.predictors.network.specs import MAX_WEIGHTS, Architecture, Role
from boundlm.support.errors import InputError

_ROLES: dict[str, Role] = {
    "tokens": "embedding",
    "positions": "embedding",
    "query": "query",
    "key": "key",
    "value": "value",
    "attended": "attention",
    "expand": "mlp",
    "contract": "mlp",
    "head": "head",
}


def _shift(x: Tensor, block: Block | None) -> Tensor:
    """Take a quarter of the channels from one token back and a quarter from two back."""
    quarter, length = x.shape[-1] // 4, x.shape[1]
    one, two = x[..., :quarter], x[..., quarter : 2 * quarter]
    if block is None:
        parts = [functional.pad(y, (0, 0, n, 0))[:, :length] for y, n in ((one, 1), (two, 2))]
    else:
        parts = [block.looking_back(y[0], n)[None] for y, n in ((one, 1), (two, 2))]
    return torch.cat([*parts, x[..., 2 * quarter :]], dim=-1)


def _rotate(x: Tensor, turns: Tensor) -> Tensor:
    cosines, sines = turns
    return x * cosines + x.roll(x.shape[-1] // 2, -1) * sines


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width, bias=False)
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.attended = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.LayerNorm(width, bias=False)
        self.expand = nn.Linear(width, 4 * width, bias=False)
        self.contract = nn.Linear(4 * width, width, bias=False)

    def forward(self, x: Tensor, turns: Tensor | None, block: Block | None) -> Tensor:
        normed = self.attention_norm(x)
        if turns is not None:
            normed = _shift(normed, block)
        query, key, value = (
            layer(normed).unflatten(-1, (self.heads, -1))
            for layer in (self.query, self.key, self.value)
        )  # [windows, length, heads, head width]
        if turns is not None:
            query, key = _rotate(query, turns).to(value), _rotate(key, turns).to(value)
        if block is None:
            query, key, value = (y.transpose(1, 2) for y in (query, key, value))
            attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
            attended = attended.transpose(1, 2)
        else:
            attended = block.attend(query[0], key[0], value[0], None, None)[None]
        x = x + self.attended(attended.flatten(2))
        return x + self.contract(functional.gelu(self.expand(self.mlp_norm(x))))


class _Layers(nn.Module):
    def __init__(self, shape: Architecture, vocabulary: int, context: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, shape.width)
        if shape.style == "gpt2":
            self.positions = nn.Embedding(context, shape.width)
        self.blocks = nn.ModuleList(_Layer(shape.width, shape.heads) for _ in range(shape.layers))
        self.norm = nn.LayerNorm(shape.width, bias=False)
        self.head = nn.Linear(shape.width, vocabulary, bias=False)


def _empty_layers(shape: Architecture, vocabulary: int, context: int) -> _Layers:
    if shape.weights(vocabulary, context) > MAX_WEIGHTS:
        raise InputError(f"The network would have more than {MAX_WEIGHTS:,} weights.")
    with torch.device("meta"):
        return _Layers(shape, vocabulary, context)


def _sites(layers: _Layers) -> list[Site]:
    return [
        Site(name, (_ROLES.get(name.split(".")[-2], "vector"),), tuple(weight.shape))
        for name, weight in layers.named_parameters()
    ]


def scratch_sites(shape: Architecture, vocabulary: int, context: int) -> list[Site]:
    """A `Transformer`'s sites, without the work of drawing its weights."""
    return _sites(_empty_layers(shape, vocabulary, context))


class Transformer(Backbone):
    model: _Layers
    turns: Tensor | None

    def __init__(self, shape: Architecture, vocabulary: int, context: int, seed: int) -> None:
        super().__init__()
        self.shape, self.longest_context = shape, context
        self.model = _empty_layers(shape, vocabulary, context)
        self.sites = _sites(self.model)
        self.head = self.sites[-1]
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
        if site.roles == ("head",):
            return torch.zeros(site.shape, dtype=torch.float32)
        if self.shape.style == "rotary":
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

    def forward(self, ids: Tensor, block: Block | None = None) -> Tensor:
        x, turns = self.model.tokens(ids), None
        positions = slice(ids.shape[1]) if block is None else block.positions[0]
        if self.turns is None:
            x = x + self.model.positions.weight[positions]
        else:
            turns = self.turns[:, positions, None]
        for layer in self.model.blocks:
            x = layer(x, turns, block)
        return self.model.norm(x)
