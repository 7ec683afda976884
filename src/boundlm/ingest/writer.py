"""Writing a store, from a stream of token ids or from an open corpus."""

import os
from array import array
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from boundlm.corpus import store
from boundlm.corpus.fingerprint import Fingerprint, bytes_sha256
from boundlm.corpus.limits import MAX_LABELS
from boundlm.errors import InputError
from boundlm.files import write_atomically
from boundlm.ingest.intake import Intake
from boundlm.ingest.stream import Batch


def write_store(folder: Path, batches: Iterable[Batch], intake: Intake) -> None:
    """Write batches of whole documents into an empty folder."""
    tokenizer = intake.tokenizer
    found = Fingerprint()
    classes = _Classes()
    measures = [np.empty(0, store.BYTES_TYPE)]
    with (folder / store.IDS).open("wb") as ids, (folder / store.OFFSETS).open("wb") as offsets:
        offsets.write(np.zeros(1, store.OFFSET_TYPE).data)
        for batch in batches:
            ends = np.flatnonzero(batch.ids == tokenizer.end_of_text) + 1
            ids.write(np.ascontiguousarray(batch.ids, store.id_type(tokenizer.size)).data)
            offsets.write((ends + found.tokens).astype(store.OFFSET_TYPE).data)
            found.add(batch.ids, ends)
            classes.add(batch.labels)
            if batch.measured_bytes is not None:
                measures.append(batch.measured_bytes)
        _sync(ids)
        _sync(offsets)
    if not found.documents:
        skipped = f" (rows without text: {intake.empty_rows:,})" if intake.empty_rows else ""
        raise InputError(f"The corpus holds no documents{skipped}. Check the files and --text.")
    names, labels = classes.sorted()
    if labels is not None:
        if len(labels) != found.documents:
            raise InputError("Only some of the documents have a label. Give one to each.")
        if len({name.casefold() for name in names}) < len(names):
            intake.note("labels that differ only in letter case are different classes")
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
        notes=tuple(intake.notes),
        warnings=tuple(intake.warnings.values()),
        warning_codes=tuple(intake.warnings),
        name=intake.name,
        scored_tokens=found.scored_tokens,
        unscored_documents=intake.unscored_documents,
        bad_rows=intake.bad_rows,
        unapplied=tuple(sorted(intake.unapplied)),
        mended=tuple(intake.mended),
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


class _Classes:
    """Numbers labels as they come, since the sorted order is known only at the end."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._labels = array("i")

    def add(self, labels: Iterable[str]) -> None:
        self._labels.extend(self._numbers.setdefault(name, len(self._numbers)) for name in labels)
        if len(self._numbers) > MAX_LABELS:
            raise InputError(
                f"There are more than {MAX_LABELS:,} different labels, which is the limit. "
                "Check that --label names the column of classes."
            )

    def sorted(self) -> tuple[tuple[str, ...], np.ndarray | None]:
        if not self._numbers:
            return (), None
        names = tuple(sorted(self._numbers))
        ranks = np.argsort([self._numbers[name] for name in names]).astype(store.LABEL_TYPE)
        return names, ranks[np.frombuffer(self._labels, np.intc)]


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _write_manifest(folder: Path, info: store.CorpusInfo) -> None:
    manifest = store.Manifest(format=2, corpus=info)
    write_atomically(folder / store.MANIFEST, manifest.model_dump_json(indent=2) + "\n")
