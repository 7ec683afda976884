"""The header, and sections that are each a phrase table or a network."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from boundlm.codec.arithmetic import RangeDecoder
from boundlm.codec.container import ModelFile
from boundlm.codec.message import ALPHAS, Cursor, Given, Section, packed
from boundlm.core.claims.charges import Charges
from boundlm.legacy.format1.phrase_table import LONGEST_MATCH, UNIT_NATS, Phrase, PhraseTable
from boundlm.predictors.builder import Builder
from boundlm.predictors.loading import CodedModel
from boundlm.predictors.network import section as networks
from boundlm.predictors.predictor import Predictor
from boundlm.predictors.section import CodedRung, refusing
from boundlm.support.errors import InputError

MAX_PHRASES, MAX_DEPTH = 1 << 21, 24
_MAX_CHANGE, _MAX_LOGIT_NATS = 1 << 12, 256
_FREE_STEPS, _STEPS_PER_BYTE, _STEPS_PER_PHRASE = 1 << 21, 1 << 13, 1 << 7


class Format1File(ModelFile):
    version = 1

    @cached_property
    def header(self) -> bytes:
        if self.experts or self.given.base_revision or self.given.tokenizer_revision:
            raise InputError("format 1 holds neither experts nor revisions")
        digits = len(self.sections) - 1, ALPHAS.index(self.alpha), *self.halvings
        return b"" if self.given.labels else packed(*((digit, 4) for digit in digits))

    @classmethod
    def read_message(cls, given: Given, cursor: Cursor) -> Self:
        if given.labels:
            return cls(given, (Section.read(cursor),))
        rungs, alpha = 1 + cursor.field(4), cursor.field(4)
        # Format 1's sharing of delta needs the other eight values of this digit to be invalid.
        if alpha >= len(ALPHAS):
            raise InputError("its alpha is not on the grid")
        halvings = tuple(cursor.field(4) for _ in range(rungs + 1))
        sections = tuple(Section.read(cursor) for _ in range(rungs))
        return cls(given, sections, halvings, ALPHAS[alpha])

    @cached_property
    def charges(self) -> Charges:
        """The message does not spell out its version, which takes one bit in unary."""
        bits = [end + 1 for end in self.rung_bits]
        return Charges(self.given.vocabulary, self.weights, bits, self.alpha)


@dataclass(frozen=True)
class CodedPhrases(CodedRung):
    table: PhraseTable

    def describe(self) -> tuple[str, str]:
        phrases = sum(len(phrase) > 1 for phrase in self.table.weights)
        repeats = ", and a document's own repeats" * (self.table.repeat_coefficients is not None)
        if not phrases and not repeats:
            return "frequencies", "one weight per token"
        return "phrases", f"{phrases:,} phrases{repeats}"

    def build(self, builder: Builder, below: Sequence[Predictor]) -> Predictor:
        return self.table


class _Walk:
    """Reads what a table adds to the last: one length's weights, then the next one's phrases."""

    def __init__(self, coder: RangeDecoder, below: PhraseTable | None, vocabulary: int) -> None:
        self.coder, self.vocabulary = coder, vocabulary
        # An adaptive code can pack millions of phrases into a few bytes, to keep a decoder busy.
        self.steps_left = _FREE_STEPS + _STEPS_PER_BYTE * coder.size_bytes
        self.old = below.weights if below else {}
        self.followers: defaultdict[Phrase, list[int]] = defaultdict(list)
        for phrase in self.old:
            self.followers[phrase[:-1]].append(phrase[-1])
        self.step = 1 + coder.fixed(0, 4)
        self.weights: dict[Phrase, int] = {}
        self.totals: dict[Phrase, int] = {}

    def weigh(self, phrase: Phrase) -> None:
        before = self.old.get(phrase, 0)
        context: tuple[object, ...]
        if len(phrase) == 1:
            # Tokenizers number their common tokens first, so ids of like size share statistics.
            context = ("token", max(7, phrase[0].bit_length()), before > 0)
        else:
            context = ("old",) if phrase in self.old else ("new", min(len(phrase), 4))
        change = self.coder.integer(0, context, ("sign", context))
        if abs(change) > _MAX_CHANGE:
            raise InputError("a phrase's weight is too large")
        self.weights[phrase] = weight = before + change * self.step
        suffixes = (phrase[cut:] for cut in range(1, len(phrase)))
        inherited = next((self.totals[x] for x in suffixes if x in self.totals), 0)
        self.totals[phrase] = weight + inherited
        if abs(weight + inherited) * UNIT_NATS > _MAX_LOGIT_NATS:
            raise InputError(f"a phrase table has a logit beyond {_MAX_LOGIT_NATS} nats")

    def rank_tokens(self) -> None:
        self.common = sorted(range(self.vocabulary), key=lambda token: -self.weights[token,])
        self.place = {token: place for place, token in enumerate(self.common)}

    def extend(self, phrase: Phrase) -> None:
        """Read which tokens newly follow `phrase`, as gaps in a list of the likeliest first."""
        present = self.followers.get(phrase, [])
        depth, weight = min(len(phrase), 4), self.weights[phrase]
        standing = weight.bit_length() if depth == 1 else (weight > 0) - (weight < 0)
        context = ("count", depth, phrase in self.old, bool(present), standing)
        count = self.coder.natural(0, context)
        if not count:
            return
        logits: dict[int, int] = {}
        for cut in reversed(range(1, len(phrase))):
            for token in self.followers.get(phrase[cut:], []):
                logits[token] = self.totals[(*phrase[cut:], token)]
        listed = sorted(self.place[token] for token in {*logits, *present})
        likely = sorted(set(logits) - set(present), key=lambda token: (-logits[token], token))
        self.steps_left -= len(listed) + count * _STEPS_PER_PHRASE
        if self.steps_left < 0:
            raise InputError("a table has too many phrases for its size")

        def token_at(index: int) -> int:
            if index < len(likely):
                return likely[index]
            place = index - len(likely)
            place += bisect_right(range(len(listed)), place, key=lambda i: listed[i] - i)
            if place >= self.vocabulary:
                raise InputError("a phrase has a token outside the vocabulary")
            return self.common[place]

        index = -1
        for left in range(count, 0, -1):
            gap_context = ("gap", min(depth, 3), min(left.bit_length(), 4))
            index += 1 + self.coder.natural(0, gap_context)
            self.followers[phrase].append(token_at(index))


def read_phrases(coder: RangeDecoder, below: PhraseTable | None, vocabulary: int) -> PhraseTable:
    walk = _Walk(coder, below, vocabulary)
    level: list[Phrase] = [(token,) for token in range(vocabulary)]
    for phrase in level:
        walk.weigh(phrase)
    # The first table is token frequencies alone.
    if below is not None:
        walk.rank_tokens()
        while level and len(level[0]) < MAX_DEPTH:
            longer: list[Phrase] = []
            for phrase in level:
                walk.extend(phrase)
                longer += [(*phrase, token) for token in sorted(walk.followers.get(phrase, []))]
                if len(walk.weights) + len(longer) > MAX_PHRASES:
                    raise InputError(f"a table has more than {MAX_PHRASES:,} phrases")
            level = longer
            for phrase in level:
                walk.weigh(phrase)
    if below is None or not coder.flag(None):
        return PhraseTable(walk.weights, None)
    # Neighbouring match lengths change alike, so each row is coded against the one before.
    coded = [[coder.integer(0, ("repeat", i)) for i in range(2)] for _ in range(LONGEST_MATCH)]
    before = 0 if below.repeat_coefficients is None else below.repeat_coefficients
    return PhraseTable(walk.weights, before + np.cumsum(coded, axis=0))


def read_format1_sections(file: ModelFile) -> CodedModel:
    rungs: list[CodedRung] = []
    table = None
    with refusing():
        for section in file.sections:
            decoder = RangeDecoder(section.coded)
            if decoder.flag(None):
                network = networks.read_section(decoder, section, file.given, rungs)
                if network.spec.opening is not None:
                    raise InputError("format 1 names no opening token")
                rungs.append(replace(network, reads_own_opening=False))
                continue
            if file.given.labels or section.bulk:
                raise InputError("a phrase table is out of place")
            table = read_phrases(decoder, table, file.given.vocabulary)
            decoder.finish()
            rungs.append(CodedPhrases(table))
    return CodedModel(rungs)
