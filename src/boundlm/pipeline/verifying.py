"""Recompute a certificate from its model file and a corpus, and compare."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from boundlm.certificate.issuing import issue
from boundlm.certificate.question import Question
from boundlm.certificate.record import Certificate
from boundlm.certificate.sharing import SharedWork
from boundlm.codec.builder import Builder
from boundlm.codec.container import MODEL, ModelFile
from boundlm.codec.loading import Decoded, decode
from boundlm.corpus.store import Corpus
from boundlm.devices import Processes, pick_device
from boundlm.errors import InputError, VerificationError
from boundlm.ingest.prepare import Source, open_corpus
from boundlm.progress import remark

CERTIFICATE = "certificate.json"
TOLERANCE = 1e-4
_EXACT_FIGURES = ("weight", "alpha")
_SPELLING = ("corpus.empty_rows", "corpus.reading")


def _differences(stated: Any, found: Any, place: str) -> Iterator[str]:
    if place in _SPELLING:
        return
    if isinstance(stated, dict) and isinstance(found, dict):
        for key in {**found, **stated}:
            yield from _differences(stated.get(key), found.get(key), f"{place}.{key}".lstrip("."))
    elif isinstance(stated, tuple) and isinstance(found, tuple) and len(stated) == len(found):
        for index, pair in enumerate(zip(stated, found, strict=True)):
            yield from _differences(*pair, f"{place}.{index}")
    elif stated != found:
        figures = isinstance(stated, float) and isinstance(found, float)
        if not figures or place.endswith(_EXACT_FIGURES) or abs(stated - found) > TOLERANCE:
            yield f"{place} is stated as {json.dumps(stated)}, but comes out as {json.dumps(found)}"


def _held_out_corpus(stated: Certificate, model: Decoded) -> Corpus | None:
    name = stated.holdout.file
    # The certificate chooses this path, and a pipe or a device would be read for ever.
    if name is None or not (os.path.isfile(name) or os.path.isdir(name)):
        return None
    try:
        corpus = open_corpus(Path(name), model.tokenizer, stated.corpus.reading, rehash=True)
    except InputError:
        return None
    return corpus if corpus.info.sha256 == stated.holdout.sha256 else None


def _read_run(folder: Path) -> tuple[Certificate, ModelFile]:
    for name in (CERTIFICATE, MODEL):
        if not (folder / name).is_file():
            raise InputError(f"{folder} has no {name}. Give the folder that `boundlm run` wrote.")
    try:
        stated = Certificate.read(folder / CERTIFICATE)
    except InputError as error:
        raise VerificationError(f"This is not a valid certificate. {error}") from None
    with (folder / MODEL).open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != stated.model.sha256:
            raise VerificationError(f"{folder / MODEL} is not the file that was certified.")
    return stated, ModelFile.read(folder / MODEL)


def verify(
    run: str | Path,
    corpus: Source,
    *,
    fresh: bool = False,
    base: str | Path | None = None,
    tokenizer: str | Path | None = None,
    device: str | None = None,
) -> Certificate:
    """Recompute the certificate in the folder `run`; raise `VerificationError` if it differs.

    `base` and `tokenizer` point to local copies. With `fresh`, the result is a new certificate
    on draws from the system's entropy: it confirms the old one if it is at least as tight, and
    refutes nothing if it is looser.
    """
    folder = Path(run).parent if Path(run).is_file() else Path(run)
    stated, file = _read_run(folder)
    if stated.fresh:
        raise VerificationError(
            "This certificate's draws came from the system's entropy and cannot be repeated. "
            "Verify the one that it was issued from."
        )
    builder = Builder(file.given, pick_device(device), base, tokenizer)
    documents = open_corpus(corpus, builder.tokenizer, stated.corpus.reading, rehash=True)
    if documents.info.sha256 != stated.corpus.sha256:
        raise VerificationError(
            "This is not the corpus that was certified: its documents have another hash. "
            f"It has {documents.info.documents:,} documents, and the certificate's had "
            f"{stated.corpus.documents + stated.holdout.documents:,}."
        )
    # A copy in another format may not show how its documents were cut. Warnings only add up.
    warnings = tuple(dict.fromkeys([*stated.corpus.warnings, *documents.info.warnings]))
    documents = replace(documents, info=documents.info.changed(warnings=warnings))
    asked = {name: getattr(stated, name) for name in ("unit", "inequality", "delta")}
    try:
        samples = stated.scored if stated.subsampled else "all"
        question = Question.checked({**asked, "samples": samples}, CERTIFICATE)
    except InputError as error:
        raise VerificationError(str(error)) from None
    if stated.holdout.documents >= documents.info.documents:
        raise VerificationError("The certificate holds out more documents than there are.")
    model = decode(file, builder)
    work, held_out = SharedWork(Processes(builder.device)), _held_out_corpus(stated, model)
    found, _ = issue(model, work, documents, question, stated.holdout, held_out)
    if stated.holdout.file is not None and held_out is None:
        remark(f"{stated.holdout.file} is missing or changed: held-out figures are not checked.")
        unchecked = {name: line.changed(held_out=None) for name, line in stated.bounds.items()}
        stated = stated.changed(bounds=unchecked)
    if differences := list(_differences(stated.model_dump(), found.model_dump(), "")):
        raise VerificationError("The certificate is wrong: " + "; ".join(differences[:3]) + ".")
    if fresh and found.subsampled:
        return issue(model, work, documents, question, stated.holdout, held_out, fresh=True)[0]
    return found
