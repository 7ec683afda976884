"""`train` and `run`: from a corpus to a model file, and on to its certificate.

What needs torch is imported where it is used, so that `--help` is quick.
"""

import hashlib
import json
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from boundlm.api import run_folder
from boundlm.api.certify import certified_files, open_holdout
from boundlm.api.options import Execution
from boundlm.api.run_folder import LOG, RUN_FILES, TRAINING, TrainingRecord
from boundlm.api.verifying.model_file import open_subject
from boundlm.codec.container import MODEL
from boundlm.core.certificate.issuing import Issued, issue
from boundlm.core.certificate.question import Question
from boundlm.core.certificate.record import CERTIFICATE, Certificate
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.gate import gated
from boundlm.corpus.reading import Reading
from boundlm.corpus.splits import default_holdout, split_by_content
from boundlm.corpus.store import Corpus, is_store
from boundlm.corpus.tokenizer import Tokenizer, load_tokenizer
from boundlm.ingest.prepare import Source, open_corpus
from boundlm.ingest.sources import DEMO
from boundlm.interop.provenance import SeenDocuments, refuse_trained_on
from boundlm.legacy.model_files import model_from_bytes
from boundlm.predictors.processes import join_processes
from boundlm.predictors.writing import builder_of
from boundlm.support.errors import BoundlmError, InputError
from boundlm.support.files import file_sha256
from boundlm.support.keywords import Only, public
from boundlm.support.output import check_file
from boundlm.support.progress import remark
from boundlm.support.records import Record
from boundlm.training.checkpoints import TrainingCheckpoint
from boundlm.training.recipe import Recipe, load_recipe
from boundlm.training.sampling import TrainingData

Aim = Annotated[Question, Only("unit", "inequality")]
"""The part of the claim that training aims at."""


class Training(Record):
    recipe: str | Path | Mapping[str, Any] = "default"
    """default, compressed, transformer, sublora, lora, subspace, original, paper-124m, paper-cpu,
    or a TOML file."""
    minutes: float | None = Field(default=None, ge=1e-5, le=1e7)
    """The time for the whole run (default: 3, or 9 with --base)."""
    steps: int | None = Field(default=None, ge=0)
    """Train the network for exactly so many steps, whatever the clock says."""
    seed: int = Field(default=0, ge=0, lt=1 << 32)
    """For the frozen random weights and the order of batches."""
    tokenizer: str | Path | None = None
    """bytes, a Hugging Face name or a path (default: the base's, or else bytes)."""
    base: str | Path | None = None
    """A pretrained model to tune: a Hugging Face name or a folder."""
    holdout: int | str | Path | None = None
    """How many documents to hold out (default: 5%, at most 2,000; none under replay, whose own
    figures are held out), or a file of other ones."""


def _recipe(training: Training, question: Question, has_labels: bool) -> Recipe:
    has_base = training.base is not None
    conditions = [question.unit, question.inequality, "base" * has_base, "classifier" * has_labels]
    loaded = load_recipe(training.recipe, conditions)
    if training.minutes is not None:
        loaded = loaded.changed(minutes=training.minutes)
    if training.minutes is not None or training.steps is not None:
        loaded = loaded.changed(training=loaded.training.changed(steps=training.steps))
    return loaded


def tokenised(
    source: Source, name: str | Path | None, reading: Reading
) -> tuple[Corpus, Tokenizer]:
    """Without a tokenizer's `name`, a store keeps its own and text becomes bytes."""
    tokenizer = load_tokenizer(str(name)) if name else None
    info = (corpus := open_corpus(source, tokenizer, reading)).info
    return corpus, tokenizer or load_tokenizer(info.tokenizer, sha256=info.tokenizer_sha256)


class _Job:
    """Everything is opened and checked here, before anything is written."""

    def __init__(
        self, source: Source, training: Training, question: Question, reading: Reading, device: Any
    ) -> None:
        from boundlm.predictors.pretrained.files import ModelFiles

        self.started, self.question = time.monotonic(), question
        # A bad recipe is refused before the corpus is read, which alone tells if it has labels.
        _recipe(training, question, reading.label is not None)
        is_raw_file = isinstance(source, str | Path) and not is_store(Path(source))
        encoders, base = reading.label is not None or not is_raw_file, None
        if training.base is not None:
            base = ModelFiles.find(str(training.base), encoders=encoders)
        corpus, tokenizer = tokenised(source, training.tokenizer or training.base, reading)
        self.corpus, self.builder = corpus, builder_of(tokenizer, base, device, corpus.info.labels)
        if base is not None:
            refuse_trained_on(base.folder, corpus)
        if corpus.info.labels and question.unit == "token":
            raise InputError("A classifier labels whole documents. Leave out --unit token.")
        self.recipe = _recipe(training, question, bool(corpus.info.labels))
        usual = 0 if self.recipe.replay else default_holdout(len(corpus))
        if draws := math.ceil(self.recipe.draws_per_minute * self.recipe.minutes):
            self.question = question.changed(samples=question.samples or draws)
            usual = min(usual, draws // 8)
        holdout = usual if training.holdout is None else training.holdout
        self.holdout, self.held_out = open_holdout(holdout, corpus, tokenizer, unseen=True)
        certified, _ = split_by_content(corpus, self.holdout.documents)
        self.data = TrainingData(corpus, certified, question.unit == "token", training.seed)
        documents = corpus.info.sha256, hashlib.sha256(certified.data).hexdigest()
        asked = [self.builder.given, self.recipe, training.seed, question.unit, question.inequality]
        asked += [reading.duplicates] * bool(self.recipe.replay)
        self.identity = hashlib.sha256(repr((documents, asked)).encode()).hexdigest()

    def finished_model(self, folder: Path) -> bytes:
        """The folder's model file if this very job made it, or else no bytes."""
        path = folder / MODEL
        record = run_folder.training_record(folder, file_sha256(path)) if path.exists() else None
        return path.read_bytes() if record and record.identity == self.identity else b""

    def _scored_documents(self) -> int:
        """Distinct documents that the certificate will score, about."""
        certified = len(self.data.documents)
        draws = self.question.draws(certified)
        distinct = certified if draws is None else -certified * math.expm1(-draws / certified)
        return int(distinct) + (len(self.held_out) if self.held_out else self.holdout.documents)

    def train(self, work: SharedWork, log: Path, certifies: bool) -> tuple[bytes, dict[str, str]]:
        """The model file, and the private files that tell how it came about."""
        from boundlm.training.fitting import Fitting
        from boundlm.training.replay import fit_replay

        for warning in self.corpus.info.warnings:
            remark(f"Warning: {warning}")
        remark(f"{MODEL} is learned from the text and can recite parts of it: share it with care.")
        saved = TrainingCheckpoint(work, log, self.identity, self.started)
        if "model" not in saved.arrays:
            scored = self._scored_documents() if certifies else 0
            fitting = Fitting(self.data, self.question, self.recipe, self.builder, saved, scored)
            replay = self.recipe.replay
            file = fit_replay(fitting, replay) if replay else fitting.model_file()
            saved.finish(work.processes.from_leader(file.to_bytes()))
        model = saved.arrays["model"].tobytes()
        record = TrainingRecord(
            identity=self.identity,
            model_sha256=hashlib.sha256(model).hexdigest(),
            corpus_sha256=self.corpus.info.sha256,
            held_out=self.holdout.documents,
            recipe=self.recipe.model_dump(),
            reading=self.corpus.info.reading,
            seen=SeenDocuments.of(self.corpus, self.data.documents),
        )
        entries = "".join(f"{json.dumps(entry)}\n" for entry in saved.notes["log"])
        return model, {LOG: entries, TRAINING: record.model_dump_json(indent=2)}

    def certify(self, model: bytes, work: SharedWork) -> Issued:
        subject = open_subject(model_from_bytes(model), self.builder)
        held = self.holdout, self.held_out
        return issue(subject, work, self.corpus, self.question, *held, minutes=self.recipe.minutes)


def _run(
    corpus: Source,
    out: str | Path,
    training: Training,
    question: Question,
    reading: Reading,
    execution: Execution,
    certifies: bool = True,
) -> Any:
    """The certificate, or without `certifies` the model file's path."""
    from boundlm.predictors.devices import pick_device

    device, home = pick_device(execution.device), Path(out)
    processes, inputs = join_processes(device), [corpus, training.holdout]
    finished = () if execution.resume else None  # The job knows its own model.
    with run_folder.writing(out, RUN_FILES, execution, inputs, processes, finished) as folder:
        if execution.resume and certifies and processes.agree(run_folder.is_finished(home)):
            raise InputError(f"{out} holds a finished run. Verify it, or replace it with --force.")
        job = _Job(corpus, training, question, reading, device)
        work, model, private = SharedWork(processes, folder.unfinished), b"", dict[str, str]()
        if execution.resume and not processes.agree(run_folder.has_checkpoint(home)):
            model = processes.from_leader(job.finished_model(home) if processes.leads else b"")
            for name in () if model else (CERTIFICATE, MODEL):
                check_file(home / name, force=False)
        if not model:
            model, private = job.train(work, folder.unfinished / LOG, certifies)

        def publish(files: dict[str, bytes | str]) -> None:
            # A model that was finished earlier keeps its record, and any certificate.
            if processes.leads and (files or private):
                kept = () if private else (LOG, TRAINING)
                folder.publish({MODEL: model, **private, **files}, kept)

        if not certifies:
            publish({})
            return home / MODEL
        try:
            issued = job.certify(model, work)
        except BoundlmError as error:
            publish({})
            error.args = (f"{error} The trained model is kept as {home / MODEL}.",)
            raise
        if processes.leads:
            publish(certified_files(model, issued, "run"))
        return issued.certificate


@gated
@public
def run(
    corpus: Source,
    out: str | Path,
    *,
    training: Training,
    question: Question,
    reading: Reading,
    execution: Execution,
) -> Certificate:
    """Prepare, train, write `out/model.blm`, certify what it decodes to, and write the report."""
    return _run(corpus, out, training, question, reading, execution)


@gated
@public
def demo(
    out: str | Path = "runs/demo", *, training: Training, question: Question, execution: Execution
) -> Certificate:
    """`run` on the bundled corpus, offline."""
    return _run(DEMO, out, training, question, Reading(), execution)


@public
def train(
    corpus: Source,
    out: str | Path,
    *,
    training: Training,
    question: Aim,
    reading: Reading,
    execution: Execution,
) -> Path:
    """`run` as far as the model file, whose path it returns. It aims at the bound named."""
    return _run(corpus, out, training, question, reading, execution, certifies=False)
