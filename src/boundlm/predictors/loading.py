"""From a model file to the model that it describes. Nothing else is ever scored."""

from collections import Counter
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from boundlm.codec.arithmetic import RangeDecoder
from boundlm.codec.container import ModelFile
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.predictors.builder import Builder
from boundlm.predictors.limits import Demand
from boundlm.predictors.mixture import Mixture
from boundlm.predictors.predictor import Experts, Predictor
from boundlm.predictors.section import KINDS, CodedRung, refusing
from boundlm.support.errors import InputError

if TYPE_CHECKING:
    from boundlm.predictors.classifier.model import Labeller
    from boundlm.predictors.ngram.section import CodedTableExperts


class CodedModel(NamedTuple):
    rungs: list[CodedRung]
    experts: "CodedTableExperts | None" = None


class Decoded(NamedTuple):
    file: ModelFile
    builder: Builder
    tokenizer: Tokenizer
    names: list[str]
    rungs: list[Predictor]
    """Empty for a classifier."""
    experts: Experts | None
    classifier: "Labeller | None"

    @property
    def mixture(self) -> Mixture:
        return Mixture(self.file.charges, self.rungs, self.experts)


def read_sections(file: ModelFile) -> CodedModel:
    """Each rung is given its own section and the rungs before it, and nothing later."""
    rungs: list[CodedRung] = []
    with refusing():
        for section in file.sections:
            decoder = RangeDecoder(section.coded)
            if (kind := decoder.natural(0)) >= len(KINDS):
                raise InputError("it has a section of an unknown kind")
            module = import_module(list(KINDS.values())[kind])
            rungs.append(module.read_section(decoder, section, file.given, tuple(rungs)))
        if file.experts is None:
            return CodedModel(rungs)
        tables = import_module(KINDS["table"])
        return CodedModel(rungs, tables.read_experts(file.experts, file.given))


def build(
    file: ModelFile, coded: CodedModel, builder: Builder
) -> tuple[list[Predictor], Experts | None, "Labeller | None"]:
    demands = sum((Counter(rung.demands()) for rung in coded.rungs), Counter[Demand]())
    for demand, amount in demands.items():
        builder.allow(demand, amount, sum(section.size_bits for section in file.sections) // 8)
    rungs: list[Predictor] = []
    below: list[Predictor] = []
    experts = None
    for each in coded.rungs:
        rung = each.build(builder, tuple(below))
        if not isinstance(rung, Predictor):
            return [], None, rung
        rungs, below = [*rungs, rung], [*below, rung]
        if coded.experts and len(rungs) == coded.experts.coded.trunk_rungs:
            experts = coded.experts.build(builder, tuple(below))
            below += experts.tiers
    return rungs, experts, None


def decode(file: ModelFile, builder: Builder, coded: CodedModel | None = None) -> Decoded:
    """A file of an older format comes with its sections read."""
    # A file put together in memory has not met the reader's checks, on its weights for one.
    file = file.from_bytes(file.to_bytes())
    coded = coded or read_sections(file)
    with refusing():
        # A field that changes nothing would be a free way to try other draws.
        if file.given.base is not None and not any(rung.uses_base for rung in coded.rungs):
            raise InputError("its preamble names a base that no rung uses")
    tokenizer, names = builder.tokenizer, [rung.describe()[0] for rung in coded.rungs]
    return Decoded(file, builder, tokenizer, names, *build(file, coded, builder))
