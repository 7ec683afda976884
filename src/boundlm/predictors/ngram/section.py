"""The sections that hold n-gram tables: a rung of the ladder, or the router and its experts."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from boundlm.codec.arithmetic import PLACE, Coder, RangeDecoder
from boundlm.codec.message import CodedExperts, Given, Section
from boundlm.codec.sets import running_sums
from boundlm.corpus.batches import Ints
from boundlm.predictors.builder import Builder
from boundlm.predictors.cache.interpolation import Memory
from boundlm.predictors.cache.model import WithMemory, memory_under, plain
from boundlm.predictors.cache.section import CodedMemory, code_memory, code_zipf
from boundlm.predictors.cache.zipf import Zipf
from boundlm.predictors.limits import Demand
from boundlm.predictors.ngram.context_tree import UNIT_NATS, Tree, bare_tree, masses_of
from boundlm.predictors.ngram.experts import Router, Tier
from boundlm.predictors.ngram.table import NgramTable
from boundlm.predictors.ngram.tree_code import CERTAIN, TALLIES, Naming, Style, in_order, walk
from boundlm.predictors.predictor import Experts, Predictor
from boundlm.predictors.section import CodedRung, refusing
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


def table_under(builder: Builder, below: Sequence[Predictor]) -> NgramTable:
    """What the next table adds to: the last table, or else the last Zipf's law, or equal odds."""
    size, bases = builder.given.vocabulary, [plain(rung) for rung in reversed(below)]
    for base in bases:
        if isinstance(base, NgramTable):
            return base
    alphabet = builder.alphabet
    logits = next((base for base in bases if isinstance(base, Zipf)), Zipf(size)).log_probs
    units = np.rint((logits - logits.max())[alphabet.token_of] / UNIT_NATS).astype(np.int64)
    return NgramTable.of_unigrams(alphabet, units)


@dataclass(frozen=True)
class Heading:
    """What comes before a table's tree, or before the experts."""

    style: Style
    memory_changes: Memory
    """Added to the last memory below. If there is none, the table has none."""
    zipf: Zipf | None = None
    """A first rung has nothing below it, and may start from this."""


def code_heading(coder: Coder, heading: Heading | None, vocabulary: int, is_first: bool) -> Heading:
    style, blank = code_style(coder, heading.style if heading else None), Memory.blank(vocabulary)
    if is_first:
        zipf = code_zipf(coder, heading.zipf if heading else None, Zipf(vocabulary))
        return Heading(style, blank, zipf)
    return Heading(style, code_memory(coder, heading.memory_changes if heading else None, blank))


def table_rung(
    coder: Coder,
    heading: Heading,
    changes: Tree | None,
    builder: Builder,
    below: Sequence[Predictor],
) -> Predictor:
    """Code the tree that follows the heading. A decoder passes None."""
    under = table_under(builder, [heading.zipf] if heading.zipf else below)
    table, memory = code_table(coder, changes, under, heading.style), memory_under(below)
    return table if memory is None else WithMemory(table, memory + heading.memory_changes)


@dataclass(frozen=True)
class CodedTable(CodedRung):
    """A table whose tree can be read once the tokenizer has given the tokens' shapes."""

    heading: Heading
    has_memory: bool
    decoder: RangeDecoder

    def describe(self) -> tuple[str, str]:
        memory = ", under memory" * self.has_memory
        if self.heading.style.contexts:
            return "n-grams", f"weights for tokens in their contexts{memory}"
        return "unigrams" if memory else "frequencies", f"weights for single tokens{memory}"

    def build(self, builder: Builder, below: Sequence[Predictor]) -> Predictor:
        decoder = deepcopy(self.decoder)
        _ = table_under(builder, below)  # A wrong tokenizer is no fault of the file's.
        with refusing():
            rung = table_rung(decoder, self.heading, None, builder, below)
            decoder.finish()
        return rung


def read_section(
    decoder: RangeDecoder, section: Section, given: Given, below: Sequence[CodedRung]
) -> CodedTable:
    if given.labels or section.bulk:
        raise InputError("an n-gram table is out of place")
    heading = code_heading(decoder, None, given.vocabulary, is_first=not below)
    return CodedTable(heading, any(isinstance(rung, CodedMemory) for rung in below), decoder)


def experts_of(
    router: Router, ladders: Sequence[Sequence[NgramTable]], memory: Memory | None
) -> Experts:
    heights = range(1, 1 + max(map(len, ladders)))
    tiers = [Tier(router, [ladder[:height][-1] for ladder in ladders]) for height in heights]
    return Experts(router, [x if memory is None else WithMemory(x, memory) for x in tiers])


@dataclass(frozen=True)
class CodedTableExperts:
    """Each expert decodes from the trunk, the router's section and its own sections alone."""

    coded: CodedExperts
    parts: int
    heading: Heading

    def describe(self) -> str:
        return f"{len(self.coded.ladders)} n-gram tables, chosen by the last two tokens"

    def build(self, builder: Builder, trunk: Sequence[Predictor]) -> Experts:
        shared, memory = table_under(builder, trunk), memory_under(trunk)
        router, ladders, items = Router.of(shared, self.parts), [], 0
        size_bytes = sum(len(x.coded) for coded in self.coded.ladders for x in coded.sections)
        with refusing():
            if len(router.cuts) != len(self.coded.ladders) + 1:
                raise InputError("its router is for another number of experts")
        for number, coded in enumerate(self.coded.ladders):
            ladder, cuts = [shared], router.cuts[number : number + 2]
            for section in coded.sections:
                with refusing():
                    decoder = RangeDecoder(section.coded)
                    ladder.append(code_table(decoder, None, ladder[-1], self.heading.style, cuts))
                    decoder.finish()
                    ladder[-1].check()
                # Every table repeats what it inherits from the trunk, at no cost in bits.
                items += items_of(ladder[-1].tree)
                builder.allow(Demand.ITEMS, items, size_bytes)
            ladders.append(ladder[1:])
        return experts_of(router, ladders, memory and memory + self.heading.memory_changes)


def read_experts(coded: CodedExperts, given: Given) -> CodedTableExperts:
    sections = [coded.router, *(x for ladder in coded.ladders for x in ladder.sections)]
    decoder = RangeDecoder(coded.router.coded)
    parts = 1 + decoder.fixed(0, 8)
    heading = code_heading(decoder, None, given.vocabulary, is_first=False)
    decoder.finish()
    if any(section.bulk for section in sections) or not heading.style.contexts:
        raise InputError("its experts are not n-gram tables")
    return CodedTableExperts(coded, parts, heading)
