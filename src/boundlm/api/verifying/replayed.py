"""An adapter that is proved by replay. It is scored as peft runs it, and charged for its recipe."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from boundlm.core.certificate.assumptions import Assumed, Warned
from boundlm.core.certificate.record import Claim, CorpusSummary, ModelSummary
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.claims.asked import Asked
from boundlm.core.claims.scores import Scores
from boundlm.core.comparing.improvement import TunedSubject
from boundlm.corpus.batches import Batch, Ints, lengths_of
from boundlm.corpus.splits import content_sha256
from boundlm.corpus.store import Corpus
from boundlm.engines.transformers.base import open_base
from boundlm.engines.transformers.engine import TransformersEngine
from boundlm.ingest.copies import are_originals
from boundlm.predictors.builder import Builder
from boundlm.predictors.pretrained.adapter import adapted
from boundlm.predictors.pretrained.library import guarded
from boundlm.predictors.pretrained.saved import SavedModel
from boundlm.predictors.replay.file import ReplayFile
from boundlm.predictors.replay.gradients import WideModel
from boundlm.predictors.replay.optimiser import Rounder
from boundlm.predictors.replay.trainer import Replay, duration
from boundlm.support.errors import BoundlmError, InputError, VerificationError
from boundlm.support.processes import Processes
from boundlm.support.progress import remark

_FREE_TOKENS, _MOST_EPOCHS, _LEAST_STEP_TOKENS = 1 << 23, 32, 512
_NOT_REPLAYED = (
    "The adapter's weights are not those that its recipe gives on the training documents, so "
    "nothing shows that it never saw the others."
)


@contextmanager
def saved_work(claim: Claim, processes: Processes) -> Iterator[SharedWork]:
    """Kept only after an interruption, and in the verifier's own cache, where no author writes."""
    try:
        (cache := user_cache_path("boundlm") / "verifying").mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache).close()
    except OSError:
        yield SharedWork(processes)
        return
    work = SharedWork(processes, cache).on((version("boundlm"), claim))
    try:
        yield work
    except BoundlmError:
        shutil.rmtree(str(work.saved_in), ignore_errors=True)
        raise
    shutil.rmtree(str(work.saved_in), ignore_errors=True)


class ReplayedSubject(TunedSubject):
    def __init__(self, file: ReplayFile, builder: Builder) -> None:
        self._file, self._builder, base = file, builder, open_base(builder)
        with tempfile.TemporaryDirectory() as folder, guarded("The model file's adapter is broken"):
            file.write_adapter(Path(folder))
            model = adapted(SavedModel(folder), base.model)
        engine = TransformersEngine(model, builder.tokenizer, {"name": "The adapter"}, base)
        super().__init__(engine, base, is_templated=False)
        self.bits = file.recipe.size_bits
        self.pins |= file.given.model_dump(exclude={"vocabulary", "labels"})
        self.pins |= {"name": None, "sha256": file.sha256, "replay": file.recipe.model_dump()}
        self._parts: tuple[Ints, Ints] | None = None
        self._corpus: Corpus | None = None
        self._copies = 0

    @property
    def identity(self) -> ModelSummary:
        return super().identity.changed(bits=self.bits)

    def certifying(self, corpus: Corpus) -> Ints | None:
        """The first corpus that it is shown is the one that is certified. Others are held out."""
        if self._corpus is None:
            self._corpus, self._is_templated = corpus, corpus.info.reading.score == "assistant"
            self.check_fit(corpus, Asked())
            if not self.tokenizer.shares_ids(
                self.base.tokenizer, with_templates=self._is_templated
            ):
                raise InputError("The chat template writes tokens that the base's tokenizer lacks.")
            if content_sha256(corpus) == self._file.documents_sha256:
                is_original = are_originals(corpus, self.tokenizer)
                self._parts = self._file.recipe.split(corpus, is_original)
                self._copies = int(np.count_nonzero(~is_original))
        return self._parts and self._parts[1]

    def score(self, batch: Batch, corpus: Corpus, asked: Asked) -> Scores:
        """A certificate of its own is only ever on the corpus that can rebuild it."""
        if self._parts is None:
            raise InputError(
                "The adapter was trained on another corpus, and replay proves it on that one "
                "alone. For new documents, `export` it and `evaluate` that. What --recipe "
                "compressed trains can be certified on any."
            )
        return super().score(batch, corpus, asked)

    def conditions(self, model: ModelSummary) -> Assumed:
        yield from super().conditions(model)
        if self._parts is None or self._corpus is None:
            said = f"Assumes that the model file {model.sha256[:8]} never saw these documents."
            yield "model-unseen", f"{said} It names another corpus, so it cannot be trained again."
            return
        said = (
            "Assumes that the adapter's weights follow from its recipe and from "
            f"{len(self._parts[0]):,} documents that are not scored. `boundlm verify` trains it "
            "again, and does without this."
        )
        yield "replayed", said
        said = (
            "Assumes one attempt: that the corpus was not edited, or read in several ways, to have "
            "its hash deal a lucky split, unless delta was divided among the tries."
        )
        yield "one-split", said
        if self._copies and self._corpus.info.reading.duplicates == "keep":
            said = f"{self._copies:,} documents are copies of others, and are kept, so the adapter"
            yield Warned("copies-kept", f"{said} may have been trained on some that are scored")
        elif self._copies:
            said = "Assumes that no document repeats by chance, since copies are in neither part."
            yield "distinct-documents", f"{said} If some do, --duplicates keep is right."

    def covered(self, corpus: CorpusSummary) -> CorpusSummary:
        if not self._copies or corpus.reading.duplicates == "keep":
            return corpus
        count = (corpus.copies_left_out or 0) + self._copies
        return corpus.changed(duplicates=0, copies_left_out=count)

    def rebuild(self, corpus: Corpus, work: SharedWork) -> int:
        if self.certifying(corpus) is None or self._parts is None:
            return 0
        file, (training, certifying) = self._file, self._parts
        tokens = file.recipe.steps * max(file.recipe.batch_tokens, _LEAST_STEP_TOKENS)
        limit = _FREE_TOKENS + _MOST_EPOCHS * corpus.info.tokens
        if tokens > limit and not self._builder.unlimited:
            raise InputError(
                f"The model file asks for training on {tokens:,} tokens; the limit for this corpus "
                f"is {limit:,}. If you trust it and can spare the time, add --unlimited."
            )
        reading = self.tokenizer.opening, self.base.context
        work = work.on((self.key, reading, corpus.info.sha256, training.tolist()))
        model = WideModel(open_base(self._builder).model, file.recipe.rank)
        if model.shapes != {name: x.shape for name, x in file.weights.items()}:
            raise VerificationError(_NOT_REPLAYED)
        replay = Replay(model, corpus, training, file.recipe, *reading, work)
        remark(
            f"Training the adapter again will take about {duration(replay.seconds_left())}, and "
            f"then {lengths_of(corpus, certifying).sum():,} tokens are scored. If it is stopped, "
            "the same command goes on from there."
        )
        weights = replay.run("Training again", rounder := Rounder(file.close_calls))
        is_same = all(
            np.array_equal(x.view(np.uint32), file.weights[name].view(np.uint32))
            for name, x in weights.items()
        )
        if not work.processes.agree(is_same):
            raise VerificationError(_NOT_REPLAYED)
        return int(work.processes.from_leader(b"%d" % rounder.charged_bits))
