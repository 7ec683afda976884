"""`verify`: open what a certificate names, and hand it to the trusted path."""

import hashlib
import io
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import Annotated, Any

from boundlm.api.options import Copies, Device, ModelCopies
from boundlm.codec.container import MODEL, ModelFile
from boundlm.core.certificate.assumptions import is_local
from boundlm.core.certificate.comparison import Comparison, Contender
from boundlm.core.certificate.question import Question
from boundlm.core.certificate.record import CERTIFICATE, Certificate, CorpusSummary, ModelSummary
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.certificate.subject import Subject
from boundlm.core.certificate.verification import recheck, recheck_comparison, subject_of
from boundlm.core.gate import gated
from boundlm.corpus.downloads import download
from boundlm.corpus.store import Corpus, is_store
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.ingest.prepare import Source, open_corpus
from boundlm.legacy.format2.external import load_external
from boundlm.predictors.builder import Builder, named_by_file
from boundlm.predictors.devices import TorchProcesses, pick_device
from boundlm.predictors.loading import decode
from boundlm.predictors.pretrained.files import ADAPTER_CONFIG
from boundlm.predictors.subject import ExternalSubject, TextSubject
from boundlm.support.errors import InputError, UnsoundModelError, VerificationError
from boundlm.support.folders import refuse_unsettled
from boundlm.support.keywords import Only, public
from boundlm.support.progress import remark

COMPARED_FILES = ("a.blm", "b.blm")
_BESIDE_THE_CLAIM = ("report.html", "scores.npz", "training.json", "training.jsonl")


def read_claim(run: str | Path) -> tuple[Path, Certificate | Comparison]:
    if (folder := Path(run)).is_file():
        if folder.name not in (CERTIFICATE, MODEL, *COMPARED_FILES, *_BESIDE_THE_CLAIM):
            raise InputError(
                f"{folder} is not a file of a run. Give the folder, whose {CERTIFICATE} is checked."
            )
        folder = folder.parent
    refuse_unsettled(folder)
    if not (path := folder / CERTIFICATE).is_file():
        raise InputError(f"{folder} has no {CERTIFICATE}. Give the folder that boundlm wrote.")
    try:
        is_comparison = "difference" in json.loads(path.read_bytes())
        return folder, (Comparison if is_comparison else Certificate).read(path)
    except (ValueError, TypeError, RecursionError) as error:
        raise VerificationError(f"This is not a valid certificate. {error}") from None


class _Opener:
    """Opens the models that a certificate pins, and notes the names that it could not confirm."""

    def __init__(self, copies: Copies, device: Any) -> None:
        self.copies, self.device, self.untied = copies, pick_device(device), list[str]()

    def _file(self, stated: ModelSummary, path: Path, shared: bool) -> tuple[Subject, Tokenizer]:
        if not path.is_file():
            raise InputError(
                f"{path.parent} has no {path.name}. Give the folder that boundlm wrote."
            )
        with path.open("rb") as content:
            if hashlib.file_digest(content, "sha256").hexdigest() != stated.sha256:
                raise VerificationError(f"{path} is not the file that was certified.")
        file = ModelFile.read(path)
        base = None if shared and file.given.base is None else self.copies.base
        tokenizer = None if shared and not file.given.tokenizer_sha256 else self.copies.tokenizer
        builder = Builder(file.given, self.device, base, tokenizer)
        try:
            model = decode(file, builder)
        except UnsoundModelError as error:
            raise VerificationError(str(error)) from None
        self.untied += [getattr(file.given, part) for part in builder.untied]
        return subject_of(model), model.tokenizer

    def _located(self, name: str, revision: str | None, copy: Any, flag: str) -> tuple[str, Any]:
        if copy is None:
            return named_by_file(name, flag), revision
        self.untied += [] if is_local(name) else [name]
        return str(copy), None

    def _external(
        self, stated: ModelSummary, copy: Any, compared: bool
    ) -> tuple[Subject, Tokenizer]:
        name, revision = self._located(str(stated.name), stated.revision, copy, "--model")
        under, pinned = None, None
        if stated.base is not None:
            under, pinned = self._located(
                stated.base, stated.base_revision, self.copies.base, "--base"
            )
        model = load_external(name, self.device, under, revision, pinned)
        base = model.base or (
            None if under is None else load_external(under, self.device, revision=pinned)
        )
        subject = ExternalSubject(model, base, compared)
        for key, label in (("sha256", stated.name), ("base_sha256", stated.base)):
            if subject.pins[key] != getattr(stated, key):
                raise VerificationError(
                    f"These are not the weights of {label} that were certified."
                )
        renamed = ["name", "revision"] * (copy is not None)
        renamed += ["base", "base_revision"] * (self.copies.base is not None and base is not None)
        subject.pins |= {key: getattr(stated, key) for key in renamed}
        # The tokenizer goes by the name of whichever model it came with, never by a stated one.
        is_the_bases = base is not None and model.tokenizer.name == base.name != model.name
        owner = ("base", "base_revision") if is_the_bases else ("name", "revision")
        if owner[0] in renamed:
            pins = (subject.pins[key] for key in owner)
            subject.pins |= dict(zip(("tokenizer", "tokenizer_revision"), pins, strict=True))
        return subject, model.tokenizer

    def open(
        self, stated: ModelSummary, path: Path, copies: Iterator[Any], compared: bool = False
    ) -> tuple[Subject, Tokenizer]:
        if stated.name is None:
            return self._file(stated, path, compared)
        return self._external(stated, next(copies, None), compared)


def _held_out_corpus(stated: Certificate, tokenizer: Tokenizer) -> Corpus | None:
    name = stated.holdout.file
    # The certificate chooses this path. A pipe, a device or a whole tree would be read for ever.
    if name is None or not (os.path.isfile(name) or is_store(Path(name))):
        return None
    try:
        # It could name a private file, whose first document reading would show.
        with redirect_stderr(io.StringIO()):
            corpus = open_corpus(Path(name), tokenizer, stated.corpus.reading, rehash=True)
    except (InputError, VerificationError):
        return None
    return corpus if corpus.info.sha256 == stated.holdout.sha256 else None


def _other_revisions(found: Certificate | Comparison, copies: Copies) -> Iterator[str]:
    """The author chose each revision. It may be an untrained one, or a stranger's proposal."""
    pins: dict[tuple[str | None, str | None], None] = {}
    for x in found.models if isinstance(found, Comparison) else [found.model]:
        pairs = (x.name, x.revision), (x.base, x.base_revision), (x.tokenizer, x.tokenizer_revision)
        # A local copy has a line of its own, which says that it is not tied to the name at all.
        copied = None, copies.base, copies.tokenizer or (x.tokenizer == x.base and copies.base)
        pins |= {
            pair: None
            for pair, copy in zip(pairs, copied, strict=True)
            if not copy or str(copy) == pair[0]
        }
    for name, revision in pins:
        if name is None or revision is None:
            continue
        current = None
        with suppress(InputError):
            if not is_local(name):
                current = download(name, "config.json", ADAPTER_CONFIG, "tokenizer.json")
        if current is None or current.parent.name != revision:
            yield (
                f"That revision {revision} of {name} is the model that is known by that name: it "
                "is not the current one of its main branch. Look at the repository's history."
            )


def read_twice(source: Source) -> Source:
    """An iterator could be read in one model's tokens only."""
    return list(source) if isinstance(source, Iterator) else source


def _opened(source: Source, tokenizer: Tokenizer, stated: CorpusSummary) -> Corpus:
    return open_corpus(source, tokenizer, stated.reading, rehash=True)


def _contenders(
    stated: Comparison, folder: Path, source: Source, opener: _Opener, copies: Iterator[Any]
) -> Sequence[Contender]:
    sides, source = [], read_twice(source)
    for model, name, corpus in zip(stated.models, COMPARED_FILES, stated.corpora, strict=True):
        subject, tokenizer = opener.open(model, folder / name, copies, compared=True)
        if not isinstance(subject, TextSubject):
            raise VerificationError("A comparison is of two language models, not of classifiers.")
        sides.append(Contender(subject, _opened(source, tokenizer, corpus)))
    return sides


@gated
@public
def verify(
    run: str | Path,
    corpus: Source,
    *,
    fresh: bool = False,
    draws: Annotated[Question, Only("samples")],
    copies: Copies,
    models: ModelCopies,
    execution: Device,
) -> Any:
    """Recompute the certificate in the folder `run`; raise `VerificationError` if it differs.

    The result holds what was computed here, and in `unchecked` what could not be. With `fresh` it
    is a new certificate, on `samples` draws from the system's entropy, which confirms the old one
    if it is at least as tight. If those draws refute the old one, verification fails.
    """
    if draws.samples == "all" or (draws.samples and not fresh):
        raise InputError("Here --samples is a number of fresh draws, and goes with --fresh.")
    folder, stated = read_claim(run)
    opener, local = _Opener(copies, execution.device), iter(models.model)
    work = SharedWork(TorchProcesses(opener.device))
    found: Certificate | Comparison
    if isinstance(stated, Comparison):
        sides = _contenders(stated, folder, corpus, opener, local)
        found = recheck_comparison(stated, sides, work, fresh, draws.samples)
    else:
        subject, tokenizer = opener.open(stated.model, folder / MODEL, local)
        documents = _opened(corpus, tokenizer, stated.corpus)
        held_out = _held_out_corpus(stated, tokenizer)
        found = recheck(stated, subject, work, documents, held_out, fresh, draws.samples)
    untied = [
        f"That the local copy is the public {name}: it has the hash that the author gave, but "
        "was not tied to that name. To check it, verify without the copy."
        for name in dict.fromkeys(opener.untied)
    ]
    untied += _other_revisions(found, copies)
    for line in (unchecked := (*(found.unchecked or ()), *untied)):
        remark(f"Not checked: {line}")
    return found.changed(unchecked=unchecked or None)
