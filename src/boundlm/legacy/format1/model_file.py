"""The header, and sections that are each a phrase table or a network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from boundlm.codec.arithmetic import RangeDecoder
from boundlm.codec.container import ModelFile
from boundlm.codec.message import ALPHAS, Cursor, Given, Section, packed
from boundlm.core.claims.charges import Charges
from boundlm.legacy.format1.phrase_table import PhraseTable
from boundlm.legacy.format1.phrases import read_phrases
from boundlm.predictors.builder import Builder
from boundlm.predictors.loading import CodedModel
from boundlm.predictors.network import section as networks
from boundlm.predictors.predictor import Predictor
from boundlm.predictors.section import CodedRung, refusing
from boundlm.support.errors import InputError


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
