"""The section of a classifier that is spelled in words."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from math import comb

from boundlm.codec.arithmetic import Coder, RangeDecoder
from boundlm.codec.message import Given, Section
from boundlm.predictors.builder import Builder
from boundlm.predictors.classifier.encoder import SentenceEncoder
from boundlm.predictors.classifier.words import (
    MAX_BIAS_HALVINGS,
    MAX_WORDS,
    SIZE_LEVELS,
    Spelling,
    Word,
    WordClassifier,
)
from boundlm.predictors.predictor import Predictor
from boundlm.predictors.section import CodedRung
from boundlm.support.errors import InputError


def _code_subset(coder: Coder, members: list[int], count: int, among: int) -> list[int]:
    """By its rank among all subsets of that size, so that their order costs nothing."""
    subsets = comb(among, count)
    rank = sum(comb(member, place + 1) for place, member in enumerate(members))
    rank = coder.fixed(rank, (subsets - 1).bit_length())
    if rank >= subsets:
        raise InputError("its words are outside the dictionary")
    if members:
        return members
    for place in range(count, 0, -1):
        among = bisect_right(range(among), rank, key=lambda n: comb(n, place)) - 1
        rank -= comb(among, place)
        members = [among, *members]
    return members


def code_spelling(coder: Coder, known: Spelling | None, classes: int, vocabulary: int) -> Spelling:
    """A decoder passes None."""
    known = known or Spelling(False, 0, (), (0,) * classes, 0)
    first_token_pools = coder.flag(known.first_token_pools)
    halvings = coder.natural(known.dictionary_halvings)
    tokens, count = vocabulary >> min(halvings, 32), coder.natural(len(known.words))
    if not tokens or count > min(MAX_WORDS, classes * tokens):
        raise InputError(f"it has more words than its dictionary, or than {MAX_WORDS:,}")
    slots = [word.label * tokens + word.token for word in known.words]
    slots, words = _code_subset(coder, slots, count, classes * tokens), []
    for slot, word in zip(slots, known.words or [Word(0, 0, False, 0)] * count, strict=True):
        level = 0
        while level < SIZE_LEVELS - 1 and coder.flag(level < word.halvings, ("size", level)):
            level += 1
        words.append(Word(*divmod(slot, tokens), coder.flag(word.negative, "sign"), level))
    biases = tuple(coder.integer(bias, "bias") for bias in known.biases)
    step = coder.fixed(known.bias_halvings, MAX_BIAS_HALVINGS.bit_length()) if any(biases) else 0
    return Spelling(first_token_pools, halvings, tuple(words), biases, step)


@dataclass(frozen=True)
class CodedWords(CodedRung):
    spelling: Spelling
    given: Given

    @property
    def uses_base(self) -> bool:
        return True

    def describe(self) -> tuple[str, str]:
        count = len(self.spelling.words)
        return "classifier", f"{self.given.base}; spelled in {count} of its words"

    def build(self, builder: Builder, below: Sequence[Predictor]) -> WordClassifier:
        spelling, tokenizer = self.spelling, builder.tokenizer
        encoder = SentenceEncoder(
            builder.base, tokenizer, spelling.first_token_pools, builder.device
        )
        return WordClassifier(encoder, spelling, spelling.by_label(self.given.labels, tokenizer))


def read_section(decoder: RangeDecoder, section: Section, given: Given, _: object) -> CodedWords:
    if not given.labels or given.base is None or section.bulk:
        raise InputError("it has words, which need labels and a base and nothing else")
    spelling = code_spelling(decoder, None, len(given.labels), given.vocabulary)
    decoder.finish()
    return CodedWords(spelling, given)
