"""Writing a store, from a stream of token ids or from an open corpus."""

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from boundlm.corpus import store
from boundlm.corpus.checking import counted
from boundlm.corpus.reading import MAX_LABELS
from boundlm.corpus.store import SCORED, Corpus
from boundlm.ingest.intake import Intake, TokenBatch
from boundlm.ingest.labels import ranked
from boundlm.support.errors import InputError
from boundlm.support.files import write_atomically


def collected(batches: Iterable[TokenBatch], intake: Intake) -> Corpus:
    """Batches of whole documents as a corpus, whose tokens lie in temporary files."""
    tokenizer, dtype = intake.tokenizer, store.id_type(intake.tokenizer.size)
    labels, classes = list[str](), dict[str, str]()
    offsets, measures = [np.zeros(1, np.int64)], [np.empty(0, store.BYTES_TYPE)]
    with tempfile.TemporaryFile() as ids, tempfile.TemporaryFile() as marks:
        for batch in batches:
            ends, before = batch.ends, int(offsets[-1][-1])
            if ends is None:
                ends = np.flatnonzero(batch.ids == tokenizer.end_of_text) + 1
            offsets.append(ends + before)
            ids.write(np.ascontiguousarray(batch.ids, dtype).data)
            # Marks are kept from the first token that is not scored.
            if batch.marks is not None and (batch.marks != SCORED).any():
                marks.write(b"\1" * (before - marks.tell()) + batch.marks.tobytes())
            labels += [classes.setdefault(label, label) for label in batch.labels]  # One copy each.
            if len(classes) > MAX_LABELS:
                raise InputError(f"--label names more than the limit of {MAX_LABELS:,} classes.")
            if batch.measured_bytes is not None:
                measures.append(batch.measured_bytes)
        documents, measured = sum(map(len, offsets)) - 1, np.concatenate(measures)
        _check_enough(documents, intake)
        if marks.tell():
            marks.write(b"\1" * (int(offsets[-1][-1]) - marks.tell()))
        tokens = np.memmap(ids, dtype, "r")
        scored = np.memmap(marks, store.MARK_TYPE, "r") if marks.tell() else None
    if 0 < len(labels) < documents:
        raise InputError("Only some of the documents have a label. Give one to each.")
    names, places = ranked(labels, intake) if labels else ((), None)
    is_measured = len(measured) == documents  # Token files come without their text.
    info = store.CorpusInfo(
        sha256="",
        documents=documents,
        tokens=len(tokens),
        vocabulary=tokenizer.size,
        end_of_text=tokenizer.end_of_text,
        tokenizer=tokenizer.name,
        tokenizer_sha256=tokenizer.sha256,
        decoder_sha256=tokenizer.decoder_sha256 if is_measured else "",
        empty_rows=intake.empty_rows,
        labels=names,
        reading=intake.reading,
        columns={role: tuple(read) for role, read in intake.columns.items()},
        notes=tuple(intake.notes),
        warnings=tuple(intake.warnings.values()),
        warning_codes=tuple(intake.warnings),
        name=intake.name,
        unscored_documents=intake.unscored_documents,
        bad_rows=intake.malformed_rows + intake.unlabelled_rows,
        unapplied=tuple(sorted(intake.unapplied)),
        mended=tuple(sorted(intake.mended)),
    )
    sizes, origins = measured if is_measured else None, intake.origins.finished()
    corpus = Corpus(tokens, np.concatenate(offsets), places, info, scored, sizes, origins=origins)
    return replace(corpus, info=info.changed(**counted(corpus)))


def _check_enough(documents: int, intake: Intake) -> None:
    if intake.malformed_rows > documents + intake.unscored_documents:
        raise InputError(
            f"{intake.malformed_rows:,} rows are malformed and {documents:,} are not, which is too "
            f"many to skip. The first: {intake.first_skipped}"
        )
    if not documents:
        counts = {"without text": intake.empty_rows, "without a label": intake.unlabelled_rows}
        counts["with nothing to score"] = intake.unscored_documents
        skipped = "".join(f" (rows {why}: {count:,})" for why, count in counts.items() if count)
        raise InputError(f"The corpus holds no documents{skipped}. Check the files and --text.")


def copy_store(folder: Path, corpus: Corpus) -> None:
    """Write a corpus into an empty folder."""
    manifest = store.Manifest(format=3, corpus=corpus.info).model_dump_json(indent=2) + "\n"
    places, names = corpus.origins or (None, None)
    for name, values, dtype in (
        (store.IDS, corpus.tokens, store.id_type(corpus.info.vocabulary)),
        (store.OFFSETS, corpus.offsets, store.OFFSET_TYPE),
        (store.LABELS, corpus.labels, store.LABEL_TYPE),
        (store.MARKS, corpus.marks, store.MARK_TYPE),
        (store.BYTES, corpus.measured_bytes, store.BYTES_TYPE),
        (store.ORIGINS, places, store.PLACE_TYPE),
        (store.NAMES, names, np.uint8),
    ):
        if values is not None:
            write_atomically(folder / name, np.ascontiguousarray(values, dtype).data)
    write_atomically(folder / store.MANIFEST, manifest)
