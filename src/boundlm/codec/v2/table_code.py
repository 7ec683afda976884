"""One n-gram table, coded as changes to the table under it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from boundlm.codec.arithmetic import Coder, Decoder, Encoder
from boundlm.codec.v2.compiled import running_sums
from boundlm.codec.v2.tree_code import CERTAIN, MAX_LEVELS, TALLIES, Naming, Style, walk
from boundlm.corpus.batches import Ints
from boundlm.errors import InputError
from boundlm.models.context_tree import Tree, bare_tree, masses_of, tree_of
from boundlm.models.ngrams import NgramTable

MAX_ITEMS = 1 << 22
"""Of nodes, and of entries, in one table."""
# An adaptive code can pack millions of entries into a few bytes, to keep a decoder busy.
_FREE_ITEMS, _ITEMS_PER_BYTE = 1 << 10, 1 << 4
_MOST_BYTES_PER_ITEM = 256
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


def _naming(below: DecodedTable, sharpness: int) -> Naming:
    alphabet, plain = below.alphabet, below.unigrams.logits
    masses = masses_of(CERTAIN + (plain * sharpness >> 3))
    masses = np.append(masses, np.add.reduceat(masses, alphabet.starts[:-2]))
    totals = np.maximum(below.tallies.sum(axis=-1, keepdims=True), _TALLIES_CARRIED)
    logits = np.append(plain, np.zeros(alphabet.shapes, np.int64))
    sums = running_sums(masses)
    return Naming(logits, sums, sums.copy(), masses, below.tallies * _TALLIES_CARRIED // totals)


def _in_order(nodes: Ints, entries: Ints, shaped: int) -> Tree:
    """From the order of the walk to that of a `Tree`."""
    order = np.argsort(nodes[:, 2], kind="stable")
    numbers = np.append(np.argsort(order), -1)
    entries[:, 0] = numbers[entries[:, 0]]
    return tree_of(numbers[nodes[order, 0]], nodes[order, 1], entries, shaped)


def code_table(
    coder: Coder, changes: Tree | None, below: DecodedTable, style: Style, cuts: Ints | None = None
) -> DecodedTable:
    """`below` plus `changes`, for the pairs between an expert's two `cuts`. A decoder passes None.

    Where the style has no contexts, the changes go into the unigrams.
    """
    alphabet, size = below.alphabet, len(below.unigrams.logits)
    if len(below.tree.parents) > 1 and (below.tree.shaped != style.shaped or not style.contexts):
        raise InputError("a table reads contexts in another way than the one below it")
    if isinstance(coder, Decoder):
        added = _FREE_ITEMS + _ITEMS_PER_BYTE * coder.size_bytes
    else:
        added = items_of(changes or bare_tree()) + 1
    naming = _naming(below, style.sharpness)
    pairs = (0, size * size - 1) if cuts is None else (int(cuts[0]), int(cuts[1]) - 1)
    limits = pairs, MAX_LEVELS * style.contexts, min(MAX_ITEMS, items_of(below.tree) + added)
    trees = below.tree._replace(shaped=style.shaped), changes or bare_tree()
    with coder.compiled(_MOST_BYTES_PER_ITEM * limits[2]) as (state, data):
        nodes, entries = walk(state, data, trees, alphabet, naming, style, limits)
    if isinstance(coder, Encoder) and added > _FREE_ITEMS + _ITEMS_PER_BYTE * coder.size_bytes:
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
