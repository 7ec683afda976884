"""From a model file to the model that it describes. Nothing else is ever scored."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from boundlm.codec.container import ModelFile
from boundlm.codec.message import Section
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.legacy.format1 import sections as sections_1
from boundlm.predictors import kinds as sections_2
from boundlm.predictors.builder import Builder
from boundlm.predictors.classifier.model import Labeller
from boundlm.predictors.mixture import Mixture
from boundlm.predictors.network.footprint import check_scratch_networks_fit
from boundlm.predictors.network.model import Network
from boundlm.predictors.network.section import CodedNetwork
from boundlm.predictors.ngram.experts import Experts
from boundlm.predictors.predictor import Predictor
from boundlm.predictors.section import Blueprints, refusing
from boundlm.support.errors import InputError

_READERS = {1: sections_1.read, 2: sections_2.read}


@dataclass(frozen=True)
class Decoded:
    file: ModelFile
    tokenizer: Tokenizer
    device: torch.device
    names: list[str]
    rungs: list[Predictor]
    """Empty for a classifier."""
    classifier: Labeller | None
    experts: Experts | None = None
    has_foreign_tokenizer: bool = False
    """Whether its unchanged base is read with a tokenizer that is not that base's own."""

    @property
    def mixture(self) -> Mixture:
        return Mixture(self.file.charges, self.rungs, self.experts)


def read_blueprints(file: ModelFile) -> Blueprints:
    """Each rung depends on its own section and those before it, and on nothing later."""
    with refusing():
        read = _READERS[file.version](file.given, file.sections, file.experts)
        # A field that changes nothing would be a free way to try other draws.
        if file.given.base is not None and not any(rung.uses_base for rung in read.rungs):
            raise InputError("its preamble names a base that no rung uses")
    return read


def _build(
    file: ModelFile, read: Blueprints, builder: Builder
) -> tuple[list[Predictor | Labeller], Experts | None]:
    specs = [rung.spec for rung in read.rungs if isinstance(rung, CodedNetwork)]
    check_scratch_networks_fit(specs, file.given.vocabulary)
    built: list[Predictor | Labeller] = []
    below: list[Predictor] = []
    experts = None
    for blueprint in read.rungs:
        built.append(rung := blueprint.build(builder, tuple(below)))
        below += [rung] if isinstance(rung, Predictor) else []
        if read.experts and file.experts and len(built) == file.experts.trunk_rungs:
            experts = read.experts.build(builder, tuple(below))
            below += experts.tiers
    return built, experts


def text_rungs(builder: Builder, sections: Sequence[Section]) -> list[Predictor]:
    """The first rungs of a file that is still being put together."""
    file = ModelFile(builder.given, tuple(sections))
    built, _ = _build(file, sections_2.read(file.given, sections, None), builder)
    return [rung for rung in built if isinstance(rung, Predictor)]


def decode(file: ModelFile, builder: Builder) -> Decoded:
    # A file put together in memory has not met the reader's checks, on its weights for one.
    file = ModelFile.from_bytes(file.to_bytes())
    read, tokenizer = read_blueprints(file), builder.tokenizer
    built, experts = _build(file, read, builder)
    classifier = built[0] if isinstance(built[0], Labeller) else None
    if (classifier is None) == bool(file.given.labels):
        raise InputError("The model file is refused: its labels and rungs do not fit.")
    names = [rung.describe()[0] for rung in read.rungs]
    has_base = "base" in names or any(isinstance(x, Network) and x.is_plain_base for x in built)
    return Decoded(
        file,
        tokenizer,
        builder.device,
        names=names,
        rungs=[rung for rung in built if isinstance(rung, Predictor)],
        classifier=classifier,
        experts=experts,
        has_foreign_tokenizer=has_base and not builder.is_the_bases_tokenizer,
    )
