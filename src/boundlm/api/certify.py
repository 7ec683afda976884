"""Certify a model file, and make the files that go with a certificate."""

from contextlib import nullcontext
from pathlib import Path

from boundlm.api.options import Copies, Execution, HeldOut
from boundlm.api.recorded_reading import open_as_recorded
from boundlm.api.run_folder import REPORT, SCORES, Log, RunFolder
from boundlm.codec.container import MODEL, ModelFile
from boundlm.core.certificate.issuing import issue
from boundlm.core.certificate.question import Question
from boundlm.core.certificate.record import CERTIFICATE, Certificate, Holdout
from boundlm.core.certificate.sharing import SharedWork, pack
from boundlm.core.certificate.verification import subject_of
from boundlm.core.gate import gated
from boundlm.corpus.reading import Reading
from boundlm.corpus.store import Corpus
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.ingest.prepare import Source, open_corpus
from boundlm.ingest.sources import Paths
from boundlm.predictors.builder import Builder
from boundlm.predictors.devices import TorchProcesses, pick_device
from boundlm.predictors.language_model import LanguageModel
from boundlm.predictors.loading import Decoded, decode
from boundlm.report import next_steps
from boundlm.report.page import SAMPLE_TEMPERATURE, render_page
from boundlm.support.errors import InputError
from boundlm.support.files import refuse_overwrite
from boundlm.support.folders import settle
from boundlm.support.keywords import public

HoldoutOption = int | str | Path
_SAMPLE_BYTES, _SAMPLE_DOCUMENTS = 300, 20


def open_holdout(
    holdout: HoldoutOption, corpus: Corpus, tokenizer: Tokenizer, unseen: bool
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
    return Holdout(unseen=True, file=str(path), sha256=other.info.sha256), other


def verify_command(out: Path, source: Source) -> str:
    names = ["CORPUS"]
    if isinstance(source, str | Path):
        names = [str(source)]
    elif isinstance(source, Paths):
        names = list(map(str, source))
    return next_steps.verify_command(out, names)


def _first_documents(model: Decoded) -> list[str]:
    """Unpicked, and from the last part: with no text to go by, a mixture may choose its worst."""
    rung, tier, _ = model.mixture.charges.rankings[-1]
    writer = LanguageModel.of_ranking(model.mixture, model.tokenizer, rung, tier)
    left, documents = _SAMPLE_BYTES // (1 if model.tokenizer.size <= 257 else 5), list[str]()
    while left > 0 and len(documents) < _SAMPLE_DOCUMENTS:
        text = writer.generate(tokens=left, temperature=SAMPLE_TEMPERATURE, seed=len(documents))
        left -= len(model.tokenizer.encode(text))
        documents.append(text)
    return documents


def certificate_files(
    file: ModelFile,
    builder: Builder,
    work: SharedWork,
    corpus: Corpus,
    question: Question,
    holdout: tuple[Holdout, Corpus | None],
    report: tuple[Path, Source, Log] | None,
    minutes: float = 0,
) -> tuple[Certificate, dict[str, bytes | str]]:
    """`report` is the folder, the corpus as the user named it, and the training log."""
    model = decode(file, builder)
    issued = issue(subject_of(model), work, corpus, question, *holdout, minutes=minutes)
    certificate = issued.certificate
    if report is None or not work.processes.leads:
        return certificate, {}
    out, source, log = report
    # A model of answers has nothing fair to say without a prompt.
    samples = _first_documents(model) if model.rungs and corpus.marks is None else []
    return certificate, {
        MODEL: file.to_bytes(),
        SCORES: pack(issued.arrays, small=True),
        REPORT: render_page(certificate, verify_command(out, source), log, samples),
        CERTIFICATE: certificate.to_json(),
    }


def _check_replaceable(folder: RunFolder, file: ModelFile, execution: Execution) -> None:
    force, resume = execution.force, execution.resume
    folder.check_free(CERTIFICATE, force=force, resume=resume)
    if resume and folder.has_checkpoint:
        raise InputError(f"{folder.path} holds an unfinished training run. Choose another --out.")
    replaces = force or (resume and folder.unfinished.exists())
    refuse_overwrite(folder.path / CERTIFICATE, replaces)
    if (there := folder.path / MODEL).exists() and there.read_bytes() != file.to_bytes():
        refuse_overwrite(there, replaces)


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

    `base` and `tokenizer` point to local copies of those that the file pins.
    """
    path, device = ModelFile.locate(model), pick_device(execution.device)
    home, folder = RunFolder(path.parent), None if out is None else RunFolder(Path(out))
    work = SharedWork(TorchProcesses(device), None if folder is None else folder.unfinished)
    if work.processes.leads:
        settle(home.path)
    with nullcontext() if folder is None else folder.claimed(work.processes):
        file = ModelFile.read(path)
        builder = Builder(file.given, device, copies.base, copies.tokenizer)
        if folder is not None:
            _check_replaceable(folder, file, execution)
        work.processes.meet()
        documents = open_as_recorded(corpus, builder.tokenizer, reading, home, file)
        record = home.training_record(file.sha256)
        trained_on = record and (record.corpus_sha256, record.held_out)
        unseen = trained_on == (documents.info.sha256, held_out.holdout)
        held = open_holdout(held_out.holdout, documents, builder.tokenizer, unseen)
        report = None if folder is None else (folder.path, corpus, home.log() if record else [])
        certificate, files = certificate_files(
            file, builder, work, documents, question, held, report
        )
        if folder is not None and files:
            folder.publish(files)
    return certificate
