"""Memory: a predictor that learns from the document that it is reading, on top of another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from boundlm.codec.jit import compiled
from boundlm.corpus.batches import Floats, Ints
from boundlm.predictors.cache.candidates import all_candidates, list_candidates, raised_all
from boundlm.predictors.cache.counts import FIRST, PassageCounts, kind_of, passage_counts
from boundlm.predictors.cache.gate import classes_of
from boundlm.predictors.cache.interpolation import BASE_FEATURES, CacheInputs, Memory, Mixed, mix
from boundlm.predictors.predictor import RANK_CAP, Predictor, Text, Tilts
from boundlm.predictors.threads import in_parallel

_SURE = np.log(0.6)
"""A token this likely is ranked first."""


@compiled
def _tilt(
    start: int, stop: int, known: PassageCounts, places: Ints, tilts: Tilts, tilted: Floats
) -> None:
    """Count the sightings of order 0 by group, and weigh each group by its odds."""
    (tokens, starts, _, same_token, _, own), (groups, odds) = known[3:9], tilts
    counts, counted = np.zeros((odds.shape[1], 3)), 0
    for row in range(start, stop):
        if row == start or starts[places[row]] != starts[places[row - 1]]:
            counts[:], counted = 0, starts[places[row]]
        for place in range(counted, places[row]):
            counts[groups[tokens[place]], kind_of(same_token, 0, place)] += 1
        counted, first, repeat, explained = places[row], 0.0, 0.0, 0.0
        for group in range(len(counts)):
            first += odds[row, group] * counts[group, 0]
            repeat += odds[row, group] * counts[group, 1]
            explained += odds[row, group] * counts[group, 2]
        for kind, total in enumerate((first, repeat, explained)):
            tilted[row, 0, kind] = float(odds[row, groups[tokens[counted]]]) * own[counted, 0, kind]
            tilted[row, 1, kind] = total


def inputs_at(
    base: Predictor, text: Text, counts: PassageCounts, places: Ints, reads_guess: bool = True
) -> tuple[CacheInputs, Tilts]:
    """At ascending places of the batch. The base is asked about those places alone."""
    local, size = places - counts.offset, counts.vocabulary
    rows = slice(None) if len(places) == len(counts.tokens) else local
    own, totals, features = counts.own[rows], counts.totals[rows], counts.features[rows]
    level = Tilts(np.zeros(size, np.int64), np.ones((len(own), 1), np.float32))
    tilts = base.tilts(text, places) or level
    tilted = np.empty((len(own), 2, 3))
    in_parallel(_tilt, len(own), counts, local, tilts, tilted)
    from_base = np.zeros((len(own), len(BASE_FEATURES)), np.float32)
    from_base[:, 2] = np.log((1 + tilted[:, 1, FIRST]) / (1 + totals[:, 0, FIRST]))
    if reads_guess and base.is_sparse:
        guess = base.log_probs_of(text, places, counts.guesses[rows])
        from_base[:, 0] = -np.log1p(-np.minimum(np.exp(guess), 1 - 2.0**-10))
        from_base[:, 1] = guess / 2
    # Where a passage opens this is another's token, but there no stage has anything to weigh.
    classes = classes_of(size)[counts.tokens[local - 1]]
    return CacheInputs(own, totals, features, from_base, classes, tilted), tilts


@dataclass(frozen=True, eq=False)
class WithMemory(Predictor):
    base: Predictor
    memory: Memory

    def passes(
        self, text: Text, with_worth: bool, places: Ints | None = None
    ) -> Iterator[tuple[PassageCounts, Ints, Mixed, Tilts]]:
        """At ascending places, by default the scored ones."""
        memory, scored = self.memory, text.batch.scored
        if places is None:
            places = np.arange(len(text.batch.tokens)) if scored is None else np.flatnonzero(scored)
        reads_guess = bool(memory.gate or memory.coefficients[:, -len(BASE_FEATURES) : -1].any())
        for counts, part in passage_counts(text, memory.vocabulary, places):
            inputs, tilts = inputs_at(self.base, text, counts, places[part], reads_guess)
            mixed = mix(memory.coefficients, memory.offsets(inputs), inputs, with_worth)
            yield counts, places[part], mixed, tilts

    def score(self, text: Text, ranked: bool) -> tuple[Floats, Ints]:
        below, tokens = self.base.score(text, ranked=False)[0], text.batch.tokens
        log_probs, ranks = np.zeros(len(below)), np.zeros_like(tokens)
        for counts, places, mixed, tilts in self.passes(text, with_worth=ranked):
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
            for kept in list_candidates(counts, places, rows, mixed.worth, tilts, keys, leaders_at):
                some = places[kept.rows]
                theirs = self.base.log_probs_of(text, some.repeat(kept.counts), kept.tokens)
                ranks[some] += kept.overtaking(theirs, keys[kept.rows], tokens[some])
        return log_probs, ranks

    def logits(self, text: Text, places: Ints) -> np.ndarray:
        ascending, order = np.unique(places, return_inverse=True)
        found = [np.empty((0, self.memory.vocabulary), np.float32)]
        for counts, some, mixed, tilts in self.passes(text, True, ascending):
            logits = self.base.logits(text, some).astype(np.float64)
            logits -= logits.max(axis=1, keepdims=True)
            logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
            for lifted in all_candidates(counts, some, mixed.worth, tilts):
                cells = lifted.rows.repeat(lifted.counts), lifted.tokens
                logits[cells] = raised_all(logits[cells], lifted.bonuses)
            found.append((logits - mixed.log_normalisers[:, None]).astype(np.float32))
        return np.concatenate(found)[order]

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


def memory_under(below: Sequence[Predictor]) -> Memory | None:
    return next((x.memory for x in reversed(below) if isinstance(x, WithMemory)), None)
