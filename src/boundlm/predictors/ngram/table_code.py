"""One n-gram table, coded as changes to the table under it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from boundlm.codec.arithmetic import Coder, RangeDecoder, RangeEncoder
from boundlm.codec.sets import Bytes, running_sums
from boundlm.corpus.batches import Ints
from boundlm.predictors.ngram.context_tree import Tree, bare_tree, masses_of, tree_of
from boundlm.predictors.ngram.table import NgramTable
from boundlm.predictors.ngram.tree_code import (
    CERTAIN,
    LEVEL,
    PARENT,
    SYMBOL,
    TALLIES,
    Naming,
    Style,
    walk,
)
from boundlm.support.errors import InputError

MAX_ITEMS = 1 << 22
"""Of nodes, and of entries, in one table."""
# An adaptive code can pack millions of entries into a few bytes, to keep a decoder busy.
_FREE_ITEMS, _ITEMS_PER_BYTE = 1 << 10, 1 << 4
_MOST_BYTES_PER_ITEM = 128
_TALLIES_CARRIED = 32


@dataclass(frozen=True, eq=False)
class DecodedTable(NgramTable):
    """A table, with what its code has learned. The next table's code starts from there."""

    tallies: Ints

    @classmethod
    def of(cls, table: NgramTable, tallies: Ints | None = None) -> Self:
        tallies = np.zeros(TALLIES, np.int64) if tallies is None else tallies
        return cls(table.alphabet, table.unigrams, table.tree, tallies)


def items_of(tree: Tree) -> int:
    return len(tree.parents) + len(tree.targets)


def _naming(below: DecodedTable, sharpness: int, state: Ints, data: Bytes) -> Naming:
    alphabet, plain = below.alphabet, below.unigrams.logits
    masses = masses_of(CERTAIN + (plain * sharpness >> 3))
    sums = running_sums(np.append(masses, np.add.reduceat(masses, alphabet.starts[:-2])))
    totals = np.maximum(below.tallies.sum(axis=-1, keepdims=True), _TALLIES_CARRIED)
    tallies = below.tallies * _TALLIES_CARRIED // totals
    logits = np.append(plain, np.zeros(alphabet.shapes, np.int64))
    return Naming(
        state, data, tallies, logits, sums, sums.copy(), alphabet.shape_of, alphabet.starts
    )


def _in_order(nodes: Ints, entries: Ints, shaped: int) -> Tree:
    """From the order of the walk to that of a `Tree`."""
    order = np.argsort(nodes[:, LEVEL], kind="stable")
    numbers = np.append(np.argsort(order), -1)
    rows = np.column_stack([numbers[entries[:, 2]], entries[:, :2]])
    return tree_of(numbers[nodes[order, PARENT]], nodes[order, SYMBOL], rows, shaped)


def code_table(
    coder: Coder, changes: Tree | None, below: DecodedTable, style: Style, cuts: Ints | None = None
) -> DecodedTable:
    """`below` plus `changes`, for the pairs between an expert's two `cuts`. A decoder passes None.

    Where the style has no contexts, the changes go into the unigrams.
    """
    alphabet, size = below.alphabet, len(below.unigrams.logits)
    if len(below.tree.parents) > 1 and (below.tree.shaped != style.shaped or not style.contexts):
        raise InputError("a table reads contexts in another way than the one below it")
    if isinstance(coder, RangeDecoder):
        added = _FREE_ITEMS + _ITEMS_PER_BYTE * coder.size_bytes
    else:
        added = items_of(changes or bare_tree()) + 1
    pairs = (0, size * size - 1) if cuts is None else (int(cuts[0]), int(cuts[1]) - 1)
    room = min(MAX_ITEMS, items_of(below.tree) + added)
    if changes is not None and room == MAX_ITEMS:
        raise InputError(f"A table has more than {MAX_ITEMS:,} contexts and entries.")
    with coder.lent(_MOST_BYTES_PER_ITEM * room) as (state, data):
        naming, new = _naming(below, style.sharpness, state, data), changes or bare_tree()
        nodes, entries = walk(naming, below.tree, new, style, pairs, alphabet.end, room)
    if isinstance(coder, RangeEncoder) and added > _FREE_ITEMS + _ITEMS_PER_BYTE * coder.size_bytes:
        raise InputError("a table is too large for its size")
    if not style.contexts:
        logits = naming.logits[:size] + naming.logits[size:][alphabet.shape_of[:size]]
        return DecodedTable.of(NgramTable.of_unigrams(alphabet, logits))
    tree = _in_order(nodes, entries, style.shaped)
    return DecodedTable(alphabet, below.unigrams, tree, naming.tallies)


def code_style(coder: Coder, style: Style | None) -> Style:
    step, sharpness, shaped, contexts = style or Style(1, 5, 0, False)
    contexts = coder.flag(contexts)
    step, sharpness = 1 + coder.fixed(step - 1, 4), 5 + coder.fixed(sharpness - 5, 2)
    return Style(step, sharpness, coder.fixed(shaped, 2 * contexts), contexts)
