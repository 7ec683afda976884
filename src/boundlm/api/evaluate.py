"""`evaluate` and `compare`: certificates for models that the user already has."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from boundlm.api.certify import verify_command
from boundlm.api.load import whereabouts
from boundlm.api.options import Confidence, Execution, Unseen
from boundlm.api.run_folder import REPORT, SCORES, RunFolder
from boundlm.api.verify import COMPARED_FILES, read_twice
from boundlm.codec.container import MODEL, ModelFile
from boundlm.core.certificate import comparison
from boundlm.core.certificate.comparison import Comparison, Contender
from boundlm.core.certificate.held_out import also_in
from boundlm.core.certificate.issuing import issue
from boundlm.core.certificate.record import CERTIFICATE, Certificate, Holdout
from boundlm.core.certificate.sharing import SharedWork, pack
from boundlm.core.gate import gated
from boundlm.corpus.reading import Reading
from boundlm.corpus.store import Corpus
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.ingest.prepare import Source, open_corpus
from boundlm.legacy.format2.external import load_external
from boundlm.predictors.builder import Builder
from boundlm.predictors.devices import TorchProcesses, pick_device
from boundlm.predictors.loading import decode
from boundlm.predictors.pretrained.files import ADAPTER_CONFIG
from boundlm.predictors.subject import ExternalSubject, FileSubject
from boundlm.report.page import render_page
from boundlm.support.errors import InputError
from boundlm.support.keywords import public
from boundlm.support.progress import remark

_TRAINING_SPLIT = re.compile(r"(?<![a-z])train(?![a-z])", re.IGNORECASE)


def _is_model_file(model: str | Path) -> bool:
    """An export holds a model file too, but stands for the weights beside it."""
    is_export = any(Path(model, name).exists() for name in ("config.json", ADAPTER_CONFIG))
    return (
        whereabouts(model).is_file()
        and not is_export
        and (Path(model).is_dir() or Path(model).suffix == ".blm")
    )


def _warned(corpus: Corpus, code: str, warning: str) -> Corpus:
    info = corpus.info
    added = {"warnings": (*info.warnings, warning), "warning_codes": (*info.warning_codes, code)}
    return replace(corpus, info=info.changed(**added))


def _unseen_by(
    model: str | Path, source: Source, tokenizer: Tokenizer, reading: Reading, unseen: Unseen
) -> Corpus:
    """The corpus, with a warning for each sign that the model has seen it."""
    corpus = open_corpus(source, tokenizer, reading)
    own = None
    with suppress(InputError):
        own = Certificate.read(Path(model, CERTIFICATE))
    if own is not None and own.model.bits and own.corpus.sha256 == corpus.info.sha256:
        raise InputError(
            f"{model} was trained on this very corpus, so it is not unseen. Give other documents, "
            f"or give {Path(model, MODEL)} to `certify` or `compare`, which charge its bits."
        )
    if unseen.trained_on:
        training = open_corpus(list(map(Path, unseen.trained_on)), tokenizer, reading)
        seen = also_in(corpus, np.arange(len(corpus)), training, np.arange(len(training)))
        if seen.all():
            raise InputError("Every document is also in --trained-on. Give unseen documents.")
        if seen.any():
            said = f"{seen.sum():,} of the {len(corpus):,} documents are also in the training data"
            return _warned(
                corpus, "seen", f"{said}. Unless they repeat by chance, the claim is void."
            )
    elif _TRAINING_SPLIT.search(corpus.info.name or ""):
        said = f"The corpus, {corpus.info.name}, is named like training data"
        return _warned(corpus, "named-train", f"{said}. If the model saw it, the claim is void.")
    return corpus


@contextmanager
def _output(
    out: str | Path | None, execution: Execution, device: torch.device
) -> Iterator[tuple[SharedWork, dict[str, bytes | str]]]:
    """The work, and a dictionary for the files to publish."""
    processes, files = TorchProcesses(device), dict[str, bytes | str]()
    if out is None:
        yield SharedWork(processes), files
        return
    folder = RunFolder(Path(out))
    with folder.claimed(processes):
        if folder.has_checkpoint or (folder.path / MODEL).exists():
            raise InputError(f"{out} holds a model of its own. Choose another --out.")
        resumes = execution.resume and folder.unfinished.exists()
        folder.check_free(CERTIFICATE, *COMPARED_FILES, force=execution.force, resume=resumes)
        processes.meet()
        yield SharedWork(processes, folder.unfinished), files
        if processes.leads:
            folder.publish(files)


@gated
@public
def evaluate(
    model: str | Path,
    corpus: Source,
    out: str | Path | None = None,
    *,
    base: str | Path | None = None,
    question: Confidence,
    unseen: Unseen,
    reading: Reading,
    execution: Execution,
) -> Certificate:
    """Certify a Hugging Face model, folder or peft adapter as it is, on documents it never saw.

    For an adapter, or with `base`, it also proves how much better the model is than that base.
    """
    if _is_model_file(model):
        raise InputError(
            f"{model} is a boundlm model. Use `boundlm certify`, which charges its bits."
        )
    device, under = pick_device(execution.device), None if base is None else str(base)
    with _output(out, execution, device) as (work, files):
        loaded = load_external(str(model), device, under)
        rival = loaded.base or (None if under is None else load_external(under, device))
        subject = ExternalSubject(loaded, rival)
        if rival is not None and subject.base is None:
            advice = f"{model} and {rival.name} have different tokenizers. Use `boundlm compare`."
            if base is not None:
                raise InputError(advice)
            remark(f"No improvement is claimed: {advice}")
        documents = _unseen_by(model, corpus, loaded.tokenizer, reading, unseen)
        issued = issue(subject, work, documents, question, Holdout.counted())
        if out is not None:
            files[SCORES], files[CERTIFICATE] = pack(issued.arrays), issued.certificate.to_json()
            files[REPORT] = render_page(issued.certificate, verify_command(Path(out), corpus))
    return issued.certificate


@gated
@public
def compare(
    a: str | Path,
    b: str | Path,
    corpus: Source,
    out: str | Path | None = None,
    *,
    question: Confidence,
    unseen: Unseen,
    reading: Reading,
    execution: Execution,
) -> Comparison:
    """Prove which of two models is better on fresh documents, and by how much.

    Each is a Hugging Face model, folder or adapter that never saw the corpus, or a boundlm model
    file or run, which may have and is charged its bits.
    """
    device, source, sides = pick_device(execution.device), read_twice(corpus), []
    with _output(out, execution, device) as (work, files):
        for model, name in zip((a, b), COMPARED_FILES, strict=True):
            if _is_model_file(model):
                file = ModelFile.read(ModelFile.locate(model))
                if file.given.labels:
                    raise InputError(
                        f"{model} is a classifier. Compare its hits with certify_scores."
                    )
                decoded, files[name] = decode(file, Builder(file.given, device)), file.to_bytes()
                documents = open_corpus(source, decoded.tokenizer, reading)
                sides.append(Contender(FileSubject(decoded), documents))
            else:
                loaded = load_external(str(model), device)
                documents = _unseen_by(model, source, loaded.tokenizer, reading, unseen)
                sides.append(Contender(ExternalSubject(loaded, loaded.base, True), documents))
        found = comparison.compare(sides, work, question)
        if out is not None:
            files[SCORES], files[CERTIFICATE] = (
                pack(found.scores.arrays()),
                found.comparison.to_json(),
            )
            files[REPORT] = render_page(found.comparison, verify_command(Path(out), corpus))
    return found.comparison
