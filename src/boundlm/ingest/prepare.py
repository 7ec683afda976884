"""From anything that names a corpus to an open token store."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from boundlm.corpus import store
from boundlm.corpus.checking import open_prepared, store_named
from boundlm.corpus.reading import Paths, Reading, Source
from boundlm.corpus.store import Corpus
from boundlm.corpus.tokenizer import ByteTokenizer, Tokenizer
from boundlm.ingest import copies, groups, sources
from boundlm.ingest.formats import objects
from boundlm.ingest.intake import Intake, Part
from boundlm.ingest.stream import whole_documents
from boundlm.ingest.summary import describe, tell_what_is_unread
from boundlm.ingest.tokenizing.encoding import TokenBatch
from boundlm.ingest.writer import collected, copy_store
from boundlm.support.output import output_folder
from boundlm.support.progress import progress_bar

__all__ = ["Paths", "Source", "open_corpus"]

_OLD_READING = (
    "Version 0.2 prepared this corpus, and may have tokenised or scored its answers otherwise than "
    "the model's own library does. Prepare it again."
)


def open_corpus(
    source: Source,
    tokenizer: Tokenizer | None,
    reading: Reading = Reading(),  # noqa: B008 (records are immutable)
    *,
    out: Path | None = None,
    force: bool = False,
    rehash: bool = False,
    format: int = 3,
) -> Corpus:
    """Open a prepared store, or tokenise `source` as certificates of that `format` had it read.

    Without a tokenizer, a store keeps its own and text becomes bytes. Without `out`, the store
    is temporary. `rehash` is for callers who will compare the hash with a known one: nothing
    that a store says of itself is trusted, and options that do not fit the files are dropped.
    """
    if out is not None:
        inputs = [own / store.MANIFEST if (own := store_named(source)) else source]
        with output_folder(out, store.FILES, force=force, inputs=inputs) as folder:
            whole = open_corpus(source, tokenizer, reading, rehash=rehash, format=format)
            with folder.draft() as draft:
                copy_store(draft, whole)
        return whole
    if (corpus := open_prepared(source, tokenizer, reading, rehash=rehash)) is None:
        intake = Intake(reading, tokenizer or ByteTokenizer(), bool(tokenizer), rehash, format)
        corpus = _read(source, intake)
        describe(corpus, intake.tokenizer)
    elif not isinstance(source, Corpus):
        describe(corpus, tokenizer)
    if corpus.format < format and corpus.marks is not None and not rehash:
        return replace(corpus, info=corpus.info.warned("old-reading", _OLD_READING))
    return corpus


def _read(source: Any, intake: Intake) -> Corpus:
    parts: Iterator[Part]
    if (names := sources.names_in(source)) is None:
        parts, size_bytes = objects.read(source, intake), 0
    else:
        origins = sources.origins_of(names, intake)
        intake.name = sources.display_name(names, origins)
        parts = sources.read_origins(origins, intake)
        size_bytes = sum(x.stat().st_size for x in origins if isinstance(x, Path) and x.exists())
    if intake.reading.group is not None:
        parts = groups.joined(parts, intake)

    def batches() -> Iterator[TokenBatch]:
        for batch in whole_documents(parts, intake):
            advance(intake.bytes_read())
            yield batch

    with progress_bar("Preparing the corpus", size_bytes or None) as advance:
        corpus = copies.settled(collected(batches(), intake), intake)
    tell_what_is_unread(intake)
    return corpus
