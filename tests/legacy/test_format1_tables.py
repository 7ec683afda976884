"""Format 1's phrase tables, repeats and ranks against their definitions."""

from itertools import product

import numpy as np
import pytest
from brute_force import check_independence, check_next_token
from handmade import integers, random_phrases
from second_decoder import last_repeat, table_logits

from boundlm import InputError
from boundlm.codec.arithmetic import RangeDecoder
from boundlm.codec.writing import RangeEncoder
from boundlm.corpus.batches import Batch
from boundlm.legacy.format1.model_file import read_phrases
from boundlm.legacy.format1.phrase_table import LONGEST_MATCH, PhraseTable, find_repeats
from boundlm.predictors.predictor import Text

VOCABULARY, END = 4, 3


def phrase_table_of(weights, vocabulary, repeats=None):
    """Missing tokens and prefixes get a weight of 0."""
    phrases = {phrase[: end + 1] for phrase in weights for end in range(len(phrase))}
    phrases |= {(token,) for token in range(vocabulary)}
    ordered = sorted(phrases, key=lambda phrase: (len(phrase), phrase))
    return PhraseTable({phrase: weights.get(phrase, 0) for phrase in ordered}, repeats)


def documents(seed):
    random = np.random.default_rng(seed)
    drawn = [random.integers(END, size=length) for length in (0, 1, 2, 40, 0, 9, 40)]
    marked = np.array([1, 2, 0, END, 1, 2, 1, 0])
    return [*drawn, drawn[-1], np.tile([0, 1, 1], 8), np.zeros(14, int), marked, marked]


def histories(texts):
    return [(END, *ids[:cut].tolist()) for ids in texts for cut in range(len(ids) + 1)]


@pytest.mark.parametrize("seed", range(3))
def test_repeats_are_the_latest_of_the_longest_matches_within_the_document(seed):
    texts = documents(seed)
    lengths, guesses = find_repeats(Batch.of(texts, END))
    expected = [last_repeat(history) for history in histories(texts)]
    assert list(zip(lengths, guesses, strict=True)) == expected
    assert set(lengths) == set(range(LONGEST_MATCH + 1))


@pytest.mark.parametrize("repeats", ["none", "tying", "any"])
@pytest.mark.parametrize("seed", range(4))
def test_probabilities_ranks_and_rows_against_brute_force(seed, repeats):
    coefficients = {
        "none": None,
        "tying": integers(seed, 16, 2).reshape(8, 2) * [1, 0],
        "any": integers(seed, 16, 150).reshape(8, 2),
    }[repeats]
    table = phrase_table_of(
        random_phrases(seed, VOCABULARY, 70, largest=1), VOCABULARY, coefficients
    )
    texts, weights = documents(seed), table.weights
    text = Text(Batch.of(texts, END))
    places, tokens = np.arange(len(text.batch.tokens)), text.batch.tokens
    logits = np.array([table_logits(weights, coefficients, past) for past in histories(texts)])
    own = logits[places, tokens]
    assert ((logits == own[:, None]).sum(axis=1) > 1).any(), "the case must have ties"

    log_probs, ranks = table.score(text, ranked=True)
    np.testing.assert_allclose(log_probs, own - np.logaddexp.reduce(logits, axis=1), atol=1e-6)
    order = np.argsort(-logits, axis=1, kind="stable")
    np.testing.assert_array_equal(ranks, (order == tokens[:, None]).argmax(axis=1))
    np.testing.assert_allclose(table.logits(text, places), logits, atol=1e-5)


@pytest.mark.parametrize("largest", [10, 400])
@pytest.mark.parametrize("seed", range(5))
def test_next_tokens_never_sum_to_more_than_one_even_with_large_weights(seed, largest):
    coefficients = integers(seed, 16, largest).reshape(8, 2)
    table = phrase_table_of(random_phrases(seed, VOCABULARY, 60, largest), VOCABULARY, coefficients)
    prefixes = [past for length in range(5) for past in product(range(END), repeat=length)]
    totals = [check_next_token(table, VOCABULARY, list(prefix)) for prefix in prefixes]
    # Adding and taking off a bonus of up to 24 nats rounds at 24 times float64's epsilon.
    assert 0.999 < min(totals) <= max(totals) <= 1 + 24 * np.finfo(float).eps


@pytest.mark.parametrize("seed", range(3))
def test_a_table_reads_nothing_but_its_own_documents_earlier_tokens(seed):
    coefficients = integers(seed, 16, 30).reshape(8, 2)
    table = phrase_table_of(random_phrases(seed, VOCABULARY, 60), VOCABULARY, coefficients)
    check_independence(table, VOCABULARY, list(integers(seed, 30, 1) + 1), seed=seed)


@pytest.mark.parametrize("offset", [-90, 40])
def test_ranks_differ_up_to_the_cap_wherever_a_bonus_moves_the_guess(offset):
    weights = {(token,): -(token // 3) for token in range(130)}
    table = phrase_table_of(weights, 130, np.tile([offset, 0], (8, 1)))
    for guess in (0, 99, 100, 101, 120):
        check_next_token(table, 130, [5, guess, 5])


def test_a_logit_that_could_overflow_is_refused():
    encoder, context = RangeEncoder(), ("token", 7, False)
    encoder.fixed(0, 4)
    for weight in (0, 2049, 0, 0):
        encoder.integer(weight, context, ("sign", context))
    with pytest.raises(InputError, match="beyond 256 nats"):
        read_phrases(RangeDecoder(encoder.finish()), None, VOCABULARY)
