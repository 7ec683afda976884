"""Replay's parts: the code for its message, the rounding, and gradients that repeat anywhere."""

import itertools
import math

import numpy as np
import pytest
import torch
from tiny_bases import VOCABULARY, tiny_model
from torch.overrides import TorchFunctionMode

from boundlm.bounds import gaffke_lower_bound
from boundlm.predictors.pretrained.families import ENFORCED
from boundlm.predictors.replay.batches import Example
from boundlm.predictors.replay.file import SCALE, ReplayRecipe, gamma_bits, round_bits
from boundlm.predictors.replay.gradients import WideModel
from boundlm.predictors.replay.optimiser import CLOSE, Rounder

NONE = np.arange(0)


@pytest.mark.parametrize("usual", [5, 8, 10, 11])
def test_the_code_for_round_numbers_obeys_kraft(usual):
    assert 0.8 < sum(2.0 ** -round_bits(n, usual) for n in range(1 << 15)) <= 1


def test_recipes_leave_room_for_changes_and_for_the_other_formats():
    """Formats 1 and 2 have three quarters of all messages, and changes a quarter of the rest."""
    sizes = {"steps": 256, "certifying": 1024}
    usual = ReplayRecipe(**sizes)
    free = usual.size_bits - round_bits(256, 8) - round_bits(1024, 10)
    assert (usual.size_bits, free) == (11, 3)
    ranges = {
        "rank": range(1, 257),
        "rate": range(-40, 41),
        "batch_tokens": range(1, 1 << 12),
        "held_out": range(1 << 9),
        "seed": range(1 << 9),
    }
    assert ranges.keys() | sizes.keys() == ReplayRecipe.model_fields.keys()
    # The fields' lengths add, so the sum over all recipes is a product of sums.
    other = ReplayRecipe(**sizes, rank=3, rate=1, batch_tokens=3, held_out=1, seed=1)
    total = 2.0 ** (usual.size_bits - free - other.size_bits)
    for name, values in ranges.items():
        total *= sum(
            2.0 ** (other.size_bits - other.changed(**{name: x}).size_bits) for x in values
        )
    assert 1 / 64 < total <= 1 / 16


def test_a_list_is_followed_only_at_close_calls_and_each_change_is_charged():
    values = np.array([0.5, 1 - CLOSE / 3, 2 + CLOSE / 3, 3 + 2 * CLOSE, -CLOSE / 3])
    own = Rounder(NONE)
    assert own.floor(values).tolist() == [0, 0, 2, 3, -1]
    assert (own.close_calls, own.charged_bits) == ([2, 5, 8], 0)
    agreeing = Rounder(np.array(own.close_calls))
    assert agreeing.floor(values).tolist() == [0, 0, 2, 3, -1] and not agreeing.charged_bits
    led = Rounder(np.array([1, 4, 6, 9]))
    assert led.floor(values).tolist() == [0, 0, 1, 3, 0]
    assert led.charged_bits == 2 + (6 + gamma_bits(2)) + (6 + gamma_bits(1))


def test_the_charges_for_all_lists_obey_kraft():
    """Later values depend on earlier roundings, as in training."""
    total, calls = 0.0, 10
    for ways in itertools.product((0, 1), repeat=calls):
        rounder, seed = Rounder(2 * np.arange(calls) + ways), 1
        for _ in range(calls):
            near = np.random.default_rng(seed).uniform(-CLOSE, CLOSE, 1)
            seed = 2 * seed + int(rounder.floor(near)[0] == 0)
        total += 2.0**-rounder.charged_bits if rounder.changes else 0
    assert 0 < total <= 1 / 4


def test_rounding_is_unbiased_and_absorbs_small_differences():
    random, sizes = np.random.default_rng(0), np.array([3000, 5000, 10])
    gradient = random.normal(size=8010) * np.repeat([1e-3, 1e-5, 0], sizes)
    noises = random.uniform(size=(200, 8010))
    rounded = [Rounder(NONE).clipped(gradient, sizes, noise) for noise in noises]
    assert np.abs(np.mean(rounded, axis=0) - gradient)[3000:].max() < 1e-6
    author, elsewhere = Rounder(NONE), gradient * (1 + 1e-6) + 1e-18
    first = [author.clipped(gradient, sizes, noise) for noise in noises]
    alone, led = Rounder(NONE), Rounder(np.array(author.close_calls))
    assert not np.array_equal(first, [alone.clipped(elsewhere, sizes, x) for x in noises])
    assert np.array_equal(first, [led.clipped(elsewhere, sizes, x) for x in noises])
    assert led.changes > 0


class _Dtypes(TorchFunctionMode):
    def __init__(self):
        self.seen = set()

    def __torch_function__(self, function, _, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.seen.add(getattr(result, "dtype", None))
        return result


@pytest.mark.parametrize("family", ENFORCED)
def test_every_familys_gradient_is_pefts_and_never_passes_through_float32(family):
    import peft

    random = np.random.default_rng(0)
    examples = [
        Example(random.integers(VOCABULARY, size=size), np.append([0, 0], random.random(size - 2)))
        for size in (20, 13)
    ]
    wide = WideModel(tiny_model(family), rank=2)
    weights = 0.1 * random.normal(size=wide.sizes.sum())
    whole = np.arange(wide.vocabulary), np.ones(wide.vocabulary)
    with _Dtypes() as dtypes:
        found = wide.gradient(weights, examples, *whole)
    assert torch.float64 in dtypes.seen and torch.float32 not in dtypes.seen
    # Other shapes stand in for other kernels.
    apart = sum(wide.gradient(weights, [example], *whole) for example in examples)
    assert np.abs(apart - found).max() < 1e-12 * np.abs(found).max()

    settings = {"r": 2, "lora_alpha": 2 * SCALE, "fan_in_fan_out": family == "gpt2"}
    config = peft.LoraConfig(target_modules="all-linear", **settings)
    model = peft.get_peft_model(tiny_model(family), config).eval()
    named = wide.named(torch.tensor(weights, dtype=torch.float32))
    assert named.keys() == peft.get_peft_model_state_dict(model).keys()
    peft.set_peft_model_state_dict(model, named)
    for ids, shares in (map(torch.tensor, example) for example in examples):
        log_probs = model(ids[None, :-1]).logits[0].log_softmax(1)
        (-log_probs.gather(1, ids[1:, None])[:, 0] @ shares[1:].float()).backward()
    own = [model.get_parameter(x.replace(".weight", ".default.weight")).grad for x in named]
    reference = torch.cat([part.flatten() for part in own]).numpy()
    assert np.abs(found[:-1] - reference).max() < 1e-4 * np.abs(reference).max()


def test_picking_the_best_recipe_breaks_the_bound_only_if_its_bits_go_uncharged():
    """No seed is better than the base, but on 60 documents one of 256 looks it."""
    random, broken, trials = np.random.default_rng(0), {True: 0, False: 0}, 100
    for _ in range(trials):
        gains = random.choice([-1.0, 1.0], size=(256, 60))
        seed = int(gains.mean(axis=1).argmax())
        bits = ReplayRecipe(steps=512, certifying=60, seed=seed).size_bits
        assert bits > math.log2(256)
        for is_charged in broken:
            broken[is_charged] += gaffke_lower_bound(gains[seed], -1, 0.05, bits * is_charged) > 0
    assert broken[False] > 0.9 * trials and broken[True] <= 0.05 * trials
