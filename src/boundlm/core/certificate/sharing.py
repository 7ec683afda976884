"""A pass over documents, in chunks that processes share and that survive an interruption."""

import hashlib
import io
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boundlm.core.certificate.record import FORMAT
from boundlm.corpus.batches import Batch, Ints, chunks, lengths_of
from boundlm.corpus.store import Corpus
from boundlm.support.files import write_atomically
from boundlm.support.processes import Processes
from boundlm.support.progress import progress_bar

Arrays = dict[str, np.ndarray]

_CHUNK_SECONDS = 15
_CHUNK_TOKENS = 1 << 18


def pack(scores: Arrays, small: bool = False) -> bytes:
    buffer = io.BytesIO()
    (np.savez_compressed if small else np.savez)(buffer, allow_pickle=False, **scores)
    return buffer.getvalue()


def unpack(content: bytes) -> Arrays:
    return dict(np.load(io.BytesIO(content), allow_pickle=False))


def saved_chunk(path: Path) -> bytes:
    """A finished chunk, or nothing if it is missing or damaged."""
    try:
        unpack(content := path.read_bytes())
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return b""
    return content


@dataclass(frozen=True)
class SharedWork:
    processes: Processes
    saved_in: Path | None = None
    """Where finished chunks are kept, and found again."""

    def on(self, task: object) -> "SharedWork":
        """The same, keeping its chunks apart from those of any task with another `repr`."""
        name = hashlib.sha256(repr((FORMAT, task)).encode()).hexdigest()[:24]
        return SharedWork(self.processes, self.saved_in and self.saved_in / name)

    def in_chunks(
        self,
        title: str,
        corpus: Corpus,
        documents: Ints,
        score: Callable[[Ints], Arrays],
        seconds_per_token: float,
    ) -> Arrays:
        """`score` of the documents, chunk after chunk, with the rows joined."""
        # Some seconds of work, so that little is lost to an interruption.
        size = min(_CHUNK_TOKENS, max(2048, int(_CHUNK_SECONDS / seconds_per_token)))
        processes = self.processes
        parts = list(chunks(lengths_of(corpus, documents), size))
        # A chunk goes by the very documents in it, so that it is never taken for others.
        task = self.on((title, corpus.info.sha256, corpus.info.bytes_sha256))
        paths = [task.on(documents[part].tolist()).saved_in for part in parts]
        results = {}
        for index, path in enumerate(paths):
            saved = path and processes.from_leader(saved_chunk(path) if processes.leads else b"")
            if saved:
                results[index] = unpack(saved)
        waiting = [index for index in range(len(parts)) if index not in results]
        with progress_bar(title, len(parts)) as advance:
            for start in range(0, len(waiting), processes.count):
                turn, own = waiting[start : start + processes.count], b""
                if processes.rank < len(turn):
                    own = pack(score(documents[parts[turn[processes.rank]]]))
                for index, content in zip(turn, processes.gather(own), strict=False):
                    results[index] = unpack(content)
                    if processes.leads and (path := paths[index]):
                        write_atomically(path, content)
                advance(len(results))
        ordered = [results[index] for index in range(len(parts))]
        return {name: np.concatenate([part[name] for part in ordered]) for name in ordered[0]}

    def per_document(
        self,
        title: str,
        corpus: Corpus,
        documents: Ints,
        score: Callable[[Batch], Arrays],
        seconds_per_token: float,
    ) -> Arrays:
        """One row per entry of `documents`. A repeated one is scored once."""
        distinct, inverse = np.unique(documents, return_inverse=True)
        # Documents of equal length share a batch without padding.
        order = np.argsort(lengths_of(corpus, distinct), kind="stable")

        def of_chunk(some: Ints) -> Arrays:
            return score(Batch.read(corpus, some))

        scores = self.in_chunks(title, corpus, distinct[order], of_chunk, seconds_per_token)
        rows = np.argsort(order)[inverse]
        return {name: values[rows] for name, values in scores.items()}
