"""The message is prefix-free and charged in full, and a bad file ends in an InputError."""

from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from handmade import (
    CPU,
    decoded,
    file_of,
    network_section,
    score_rungs,
    scratch_spec,
    sealed,
    table_of,
    table_sections,
    word_model,
)

import boundlm
from boundlm import InputError
from boundlm.codec.container import ModelFile
from boundlm.codec.message import CodedExpert, CodedExperts, Given, Section
from boundlm.codec.writing import RangeEncoder
from boundlm.corpus.batches import Batch
from boundlm.corpus.tokenizer import ByteTokenizer
from boundlm.interop.tokenizer_writing import save_tokenizer
from boundlm.legacy.format1.model_file import Format1File
from boundlm.predictors.builder import Builder
from boundlm.predictors.limits import Demand
from boundlm.predictors.loading import read_sections
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.network.specs import Architecture, NetworkSpec
from boundlm.predictors.network.transformer import Transformer

FILE = word_model()
DATA = FILE.to_bytes()
BODY, PREAMBLE = DATA[13:], b"\x02{}"
BATCH = Batch.of([np.array(list(b"the cat sat on the cat"))], 256)


def test_every_byte_after_the_preamble_is_charged(tmp_path):
    assert BODY.startswith(PREAMBLE)
    assert FILE.rung_bits[-1] == 8 * (len(BODY) - len(PREAMBLE))
    (tmp_path / "model.blm").write_bytes(DATA)
    contents = boundlm.inspect(tmp_path)
    assert contents.preamble_bytes == 16
    assert contents.header_bits + sum(rung.own_bits for rung in contents.rungs) == contents.bits
    names = [rung.name for rung in contents.rungs]
    assert names == ["uniform", "frequencies", "n-grams", "network"]


@pytest.mark.parametrize("kept", [1, 2])
def test_a_message_cut_after_a_rung_decodes_the_same_rungs_whatever_follows(kept):
    cut = BODY[: len(PREAMBLE) + FILE.rung_bits[kept - 1] // 8]
    others = [network_section(scratch_spec(seed=seed)).to_bytes() for seed in range(3 - kept)]
    spliced, whole = decoded(ModelFile.from_bytes(sealed(cut + b"".join(others)))), decoded(FILE)
    assert spliced.file.weights == FILE.weights
    assert spliced.file.rung_bits[:kept] == FILE.rung_bits[:kept]
    scores = [score_rungs(model.rungs, BATCH, 257, ranked=False)[0] for model in (spliced, whole)]
    np.testing.assert_array_equal(scores[0][:, : kept + 1], scores[1][:, : kept + 1])
    assert (scores[0][:, kept + 1] != scores[1][:, kept + 1]).all()


def test_format_1s_headers_use_at_most_half_of_krafts_sum():
    """The split of delta relies on it, because the message decides which rungs are subsampled."""
    accepted = set()
    for count, alpha in product(range(16), range(16)):
        halvings = bytes.fromhex(
            ("0" + "f" * (count + 1)).ljust(2 * (count // 2 + 1 + count % 2), "0")
        )
        with suppress(InputError):
            header = bytes([16 * count + alpha]) + halvings
            Format1File.from_bytes(sealed(PREAMBLE + header + b"\x02\x00" * (count + 1), 1))
            accepted.add((count, alpha))
    assert accepted == set(product(range(16), range(8)))


def test_every_cut_extension_and_flipped_byte_is_refused():
    flipped = [DATA[:i] + bytes([DATA[i] ^ 1]) + DATA[i + 1 :] for i in range(len(DATA))]
    cut = [DATA[:end] for end in range(len(DATA))]
    resealed = [sealed(BODY[:end]) for end in range(len(BODY))]
    for data in (*flipped, *cut, *resealed, DATA + b"\0", sealed(BODY + b"\0")):
        with pytest.raises(InputError):
            ModelFile.from_bytes(data)


def test_altered_bytes_under_a_fresh_checksum_give_a_refusal_or_another_model():
    outcomes = set()
    for place, mask in product(range(len(BODY)), (0x01, 0x20, 0x80)):
        data = sealed(BODY[:place] + bytes([BODY[place] ^ mask]) + BODY[place + 1 :])
        try:
            log2_probs, _ = score_rungs(decoded(ModelFile.from_bytes(data)).rungs, BATCH, 257, True)
        except InputError:
            outcomes.add("refused")
        else:
            assert log2_probs.max() <= 0
            outcomes.add("scored")
    assert outcomes == {"refused", "scored"}


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (PREAMBLE + b"\x08\x60\x02\x00", "alpha"),
        (PREAMBLE + b"\x00\x66\x02\x00", "mixture weights"),
        (PREAMBLE + b"\x00\x00\x02\x00", "mixture weights"),
        (PREAMBLE + b"\x10\x11\x00" + b"\x02\x00" * 2, "mixture weights"),
        (PREAMBLE + b"\x10\x66\x07" + b"\x02\x00" * 2, "one allowed way"),
        (PREAMBLE + b"\x00\x60\x82\x00\x00", "one allowed way"),
        (PREAMBLE + b"\x00\x60" + b"\xff" * 9, "too long"),
        (b"\x03{ }\x00\x60\x02\x00", "one allowed way"),
        (b'\x0b{"hint":42}\x00\x60\x02\x00', "preamble"),
        (b'\x10{"vocabulary":1}\x00\x60\x02\x00', "preamble"),
        (b'\x0c{"base":"x"}\x00\x60\x02\x00', "preamble"),
        (b'\x14{"labels":["b","a"]}\x02\x00', "preamble"),
        (b"\x02\xff\xfe\x00\x60\x02\x00", "preamble"),
    ],
)
def test_a_container_of_format_1_holds_nothing_but_what_it_should(body, reason):
    with pytest.raises(InputError, match=reason):
        Format1File.from_bytes(sealed(body, 1))


def blob(size):
    return Section(bytes(size))


LADDERS = CodedExpert((blob(3),), (0,)), CodedExpert((blob(1), blob(5), blob(2)), (4, 1, 0))
EXPERTS = ModelFile(
    Given(), (blob(2), blob(4)), (3, 0, 2), 0.25, CodedExperts(1, 3, blob(6), LADDERS)
)


def test_golden_layout_and_charges_of_experts():
    header = int("10 0001 110 1 0000 0011 0000 0010 000000".replace(" ", ""), 2).to_bytes(4)
    parts = [
        header,
        blob(2),
        b"\x01\x40",
        blob(6),
        b"\0",
        blob(3),
        b"\xb0",
        blob(1),
        blob(5),
        blob(2),
        blob(4),
    ]
    message = b"".join(x if isinstance(x, bytes) else x.to_bytes() for x in parts)
    assert EXPERTS.to_bytes() == sealed(PREAMBLE + message)
    assert ModelFile.from_bytes(EXPERTS.to_bytes()) == EXPERTS
    charges = EXPERTS.charges
    assert list(charges.rung_bits) == [8 * 7, 8 * len(message)]
    assert (charges.experts.trunk_bits, charges.experts.own_bits) == (8 * 16, [[40], [24, 72, 96]])
    assert charges.experts.weights(1) == [1 / 8, 7 / 128, 7 / 16, 49 / 128]
    assert replace(EXPERTS, sections=(blob(2),), halvings=(3, 0)).size_bits == 8 * (
        len(message) - 6
    )


def test_no_two_headers_read_as_one_message():
    """So the version and the padding are charged, and can carry nothing."""
    data = EXPERTS.to_bytes()[13:]
    for place, bit in product(range(len(PREAMBLE), len(data)), range(8)):
        changed = sealed(data[:place] + bytes([data[place] ^ 1 << bit]) + data[place + 1 :])
        with suppress(InputError):
            assert ModelFile.from_bytes(changed) != EXPERTS


def test_a_file_of_format_1_is_charged_a_bit_for_its_version():
    file = Format1File(FILE.given, FILE.sections, FILE.halvings)
    assert list(file.charges.rung_bits) == [bits + 1 for bits in file.rung_bits]
    assert list(FILE.charges.rung_bits) == FILE.rung_bits


def test_weights_and_counts_out_of_range_are_refused():
    with pytest.raises(InputError, match="from 1 to 16 rungs"):
        file_of([blob(1)] * 17).to_bytes()
    with pytest.raises(InputError, match="more rungs than"):
        ModelFile.from_bytes(sealed(PREAMBLE + b"\x80\x45\x80"))
    spent = CodedExperts(1, 1, blob(1), (CodedExpert((blob(1),) * 3, (1, 1, 0)),))
    for file in (replace(EXPERTS, experts=spent), replace(EXPERTS, halvings=(1, 1, 0))):
        with pytest.raises(InputError, match="mixture weights"):
            ModelFile.from_bytes(file.to_bytes())


def test_a_file_put_together_in_memory_meets_the_same_checks():
    with pytest.raises(InputError, match="mixture weights"):
        decoded(file_of(FILE.sections, halvings=(1, 1, 1, 1)))
    with pytest.raises(InputError, match="tokenizer"):
        decoded(file_of(table_sections(table_of({}, 256)), vocabulary=256))


def blank(layers, width, seed=0, context=6, stride=4, **form):
    shape = {"layers": layers, "width": width, "context": context, "stride": stride}
    return encode_network(scratch_spec(**shape, seed=seed, form={"roles": (), **form}))


def test_a_flood_of_phrases_in_format_1_is_refused():
    """Some tens of bytes that spell out every pair of tokens."""
    encoders = RangeEncoder(), RangeEncoder()
    for encoder in encoders:
        encoder.fixed(0, 5)
        for token in range(257):
            encoder.integer(0, ("token", max(7, token.bit_length()), False))
    for _ in range(257):
        encoder.natural(257, ("count", 1, True, False, 0))
        for left in range(257, 0, -1):
            encoder.natural(0, ("gap", 1, min(left.bit_length(), 4)))
    file = file_of([Section(encoder.finish()) for encoder in encoders])
    with pytest.raises(InputError, match="too many phrases"):
        decoded(Format1File(file.given, file.sections, file.halvings))


def unchecked(**fields):
    return [encode_network(scratch_spec(form={"roles": ()}).model_copy(update=fields))]


@pytest.mark.parametrize(
    ("sections", "reason"),
    [
        (lambda: [blank(96, 8192)], "weights that are drawn.*--unlimited"),
        (lambda: [blank(32, 2048)], "1,611,665,408 weights"),
        (lambda: [blank(8, 2048, seed) for seed in range(3)], "weights that are drawn"),
        (lambda: [blank(1, 8, seed) for seed in range(5)], "5 networks"),
        (lambda: unchecked(context=1024, stride=1), "1,024 passes"),
        (lambda: [blank(16, 2048, context=1024, stride=32)], "multiplications"),
        (lambda: [blank(8, 2048, roles=("mlp",), dimension=2**24)], "dimensions"),
        (lambda: [blank(96, 256, roles=("mlp",), structure="lora", rank=1024)], "more changes"),
        (
            lambda: [Section(blank(12, 2048, roles=("mlp",)).coded + b"\xff" * 9)],
            "ends too early|left over|too few|too long|too many",
        ),
        (lambda: [blank(1, 8, roles=("mlp",), dimension=2**19)], "subspace's dimension"),
        (lambda: unchecked(stride=7), "stride"),
        (lambda: unchecked(context=2**30), "context"),
        (
            lambda: unchecked(
                architecture=Architecture.model_construct(layers=2**35, width=8, heads=2)
            ),
            "layers",
        ),
        (lambda: unchecked(on_table=True), "table that is not there"),
        (lambda: unchecked(depth=1), "drop blocks"),
        (lambda: [encode_network(NetworkSpec(start="base", context=8, stride=8))], "names none"),
        (lambda: [Section(blank(1, 8).coded, bulk=b"spare")], "left over"),
        (lambda: [Section(blank(1, 8).coded + b"\0")], "left over"),
        (lambda: [Section(FILE.sections[0].coded, bulk=b"spare")], "out of place"),
        (lambda: [Section(b"")], r"ends too early|left over"),
        (lambda: [Section(b"\xff" * 40)], "too long"),
    ],
)
def test_absurd_models_are_refused_before_any_weight_is_drawn(monkeypatch, sections, reason):
    monkeypatch.setattr(Transformer, "_draw", lambda *_: pytest.fail("weights were drawn"))
    with pytest.raises(InputError, match=reason):
        decoded(file_of(sections()))


def test_a_local_folder_cannot_pose_as_a_public_base_or_tokenizer(tmp_path, monkeypatch):
    save_tokenizer(ByteTokenizer(), tmp_path / "famous/model")
    monkeypatch.chdir(tmp_path)
    given = Given(
        tokenizer="famous/model", tokenizer_sha256="0", base="famous/model", base_sha256="0"
    )
    for part in ("tokenizer", "base"):
        with pytest.raises(InputError, match=f"here that is a local path.*--{part}"):
            getattr(Builder(given, CPU), part)
    with pytest.raises(InputError, match="differs from the one that the model file pins"):
        _ = Builder(given, CPU, tokenizer="famous/model").tokenizer


def test_the_limits_on_cost_can_be_lifted(tmp_path):
    (tmp_path / "model.blm").write_bytes(file_of([blank(1, 8, context=64, stride=1)]).to_bytes())
    with pytest.raises(InputError, match=r"64 passes.*--unlimited"):
        boundlm.load(tmp_path)
    assert boundlm.load(tmp_path, unlimited=True).bits_per_token("a") == pytest.approx(8, abs=0.01)


def test_the_papers_largest_model_is_within_the_limits():
    shape = {"layers": 36, "width": 1280, "heads": 20, "context": 1024, "stride": 100}
    spec = scratch_spec("gpt2", **shape, form={"dimension": 200_000})
    (rung,) = read_sections(file_of([encode_network(spec)], vocabulary=50_257)).rungs
    assert rung.demands()[Demand.WEIGHTS] > 770e6
    for demand, amount in rung.demands().items():
        demand.check(amount, size_bytes=0)
