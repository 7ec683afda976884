"""A table's logits for the network on it: in a few parts, which the device puts together."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Ints, ranges
from boundlm.predictors.cache.candidates import all_candidates, raised_all
from boundlm.predictors.cache.model import WithMemory, plain
from boundlm.predictors.cache.zipf import Zipf
from boundlm.predictors.network.blocks import to_device
from boundlm.predictors.ngram.context_tree import UNIT_NATS
from boundlm.predictors.ngram.experts import Tier, places_by_expert
from boundlm.predictors.ngram.table import NgramTable
from boundlm.predictors.predictor import Predictor, Text

_Cells = tuple[Ints, Ints, Floats]
"""Rows, tokens, and what is added there."""


def _memory_cells(rung: WithMemory, text: Text, places: Ints) -> Iterator[_Cells]:
    for counts, some, mixed, tilts in rung.passes(text, True, places):
        for found in all_candidates(counts, some, mixed.worth, tilts):
            own = some[found.rows].repeat(found.counts)
            log_probs = rung.base.log_probs_of(text, own, found.tokens)
            lifts = raised_all(log_probs, found.bonuses) - log_probs
            yield np.searchsorted(places, own), found.tokens, lifts


def _parts(base: Predictor, text: Text, places: Ints) -> tuple[Floats, Ints, Floats, list[_Cells]]:
    """Each token's unigram logit and shape, each row's shift for each shape, and the cells."""
    if isinstance(base, Zipf):
        return base.log_probs, np.zeros(base.vocabulary, np.int64), np.zeros((len(places), 1)), []
    if isinstance(base, Tier):
        tables, served = base.tables, places_by_expert(base.route(text)[places], len(base.tables))
    else:
        assert isinstance(base, NgramTable)
        tables, served = [base], [np.arange(len(places))]
    alphabet, unigrams = tables[0].alphabet, tables[0].unigrams.logits
    shifts, cells = np.zeros((len(places), alphabet.shapes)), []
    for table, rows in zip(tables, served, strict=True):
        tree, nodes = table.tree, table.nodes(text, places[rows])
        while len(nodes):
            counts = tree.first_entry[nodes + 1] - tree.first_entry[nodes]
            entries, owners = ranges(tree.first_entry[nodes], counts), rows.repeat(counts)
            symbols, nats = tree.targets[entries], np.multiply(tree.weights[entries], UNIT_NATS)
            whole = symbols >= len(unigrams)
            shifts[owners[whole], symbols[whole] - len(unigrams)] += nats[whole]
            cells.append((owners[~whole], alphabet.token_of[symbols[~whole]], nats[~whole]))
            rows, nodes = rows[nodes > 0], tree.parents[nodes[nodes > 0]]
    symbols = alphabet.symbol_of
    return np.multiply(unigrams[symbols], UNIT_NATS), alphabet.shape_of[symbols], shifts, cells


class TableLogits:
    """At ascending places and tokens, up to a constant for each row. Call it with some rows."""

    def __init__(
        self, rung: Predictor, text: Text, places: Ints, tokens: Ints, device: torch.device
    ) -> None:
        unigrams, shapes, shifts, cells = _parts(plain(rung), text, places)
        if isinstance(rung, WithMemory):
            cells += _memory_cells(rung, text, places)
        column_of = np.full(len(unigrams), -1)
        column_of[tokens] = np.arange(len(tokens))
        none = (np.zeros(0, np.int64),) * 3
        rows, named, nats = map(np.concatenate, zip(none, *cells, strict=True))
        listed = np.flatnonzero(column_of[named] >= 0)
        listed = listed[np.argsort(rows[listed], kind="stable")]
        self._rows = rows[listed]
        self._cells = to_device(self._rows * len(tokens) + column_of[named[listed]], device)
        self._nats = to_device(nats[listed].astype("f4"), device)
        self._unigrams = to_device(unigrams[tokens].astype("f4"), device)
        self._shapes = to_device(shapes[tokens], device)
        self._shifts = to_device(shifts.astype("f4"), device)

    def __call__(self, rows: slice) -> Tensor:
        logits = self._shifts[rows].index_select(1, self._shapes).add_(self._unigrams)
        own = slice(*np.searchsorted(self._rows, [rows.start, rows.stop]).tolist())
        cells = self._cells[own] - rows.start * len(self._unigrams)
        return logits.view(-1).index_add_(0, cells, self._nats[own]).view_as(logits)
