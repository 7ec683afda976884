"""One n-gram table, coded as changes to the table under it."""

import numpy as np

from boundlm.codec.arithmetic import PLACE, Coder, RangeDecoder
from boundlm.codec.sets import running_sums
from boundlm.corpus.batches import Ints
from boundlm.predictors.ngram.context_tree import Tree, bare_tree, masses_of
from boundlm.predictors.ngram.table import NgramTable
from boundlm.predictors.ngram.tree_code import CERTAIN, TALLIES, Naming, Style, in_order, walk
from boundlm.support.errors import InputError

MAX_ITEMS = 1 << 22
"""Of nodes, and of entries, in one table."""
# An adaptive code can pack millions of entries into a few bytes, to keep a decoder busy.
_FREE_ITEMS, _ITEMS_PER_BYTE = 1 << 10, 1 << 4
_MOST_BYTES_PER_ITEM = 128
_CARRIED = 32
"""Of each tally, so many decisions' worth go on to the next table."""


def items_of(tree: Tree) -> int:
    return len(tree.parents) + len(tree.targets)


def _naming(below: NgramTable, sharpness: int, coder: Coder) -> Naming:
    (_, _, shape_of, starts, _), plain = below.alphabet, below.unigrams.logits
    masses = masses_of(CERTAIN + (plain * sharpness >> 3))
    sums = running_sums(np.append(masses, np.add.reduceat(masses, starts[:-2])))
    tallies = np.zeros(TALLIES, np.int64) if below.tallies is None else below.tallies
    tallies = tallies * _CARRIED // np.maximum(tallies.sum(axis=-1, keepdims=True), _CARRIED)
    logits = np.append(plain, np.zeros(below.alphabet.shapes, np.int64))
    return Naming(coder.state, coder.data, tallies, logits, sums, sums.copy(), shape_of, starts)


def code_table(
    coder: Coder, changes: Tree | None, below: NgramTable, style: Style, cuts: Ints | None = None
) -> NgramTable:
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
    coder.reserve(_MOST_BYTES_PER_ITEM * room)
    naming, new = _naming(below, style.sharpness, coder), changes or bare_tree()
    nodes, entries = walk(naming, below.tree, new, style, pairs, alphabet.end, room)
    if changes is not None and added > _FREE_ITEMS + _ITEMS_PER_BYTE * (coder.state[PLACE] + 1):
        raise InputError("a table is too large for its size")
    if not style.contexts:
        logits = naming.logits[:size] + naming.logits[size:][alphabet.shape_of[:size]]
        return NgramTable.of_unigrams(alphabet, logits)
    tree = in_order(nodes, entries, style.shaped)
    return NgramTable(alphabet, below.unigrams, tree, naming.tallies)


def code_style(coder: Coder, style: Style | None) -> Style:
    step, sharpness, shaped, contexts = style or Style(1, 5, 0, False)
    contexts = coder.flag(contexts)
    step, sharpness = 1 + coder.fixed(step - 1, 4), 5 + coder.fixed(sharpness - 5, 2)
    return Style(step, sharpness, coder.fixed(shaped, 2 * contexts), contexts)
