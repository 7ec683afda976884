"""Memory: a predictor that learns from the document that it is reading, on top of another."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.codec.jit import compiled
from boundlm.corpus.batches import Ints
from boundlm.predictors.cache.candidates import Rivals, list_rivals, raised_all
from boundlm.predictors.cache.counts import FIRST, Recall, kind_of, recalls
from boundlm.predictors.cache.gate import classes_of
from boundlm.predictors.cache.interpolation import BASE_FEATURES, Evidence, Memory, Mixed, mix
from boundlm.predictors.predictor import RANK_CAP, Predictor, Text, Tilts, Windowing, no_leaders
from boundlm.predictors.threads import in_parallel

_SURE = np.log(0.6)
"""A token this likely is ranked first."""


@compiled
def _tilt(
    start: int,
    stop: int,
    places: Ints,
    openings: Ints,
    tokens: Ints,
    same_token: np.ndarray,
    own: np.ndarray,
    groups: Ints,
    odds: np.ndarray,
    tilted: Floats,
) -> None:
    """Count the sightings of order 0 by group, and weigh each group by its odds."""
    counts, counted = np.zeros((odds.shape[1], 3)), 0
    for row in range(start, stop):
        if row == start or openings[row] != openings[row - 1]:
            counts[:], counted = 0, openings[row]
        for place in range(counted, places[row]):
            counts[groups[tokens[place]], kind_of(same_token, 0, place)] += 1
        counted, first, repeat, explained = places[row], 0.0, 0.0, 0.0
        for group in range(len(counts)):
            first += odds[row, group] * counts[group, 0]
            repeat += odds[row, group] * counts[group, 1]
            explained += odds[row, group] * counts[group, 2]
        for kind, total in enumerate((first, repeat, explained)):
            tilted[row, 0, kind] = float(odds[row, groups[tokens[counted]]]) * own[row, 0, kind]
            tilted[row, 1, kind] = total


def evidence_at(
    base: Predictor, text: Text, recall: Recall, places: Ints, reads_guess: bool = True
) -> tuple[Evidence, Tilts]:
    """At ascending places of the batch. The base is asked about those places alone."""
    local, size = places - recall.offset, recall.vocabulary
    rows = slice(None) if len(places) == len(recall.tokens) else local
    own, totals, features = (array[rows] for array in recall.counts)
    tilts = base.tilts(text, places) or Tilts(
        np.zeros(size, np.int64), np.ones((len(own), 1), "f4")
    )
    tilted, known = np.empty((len(own), 2, 3)), (recall.tokens, recall.same_token, own)
    in_parallel(_tilt, len(own), local, recall.openings(local), *known, *tilts, tilted)
    from_base = np.zeros((len(own), len(BASE_FEATURES)), np.float32)
    from_base[:, 2] = np.log((1 + tilted[:, 1, FIRST]) / (1 + totals[:, 0, FIRST]))
    if reads_guess and base.is_sparse:
        guess = base.log_probs_of(text, places, recall.guesses[rows])
        from_base[:, 0] = -np.log1p(-np.minimum(np.exp(guess), 1 - 2.0**-10))
        from_base[:, 1] = guess / 2
    # Where a passage opens this is another's token, but there no stage has anything to weigh.
    classes = classes_of(size)[recall.tokens[local - 1]]
    return Evidence(own, totals, features, from_base, classes, tilted), tilts


@dataclass(frozen=True, eq=False)
class WithMemory(Predictor):
    base: Predictor
    memory: Memory

    def _passes(
        self, text: Text, with_worth: bool, places: Ints | None = None
    ) -> Iterator[tuple[Recall, Ints, Mixed, Tilts]]:
        """At ascending places, by default the scored ones."""
        memory, scored = self.memory, text.batch.scored
        if places is None:
            places = np.arange(len(text.batch.tokens)) if scored is None else np.flatnonzero(scored)
        reads_guess = bool(memory.gate or memory.coefficients[:, -len(BASE_FEATURES) : -1].any())
        for recall, part in recalls(text, memory.vocabulary, places):
            evidence, tilts = evidence_at(self.base, text, recall, places[part], reads_guess)
            mixed = mix(memory.coefficients, memory.offsets(evidence), evidence, with_worth)
            yield recall, places[part], mixed, tilts

    def score(self, text: Text, ranked: bool) -> tuple[Floats, Ints]:
        below, tokens = self.base.score(text, ranked=False)[0], text.batch.tokens
        log_probs, ranks = np.zeros(len(below)), np.zeros_like(tokens)
        for recall, places, mixed, tilts in self._passes(text, with_worth=ranked):
            keys = raised_all(below[places], mixed.bonuses)
            log_probs[places] = keys - mixed.log_normalisers
            if not ranked:
                continue
            # Ahead are the tokens that the base alone puts there, and those that their bonus does.
            rows = np.flatnonzero(log_probs[places] < _SURE)
            some = places[rows]
            ranks[some] = self.base.count_ahead(text, some, keys[rows], tokens[some])
            rows = rows[ranks[some] < RANK_CAP]
            leaders_at = partial(self.base.leaders, text)
            for rivals in list_rivals(recall, places, rows, mixed.worth, tilts, keys, leaders_at):
                some = places[rivals.rows]
                theirs = self.base.log_probs_of(text, some.repeat(rivals.counts), rivals.tokens)
                ranks[some] += rivals.overtaking(theirs, keys[rivals.rows], tokens[some])
        return log_probs, ranks

    def linear_parts(self, text: Text) -> tuple[Floats, Floats]:
        """A and B, where each scored token's probability is `A + B * the base's`."""
        added, kept = np.zeros(len(text.batch.tokens)), np.ones(len(text.batch.tokens))
        for _, places, mixed, _ in self._passes(text, with_worth=False):
            kept[places] = np.exp(-mixed.log_normalisers)
            added[places] = mixed.bonuses * kept[places]
        return added, kept

    def favoured(self, text: Text, places: Ints) -> Iterator[tuple[Ints, Rivals]]:
        """Every bonus at ascending places, each with the places that its rows count in."""
        for recall, some, mixed, tilts in self._passes(text, True, places):
            rows, bars = np.arange(len(some)), np.zeros(len(some))
            for rivals in list_rivals(recall, some, rows, mixed.worth, tilts, bars, no_leaders):
                yield some, rivals

    def logits(self, text: Text, places: Ints) -> np.ndarray:
        ascending, order = np.unique(places, return_inverse=True)
        found = [np.empty((0, self.memory.vocabulary), np.float32)]
        for recall, some, mixed, tilts in self._passes(text, True, ascending):
            logits = self.base.logits(text, some).astype(np.float64)
            logits -= logits.max(axis=1, keepdims=True)
            logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
            rows, bars = np.arange(len(some)), np.zeros(len(some))
            for rivals in list_rivals(recall, some, rows, mixed.worth, tilts, bars, no_leaders):
                cells = rivals.rows.repeat(rivals.counts), rivals.tokens
                logits[cells] = raised_all(logits[cells], rivals.bonuses)
            found.append((logits - mixed.log_normalisers[:, None]).astype(np.float32))
        return np.concatenate(found)[order]

    @property
    def windowing(self) -> Windowing | None:
        return self.base.windowing

    @property
    def networks(self) -> list:
        return self.base.networks

    def nominal_seconds(self, ranked: bool) -> float:
        base, own = self.base.nominal_seconds(False), 1.5e-7 + 8e-8 * bool(self.memory.gate)
        if not self.base.is_sparse:
            # A network keeps its scores with the text, and ranking runs its head twice more.
            return own + ranked * 1.2 * base
        ranking = 1.2e-6 + 7 * base if self.memory.vocabulary > 512 else 4e-7 + 3 * base
        return own + 2.5 * base + ranked * ranking


def plain(rung: Predictor) -> Predictor:
    """The rung without its memory."""
    return rung.base if isinstance(rung, WithMemory) else rung
