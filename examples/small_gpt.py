"""Certify a GPT of your own, on the first 32 bytes of dictionary entries that have so many."""

import math
import sys
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn

import boundlm

count, steps = map(int, sys.argv[1:] or (50_000, 1000))  # Of entries, and of training.
END, CONTEXT, WIDTH, ALPHA = 256, 32, 32, 0.05


class GPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(257, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.block = nn.TransformerEncoderLayer(WIDTH, 2, 64, 0, batch_first=True, norm_first=True)
        self.head = nn.Linear(WIDTH, 257)

    def forward(self, ids: Tensor) -> Tensor:
        """Each entry's bits per byte. Smoothing keeps that below log2(257 / ALPHA)."""
        x = self.tokens(nn.functional.pad(ids[:, :-1], (1, 0), value=END)) + self.places.weight
        x = self.block(x, nn.Transformer.generate_square_subsequent_mask(CONTEXT), is_causal=True)
        chance = self.head(x).softmax(-1).gather(-1, ids[..., None])[..., 0]
        return -((1 - ALPHA) * chance + ALPHA / 257).log2().mean(1)


with TemporaryDirectory() as store:
    boundlm.prepare("demo", store)  # The bundled corpus, as bytes.
    ids, ends = np.fromfile(f"{store}/ids.bin", "<u2"), np.fromfile(f"{store}/offsets.bin", "<i8")
starts = np.random.default_rng(0).permutation(ends[:-1][np.diff(ends) >= CONTEXT])[:count]
entries = torch.tensor(ids[starts[:, None] + np.arange(CONTEXT)]).long()

torch.manual_seed(0)  # The start is fixed without the entries.
wrapped = boundlm.sublora(module := GPT(), rank=4, dimension=1000, seed=0)
optimiser = torch.optim.Adam(wrapped.parameters(), lr=0.03)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
for batch in torch.randint(len(entries), (steps, 32)):
    optimiser.zero_grad()
    wrapped(entries[batch]).mean().backward()
    optimiser.step()
    schedule.step()

model = boundlm.decode(data := boundlm.encode(wrapped), module)
with torch.no_grad():
    losses = torch.cat([model(batch) for batch in entries.split(256)])
high = math.log2(257 / ALPHA) + 1e-5  # With room for rounding.
result = boundlm.certify_scores(losses, high=high, bits=8 * len(data))
print(f"{result}\n\nBits per byte, for a model of {len(data)} bytes. Guessing costs 8.006.")
