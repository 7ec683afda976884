"""The text that tables are counted on, and what each of its positions counts for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from boundlm.corpus.batches import Floats, Ints, chunks
from boundlm.predictors.cache.model import WithMemory, plain
from boundlm.predictors.ngram.alphabet import Alphabet
from boundlm.predictors.ngram.context_tree import Symbols
from boundlm.predictors.ngram.experts import Router, places_by_expert
from boundlm.predictors.ngram.table import input_symbols
from boundlm.predictors.predictor import Predictor, Text
from boundlm.predictors.threads import in_threads
from boundlm.training.sampling import TrainingData

Weights = NDArray[np.float32]

_CHUNK_TOKENS = 1 << 19


def linear_parts(rung: Predictor, text: Text) -> tuple[Floats, Floats]:
    """A and B, where each scored token's probability is `A + B * the base's`."""
    added, kept = np.zeros(len(text.batch.tokens)), np.ones(len(text.batch.tokens))
    if isinstance(rung, WithMemory):
        for _, places, mixed, _ in rung.passes(text, with_worth=False):
            kept[places] = np.exp(-mixed.log_normalisers)
            added[places] = mixed.bonuses * kept[places]
    return added, kept


@dataclass(frozen=True, eq=False)
class CountedText:
    """A document's positions share a weight of 1, unless tokens are the units."""

    data: TrainingData
    chosen: Ints
    lengths: Ints
    inputs: np.ndarray
    tokens: Symbols
    weights: Weights
    units: float

    @classmethod
    def draw(cls, data: TrainingData, alphabet: Alphabet, most_tokens: int) -> Self:
        chosen, lengths = data.drawn(most_tokens, purpose=0)
        # Counting reads the inputs at random, so it helps that more of them fit in the cache.
        size, small = lengths.sum(), len(alphabet.token_of) <= 1 << 16
        inputs, tokens = np.empty(size, np.uint16 if small else np.int32), np.empty(size, np.int32)
        counted = cls(data, chosen, lengths, inputs, tokens, np.empty(size, np.float32), 0)

        def fill(part: slice, places: slice) -> None:
            text = counted._text(part)
            counted.inputs[places] = input_symbols(text, alphabet)
            counted.tokens[places] = alphabet.symbol_of[text.batch.tokens]
            counted.weights[places] = data.weights(text.batch)

        in_threads(fill, *zip(*counted._pieces(), strict=True))
        return replace(counted, units=float(counted.weights.sum(dtype=np.float64)))

    def _pieces(self) -> Iterator[tuple[slice, slice]]:
        """Runs of the chosen documents, and their places."""
        edges = np.append(0, np.cumsum(self.lengths))
        for part in chunks(self.lengths, _CHUNK_TOKENS):
            yield part, slice(edges[part.start], edges[part.stop])

    def _text(self, part: slice) -> Text:
        return Text(self.data.batch(self.chosen[part], self.lengths[part]))

    def under(
        self, rung: Predictor, emphasis: Callable[[Text, Floats], Floats] | None = None
    ) -> Self:
        """A token counts only as far as the rung's table, and not its memory, explains it.

        `emphasis` gives a further factor for each token, from the rung's log-probabilities.
        """
        weights = np.empty_like(self.weights)
        for part, places in self._pieces():
            text = self._text(part)
            added, kept = linear_parts(rung, text)
            own = kept * np.exp(plain(rung).score(text, ranked=False)[0].clip(min=-600))
            weights[places] = self.data.weights(text.batch) * own / (own + added)
            if emphasis is not None:
                weights[places] *= emphasis(text, np.log(own + added))
        return replace(self, weights=weights)

    def places_by_expert(self, router: Router) -> list[Symbols]:
        pieces = []
        for _, run in self._pieces():
            places = places_by_expert(router.of_inputs(self.inputs[run]), len(router.cuts) - 1)
            pieces.append([(own + run.start).astype(np.int32) for own in places])
        return [np.concatenate(own) for own in zip(*pieces, strict=True)]

    def price(self, multiple: float) -> float:
        """In nats of weighted loss per bit, from a multiple of ln 2 / m bits per token."""
        # Below about this price, a table starts to fit the chance of a sample.
        unseen = 1 - min(1, self.units / self.data.units)
        return self.units * max(self.data.price(multiple), 0.5 * unseen / len(self.weights))
