"""A section is a phrase table or a network."""

from collections.abc import Sequence

from boundlm.codec.arithmetic import Decoder
from boundlm.codec.message import CodedExperts, Given, Section
from boundlm.legacy.format1.phrase_table import PhraseTable
from boundlm.legacy.format1.phrases import read_phrases
from boundlm.predictors.network.section import CodedNetwork
from boundlm.predictors.section import Blueprint, Blueprints, Ready
from boundlm.support.errors import InputError


def _table_blueprint(table: PhraseTable) -> Ready:
    phrases = len(table.trie) - 1 - table.trie.vocabulary
    if not phrases and table.repeat_coefficients is None:
        return Ready(table, "frequencies", "one weight per token")
    repeats = "" if table.repeat_coefficients is None else ", and a document's own repeats"
    return Ready(table, "phrases", f"{phrases:,} phrases{repeats}")


def read(given: Given, sections: Sequence[Section], _: CodedExperts | None) -> Blueprints:
    rungs: list[Blueprint] = []
    table = None
    for section in sections:
        decoder = Decoder(section.coded)
        if decoder.flag(None):
            rungs.append(CodedNetwork.read(decoder, section, given, rungs, version=1))
            continue
        if given.labels or section.bulk:
            raise InputError("a phrase table is out of place")
        table = read_phrases(decoder, table, given.vocabulary)
        decoder.finish()
        rungs.append(_table_blueprint(table))
    return Blueprints(rungs)
