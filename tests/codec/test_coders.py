"""Round trips by property, and sizes against constriction's."""

from pathlib import Path

import constriction
import numpy as np
import pytest
from handmade import integers
from hypothesis import given, settings
from hypothesis import strategies as st

from boundlm import InputError
from boundlm.codec import lanes
from boundlm.codec.arithmetic import RangeDecoder
from boundlm.codec.jit import compiled
from boundlm.codec.tensors import LARGEST_INTEGER, Quantised, decode_tensor, encode_tensor
from boundlm.codec.writing import RangeEncoder
from boundlm.predictors.network.spec_code import code_spec
from boundlm.predictors.network.specs import ROLES, Architecture, NetworkSpec, Parameterisation

repeatable = settings(derandomize=True, database=None, deadline=None, max_examples=60)
contexts = st.sampled_from([None, "a", "b"])
calls = st.one_of(
    st.tuples(st.just("flag"), st.booleans(), contexts),
    st.tuples(st.just("fixed"), st.integers(0, 2**16 - 1) | st.just(2**16 - 1), st.just(16)),
    st.tuples(st.just("natural"), st.integers(0, 2**41 - 2), contexts),
    st.tuples(st.just("integer"), st.integers(-300, 300), contexts),
)


def tensor_round_trip(tensor):
    """The size in bits."""
    encoder = RangeEncoder()
    bulk = encode_tensor(encoder, tensor)
    coded = encoder.finish()
    decoder = RangeDecoder(coded)
    found, rest = decode_tensor(decoder, memoryview(bulk), len(tensor.integers))
    decoder.finish()
    assert not rest
    np.testing.assert_array_equal(found.integers, tensor.integers)
    np.testing.assert_array_equal(found.values(), tensor.values())
    return 8 * (len(coded) + len(bulk))


@repeatable
@given(st.lists(calls, max_size=60))
def test_any_mix_of_numbers_comes_back_and_uses_every_byte(script):
    encoder = RangeEncoder()
    for method, value, option in script:
        assert getattr(encoder, method)(value, option) == value
    coded = encoder.finish()
    exact, padded = RangeDecoder(coded), RangeDecoder(coded + b"\0")
    for decoder in (exact, padded):
        found = [getattr(decoder, method)(0, option) for method, _, option in script]
        assert found == [value for _, value, _ in script]
    exact.finish()
    with pytest.raises(InputError, match="left over"):
        padded.finish()


def test_a_carry_passes_through_many_bytes():
    """Decisions that close in on a round number keep writing 0xff, until the last one carries."""
    target = b"\x81" + bytes(40)
    decoder, encoder = RangeDecoder(target), RangeEncoder()
    for index in range(150):
        encoder.flag(decoder.flag(0, index // 2), index // 2)
    coded = encoder.finish()
    assert len(coded) > 12
    assert coded == target[: len(coded)]


@repeatable
@given(
    st.lists(st.integers(-LARGEST_INTEGER, LARGEST_INTEGER), min_size=1, max_size=30),
    st.integers(0, 255),
    st.lists(st.integers(-1000, 1000), max_size=20).map(tuple),
)
def test_small_tensors_come_back(numbers, code, levels):
    values = np.array(numbers) % len(levels) if levels else np.array(numbers)
    assert tensor_round_trip(Quantised(values, code, levels)) >= 8


@repeatable
@given(st.lists(st.integers(0, 9), min_size=1, max_size=300), st.integers(1, 12))
def test_lanes_come_back(symbols, count):
    frequencies = lanes.frequencies_of(np.bincount(symbols))
    data = lanes.encode(np.array(symbols) - 4, -4, frequencies, count)
    found, used = lanes.decode(memoryview(data + b"next"), len(symbols), frequencies, count)
    assert (found.tolist(), used) == (symbols, len(data))
    with pytest.raises(InputError):
        lanes.decode(memoryview(data[:-1]), len(symbols), frequencies, count)


def test_a_large_tensor_may_span_the_whole_range():
    values = integers(0, 2**18 + 3, 1)
    values[:2] = -LARGEST_INTEGER, LARGEST_INTEGER
    assert tensor_round_trip(Quantised(values, 70)) < 1.7 * len(values)
    with pytest.raises(InputError, match="beyond"):
        tensor_round_trip(Quantised(values + 1, 70))


@pytest.mark.parametrize(
    ("size", "spread", "levels"),
    [(20_000, 0.2, ()), (20_000, 3, ()), (20_000, 1, tuple(range(11))), (300_000, 1, ())],
)
def test_sizes_are_within_two_percent_of_an_ideal_coder_that_is_told_the_frequencies(
    size, spread, levels
):
    values = np.rint(np.random.default_rng(0).laplace(0, spread, size)).astype(np.int64)
    values = np.clip(values + 5, 0, 10) if levels else values
    symbols = (values - values.min()).astype(np.int32)
    model = constriction.stream.model.Categorical(np.bincount(symbols) / size, perfect=False)
    ideal = constriction.stream.stack.AnsCoder()
    ideal.encode_reverse(symbols, model)
    assert 0.995 < tensor_round_trip(Quantised(values, 64, levels)) / ideal.num_bits() < 1.02


@repeatable
@given(
    st.sampled_from(["scratch", "base", "random", "checkpoint"]),
    st.integers(1, 2**14),
    st.integers(0, 2**32 - 1),
    st.sets(st.sampled_from(ROLES), min_size=1),
    st.integers(0, 2**24),
)
def test_descriptions_of_networks_come_back(start, context, seed, roles, dimension):
    spec = NetworkSpec(
        start=start,
        architecture=Architecture(layers=3, width=96, heads=6) if start == "scratch" else None,
        config='{"model_type":"gpt2"}' if start == "checkpoint" else None,
        context=context,
        stride=1 + seed % context,
        seed=seed,
        depth=seed % 1025,
        opening=context if seed % 3 else None,
        on_table=bool(seed % 2),
        parameterisation=Parameterisation(
            structure="kronecker",
            rank=1 + seed % 1024,
            roles=tuple(role for role in ROLES if role in roles),
            dimension=dimension,
        ),
    )
    encoder = RangeEncoder()
    code_spec(encoder, spec)
    assert code_spec(RangeDecoder(encoder.finish()), None) == spec


def test_loops_compile_where_numba_has_nowhere_to_keep_them():
    """It looks beside the source and in the user's cache, and takes neither if there is no file."""
    assert compiled(eval("lambda x: x + 1"))(1) == 2
    source = Path(lanes.__file__).parents[1]
    assert [x.name for x in source.rglob("*.py") if "njit" in x.read_text("utf-8")] == ["jit.py"]


def test_the_compiled_code_of_a_long_tensor_is_the_plain_one():
    values, plain, fast = integers(0, 60_000, 9) // 8, RangeEncoder(), RangeEncoder()
    plain.flag(True, "used"), plain.fixed(7, 8), plain.natural(0, "levels")
    for value in values.tolist():
        plain.integer(value, "value")
    encode_tensor(fast, Quantised(values, 7))
    assert fast.finish() == plain.finish()
