"""A spot check that a network's scores are its own, and not those of float32's rounding.

Kernels round differently for windows of different lengths. Huge weights can amplify that until
a network can tell where a document ends, and its probabilities then sum to more than 1.
"""

import numpy as np

from boundlm.certificate.sharing import Scores
from boundlm.codec.loading import Decoded
from boundlm.corpus.batches import Batch
from boundlm.corpus.store import Corpus
from boundlm.errors import InputError
from boundlm.models.language_model import score_rungs
from boundlm.models.repeats import LONGEST_MATCH

_PROBES = 8
_ALLOWED_BITS_PER_TOKEN = 1e-3


def check_steady(model: Decoded, corpus: Corpus, scores: Scores) -> None:
    """Score some documents again, alone and with more tokens after their end."""
    if model.classifier is not None or not model.networks:
        return
    vocabulary, end = corpus.info.vocabulary, corpus.info.end_of_text
    # Runs that `Repeats` follows back from the inner end-of-text stay within this many tokens.
    sequel = np.full(LONGEST_MATCH, (end + 1) % vocabulary)
    rows = np.unique(np.linspace(0, len(scores["documents"]) - 1, _PROBES).astype(np.int64))
    for row in rows:
        ids = corpus.document(scores["documents"][row])
        tokens = np.append(ids, sequel).astype(np.int64)
        batch = Batch(tokens, np.array([len(tokens)]), end)
        again = score_rungs(model.rungs, batch, vocabulary, ranked=False)[0][: len(ids)].sum(axis=0)
        drift = np.abs(again - scores["log2_probs"][row]).max() / len(ids)
        if drift > _ALLOWED_BITS_PER_TOKEN:
            raise InputError(
                f"The model's loss on a document moves by {drift:.2g} bits per token with what "
                "follows the document, so it cannot be certified. Its weights may be too large "
                "for float32."
            )
