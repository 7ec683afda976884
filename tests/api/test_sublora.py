"""`sublora`, `encode` and `decode` on the kinds of module that users have."""

import hashlib
import io
import runpy
import sys
from binascii import crc_hqx
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from boundlm import InputError, certify_scores, decode, encode, sublora
from boundlm.codec.message import Section
from boundlm.codec.writing import RangeEncoder
from boundlm.corpus.seeded import Stream

IDS = torch.from_numpy(Stream(0, 0).below(20, 48)).view(8, 6)


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(20, 8), nn.Linear(8, 20)
        self.head.weight = self.tokens.weight
        self.padded = nn.Embedding(20, 8, padding_idx=0, sparse=True)
        self.places, self.gain = nn.Parameter(torch.randn(1, 6, 8)), nn.Parameter(torch.tensor(1.0))
        self.convolution = nn.Sequential(nn.Conv1d(8, 8, 3, padding=1), nn.BatchNorm1d(8))
        self.block = nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True)
        self.lstm, self.frozen = nn.LSTM(8, 8, batch_first=True), nn.Linear(8, 8)
        self.frozen.requires_grad_(False)
        self.twice = nn.Sequential(*[nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))] * 2)
        self.register_buffer("links", torch.eye(3).to_sparse())
        self.temperature = 1.0

    def forward(self, ids):
        x = self.convolution((self.tokens(ids) + self.padded(ids) + self.places).mT).mT
        x = x + self.lstm(checkpoint(self.block, x, use_reentrant=False))[0]
        return self.gain * self.head(self.twice(self.frozen(x))) / self.temperature

    def loss(self, ids):
        return nn.functional.cross_entropy(self(ids).mT, ids)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def trained(wrapped, loss=lambda model: model.loss(IDS), steps=10, rate=0.01):
    optimiser = torch.optim.Adam(wrapped.parameters(), lr=rate)
    for _ in range(steps):
        optimiser.zero_grad()
        loss(wrapped).backward()
        optimiser.step()
    return wrapped


def sealed(section):
    return section + crc_hqx(section, 0xFFFF).to_bytes(2)


@pytest.mark.parametrize(
    ("rank", "dimension"), [(2, 100), (None, 100), (2, None), (None, None), (10**9, 10**12)]
)
def test_what_is_trained_is_what_is_decoded_and_the_start_is_left_alone(rank, dimension):
    module = Everything()
    before, wrapped = deepcopy(module.state_dict()), sublora(module, rank, dimension, seed=3)
    assert_close(wrapped(IDS), module.eval()(IDS))
    model = decode(encode(trained(wrapped.train())), module.train())
    assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert all(x.grad is None for x in module.parameters())
    with torch.no_grad():  # The attention's fast path.
        assert_close(model(IDS), wrapped.eval()(IDS), rtol=1e-4, atol=1e-4)
    assert model.loss(IDS) < 0.95 * module.eval().loss(IDS)
    assert type(model) is Everything and not model.training
    assert model.head.weight is model.tokens.weight and not model.padded.weight[0].any()
    for (name, old), new in zip(module.named_parameters(), model.parameters(), strict=True):
        assert torch.equal(old, new) == name.startswith("frozen") or old.numel() == 1, name
    assert_close(list(model.buffers()), list(module.buffers()), rtol=0, atol=0)


def test_only_the_vector_trains_and_its_size_follows_rank_and_dimension():
    def sizes(**options):
        return [x.numel() for x in sublora(nn.Linear(30, 20), **options).parameters()]

    assert sizes(rank=2, dimension=7) == [7]
    assert sizes(rank=2) == sizes(rank=2, dimension=500) == [2 * (30 + 20) + 20]
    assert sizes() == sizes(rank=12) == [30 * 20 + 20]


def test_the_wrapper_behaves_as_a_module():
    wrapped = trained(sublora(module := Everything(), 2, 100))
    for _ in range(2):  # Gradients accumulate, also through a part that is called alone.
        wrapped.convolution(torch.ones(2, 8, 6)).sum().backward()
    assert wrapped.block.training and not wrapped.eval().block.training
    logits, file = wrapped(IDS), io.BytesIO()
    torch.save(wrapped.state_dict(), file)
    resumed = sublora(module, 2, 100)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    twin = deepcopy(wrapped)
    assert encode(resumed) == encode(twin) == encode(wrapped) != encode(trained(twin))
    assert twin.double()(IDS).dtype == torch.float64
    wrapped.temperature = 2.0
    assert_close(wrapped(IDS), logits / 2)
    assert module.temperature == 1 and not hasattr(wrapped, "nothing")
    assert sublora(module.convolution)[0].weight.shape == (8, 8, 3)
    with pytest.raises(InputError, match="Set it before"):
        wrapped.head = nn.Linear(8, 20)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_types_are_kept(dtype):
    module, x = nn.Linear(16, 16).to(dtype), torch.randn(4, 16, dtype=dtype)
    wrapped = trained(sublora(module, 2, 30), lambda model: model(x).square().mean())
    assert_close(decode(encode(wrapped), module)(x), wrapped(x), atol=1e-2, rtol=0)
    assert wrapped(x).square().mean() < module(x).square().mean()


def test_a_model_of_transformers_trains_and_generates():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=20, n_embd=16, n_layer=1, n_head=2, eos_token_id=0)
    module = GPT2LMHeadModel(config).eval()
    wrapped = trained(sublora(module, 2, 200), lambda model: model(IDS, labels=IDS).loss)
    model = decode(encode(wrapped), module)
    assert model(IDS, labels=IDS).loss < module(IDS, labels=IDS).loss - 0.1
    assert_close(*(x.generate(IDS[:1], max_new_tokens=4) for x in (model, wrapped)))


def test_a_lambda_over_a_layer_calls_the_copys():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer = nn.Linear(4, 4)
            self.forward = lambda x: layer(self.layer(x)).square().sum()

    module, x = Block(), torch.ones(4)
    data = encode(trained(sublora(module), lambda model: model(x)))
    assert module.layer.weight.grad is None and decode(data, module)(x) < 0.9 * module(x)


def test_a_buffer_carries_nothing_past_the_message():
    class Remembering(nn.Linear):
        def forward(self, x):
            if self.training:
                self.seen = x.mean()
            return super().forward(x) + self.seen

    module, x = Remembering(4, 4), torch.ones(2, 4)
    module.register_buffer("seen", torch.tensor(0.0))
    wrapped = trained(sublora(module), lambda model: model(x).sum())
    with pytest.warns(UserWarning, match="`seen` changed"):
        data = encode(wrapped)
    assert decode(data, module).seen == 0 == wrapped.seen
    module(x)
    with pytest.raises(InputError, match="starting values"):
        decode(data, module)


def test_a_finer_step_costs_more_bits_and_loses_nothing():
    wrapped = trained(sublora(module := Everything(), 2, 300)).eval()
    usual, coarse, finest = encode(wrapped), encode(wrapped, step=2), encode(wrapped, step=1e-9)
    assert len(coarse) < len(usual) < 300 * 3.5 / 8 + 12 < len(finest)
    assert_close(decode(finest, module)(IDS), wrapped(IDS), rtol=1e-4, atol=1e-4)
    assert encode(wrapped, step=0.5) == usual


def test_a_learner_that_overfits_breaks_the_bound_only_without_its_bits():
    """The labels are coin flips, so any model's true accuracy is a half."""
    module = nn.Linear(60, 2)
    for seed in range(10):
        x, y = torch.randn(60, 60), torch.randint(2, (60,))

        def loss(model, x=x, y=y):
            return nn.functional.cross_entropy(model(x), y)

        data = encode(trained(sublora(module, dimension=50, seed=seed), loss, 30, 0.1))
        hits = decode(data, module)(x).argmax(1) == y
        charged = certify_scores(hits, bits=8 * len(data))
        assert charged.mean.lower < 0.5 < certify_scores(hits).mean.lower


def test_no_message_begins_another_and_each_has_one_spelling():
    """Many last bytes give the arithmetic decoder the same numbers."""
    wrapped = sublora(module := nn.Linear(1, 1, bias=False))
    data, accepted = encode(wrapped), []
    for last in range(256):
        for tail in (bytes([last]), bytes([last, 0])):
            message = sealed(Section(data[1:-3] + tail).to_bytes())
            try:
                accepted.append((message, decode(message, module).weight.item()))
            except InputError:
                continue
    assert accepted == [(data, module.weight.item())]
    for longer in (data + b"\0", data + data, sealed(data[:-2] + b"\0")):
        with pytest.raises(InputError):
            decode(longer, module)


def test_damage_and_junk_are_refused():
    data = encode(trained(sublora(module := nn.Linear(9, 9), 2, 20), lambda x: x.weight.sum()))
    flips = [(int.from_bytes(data) ^ 1 << x).to_bytes(len(data)) for x in range(8 * len(data))]
    junk = [sealed(np.random.default_rng(size).bytes(size)) for size in range(50)]
    for bad in (*flips, *junk, *(data[:x] for x in range(len(data))), data.hex(), None, 7):
        with pytest.raises(InputError):
            decode(bad, module)


@pytest.mark.parametrize(
    "header", [(1, 0, 0, 0), (0, 2**39, 0, 0), (0, 0, 2**39, 0), (0, 0, 0, 2**39)]
)
def test_hostile_headers_are_refused(header):
    module, encoder = nn.Linear(9, 9), RangeEncoder()
    for number in header:
        encoder.natural(number)
    encoder.fixed(sublora(module).subspace.check, 16)
    encoder.flag(False, "used")
    with pytest.raises(InputError, match=r"later format|as `encode` writes|seed"):
        decode(sealed(Section(encoder.finish()).to_bytes()), module)


def test_another_module_is_refused_but_not_other_last_digits():
    data = encode(wrapped := sublora(module := nn.Linear(9, 9), 2, 20))
    frozen = deepcopy(module)
    frozen.bias.requires_grad_(False)
    for other in nn.Linear(9, 8), nn.Linear(9, 9), frozen:
        with pytest.raises(InputError, match="other shapes"):
            decode(data, other)
    with pytest.raises(InputError, match="wrapped already"):
        decode(data, wrapped)
    assert decode(data, module.bfloat16()).weight.dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sublora(nn.Linear), "torch.nn.Module"),
        (lambda: sublora(nn.ReLU()), "nothing to train"),
        (lambda: sublora(nn.LazyLinear(2)), "no values yet"),
        (lambda: sublora(nn.Linear(2, 2, device="meta")), "no values yet"),
        (lambda: sublora(nn.Linear(2, 2, dtype=torch.cfloat)), "complex"),
        (lambda: sublora(nn.BatchNorm1d(2, track_running_stats=False)), "rest of its batch"),
        (lambda: sublora(nn.ParameterDict({"a": (x for x in ())})), "deepcopy"),
        (lambda: sublora(nn.Linear(2, 2), rank=0), "`rank`"),
        (lambda: sublora(nn.Linear(2, 2), dimension=2.5), "`dimension`"),
        (lambda: sublora(nn.Linear(2, 2), seed=None), "`seed`"),
        (lambda: sublora(nn.Linear(2, 2), seed=2**32), "`seed`"),
        (lambda: encode(sublora(nn.Linear(2, 2)), step=0), "`step`"),
        (lambda: encode(nn.Linear(2, 2)), "what `sublora` returned"),
        (lambda: trained(sublora(nn.Linear(2, 2)), lambda x: x.bias.sum() / 0), "diverged"),
    ],
)
def test_what_cannot_work_is_refused_with_its_reason(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def filled(module):
    """With numbers that no library's version changes."""
    with torch.no_grad():
        for index, x in enumerate(module.parameters()):
            x.copy_(torch.from_numpy(Stream(1, index).uniform(*x.shape) - 0.5))
    return module


def digest(module):
    weights = b"".join(x.detach().numpy().tobytes() for x in module.parameters())
    return hashlib.sha256(weights).hexdigest()[:16]


def test_released_messages_are_written_and_read_as_they_were():
    """These values are format: never change them."""
    layers = nn.Embedding(12, 8, 0), nn.Conv1d(8, 8, 3), nn.BatchNorm1d(8), nn.Linear(8, 2)
    module = filled(nn.Sequential(*layers))
    data = encode(filled(sublora(module, rank=2, dimension=40, seed=5)))
    assert (data.hex(), digest(decode(data, module))) == (
        "2e5f93a62afaba7481df8cda8cafe25444c14937406e22862402",
        "0b9c1e53ed2a6300",
    )
    module = filled(nn.Linear(512, 512))  # Enough numbers for the coder's lanes.
    data = encode(filled(sublora(module)))
    assert (hashlib.sha256(data).hexdigest()[:16], digest(decode(data, module))) == (
        "b518141e83332420",
        "620cd549f03b6c0d",
    )


def example(name, monkeypatch, *sizes):
    monkeypatch.setattr(sys, "argv", [name, *map(str, sizes)])
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / name))


def test_the_classifier_of_the_examples_beats_guessing(monkeypatch):
    found = example("waveforms.py", monkeypatch, 5000, 150)
    assert 0.4 < found["result"].mean.lower < found["fresh"] < found["result"].mean.upper


def test_the_gpt_of_the_examples_beats_guessing(monkeypatch):
    assert example("small_gpt.py", monkeypatch, 8000, 60)["result"].mean.upper < 8
