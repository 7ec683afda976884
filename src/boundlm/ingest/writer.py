"""Writing a store, from a stream of token ids or from an open corpus."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from boundlm.corpus import store
from boundlm.corpus.fingerprint import Fingerprint, bytes_sha256
from boundlm.ingest.intake import Intake
from boundlm.ingest.labels import Classes
from boundlm.ingest.stream import TokenBatch
from boundlm.ingest.summary import unread_note
from boundlm.support.errors import InputError
from boundlm.support.files import write_atomically


def write_store(folder: Path, batches: Iterable[TokenBatch], intake: Intake) -> None:
    """Write batches of whole documents into an empty folder."""
    tokenizer, found, classes = intake.tokenizer, Fingerprint(), Classes()
    measures = [np.empty(0, store.BYTES_TYPE)]
    with (
        (folder / store.IDS).open("wb") as ids,
        (folder / store.OFFSETS).open("wb") as offsets,
        (folder / store.MARKS).open("wb") as all_marks,
    ):
        offsets.write(np.zeros(1, store.OFFSET_TYPE).data)
        for batch in batches:
            ends, marks = batch.ends, batch.marks
            if ends is None:
                ends = np.flatnonzero(batch.ids == tokenizer.end_of_text) + 1
            if marks is None and intake.reading.has_marks:
                marks = np.ones(len(batch.ids), bool)
            ids.write(np.ascontiguousarray(batch.ids, store.id_type(tokenizer.size)).data)
            offsets.write((ends + found.tokens).astype(store.OFFSET_TYPE).data)
            if marks is not None:
                all_marks.write(marks.tobytes())
            found.add(batch.ids, ends, marks)
            classes.add(batch.labels)
            if batch.measured_bytes is not None:
                measures.append(batch.measured_bytes)
        for file in ids, offsets, all_marks:
            _sync(file)
    _check_enough(found.documents, intake)
    if found.scored_tokens in (None, found.tokens):
        found.scored_tokens = None
        (folder / store.MARKS).unlink()
    names, labels = classes.sorted(found.documents, intake)
    if labels is not None:
        write_atomically(folder / store.LABELS, labels.tobytes())
    info = store.CorpusInfo(
        sha256=found.sha256(labels, names),
        documents=found.documents,
        tokens=found.tokens,
        vocabulary=tokenizer.size,
        end_of_text=tokenizer.end_of_text,
        tokenizer=tokenizer.name,
        tokenizer_sha256=tokenizer.sha256,
        duplicates=found.duplicates(),
        empty_rows=intake.empty_rows,
        labels=names,
        reading=intake.reading,
        notes=(*intake.notes, *unread_note(intake)),
        warnings=tuple(intake.warnings.values()),
        warning_codes=tuple(intake.warnings),
        name=intake.name,
        scored_tokens=found.scored_tokens,
        unscored_documents=intake.unscored_documents,
        bad_rows=intake.bad_rows,
        unapplied=tuple(sorted(intake.unapplied)),
        mended=tuple(sorted(intake.mended)),
    )
    # Token files come without their text.
    if len(measured := np.concatenate(measures)) == found.documents:
        write_atomically(folder / store.BYTES, measured.tobytes())
        info = info.changed(
            bytes_sha256=bytes_sha256(measured, tokenizer.decoder_sha256),
            decoder_sha256=tokenizer.decoder_sha256,
            undecodable=int(np.count_nonzero(~measured["decodes_back"])),
        )
    _write_manifest(folder, info)


def _check_enough(documents: int, intake: Intake) -> None:
    if intake.malformed_rows > documents + intake.unscored_documents:
        raise InputError(
            f"{intake.malformed_rows:,} rows are malformed and {documents:,} are not, which is too "
            f"many to skip. The first: {intake.first_skipped}"
        )
    if not documents:
        counts = {"without text": intake.empty_rows, "without a label": intake.bad_rows}
        counts["without an assistant's answer"] = intake.unscored_documents
        skipped = "".join(f" (rows {why}: {count:,})" for why, count in counts.items() if count)
        raise InputError(f"The corpus holds no documents{skipped}. Check the files and --text.")


def copy_store(folder: Path, corpus: store.Corpus) -> None:
    for name, values, dtype in (
        (store.IDS, corpus.tokens, store.id_type(corpus.info.vocabulary)),
        (store.OFFSETS, corpus.offsets, store.OFFSET_TYPE),
        (store.LABELS, corpus.labels, store.LABEL_TYPE),
        (store.MARKS, corpus.marks, store.MARK_TYPE),
        (store.BYTES, corpus.measured_bytes, store.BYTES_TYPE),
    ):
        if values is not None:
            with (folder / name).open("wb") as file:
                file.write(np.ascontiguousarray(values, dtype).data)
                _sync(file)
    _write_manifest(folder, corpus.info)


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _write_manifest(folder: Path, info: store.CorpusInfo) -> None:
    manifest = store.Manifest(format=2, corpus=info)
    write_atomically(folder / store.MANIFEST, manifest.model_dump_json(indent=2) + "\n")
