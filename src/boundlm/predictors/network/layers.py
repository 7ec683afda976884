"""The layers of a transformer from scratch. Without a block, they read [windows, length, ...]."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from boundlm.predictors.network.blocks import Block

COPIER_START = (
    # Matches of the last four tokens; sink; recency; salience; the value's gain; the output's.
    (0.0, -1.0, -2.0, -2.0, 3.0, -7.0, 0.0, 0.0, 4.0),
    (3.5, 0.0, -1.0, -1.0, -0.5, -8.0, 0.0, 0.0, 2.5),
    (3.0, 2.0, 1.0, 0.0, 7.0, -7.0, 0.0, 0.0, 1.5),
)
"""One head for the tokens so far, and induction heads for matches of one token and of two."""
_LARGEST_CONTROL = 16


def earlier(x: Tensor, steps: int, block: Block | None) -> Tensor:
    """From so many tokens back, and zeros before the window's start."""
    if block is None:
        return functional.pad(x, (0, 0, steps, 0))[:, : x.shape[1]]
    return block.looking_back(x[0], steps)[None]


def _attend(
    query: Tensor, key: Tensor, value: Tensor, block: Block | None, scale: float | None = None
) -> Tensor:
    """[windows, length, heads, head width] each."""
    if block is not None:
        return block.attend(query[0], key[0], value[0], scale, None)[None]
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    found = functional.scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale)
    return found.transpose(1, 2)


def _rotate(x: Tensor, turns: Tensor) -> Tensor:
    cosines, sines = turns
    return x * cosines + x.roll(x.shape[-1] // 2, -1) * sines


class Layer(nn.Module):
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
        normed, quarter = self.attention_norm(x), x.shape[-1] // 4
        if turns is not None:
            one, two, rest = normed.tensor_split([quarter, 2 * quarter], -1)
            normed = torch.cat([earlier(one, 1, block), earlier(two, 2, block), rest], -1)
        query, key, value = (
            layer(normed).unflatten(-1, (self.heads, -1))
            for layer in (self.query, self.key, self.value)
        )
        if turns is not None:
            query, key = _rotate(query, turns).to(value), _rotate(key, turns).to(value)
        x = x + self.attended(_attend(query, key, value, block).flatten(2))
        return x + self.contract(functional.gelu(self.expand(self.mlp_norm(x))))


class Copier(nn.Module):
    """Gated attention whose values are the tokens' codes. A key holds the signs of earlier ones."""

    def __init__(self, width: int) -> None:
        super().__init__()
        heads, quarter = len(COPIER_START), width // 4
        self.parts = [2 * quarter, quarter, quarter, quarter - 3]
        self.query = nn.Linear(width, heads * quarter, bias=False)
        self.key = nn.Linear(width, heads * quarter, bias=False)
        self.controls = nn.Linear(width, heads * len(COPIER_START[0]))

    def forward(self, x: Tensor, codes: Tensor, places: Tensor, block: Block | None) -> Tensor:
        query, key, controls = (
            layer(x).unflatten(-1, (len(COPIER_START), -1)).float()
            for layer in (self.query, self.key, self.controls)
        )
        controls = controls.clamp(max=_LARGEST_CONTROL)
        *matches, sink, recency, salience, gain, gate = controls.split(1, -1)
        signs = codes.sign()[..., : sum(self.parts)].split(self.parts, -1)
        lately = torch.cat([earlier(y, back, block) for back, y in enumerate(signs)], -1)
        parts = zip(lately[:, :, None].split(self.parts, -1), matches, strict=True)
        sought = [y * (match.exp() / y.shape[-1]) for y, match in parts]
        before = earlier(lately, 1, block)[:, :, None].expand(*key.shape[:-1], -1)
        # The window's first place has no value, so a head that finds no match can rest there.
        places, slope = places[:, None, None].expand_as(sink).float(), recency.exp()
        rest, is_first = sink + matches[0].exp() + slope * places, (places == 0).float()
        learned, ones = query / key.shape[-1] ** 0.5, torch.ones_like(sink)
        query = torch.cat([*sought, learned, rest, slope, ones], -1)
        key = torch.cat([before, key, is_first, places, salience], -1)
        value = codes[:, :, None] * (gain.exp() * (1 - is_first))
        return (_attend(query, key, value, block, 1.0) * gate.exp()).sum(2)
