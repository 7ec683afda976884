"""From anything that names a corpus to an open token store."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from boundlm.corpus import store
from boundlm.corpus.checking import check_content
from boundlm.corpus.reading import Reading
from boundlm.corpus.store import Corpus
from boundlm.corpus.tokenizer import ByteTokenizer, Tokenizer, load_tokenizer
from boundlm.ingest import groups, objects, sources
from boundlm.ingest.intake import Intake, Part
from boundlm.ingest.sources import Name, Paths
from boundlm.ingest.stream import TokenBatch, whole_documents
from boundlm.ingest.summary import describe
from boundlm.ingest.writer import copy_store, write_store
from boundlm.support.errors import InputError, VerificationError
from boundlm.support.files import refuse_overwrite
from boundlm.support.folders import folder_atomically, refuse_unsettled, scratch_folder, settle
from boundlm.support.progress import progress_bar, remark

__all__ = ["Paths", "Source", "open_corpus"]

Source = Name | Iterable[Name | tuple[str, Any] | Mapping[str, Any]] | Corpus


def open_corpus(
    source: Source,
    tokenizer: Tokenizer | None,
    reading: Reading = Reading(),  # noqa: B008 (records are immutable)
    *,
    out: Path | None = None,
    force: bool = False,
    rehash: bool = False,
) -> Corpus:
    """Open a prepared store, or tokenise `source` into one.

    Without a tokenizer, a store keeps its own and text becomes bytes. Without `out`, the store
    is temporary. `rehash` is for callers who will compare the hash with a known one: nothing
    that a store says of itself is trusted, and options that do not fit the files are dropped.
    """
    if out is not None:
        out = Path(out)
        if out.is_file():
            raise InputError(f"{out} is a file, but a prepared corpus is a folder. Change --out.")
        for name in reversed(store.FILES):
            refuse_overwrite(out / name, force)
    names = None if isinstance(source, Corpus) else sources.names_in(source)
    if names and len(names) == 1 and names[0] != sources.DEMO:
        folder = Path(os.path.expanduser(names[0]))
        (refuse_unsettled if rehash else settle)(folder)
        if store.is_store(folder):
            source = _prepared(folder, tokenizer, rehash)
            describe(source, tokenizer or (None if rehash else _own_tokenizer(source.info)))
    elif isinstance(source, Corpus):
        _check_tokenizer(source.info, tokenizer)
        if rehash:
            check_content(source, tokenizer)
    if isinstance(source, Corpus):
        source = _read_as(source, reading, rehash)
        return source if out is None else _stored(partial(copy_store, corpus=source), out)
    intake = Intake(reading, tokenizer or ByteTokenizer(), tokenizer is not None, rehash)
    corpus = _stored(partial(_tokenise, source, names, intake), out)
    if intake.first_skipped:
        remark(f"The first row that was skipped: {intake.first_skipped}")
    describe(corpus, intake.tokenizer)
    return corpus


def _prepared(folder: Path, tokenizer: Tokenizer | None, is_recheck: bool) -> Corpus:
    corpus = store.open_store(folder, VerificationError if is_recheck else InputError)
    _check_tokenizer(corpus.info, tokenizer)
    try:
        check_content(corpus, tokenizer if is_recheck else None, is_thorough=is_recheck)
    except VerificationError as error:
        raise (error if is_recheck else InputError(f"{error} Prepare {folder} again.")) from None
    info = corpus.info.changed(name=corpus.info.name or folder.resolve().name)
    return replace(corpus, info=info, is_prepared=True)


def _own_tokenizer(info: store.CorpusInfo) -> Tokenizer | None:
    """To show a store's text. A store can be counted and copied without it."""
    try:
        tokenizer = load_tokenizer(info.tokenizer)
    except InputError:
        return None
    return tokenizer if tokenizer.sha256 == info.tokenizer_sha256 else None


def _tokenise(source: Any, names: list[Name] | None, intake: Intake, folder: Path) -> None:
    parts: Iterator[Part]
    if names is None:
        parts, size_bytes = objects.read(source, intake), None
    else:
        origins = sources.origins_of(names, intake)
        intake.name = sources.display_name(names, origins)
        parts, size_bytes = sources.read_origins(origins, intake), sources.size_bytes(origins)
    if intake.reading.group is not None:
        parts = groups.joined(parts, intake)

    def batches() -> Iterator[TokenBatch]:
        for batch in whole_documents(parts, intake):
            advance(intake.bytes_read())
            yield batch

    with progress_bar("Preparing the corpus", size_bytes) as advance:
        write_store(folder, batches(), intake)


def _stored(write: Callable[[Path], None], out: Path | None) -> Corpus:
    try:
        if out is None:
            return _temporary(write)
        with folder_atomically(out, store.FILES) as draft:
            write(draft)
    except OSError as error:
        place, remedy = (out, "--out") if out else (tempfile.gettempdir(), "TMPDIR")
        raise InputError(
            f"Cannot prepare the corpus in {place}: {error.strerror or error}. "
            f"Choose another place with {remedy}."
        ) from error
    return store.open_store(out)


def _temporary(write: Callable[[Path], None]) -> Corpus:
    # Mapped files outlive their names, so the folder is needed only while it is written.
    with scratch_folder(Path(tempfile.gettempdir())) as folder:
        write(folder)
        return store.open_store(folder)


def _check_tokenizer(info: store.CorpusInfo, tokenizer: Tokenizer | None) -> None:
    own = (info.tokenizer_sha256, info.vocabulary, info.end_of_text)
    if tokenizer and own != (tokenizer.sha256, tokenizer.size, tokenizer.end_of_text):
        raise InputError(
            f"This corpus was prepared with the tokenizer {info.tokenizer}, which differs from "
            f"{tokenizer.name}. Prepare it again with --tokenizer {tokenizer.name}."
        )


def _read_as(corpus: Corpus, asked: Reading, is_recheck: bool) -> Corpus:
    own, unset = dict(corpus.info.reading), dict(Reading())
    others = tuple(option for option, value in asked if value not in (unset[option], own[option]))
    if others and not is_recheck:
        raise InputError(
            f"This corpus is already prepared, so --{others[0].replace('_', '-')} cannot change "
            "it. Leave the option out, or prepare the original files with it."
        )
    return replace(corpus, info=corpus.info.changed(unapplied=others)) if is_recheck else corpus
