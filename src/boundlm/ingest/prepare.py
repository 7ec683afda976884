"""From anything that names a corpus to an open token store, and what is said of it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from boundlm.corpus import store
from boundlm.corpus.checking import open_prepared, store_named
from boundlm.corpus.reading import Reading, Source
from boundlm.corpus.store import SCORED, Corpus
from boundlm.corpus.tokenizer import ByteTokenizer, Tokenizer
from boundlm.ingest import copies, groups, sources
from boundlm.ingest.formats import objects
from boundlm.ingest.intake import Intake, Part
from boundlm.ingest.rows.cells import listed
from boundlm.ingest.stream import whole_documents
from boundlm.ingest.writer import collected, copy_store
from boundlm.support.output import output_folder
from boundlm.support.progress import progress_bar, remark

_SHOWN_TOKENS = 2000
_SHOWN_CHARACTERS = 200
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
        _describe(corpus, intake.tokenizer)
    elif not isinstance(source, Corpus):
        _describe(corpus, tokenizer)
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
    with progress_bar("Preparing the corpus", size_bytes or None) as advance:
        corpus = copies.settled(collected(whole_documents(parts, intake, advance), intake), intake)
    # On the terminal only, since a field's name or a row's fault may be the user's text.
    if unread := [name for name, _ in intake.unread.most_common()]:
        remark(f"Not read, though they hold text: {listed(unread)}.")
    if intake.first_skipped:
        remark(f"The first row that was skipped: {intake.first_skipped}")
    return corpus


def _describe(corpus: Corpus, tokenizer: Tokenizer | None) -> None:
    info = corpus.info
    counts = {
        "empty rows skipped": info.empty_rows,
        "bad rows skipped": info.bad_rows,
        "documents left out, with nothing to score": info.unscored_documents,
        "documents whose tokens do not spell their text exactly": info.undecodable,
        "exact or near copies left out (--duplicates keep is for repeats by chance)": (
            info.copies_left_out
        ),
        "duplicates kept": info.duplicates,
    }
    read = (f"{role}: {listed(names)}" for role, names in info.columns.items())
    facts = [*info.notes, *read, *(f"{name}: {count:,}" for name, count in counts.items() if count)]
    if facts:
        remark(f"Corpus: {'; '.join(facts)}.")
    if tokenizer is not None:
        remark(f"The first document, as the model sees it: {_start(corpus, tokenizer)}")


def _start(corpus: Corpus, tokenizer: Tokenizer) -> str:
    ids = corpus.document(0)[:_SHOWN_TOKENS]
    if corpus.marks is None:
        label = "" if corpus.labels is None else corpus.info.labels[corpus.labels[0]]
        return _quoted(ids, tokenizer) + f", labelled {label[:40]!r}" * bool(label)
    runs = groupby(range(len(ids)), (corpus.marks[: len(ids)] == SCORED).__getitem__)
    return ", ".join(
        f"{'scored' if is_scored else 'given'} {_quoted(ids[list(run)], tokenizer)}"
        for is_scored, run in islice(runs, 2)
    )


def _quoted(ids: np.ndarray, tokenizer: Tokenizer) -> str:
    runs = groupby(ids.tolist(), lambda each: each == tokenizer.end_of_text)
    text = "".join(
        tokenizer.end_name * len(list(run)) if is_end else tokenizer.decode(list(run))
        for is_end, run in runs
    )
    return repr(text[:_SHOWN_CHARACTERS]) + "..." * (len(text) > _SHOWN_CHARACTERS)
