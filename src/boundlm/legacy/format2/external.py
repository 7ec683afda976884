"""A model of no bits as format 2 scored it: by boundlm's own attention, opening and softmax."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from boundlm.core.certificate.precision import PRETRAINED_BITS
from boundlm.core.certificate.record import ModelSummary
from boundlm.core.certificate.subject import Setting
from boundlm.core.claims.charges import Charges
from boundlm.core.claims.lines import Asked, Lines, text_lines
from boundlm.core.claims.paired import Shortfall
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import Scores, needed
from boundlm.corpus.batches import Batch
from boundlm.corpus.store import Corpus
from boundlm.corpus.tokenizer import Tokenizer, load_tokenizer
from boundlm.legacy.format2.tokenizing import is_rebuilt
from boundlm.predictors.devices import pick_device, within_memory
from boundlm.predictors.mixture import Mixture
from boundlm.predictors.network.model import Network, opening_token
from boundlm.predictors.network.specs import base_spec
from boundlm.predictors.network.subject import NetworkSubject, windows_of
from boundlm.predictors.predictor import Predictor, Text
from boundlm.predictors.pretrained.backbone import Pretrained, load_pretrained
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.predictors.pretrained.merging import merge_adapter
from boundlm.predictors.pretrained.saved import TOKENIZER_FILES
from boundlm.support.errors import InputError, VerificationError
from boundlm.support.local_copies import named


class External(NamedTuple):
    files: ModelFiles
    sha256: str
    """Of its configuration and weights. An adapter's leaves out its base."""
    network: Network
    tokenizer: Tokenizer

    @property
    def shared_name(self) -> str:
        return named(self.files.name, self.sha256) if self.files.is_local else self.files.name


def _opened(
    place: tuple[str, str | None], stated: ModelSummary, device: str | None, base: External | None
) -> External:
    if not (files := ModelFiles(*place)).is_adapter:
        files, base = ModelFiles.find(*place), None
        model = load_pretrained(files, is_new=False)
    elif base is None:
        raise VerificationError(f"{place[0]} is an adapter, and the certificate pins no base.")
    else:
        under = load_pretrained(base.files, is_new=False)
        model = merge_adapter(files, under, mends_patterns=False)
    if base is None or files.fetch(*TOKENIZER_FILES):
        tokenizer = load_tokenizer(files.name, files.revision, sha256=stated.tokenizer_sha256)
    else:
        tokenizer = base.tokenizer
    model.check_knows(tokenizer.size)
    opening = opening_token(model, tokenizer.size, tokenizer.end_of_text)
    with within_memory():
        model.to(pick_device(device))
    network = Network(base_spec(model.longest_context), model, {}, tokenizer.size, opening)
    return External(files, files.sha256(), network, tokenizer)


def open_external(
    stated: ModelSummary,
    model: tuple[str, str | None],
    base: tuple[str, str | None] | None,
    device: str | None,
    is_compared: bool,
) -> "ExternalSubject":
    """`model` and `base` are where each lies, and its revision."""
    under = base and _opened(base, stated, device, None)
    return ExternalSubject(_opened(model, stated, device, under), under, is_compared)


def _misread(model: External) -> Iterator[str]:
    network, tokenizer = model.network, model.tokenizer
    if (network.opening_token,) != tokenizer.opening:
        yield f"opens documents with token {network.opening_token}, not as the tokenizer does"
    if network.backbone.unused:
        yield "leaves some of its weights unused"
    if is_rebuilt(tokenizer):
        yield "runs tokenizer.json as it is written, which transformers changes"
    if isinstance(body := network.backbone, Pretrained) and body.known_tokens > tokenizer.size:
        yield "leaves the head's spare rows out of the softmax"


def _losses_alone(predictor: Predictor, batch: Batch) -> np.ndarray:
    alone = Mixture(Charges(2, (0.5, 0.5), (0,)), [predictor]).score(Text(batch), ranked=False)
    return -batch.per_document(alone.log2_probs[:, 1]) / batch.scored_lengths


class ExternalSubject(NetworkSubject):
    """A message of no bits. By rule it is mixed half and half with the uniform model."""

    tolerance_bits = PRETRAINED_BITS

    def __init__(self, model: External, base: External | None, is_compared: bool) -> None:
        """An adapter's base is pinned even where the adapter `is_compared` with another model."""
        self.rung_bits, self.misread = [0], (*_misread(model), *(_misread(base) if base else ()))
        self.tokenizer, self.names = model.tokenizer, ["model"]
        self.mixture = Mixture(Charges(self.tokenizer.size, (0.5, 0.5), (0,)), [model.network])
        if base and not is_compared and base.tokenizer.numbering() == model.tokenizer.numbering():
            self.base = base.network
        self.is_enforced = model.network.is_enforced and (not base or base.network.is_enforced)
        made_for = model.files.is_adapter and model.files.config.get("base_model_name_or_path")
        self.pins = {
            "name": model.shared_name,
            "sha256": model.sha256,
            "revision": model.files.revision,
            "bits": 0,
            "made_for": made_for or None,
            "tokenizer": self.tokenizer.name,
            "tokenizer_sha256": self.tokenizer.sha256,
            "tokenizer_revision": model.tokenizer.revision,
            "windows": windows_of(model.network),
            "base": base and base.shared_name,
            "base_sha256": base and base.sha256,
            "base_revision": base and base.files.revision,
        }

    def check_fit(self, corpus: Corpus, asked: Asked) -> None:
        super().check_fit(corpus, asked)
        if (asked.unit, asked.inequality) != ("document", "ladder"):
            raise InputError("A model is certified as it is only on documents, and by the ladder.")

    def token_log2_probs(self, batch: Batch) -> np.ndarray:
        log2_probs = self.mixture.score(Text(batch), ranked=False).log2_probs[:, 1]
        return log2_probs if batch.scored is None else log2_probs * batch.scored

    def score(self, batch: Batch, corpus: Corpus, asked: Asked) -> Scores:
        scores = super().score(batch, corpus, asked)
        if self.base is None:
            return scores
        own = -needed(scores.log2_probs)[:, 1] / scores.lengths
        return replace(scores, rival_losses=np.column_stack([own, _losses_alone(self.base, batch)]))

    def lines(self, setting: Setting, sample: Sample) -> Lines:
        if self.base is None:
            return text_lines(setting.asked, self.mixture.charges)
        half = setting.asked.delta / 2
        lines = text_lines(replace(setting.asked, delta=half), self.mixture.charges)
        shortfall = Shortfall(half, 0, side=0, cap=lines.plain["bits_per_token"].guess)
        return replace(lines, shares={**lines.shares, "improvement": half}, over_base=shortfall)

    def _measured_improvement(self, sample: Sample, lines: Lines) -> dict[str, float]:
        assert isinstance(lines.over_base, Shortfall)
        return {
            "empirical": -float(sample.mean(lines.over_base.values(sample.scores))),
            "base_loss": float(sample.mean(needed(sample.scores.rival_losses)[:, 1])),
            "cap": lines.over_base.cap,
        }
