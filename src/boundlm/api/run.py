"""`train` and `run`: from a corpus to a model file, and on to its certificate."""

import hashlib
import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from boundlm.api.certify import certificate_files, open_holdout
from boundlm.api.options import Aim, Execution, Training
from boundlm.api.run_folder import LOG, RUN_FILES, TRAINING, Log, RunFolder, TrainingRecord
from boundlm.codec.container import MODEL, ModelFile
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
from boundlm.predictors.builder import Builder
from boundlm.predictors.devices import pick_device
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.predictors.processes import join_processes
from boundlm.support.errors import BoundlmError, InputError
from boundlm.support.keywords import public
from boundlm.support.output import OutputFolder, check_file, output_folder
from boundlm.support.ownership import file_sha256
from boundlm.support.processes import Processes
from boundlm.support.progress import remark
from boundlm.training.checkpoints import Checkpoint
from boundlm.training.fitting import Fitting
from boundlm.training.recipe import Recipe, load_recipe
from boundlm.training.sampling import TrainingData

_LEARNED = f"{MODEL} is learned from the text and can recite parts of it: share it with care."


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
        self,
        source: Source,
        output: OutputFolder,
        training: Training,
        question: Question,
        reading: Reading,
        processes: Processes,
        device: torch.device,
    ) -> None:
        self.started, self.question = time.monotonic(), question
        self.output, self.folder = output, RunFolder(output.path)
        self.work = SharedWork(processes, output.unfinished)
        base_name, holdout = training.base, training.holdout
        # A bad recipe is refused before the corpus is read, which alone tells if it has labels.
        _recipe(training, question, reading.label is not None)
        is_raw_file = isinstance(source, str | Path) and not is_store(Path(source))
        encoders = reading.label is not None or not is_raw_file
        base = None if base_name is None else ModelFiles.find(str(base_name), encoders=encoders)
        corpus, tokenizer = tokenised(source, training.tokenizer or base_name, reading)
        self.corpus = corpus
        self.builder = Builder.of(tokenizer, base, device, corpus.info.labels)
        if base is not None:
            refuse_trained_on(base.folder, corpus)
        if corpus.info.labels and question.unit == "token":
            raise InputError("A classifier labels whole documents. Leave out --unit token.")
        self.recipe = _recipe(training, question, bool(corpus.info.labels))
        holdout = default_holdout(len(corpus)) if holdout is None else holdout
        self.holdout = open_holdout(holdout, corpus, tokenizer, unseen=True)
        certified, _ = split_by_content(corpus, self.holdout[0].documents)
        self.data = TrainingData(corpus, certified, question.unit == "token", training.seed)
        task = (
            corpus.info.sha256,
            hashlib.sha256(certified.data).hexdigest(),
            self.builder.given,
            self.recipe,
        )
        asked = (training.seed, question.unit, question.inequality)
        self.identity = hashlib.sha256(repr((task, asked)).encode()).hexdigest()

    def finished_model(self) -> ModelFile | None:
        """The folder's model, if this very job made it."""
        content = b""
        if self.work.processes.leads and (path := self.folder.path / MODEL).exists():
            record = self.folder.training_record(file_sha256(path))
            content = path.read_bytes() if record and record.identity == self.identity else b""
        content = self.work.processes.from_leader(content)
        return ModelFile.from_bytes(content) if content else None

    def _scored_documents(self) -> int:
        """Distinct documents that the certificate will score, about."""
        certified, held_out = len(self.data.documents), self.holdout[1]
        draws = self.question.draws(certified)
        distinct = certified if draws is None else -certified * math.expm1(-draws / certified)
        return int(distinct) + (len(held_out) if held_out else self.holdout[0].documents)

    def model(self, resume: bool, certifies: bool) -> tuple[ModelFile, Log]:
        if resume and not self.work.processes.agree(self.folder.has_checkpoint):
            if finished := self.finished_model():
                return finished, self.folder.log()
            for name in (CERTIFICATE, MODEL):
                check_file(self.folder.path / name, force=False)
        for warning in self.corpus.info.warnings:
            remark(f"Warning: {warning}")
        remark(_LEARNED)
        log_path = self.output.unfinished / LOG
        checkpoint = Checkpoint(self.work, log_path, self.identity, self.started)
        if "model" not in checkpoint.arrays:
            scored = self._scored_documents() if certifies else 0
            fitting = Fitting(
                self.data, self.question, self.recipe, self.builder, checkpoint, scored
            )
            checkpoint.finish(fitting.model_file().to_bytes())
        return ModelFile.from_bytes(checkpoint.arrays["model"].tobytes()), checkpoint.notes["log"]

    def publish(self, file: ModelFile, log: Log, files: dict[str, bytes | str]) -> None:
        # Resuming what is finished must not take its certificate away.
        if not (self.work.processes.leads and (files or self.folder.has_checkpoint)):
            return
        record = TrainingRecord(
            identity=self.identity,
            model_sha256=file.sha256,
            corpus_sha256=self.corpus.info.sha256,
            held_out=self.holdout[0].documents,
            recipe=self.recipe.model_dump(),
            reading=self.corpus.info.reading,
            seen=SeenDocuments.of(self.corpus, self.data.documents),
        )
        private = {
            LOG: "".join(f"{json.dumps(entry)}\n" for entry in log),
            TRAINING: record.model_dump_json(indent=2),
        }
        self.output.publish({MODEL: file.to_bytes(), **files, **private})

    def certificate(self, file: ModelFile, log: Log) -> Certificate:
        asked = self.corpus, self.question, self.holdout
        try:
            certificate, files = certificate_files(
                file, self.builder, self.work, *asked, "run", self.recipe.minutes
            )
        except BoundlmError as error:
            self.publish(file, log, {})
            error.args = (f"{error} The trained model is kept as {self.folder.path / MODEL}.",)
            raise
        self.publish(file, log, files)
        return certificate


@contextmanager
def _job(
    corpus: Source, out: str | Path, execution: Execution, asked: tuple[Training, Question, Reading]
) -> Iterator[_Job]:
    processes = join_processes(device := pick_device(execution.device))
    with output_folder(
        out,
        RUN_FILES,
        force=execution.force,
        resume=execution.resume,
        inputs=[corpus, asked[0].holdout],
        finished=() if execution.resume else None,  # The job knows its own model.
        processes=processes,
    ) as output:
        yield _Job(corpus, output, *asked, processes, device)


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
    with _job(corpus, out, execution, (training, question, reading)) as job:
        if execution.resume and job.work.processes.agree(job.folder.is_finished):
            if job.finished_model():
                raise InputError(f"The run in {out} is finished. Check it with `boundlm verify`.")
            raise InputError(f"{out} holds another finished run. Replace it with --force.")
        return job.certificate(*job.model(execution.resume, certifies=True))


def demo(out: str | Path = "runs/demo", **options: Any) -> Certificate:
    """`run` on the bundled corpus, offline."""
    return run(DEMO, out, **options)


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
    with _job(corpus, out, execution, (training, question, reading)) as job:
        job.publish(*job.model(execution.resume, certifies=False), {})
    return job.folder.path / MODEL
