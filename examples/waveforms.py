"""Certify a convolutional classifier on the very examples that trained it."""

import sys

import torch
from torch import Tensor, nn

import boundlm

count, steps = map(int, sys.argv[1:] or (20_000, 1000))  # Of examples, and of training.


def draw(count: int) -> tuple[Tensor, Tensor]:
    """Noisy sine, square and sawtooth waves, of any pitch and phase."""
    turns = (2 + 3 * torch.rand(count, 1)) * torch.linspace(0, 1, 64) + torch.rand(count, 1)
    sine, labels = (2 * torch.pi * turns).sin(), torch.randint(3, (count,))
    waves = torch.stack([sine, sine.sign(), 2 * (turns % 1) - 1])[labels, torch.arange(count)]
    return (waves + 0.3 * torch.randn(count, 64))[:, None], labels


torch.manual_seed(0)  # The start is fixed before any example is seen.
layers = [nn.Conv1d(1, 16, 5, 2), nn.ReLU(), nn.Conv1d(16, 32, 5, 2), nn.ReLU()]
module = nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(32, 3))
waves, labels = draw(count)

wrapped = boundlm.sublora(module, rank=4, dimension=200, seed=0)
optimiser = torch.optim.Adam(wrapped.parameters(), lr=0.03)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
for batch in torch.randint(count, (steps, 64)):
    optimiser.zero_grad()
    nn.functional.cross_entropy(wrapped(waves[batch]), labels[batch]).backward()
    optimiser.step()
    schedule.step()

data = boundlm.encode(wrapped)
model = boundlm.decode(data, module)
with torch.no_grad():
    result = boundlm.certify_scores(model(waves).argmax(1) == labels, bits=8 * len(data))
    fresh_waves, fresh_labels = draw(20_000)
    fresh = (model(fresh_waves).argmax(1) == fresh_labels).float().mean()
print(f"{result}\n\nAccuracy of {len(data)} bytes. Fresh waves give {fresh:.3f}, and guessing 1/3.")
