"""Format 2's tables and experts: what they predict, whatever their bytes say."""

import hashlib
from dataclasses import replace

import numpy as np
import plain_tables as plain
import pytest
import torch
from brute_force import check_promises
from handmade import CPU, decoded, file_of, integers, random_phrases, sentences, tree_for

from boundlm import InputError
from boundlm.codec.message import CodedExpert, CodedExperts, Given, Section
from boundlm.corpus.batches import Batch
from boundlm.predictors.builder import Builder
from boundlm.predictors.cache.interpolation import Memory
from boundlm.predictors.cache.model import WithMemory
from boundlm.predictors.cache.zipf import Zipf
from boundlm.predictors.loading import build, read_sections
from boundlm.predictors.ngram import section as table_section
from boundlm.predictors.ngram.alphabet import alphabet_of
from boundlm.predictors.ngram.context_tree import bare_tree
from boundlm.predictors.ngram.experts import Router
from boundlm.predictors.ngram.section import Heading, table_under
from boundlm.predictors.ngram.table import NgramTable
from boundlm.predictors.ngram.tree_code import Style
from boundlm.predictors.predictor import RANK_CAP, Text
from boundlm.predictors.writing import text_rungs
from boundlm.training.cache.fit import encode_memory
from boundlm.training.network.table_logits import TableLogits
from boundlm.training.ngram.tables import encode_expert_rung, encode_router, encode_table

BUILDER, BLANK, STYLE = Builder(Given(), CPU), Memory.blank(257), Style(1, 7, 1, True)
ALPHABET = table_under(BUILDER, ()).alphabet
LETTERS = np.array(list(b"at 1A"))
BATCH = Batch.of([np.array(list(text.encode())) for text in sentences(40)], 256)


def random_tree(seed, largest, shaped):
    """Over a few letters of different shapes, with entries for shapes too."""
    targets = np.append(LETTERS, [256, 257, 258, 260])
    weights = {
        (*LETTERS[np.array(gram[:-1], int) % 5].tolist(), int(targets[gram[-1]])): weight
        for gram, weight in random_phrases(seed, len(targets), 150, largest).items()
    }
    return tree_for(weights, ALPHABET, shaped)


def random_table(seed, largest, shaped):
    unigrams = NgramTable.of_unigrams(ALPHABET, integers(seed, 257, min(largest, 20)))
    return replace(unigrams, tree=random_tree(seed, largest, shaped))


def test_shapes_follow_from_the_spelling():
    names = [
        "Ġthe",
        "▁and",
        "ing",
        "Ġ1999",
        "Ġ2024",
        "ĠParis",
        "Ġwalks",
        "Ġtalks",
        "Ġwalked",
        "Ċ",
        "",
    ]
    alphabet = alphabet_of([*names, "<end>"], len(names))
    shapes = alphabet.shape_of[alphabet.symbol_of].tolist()
    assert [shapes.index(shape) for shape in shapes] == [0, 0, 2, 3, 3, 5, 6, 6, 8, 9, 10, 9]


@pytest.mark.parametrize(("largest", "shaped"), [(1, 0), (12, 2), (120, 1)])
def test_probabilities_ranks_and_rows_equal_their_definitions(largest, shaped):
    table, random = random_table(largest, largest, shaped), np.random.default_rng(0)
    text = Text(Batch.of([random.choice(LETTERS, length) for length in (0, 1, 60, 60)], 256))
    inputs, places = ALPHABET.symbol_of[text.batch.inputs], np.arange(len(text.batch.tokens))
    entries = plain.as_dictionary(table.tree)
    paths = [plain.context_of(inputs[: place + 1], ALPHABET, shaped) for place in places]
    units = np.array([plain.logits_at(x, entries, ALPHABET, table.unigrams.logits) for x in paths])
    logits = units[:, ALPHABET.symbol_of] * plain.NATS
    exact = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    np.testing.assert_allclose(table.logits(text, places), logits, atol=1e-4)
    for tokens in (text.batch.tokens, random.integers(257, size=len(places))):
        log_probs = table.log_probs_of(text, places, tokens)
        assert (log_probs <= exact[places, tokens]).all()
        # Where an entry takes away nearly all the odds, the allowance for rounding shows.
        assert largest > 12 or log_probs == pytest.approx(exact[places, tokens], abs=1e-6)
        ranks = (np.argsort(-logits, axis=1, kind="stable") == tokens[:, None]).argmax(axis=1)
        found = table.count_ahead(text, places, log_probs, tokens)
        np.testing.assert_array_equal(found, np.minimum(ranks, RANK_CAP))


@pytest.mark.parametrize("seed", range(3))
def test_a_hostile_table_keeps_its_promises(seed):
    document = np.random.default_rng(seed).choice(LETTERS, 30)
    check_promises(random_table(seed, 200, seed), 257, document)


def test_a_logit_that_could_overflow_is_refused():
    tree = tree_for({(97,): 1000, (98, 97): 1000}, ALPHABET)
    with pytest.raises(InputError, match="too large"):
        replace(random_table(0, 1, 0), tree=tree).score(Text(BATCH), ranked=False)


def trunk():
    sections = [encode_memory(BLANK, BLANK)]
    common = tree_for({(letter,): 30 for letter in b"at "}, ALPHABET)
    for style, tree in ((Style(1, 7, 0, False), common), (STYLE, random_tree(0, 4, 1))):
        below = text_rungs(BUILDER, sections)
        sections.append(encode_table(Heading(style, BLANK), tree, BUILDER, below)[1])
    return sections


def expert_file(seeds, parts=9):
    """Each expert gets a ladder of one or two tables from its own seed."""
    sections = trunk()
    shared = table_under(BUILDER, text_rungs(BUILDER, sections))
    cuts, ladders = Router.of(shared, parts).cuts, []
    for expert, seed in zip(range(len(cuts) - 1), seeds, strict=False):
        table, coded = shared, []
        for rung in range(1 + seed % 2):
            changes = tree_for({(x,): 1 + seed + rung + x % 3 for x in b"acehmt"}, ALPHABET, 1)
            section, table = encode_expert_rung(changes, table, STYLE, cuts[expert : expert + 2])
            coded.append(section)
        ladders.append(CodedExpert(tuple(coded), (1, 0)[-len(coded) :]))
    memory = replace(BLANK, numbers=tuple((8 * integers(1, len(BLANK.numbers), 1)).tolist()))
    experts = CodedExperts(3, 1, encode_router(Heading(STYLE, memory), parts), tuple(ladders))
    return replace(file_of(sections), experts=experts)


def test_an_expert_that_could_overflow_is_refused_before_any_text_reaches_it():
    file = expert_file(range(20))
    table = table_under(BUILDER, text_rungs(BUILDER, file.sections))
    cuts, sections = Router.of(table, 9).cuts[:2], []
    letter = int(ALPHABET.token_of[0])
    for _ in range(2):
        changes = tree_for({(*[letter] * back, 97): 256 for back in range(3)}, ALPHABET, 1)
        section, table = encode_expert_rung(changes, table, STYLE, cuts)
        sections.append(section)
    ladders = (CodedExpert(tuple(sections), (1, 0)), *file.experts.ladders[1:])
    with pytest.raises(InputError, match="logit that is too large"):
        decoded(replace(file, experts=replace(file.experts, ladders=ladders)))


@pytest.mark.parametrize("has_memory", [False, True])
def test_the_sparse_logits_that_training_uses_are_the_tables_own(has_memory):
    tier, text = decoded(expert_file(range(20))).experts.tiers[-1], Text(BATCH)
    places, tokens = np.arange(3, 400, 2), np.arange(20, 257, 3)
    for base in (Zipf(257, 4), random_table(0, 12, 2), tier.base):
        table = WithMemory(base, tier.memory) if has_memory else base
        sparse = TableLogits(table, text, places, tokens, CPU)
        found = torch.cat([sparse(slice(x, x + 64)) for x in range(0, len(places), 64)])
        expected = torch.from_numpy(table.logits(text, places)[:, tokens])
        assert torch.allclose(found.log_softmax(1), expected.log_softmax(1), atol=1e-4)


def test_replacing_other_experts_leaves_an_experts_scores_bit_for_bit_the_same():
    whole = decoded(expert_file(range(20))).experts
    route = whole.route(Text(BATCH))
    assert len(set(route)) > 4
    for kept in np.unique(route)[1:4]:
        seeds = [seed if seed == kept else seed + 21 for seed in range(20)]
        other = decoded(expert_file(seeds)).experts
        np.testing.assert_array_equal(other.route(Text(BATCH)), route)
        for tier, changed in zip(whole.tiers, other.tiers, strict=True):
            found = [np.column_stack(x.score(Text(BATCH), ranked=True)) for x in (tier, changed)]
            np.testing.assert_array_equal(found[0][route == kept], found[1][route == kept])
            assert (found[0][route != kept, 0] != found[1][route != kept, 0]).mean() > 0.9


def test_tiers_keep_their_promises_though_the_router_splits_tokens():
    experts = decoded(expert_file(range(20))).experts
    assert (experts.route.cuts % 257).any()
    check_promises(experts.tiers[-1], 257, list(b"a cat sat at a mat that a rat sat at"))


def test_the_bytes_of_the_format_do_not_change_by_accident():
    file = expert_file(range(20))
    sections = [*file.sections[1:], *(x for own in file.experts.ladders for x in own.sections)]
    digest = hashlib.sha256(b"".join(section.coded for section in sections)).hexdigest()
    assert digest[:16] == "e05abfe33d223f57"


def test_altered_bytes_give_a_refusal_or_a_model():
    file, random, outcomes = expert_file(range(20)), np.random.default_rng(0), set()
    for trial in range(150):
        coded = bytearray(file.sections[2].coded)
        coded[random.integers(len(coded))] ^= 1 << trial % 8
        coded = bytes(coded)
        try:
            rung = text_rungs(BUILDER, [*file.sections[:2], Section(coded)])[-1]
            assert rung.score(Text(BATCH), ranked=True)[0].max() <= 0
            outcomes.add("scored")
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"refused", "scored"}


def test_a_few_bytes_that_spell_out_every_pair_of_tokens_are_refused(monkeypatch):
    pairs = {(first, second): 1 for first in range(256) for second in range(257)}
    with monkeypatch.context() as patch:
        patch.setattr(table_section, "_FREE_ITEMS", 1 << 20)
        heading = Heading(Style(1, 7, 0, True), BLANK, Zipf(257))
        _, section = encode_table(heading, tree_for(pairs, ALPHABET), BUILDER, ())
    assert len(section.coded) < 1000
    with pytest.raises(InputError, match="too large for its size"):
        text_rungs(BUILDER, [section])


def test_experts_must_fit_their_router():
    file = expert_file(range(20))
    with pytest.raises(InputError, match="another number of experts"):
        decoded(replace(file, experts=replace(file.experts, ladders=file.experts.ladders[1:])))
    bulky = replace(file.experts.router, bulk=b"spare")
    with pytest.raises(InputError, match="not n-gram tables"):
        read_sections(replace(file, experts=replace(file.experts, router=bulky)))


def test_empty_experts_that_each_repeat_a_large_trunk_are_refused():
    size, blank = 8192, Memory.blank(8192)
    builder, style = Builder(Given(vocabulary=size)), Style(1, 7, 0, True)
    weights = dict(zip(zip(range(size)), (4 + integers(0, size, 3)).tolist(), strict=True))
    tree = tree_for(weights, table_under(builder, ()).alphabet)
    table, section = encode_table(Heading(style, blank, Zipf(size)), tree, builder, ())
    empty, _ = encode_expert_rung(bare_tree(), table, style, np.array([0, size]))
    ladders = (CodedExpert((empty,), (0,)),) * (len(Router.of(table, 256).cuts) - 1)
    experts = CodedExperts(1, 1, encode_router(Heading(style, blank), 256), ladders)
    file = replace(file_of([section], vocabulary=size), experts=experts)
    assert file.size_bits < 8 * 8000
    with pytest.raises(InputError, match=r"entries in its experts.*--unlimited"):
        build(file, read_sections(file), builder)
