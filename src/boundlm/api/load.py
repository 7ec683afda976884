"""`load` and `inspect`: a model file for its user."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from boundlm.api.options import Copies, Device
from boundlm.api.verifying.model_file import open_subject
from boundlm.codec.container import ModelFile
from boundlm.core.claims.charges import Charges
from boundlm.corpus.batches import Floats, Ints
from boundlm.legacy.model_files import decode_model, read_model, read_rungs
from boundlm.predictors.builder import Builder
from boundlm.predictors.classifier.model import Classifier, SignedWords
from boundlm.predictors.classifier.section import CodedWords
from boundlm.predictors.language_model import LanguageModel
from boundlm.predictors.mixture import Mixture
from boundlm.predictors.predictor import Predictor, Text
from boundlm.support.errors import InputError
from boundlm.support.keywords import public
from boundlm.support.progress import remark
from boundlm.support.records import Record


class RungContents(Record):
    name: str
    description: str
    weight: float
    bits: int
    """The message up to the end of this rung."""
    own_bits: int


class Contents(Record):
    """Where a model file's bits go."""

    sha256: str
    bits: int
    """The whole message, all of which is charged."""
    header_bits: int
    preamble_bytes: int
    """Not charged: what is taken as given, the checksum, and weights that `verify` rebuilds."""
    tokenizer: str
    vocabulary: int
    base: str | None
    labels: tuple[str, ...]
    alpha: float | None
    rungs: tuple[RungContents, ...]
    spelling: SignedWords = Field(default_factory=dict)
    """For a classifier that is spelled in words: each label's words, with their sizes."""
    experts: RungContents | None = None
    """They lie above the rungs whose `bits` are fewer, and take over those rungs' weight."""


class _Adapter(Predictor):
    """A replayed adapter as its engine runs it. It is not certified through this."""

    def __init__(self, subject: Any) -> None:
        self._subject = subject

    def score(self, text: Text, ranked: bool) -> tuple[Floats, Ints]:
        return self._subject.token_log2_probs(text.batch) * np.log(2), 0 * text.batch.tokens

    def logits(self, text: Text, places: Ints) -> np.ndarray:
        batch = replace(text.batch, scored=np.isin(np.arange(len(text.batch.tokens)), places))
        blocks = self._subject.engine.distributions(self._subject.passages(batch))
        return np.concatenate([*blocks])[:, : self._subject.tokenizer.size]

    def nominal_seconds(self, ranked: bool) -> float:
        return self._subject.engine.seconds_per_token


@public
def load(
    model: str | Path,
    *,
    rung: int | None = None,
    tier: int | None = None,
    copies: Copies,
    execution: Device,
) -> LanguageModel | Classifier:
    """The model in a `.blm` file or a run's folder. `base` and `tokenizer` name local copies.

    With `rung`, and perhaps `tier`, it is the one ranking that a certificate's `best` names.
    `unlimited` decodes it however much time and memory it asks for.
    """
    file = read_model(ModelFile.locate(model))
    builder = Builder(file.given, execution.device, **dict(copies))
    if not isinstance(file, ModelFile):
        alone = Charges(file.given.vocabulary, (0.0, 1.0), (0,))
        mixture = Mixture(alone, [_Adapter(open_subject(file, builder))])
    elif (decoded := decode_model(file, builder)).classifier is not None:
        return Classifier(decoded.classifier, file.given.labels, decoded.tokenizer)
    else:
        mixture = decoded.mixture
    if rung is None and tier is None:
        return LanguageModel(mixture, builder.tokenizer)
    rung = mixture.charges.trunk_rungs if rung is None else rung
    return LanguageModel.of_ranking(mixture, builder.tokenizer, rung, tier)


def _part(name: str, text: str, weight: float, bits: int, own_bits: int) -> RungContents:
    return RungContents(name=name, description=text, weight=weight, bits=bits, own_bits=own_bits)


def _spelling(rung: CodedWords) -> SignedWords:
    try:
        tokenizer = Builder(rung.given).tokenizer
    except InputError as error:
        remark(f"The words are shown as token ids. {error}")
        tokenizer = None
    return rung.spelling.by_label(rung.given.labels, tokenizer)


@public
def inspect(model: str | Path) -> Contents:
    """Describe a `.blm` file or a run's folder. It needs no base.

    The tokenizer serves only to show a classifier's words, which are ids without it.
    """
    file = read_model(ModelFile.locate(model))
    given = file.given
    common = given.model_dump(include={"tokenizer", "vocabulary", "base", "labels"})
    if not isinstance(file, ModelFile):
        bits, recipe = file.recipe.size_bits, file.recipe
        text = f"{recipe.steps:,} steps, rank {recipe.rank}, {recipe.certifying:,} documents apart"
        common |= {"bits": bits, "header_bits": 0, "preamble_bytes": len(file.content)}
        part = _part("replay", text, 1.0, bits, bits)
        return Contents(sha256=file.sha256, alpha=None, rungs=(part,), **common)
    read = read_rungs(file)
    rungs = [] if given.labels else [_part("uniform", "", file.weights[0], 0, 0)]
    weights = (1.0,) if given.labels else file.weights[1:]
    parts = zip(read.rungs, weights, file.rung_bits, file.sections, strict=True)
    for rung, weight, bits, section in parts:
        rungs.append(_part(*rung.describe(), weight, bits, section.size_bits))
    experts = None
    if read.experts is not None and (charged := file.charges.experts) is not None:
        bits, trunk = charged.tier_bits(charged.tiers), rungs[: charged.trunk_rungs + 1]
        weight = sum(rung.weight for rung in trunk)
        experts = _part("experts", read.experts.describe(), weight, bits, bits - trunk[-1].bits)
    return Contents(
        experts=experts,
        sha256=file.sha256,
        bits=file.size_bits,
        header_bits=8 * len(file.header),
        preamble_bytes=len(file.to_bytes()) - file.size_bits // 8,
        **common,
        alpha=None if given.labels else file.alpha,
        rungs=tuple(rungs),
        spelling=_spelling(read.rungs[0]) if isinstance(read.rungs[0], CodedWords) else {},
    )
