"""The user's models and corpus as subjects and unseen documents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from boundlm.api.evaluating.options import EngineOptions
from boundlm.api.options import Unseen
from boundlm.api.run_folder import training_record
from boundlm.api.verifying.model_file import open_subject
from boundlm.codec.container import ModelFile
from boundlm.core.certificate.assumptions import named_like_training
from boundlm.core.certificate.question import Question
from boundlm.core.certificate.subject import Subject
from boundlm.core.comparing.contest import Draws, Opener
from boundlm.core.engine_subject import EngineSubject
from boundlm.corpus.reading import Reading, Source
from boundlm.corpus.store import Corpus, Ints
from boundlm.corpus.subsets import without
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.engines.loading import open_engine
from boundlm.ingest.copies import seen_in
from boundlm.ingest.prepare import open_corpus
from boundlm.interop.provenance import refuse_trained_on
from boundlm.legacy.model_files import read_model
from boundlm.predictors.builder import Builder
from boundlm.support.errors import InputError
from boundlm.support.progress import remark


def is_model_file(model: Any) -> bool:
    """An export holds a model file too, but stands for the weights beside it."""
    if not isinstance(model, str | Path):
        return False
    path = Path(model).expanduser()
    is_export = any((path / name).exists() for name in ("config.json", "adapter_config.json"))
    return path.suffix == ".blm" or ((path / "model.blm").is_file() and not is_export)


def copy_name(index: int) -> str:
    """Of a model file in the result's folder, by its place among the models."""
    return f"{chr(ord('a') + index)}.blm"


@dataclass
class Inputs:
    source: Source
    reading: Reading
    unseen: Unseen
    device: Any
    unlimited: bool = False
    files: dict[str, bytes | str] = field(default_factory=dict)
    """The model files that were opened, by their names in the result's folder."""
    _seen: Ints | None = None

    def __post_init__(self) -> None:
        # An iterator could be read in one model's tokens only.
        self.source = list(self.source) if isinstance(self.source, Iterator) else self.source

    def _seen_in_training(self, corpus: Corpus, tokenizer: Tokenizer) -> Ints:
        """Found once, in the first model's tokens, so that all models get the same documents."""
        if self._seen is None:
            paths, reading = list(map(Path, self.unseen.trained_on)), self.reading
            training = open_corpus(paths, tokenizer, reading.changed(duplicates="keep"))
            self._seen = seen_in(corpus, training, tokenizer)
            if len(self._seen) == len(corpus):
                raise InputError("Every document is also in --trained-on. Give unseen documents.")
            remark(f"Left out {len(self._seen):,} documents that are also in --trained-on.")
        return self._seen

    def documents(self, tokenizer: Tokenizer, uncharged: Any = None) -> Corpus:
        """Without those known to be seen. `uncharged` is a model that must not have seen any."""
        corpus = open_corpus(self.source, tokenizer, self.reading)
        if isinstance(uncharged, str | Path) and (folder := Path(uncharged).expanduser()).is_dir():
            refuse_trained_on(folder, corpus)
        if self.unseen.trained_on:
            return without(corpus, self._seen_in_training(corpus, tokenizer))
        for warning in named_like_training(corpus.info.name) if uncharged is not None else ():
            corpus = replace(corpus, info=corpus.info.warned(*warning))
        return corpus

    def entered(
        self, models: Sequence[Any], options: EngineOptions, question: Question
    ) -> tuple[list[Opener], Draws]:
        openers, replayed = list[Opener](), list[Opener]()
        for index, (model, own) in enumerate(zip(models, options.for_each(models), strict=True)):
            if not is_model_file(model):
                openers.append(partial(self._engine_side, model, own))
                continue
            file = read_model(path := ModelFile.locate(Path(model).expanduser()))
            if file.given.labels:
                raise InputError(f"{model} is a classifier. Compare its hits with certify_scores.")
            self.files[copy_name(index)] = file.to_bytes()
            openers.append(partial(self._file_side, file, path.parent))
            if not isinstance(file, ModelFile):  # It decides which documents are scored.
                openers[-1] = cache(openers[-1])
                replayed.append(openers[-1])
        return openers, Draws(question, bool(self.files)).beside(side() for side in replayed)

    def _engine_side(self, model: Any, options: dict[str, Any]) -> tuple[Subject, Corpus]:
        engine = open_engine(model, device=self.device, **options)
        return EngineSubject(engine), self.documents(engine.tokenizer, model)

    def _file_side(self, file: Any, home: Path) -> tuple[Subject, Corpus]:
        subject = open_subject(file, Builder(file.given, self.device, unlimited=self.unlimited))
        corpus, record = self.documents(subject.tokenizer), training_record(home, file.sha256)
        is_on_trust = "replay" in subject.pins and subject.certifying(corpus) is None
        if is_on_trust and record and record.seen and record.seen.are_in(corpus):
            raise InputError(
                f"{home} was trained on many of these documents. Give its own corpus, read as it "
                "was then, or documents that it never saw."
            )
        return subject, corpus
