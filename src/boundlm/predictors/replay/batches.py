"""What each step of training reads. It follows from the training documents and the recipe alone."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from boundlm.bounds.checks import Floats
from boundlm.corpus.batches import Batch, Ints, chunks, lengths_of
from boundlm.corpus.passages import passages_of
from boundlm.corpus.seeded import Stream
from boundlm.corpus.store import Corpus
from boundlm.predictors.replay.file import ReplayRecipe

LONGEST_PASSAGE = 1024
START, ORDER, STEP = (purpose << 32 for purpose in range(3, 6))
"""Added to an index to name a stream."""
_SORTED_BATCHES, _COUNTED_TOKENS = 16, 1 << 20


class Example(NamedTuple):
    ids: Ints
    shares: Floats
    """Each id's share of its document's loss; 0 if it is not scored."""


def _examples(batch: Batch, opening: Sequence[int], context: int) -> Iterator[Example]:
    shares = np.repeat(1 / np.maximum(batch.scored_lengths, 1), batch.scored_lengths)
    for ids, scored in passages_of(batch, opening, context, context):
        own = np.zeros(len(ids))
        own[scored], shares = np.split(shares, [scored.sum()])
        yield Example(ids, own)


def in_runs(examples: Sequence[Example], tokens: int) -> list[Sequence[Example]]:
    return [examples[part] for part in chunks(np.array([len(x.ids) for x in examples]), tokens)]


def batches(
    corpus: Corpus, documents: Ints, recipe: ReplayRecipe, opening: Sequence[int], context: int
) -> Iterator[Sequence[Example]]:
    """Without end. Passages of like length share a batch, so that little is padding."""
    context = min(context, LONGEST_PASSAGE)
    for epoch in count():
        stream = Stream(recipe.seed, ORDER + epoch)
        order = documents[stream.permutation(len(documents))]
        for part in chunks(lengths_of(corpus, order), _SORTED_BATCHES * recipe.batch_tokens):
            found = _examples(Batch.read(corpus, order[part]), opening, context)
            runs = in_runs(sorted(found, key=lambda x: len(x.ids)), recipe.batch_tokens)
            yield from (runs[index] for index in stream.permutation(len(runs)))


def sampling_chances(corpus: Corpus, documents: Ints, vocabulary: int, likeliest: int) -> Floats:
    """How often each id is in a step's softmax: about the `likeliest`, and as many of the rest."""
    counted = documents[next(chunks(lengths_of(corpus, documents), _COUNTED_TOKENS))]
    batch = Batch.read(corpus, counted)
    counts = np.bincount(batch.tokens[batch.is_scored], minlength=vocabulary)
    # A base also expects ids that the corpus lacks, and mostly low ones.
    scores = counts + (1 << 17) // (256 + np.arange(vocabulary)) + 1
    rest = int(np.sort(scores)[:-likeliest].sum())
    return np.minimum(1, scores * likeliest / max(rest, 1))
