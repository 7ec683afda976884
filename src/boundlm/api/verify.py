"""`verify`: open what a certificate names, and hand it to the trusted path."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from boundlm.api.options import Copies, Device, ModelCopies, Unseen
from boundlm.api.verifying.notes import Notes
from boundlm.core.certificate.assumptions import named_like_training, with_warnings
from boundlm.core.certificate.question import Question
from boundlm.core.certificate.record import (
    CERTIFICATE,
    FORMAT,
    Certificate,
    CorpusSummary,
    ModelSummary,
)
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.certificate.subject import Subject
from boundlm.core.certificate.verification import recheck
from boundlm.core.gate import Gate, gated
from boundlm.corpus.checking import open_prepared
from boundlm.corpus.reading import Source
from boundlm.corpus.store import Corpus
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.predictors.processes import join_processes
from boundlm.support.errors import InputError, VerificationError
from boundlm.support.keywords import Only, public
from boundlm.support.progress import remark

_FILES_OF_A_RUN = r"certificate\.json|(model|[a-z])\.blm|report\.html|scores\.npz|training\.jsonl?"


def read_claim(run: str | Path) -> tuple[Path, Any]:
    if (folder := Path(run)).is_file():
        if not re.fullmatch(_FILES_OF_A_RUN, folder.name):
            raise InputError(
                f"{folder} is not a file of a run. Give the folder, whose {CERTIFICATE} is checked."
            )
        folder = folder.parent
    if not (path := folder / CERTIFICATE).is_file():
        raise InputError(f"{folder} has no {CERTIFICATE}. Give the folder that boundlm wrote.")
    try:
        if "kind" not in (keys := json.loads(path.read_bytes())):
            return folder, Certificate.read(path)
        from boundlm.core.certificate.comparison import Comparison, Ranking

        return folder, (Ranking if "pairs" in keys else Comparison).read(path)
    except (ValueError, TypeError, RecursionError) as error:
        raise VerificationError(f"This is not a valid certificate. {error}") from None


class _Corpora:
    """Reads the verifier's files as a certificate says, and checks what it left out as seen."""

    def __init__(self, format: int, unseen: Unseen, notes: Notes) -> None:
        self._format, self._trained_on = format, list(map(Path, unseen.trained_on))
        self._seen: set[int] | None = None
        self.warnings = notes.warnings

    def read(self, source: Source, tokenizer: Tokenizer, stated: CorpusSummary) -> Corpus:
        if (corpus := open_prepared(source, tokenizer, stated.reading)) is not None:
            return corpus
        from boundlm.ingest.prepare import open_corpus

        return open_corpus(source, tokenizer, stated.reading, rehash=True, format=self._format)

    def certified(self, source: Source, subject: Subject, stated: CorpusSummary) -> Corpus:
        tokenizer = subject.tokenizer
        corpus = self.read(source, tokenizer, stated)
        if not (subject.bits or self._trained_on or "named-train" in (stated.warning_codes or ())):
            self.warnings += named_like_training(corpus.info.name)
        if not (stated.seen or self._trained_on):
            return corpus
        from boundlm.api.verifying.left_out import check_left_out

        if self._seen is None and self._trained_on:  # Once, in the first model's tokens.
            from boundlm.ingest.copies import seen_in

            whole = stated.changed(reading=stated.reading.changed(duplicates="keep"))
            training = self.read(self._trained_on, tokenizer, whole)
            self._seen = set(seen_in(corpus, training, tokenizer))
        return check_left_out(corpus, stated.seen or (), self._seen or set(), self.warnings)


def _recheck_of(stated: Any) -> Callable[..., Any]:
    if stated.format < FORMAT:
        from boundlm.legacy.certificates import recheck_of

        return recheck_of(stated)
    if isinstance(stated, Certificate):
        return recheck
    from boundlm.core.comparing.verification import recheck_models

    return recheck_models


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
    unseen: Unseen,
    gate: Gate,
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
    is_single, device = isinstance(stated, Certificate), execution.device
    # Gaffke's bound does not allow for an author who tried several numbers of draws.
    is_tunable = stated.format == FORMAT and stated.subsampled and stated.samples is not None
    if gate.require and is_tunable and not (is_single and stated.model.bits):
        fresh = True
    corpora = _Corpora(stated.format, unseen, notes := Notes())

    def opened(index: int, model: ModelSummary, file_name: str) -> Subject:
        if model.name is None:
            from boundlm.api.verifying.model_file import open_file

            return open_file(stated, model, folder / file_name, copies, device, notes)
        from boundlm.api.verifying.uncharged import UnchargedModels

        return UnchargedModels(stated, copies, models, device, notes).open(index)

    def side(source: Source, index: int) -> Any:
        subject = opened(index, stated.models[index], f"{chr(ord('a') + index)}.blm")
        return subject, corpora.certified(source, subject, stated.corpora[index])

    check = partial(_recheck_of(stated), stated, fresh=fresh, samples=draws.samples)
    working: Any = nullcontext(SharedWork(processes := join_processes(device)))
    if any(model.replay for model in ([stated.model] if is_single else stated.models)):
        from boundlm.api.verifying.replayed import saved_work

        working = saved_work(stated, processes)
    with working as work:
        if is_single:
            subject = opened(0, stated.model, "model.blm")
            documents, held_out = corpora.certified(corpus, subject, stated.corpus), None
            if stated.holdout.file is not None:
                from boundlm.api.verifying.left_out import open_held_out

                read = partial(corpora.read, tokenizer=subject.tokenizer, stated=stated.corpus)
                held_out = open_held_out(stated.holdout, models.holdout, read)
            found = check(subject, work, documents, held_out)
        else:
            # An iterator could be read in one model's tokens only.
            source = list(corpus) if isinstance(corpus, Iterator) else corpus
            found = check([partial(side, source, x) for x in range(len(stated.models))], work)
    for line in (unchecked := (*(found.unchecked or ()), *dict.fromkeys(notes.unchecked))):
        remark(f"Not checked: {line}")
    return with_warnings(found, notes.warnings).changed(unchecked=unchecked or None)
