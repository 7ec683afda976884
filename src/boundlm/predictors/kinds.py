"""A section opens with its kind. Add a kind with a reader and a line in the table."""

from collections.abc import Callable, Sequence
from functools import partial

from boundlm.codec.arithmetic import Decoder, Encoder
from boundlm.codec.message import CodedExperts, Given, Section
from boundlm.codec.tensors import Quantised
from boundlm.predictors.builder import Builder
from boundlm.predictors.cache.interpolation import Memory
from boundlm.predictors.cache.section import CodedMemory, write_memory
from boundlm.predictors.cache.zipf import Zipf
from boundlm.predictors.classifier.section import CodedWords
from boundlm.predictors.network.section import CodedNetwork, write_network
from boundlm.predictors.network.specs import NetworkSpec
from boundlm.predictors.ngram.context_tree import Tree
from boundlm.predictors.ngram.section import (
    CodedTable,
    CodedTableExperts,
    Heading,
    code_heading,
    table_rung,
)
from boundlm.predictors.predictor import Predictor
from boundlm.predictors.section import Blueprint, Blueprints
from boundlm.support.errors import InputError

Reader = Callable[[Decoder, Section, Given, Sequence[Blueprint]], Blueprint]
"""It is given the rungs before its own, and nothing later."""

# The order is part of the file format: append only. The first kind costs one bit.
KINDS: dict[str, Reader] = {
    "memory": CodedMemory.read,
    "table": CodedTable.read,
    "network": partial(CodedNetwork.read, version=2),
    "words": CodedWords.read,
}


def open_section(kind: str) -> Encoder:
    encoder = Encoder()
    encoder.natural(list(KINDS).index(kind))
    return encoder


def encode_memory(
    memory: Memory, below: Memory, zipf: Zipf | None = None, zipf_below: Zipf | None = None
) -> Section:
    """Without `zipf`, the memory sits on the rung below, or on equal odds if it is the first."""
    return write_memory(open_section("memory"), memory, below, zipf, zipf_below)


def encode_table(
    heading: Heading, changes: Tree, builder: Builder, below: Sequence[Predictor]
) -> tuple[Predictor, Section]:
    """The rung as it will decode, and its section."""
    encoder = open_section("table")
    code_heading(encoder, heading, builder.given.vocabulary, is_first=not below)
    return table_rung(encoder, heading, changes, builder, below), Section(encoder.finish())


def encode_network(spec: NetworkSpec, tensors: Sequence[Quantised] = ()) -> Section:
    """`tensors` follow the layout's sizes; a classifier's head and bias come last."""
    return write_network(open_section("network"), spec, tensors)


def read(given: Given, sections: Sequence[Section], experts: CodedExperts | None) -> Blueprints:
    rungs: list[Blueprint] = []
    for section in sections:
        decoder = Decoder(section.coded)
        if (kind := decoder.natural(0)) >= len(KINDS):
            raise InputError("it has a section of an unknown kind")
        rungs.append(list(KINDS.values())[kind](decoder, section, given, tuple(rungs)))
    return Blueprints(rungs, CodedTableExperts.read(experts, given) if experts else None)
