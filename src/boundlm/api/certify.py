"""Certify a model file, and make the files that go with a certificate."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from boundlm.api import run_folder
from boundlm.api.options import Copies, Execution
from boundlm.api.run_folder import LOG, REPORT, RUN_FILES, SCORES, TRAINING
from boundlm.api.verifying.model_file import open_subject
from boundlm.codec.container import MODEL, ModelFile
from boundlm.core.certificate.issuing import Issued, issue
from boundlm.core.certificate.question import Question
from boundlm.core.certificate.record import CERTIFICATE, Certificate, Holdout
from boundlm.core.certificate.sharing import SharedWork, pack
from boundlm.core.gate import gated
from boundlm.corpus.reading import Reading
from boundlm.corpus.store import Corpus
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.ingest.prepare import Source, open_corpus
from boundlm.interop.provenance import refuse_trained_on
from boundlm.legacy.model_files import read_model
from boundlm.predictors.builder import Builder
from boundlm.predictors.processes import join_processes
from boundlm.predictors.replay.file import ReplayFile
from boundlm.report.page import render_page
from boundlm.support.errors import InputError
from boundlm.support.files import file_sha256
from boundlm.support.keywords import public
from boundlm.support.local_copies import named
from boundlm.support.output import OutputFolder
from boundlm.support.processes import Processes
from boundlm.support.progress import remark
from boundlm.support.records import Record


class HeldOut(Record):
    holdout: int | str | Path = 0
    """How many documents to leave out, or a file of unseen ones."""


def open_holdout(
    holdout: int | str | Path, corpus: Corpus, tokenizer: Tokenizer, unseen: bool
) -> tuple[Holdout, Corpus | None]:
    """A number sets documents aside. A file is taken on the user's word to be unseen."""
    if isinstance(holdout, int):
        return Holdout.counted(holdout, unseen), None
    path = Path(holdout).expanduser().absolute()
    other = open_corpus(path, tokenizer, corpus.info.reading)
    if other.info.sha256 == corpus.info.sha256:
        raise InputError(f"--holdout {holdout} is the corpus itself. Give other documents.")
    if corpus.info.labels and (unknown := set(other.info.labels) - set(corpus.info.labels)):
        raise InputError(
            f"--holdout {holdout} has the label {min(unknown)!r}; the corpus lacks it."
        )
    sha256 = other.info.sha256
    return Holdout(unseen=True, file=named(path, sha256), sha256=sha256), other


def certified_files(model: bytes, issued: Issued, command: str) -> dict[str, bytes | str]:
    """`command` is named on the page."""
    return {
        MODEL: model,
        SCORES: pack(issued.arrays, small=True),
        REPORT: render_page(issued.certificate, command),
        CERTIFICATE: issued.certificate.to_json(),
    }


def _output(
    out: str | Path | None,
    file: ModelFile | ReplayFile,
    execution: Execution,
    inputs: list[object],
    processes: Processes,
) -> AbstractContextManager[OutputFolder | None]:
    """A folder that holds this very model can gain a certificate without --force."""
    if out is None:
        return nullcontext()
    if execution.resume and run_folder.has_checkpoint(out):
        raise InputError(f"{out} holds an unfinished training run. Choose another --out.")
    is_home = Path(out, MODEL).is_file() and file_sha256(Path(out, MODEL)) == file.sha256
    names = [name for name in RUN_FILES if not (is_home and name in (TRAINING, LOG))]
    finished = [CERTIFICATE] if is_home else None
    return run_folder.writing(out, names, execution, inputs, processes, finished)


def _recorded(home: Path, file: ModelFile | ReplayFile) -> tuple[Reading, str | None]:
    """How the run beside this model read its corpus, and that corpus's hash."""
    if (record := run_folder.training_record(home, file.sha256)) and record.reading is not None:
        return record.reading, record.corpus_sha256
    with suppress(InputError):
        stated = Certificate.read(home / CERTIFICATE)
        if stated.model.sha256 == file.sha256:
            return stated.corpus.reading, stated.corpus.sha256
    return Reading(), None


def _open_as_recorded(
    source: Source, tokenizer: Tokenizer, asked: Reading, home: Path, file: ModelFile | ReplayFile
) -> Corpus:
    """Recorded options fill in those left out: on the run's own corpus, or where none else do."""
    recorded, sha256 = _recorded(home, file)
    earlier = {
        name: value
        for name, value in recorded
        if name not in asked.model_fields_set and value != getattr(asked, name)
    }
    if not earlier or isinstance(source, Iterator):  # An iterator can be read only once.
        return open_corpus(source, tokenizer, asked)
    try:
        corpus = open_corpus(source, tokenizer, asked.changed(**earlier))
    except InputError:
        return open_corpus(source, tokenizer, asked)
    if corpus.info.sha256 != sha256:
        with suppress(InputError):
            plain = open_corpus(source, tokenizer, asked)
            if bool(plain.info.labels) == bool(file.given.labels):
                return plain
    flags = ", ".join(f"--{name.replace('_', '-')}" for name in earlier)
    remark(f"The corpus is read with the {flags} of the run in {home}.")
    return corpus


@gated
@public
def certify(
    model: str | Path,
    corpus: Source,
    out: str | Path | None = None,
    *,
    question: Question,
    held_out: HeldOut,
    reading: Reading,
    copies: Copies,
    execution: Execution,
) -> Certificate:
    """Certify any model file on any corpus; with `out`, write a folder that `verify` accepts.

    An adapter that is proved by replay is first trained again, and needs its own corpus.
    `base` and `tokenizer` point to local copies of those that the file pins.
    """
    path, device = ModelFile.locate(model), execution.device
    file, home, processes = read_model(path), path.parent, join_processes(device)
    with _output(out, file, execution, [corpus, held_out.holdout], processes) as folder:
        builder = Builder(file.given, device, **dict(copies))
        documents = _open_as_recorded(corpus, builder.tokenizer, reading, home, file)
        if file.given.base is not None:
            refuse_trained_on(builder.base.folder, documents)
        record, holdout = run_folder.training_record(home, file.sha256), held_out.holdout
        unseen = (
            record is not None
            and (record.corpus_sha256, record.held_out) == (documents.info.sha256, holdout)
            and record.format > 1
        )
        held = open_holdout(holdout, documents, builder.tokenizer, unseen)
        work = SharedWork(processes, folder.unfinished if folder else None)
        subject = open_subject(file, builder)
        subject.bits += subject.rebuild(documents, work)
        issued = issue(subject, work, documents, question, *held)
        if folder is not None and processes.leads:
            folder.publish(certified_files(file.to_bytes(), issued, "certify"))
    return issued.certificate
