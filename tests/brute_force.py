"""A predictor's two promises, checked by trying every next token."""

import numpy as np

from boundlm.corpus.batches import Batch
from boundlm.predictors.predictor import RANK_CAP, Text


def _scores(predictor, documents, end_of_text):
    """Log-probabilities and capped ranks, by document. Each is closed by end-of-text."""
    batch = Batch.of([np.asarray(ids, np.int64) for ids in documents], end_of_text)
    log_probs, ranks = predictor.score(Text(batch), ranked=True)
    np.testing.assert_array_equal(predictor.score(Text(batch), ranked=False)[0], log_probs)
    assert not np.isnan(log_probs).any()
    return np.split(np.column_stack([log_probs, np.minimum(ranks, RANK_CAP)]), batch.starts[1:])


def check_next_token(predictor, vocabulary, prefix, end_of_text=None, seed=0):
    """After `prefix`, probabilities sum to at most 1 and ranks differ, whatever follows.

    Each candidate is scored in a document of its own, with a random rest. Returns the sum.
    """
    end = vocabulary - 1 if end_of_text is None else end_of_text
    random, others = np.random.default_rng(seed), np.delete(np.arange(vocabulary), end)
    documents = [[*prefix, token, *random.choice(others, random.integers(3))] for token in others]
    scores = _scores(predictor, [*documents, prefix], end)
    for score in scores:
        np.testing.assert_array_equal(score[: len(prefix)], scores[0][: len(prefix)])
    log_probs, ranks = np.array([score[len(prefix)] for score in scores]).T
    total = float(np.exp(log_probs).sum())
    assert total <= 1 + 1e-12, f"the probabilities after {prefix} sum to {total!r}"
    np.testing.assert_array_equal(np.sort(ranks), np.minimum(np.arange(vocabulary), RANK_CAP))
    return total


def check_independence(predictor, vocabulary, document, end_of_text=None, seed=0):
    """No bit depends on later tokens, the length, the other documents or the place among them.

    End-of-text may stand inside a document. Here it does, amid a copy of the document's two ends.
    """
    end, random = (
        vocabulary - 1 if end_of_text is None else end_of_text,
        np.random.default_rng(seed),
    )
    document = [*document[:3], *document[-2:], end, *document]
    (alone,) = _scores(predictor, [document], end)
    cuts = random.permutation(len(document) + 1)[:24]
    rests = [random.integers(vocabulary, size=random.integers(len(document) + 1)) for _ in cuts]
    mixed = [[*document[:cut], *rest] for cut, rest in zip(cuts, rests, strict=True)]
    for cut, score in zip(cuts, _scores(predictor, mixed, end), strict=True):
        np.testing.assert_array_equal(score[:cut], alone[:cut])
    for cut in cuts[:3]:
        (score,) = _scores(predictor, [document[:cut]], end)
        np.testing.assert_array_equal(score[:cut], alone[:cut])


def check_promises(predictor, vocabulary, document=None, end_of_text=None, prefixes=3, seed=0):
    """Both checks, on `document` (by default 40 random tokens) and on some of its prefixes.

    End-of-text is the last id unless it is given. Returns each prefix's total probability.
    """
    end = vocabulary - 1 if end_of_text is None else end_of_text
    if document is None:
        document = np.random.default_rng(seed).choice(np.delete(np.arange(vocabulary), end), 40)
    check_independence(predictor, vocabulary, list(document), end, seed)
    return [
        check_next_token(predictor, vocabulary, list(document[:cut]), end, seed)
        for cut in np.linspace(len(document), 0, prefixes).astype(int)
    ]
