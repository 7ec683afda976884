"""A decoder of model files of format 2 that follows docs/format.md and imports no boundlm."""

import hashlib
import json
import math
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from second_decoder import Bytes, Decisions, read_network
from second_format2_memory import Memory, Zipf
from second_format2_rungs import Experts, Network, Routed, Rung
from second_format2_tables import Symbols, Table, TreeReader, cuts_of

BYTE_NAMES = [*map(chr, range(256)), "\n"]
MEMORY, NGRAMS, NETWORK, WORDS = range(4)


@dataclass
class Fields:
    has_contexts: bool
    step: int
    sharpness: int
    shaped: int

    @classmethod
    def read(cls, coder):
        has_contexts, step, sharpness = coder.flag(), 1 + coder.fixed(4), 5 + coder.fixed(2)
        return cls(has_contexts, step, sharpness, coder.fixed(2) if has_contexts else 0)


class Header:
    def __init__(self, source):
        self.source, self.left = source, []

    def take(self, bits, value=0):
        for _ in range(bits):
            self.left = self.left or [int(bit) for bit in f"{self.source.word(1):08b}"]
            value = 2 * value + self.left.pop(0)
        return value


@contextmanager
def section(source):
    length, has_bulk = divmod(source.varint(), 2)
    bulk_length = source.varint() if has_bulk else 0
    coder, bulk = Decisions(source.take(length)), Bytes(source.take(bulk_length))
    yield coder, bulk
    assert (coder.source.place, bulk.place) == (length + 5, bulk_length), "section length"
    assert coder.offset < 2**40, "the last byte is not the least that would do"


def opened(data):
    """What is given, the message, and its header after the version."""
    source = Bytes(data)
    assert source.take(13) == b"\x89BLM\x02" + hashlib.sha256(data[13:]).digest()[:8]
    given = json.loads(source.take(source.varint()))
    header = Header(message := Bytes(data[source.place :]))
    assert header.take(2) == 0b10
    return given, message, header


class Model:
    """A language model. `names` are the tokens' texts, and `base` is a `Gpt2`."""

    def __init__(self, data, names=BYTE_NAMES, end_token=256, base=None):
        given, self.source, header = opened(data)
        self.vocabulary, self.end_token = given.get("vocabulary", 257), end_token
        self.symbols, self.base = Symbols(names, end_token), base
        count, _, has_experts = 1 + header.take(4), header.take(3), header.take(1)
        self.trunk = 1 + header.take(4) if has_experts else count
        halvings = [header.take(4) for _ in range(count + 1)]
        self.weights = [2**-d if d else 1 - sum(2**-d for d in halvings if d) for d in halvings]
        self.rungs, self.experts, self.zipf, self.table, self.memory = [], None, None, None, None
        self.top, self.under_networks = Zipf.flat(self.vocabulary), None
        for _ in range(count):
            with section(self.source) as (coder, bulk):
                self.rungs.append(rung := self.read_rung(coder, bulk))
            self.top = rung.base
            if not isinstance(rung.base, Network) or rung.memory:
                self.under_networks = rung
            if has_experts and len(self.rungs) == self.trunk:
                self.under_networks = self.experts = self.read_experts()
                self.top = Routed(self.experts)
        assert self.source.place == len(self.source.data)

    @property
    def bits(self):
        return 8 * self.source.place

    def old_table(self):
        return self.table or self.rounded(self.zipf or Zipf.flat(self.vocabulary))

    def rounded(self, zipf):
        logits = zipf.logits()
        unigrams = np.rint((logits - logits.max()) * 4 / math.log(2)).astype(int)
        return Table(self.symbols, unigrams[self.symbols.tokens])

    def read_rung(self, coder, bulk):
        kind = coder.natural()
        if kind == NETWORK:
            net = read_network(coder, bulk, self.vocabulary, 0, self.base)
            return Rung(
                self.bits, Network(net, self.vocabulary, self.under_networks, self.base), None
            )
        if kind == MEMORY:
            base = self.top
            if coder.flag():
                base = self.zipf = Zipf.read(coder, self.zipf, self.vocabulary)
            self.memory = Memory.read(coder, self.memory, self.vocabulary)
            return Rung(self.bits, base, self.memory)
        assert kind == NGRAMS
        fields = Fields.read(coder)
        if self.rungs:
            self.memory = self.tables_memory(coder)
        else:
            self.table = self.rounded(Zipf.read(coder, None, self.vocabulary))
        self.table = TreeReader(coder, self.old_table(), fields).read()
        return Rung(self.bits, self.table, self.memory)

    def tables_memory(self, coder):
        """A table is under memory only if a rung below it is."""
        memory = Memory.read(coder, self.memory, self.vocabulary)
        return memory if self.memory else None

    def read_experts(self):
        header = Header(self.source)
        count, fee = 1 + header.take(8), 2 ** -(1 + header.take(3))
        with section(self.source) as (coder, _):
            parts, fields = 1 + coder.fixed(8), Fields.read(coder)
            self.memory = self.tables_memory(coder)
        experts, trunk_bits = (
            Experts(self.symbols, cuts_of(self.old_table(), parts), [], []),
            self.bits,
        )
        assert len(experts.cuts) == count + 1
        for stretch in pairwise(experts.cuts):
            others, header = self.bits - trunk_bits, Header(self.source)
            shares = [2 ** -(1 + header.take(2)) for _ in range(header.take(2))]
            ladder, table = [], self.old_table()
            for _ in range(len(shares) + 1):
                with section(self.source) as (coder, _):
                    table = TreeReader(coder, table, fields, stretch).read()
                ladder.append(Rung(self.bits - others, table, self.memory))
            experts.ladders.append(ladder)
            experts.weights.append([fee, *(1 - fee) * np.array([*shares, 1 - sum(shares)])])
        return experts


def read_words(data):
    """A classifier's bits, its flag `first`, each word's (label, token, size), and its biases."""
    given, source, _ = opened(data)
    labels, words = given["labels"], []
    with section(source) as (coder, _):
        assert coder.natural() == WORDS
        first, tokens, count = coder.flag(), given["vocabulary"] >> coder.natural(), coder.natural()
        rank, slots = coder.fixed((math.comb(len(labels) * tokens, count) - 1).bit_length()), []
        for i in range(count, 0, -1):
            slots.append(max(s for s in range(len(labels) * tokens) if math.comb(s, i) <= rank))
            rank -= math.comb(slots[-1], i)
        for slot in reversed(slots):
            halvings = 0
            while halvings < 4 and coder.flag("size", halvings):
                halvings += 1
            words.append((*divmod(slot, tokens), (1 - 2 * coder.flag("sign")) * 2**-halvings))
        biases = np.array([coder.integer("bias") for _ in labels], float)
        biases *= 2 ** -coder.fixed(4) if biases.any() else 1
    assert source.place == len(source.data)
    return 8 * source.place, first, words, biases
