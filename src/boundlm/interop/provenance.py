"""An export is learned from some documents, so it cannot stand for a model that never saw them.

Its certificate names the corpus by hash. To know the documents in another order or among others,
hashes of a few are kept in the exporter's own cache: shared, they would give short texts away.
"""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from boundlm.core.certificate.record import CERTIFICATE, Certificate
from boundlm.corpus.batches import Ints
from boundlm.corpus.store import Corpus
from boundlm.support.errors import InputError
from boundlm.support.files import file_sha256, write_atomically
from boundlm.support.records import Record

_SAMPLED, _FEW_BY_CHANCE, _SHARE_BY_CHANCE = 256, 2, 0.1


def _hashes(corpus: Corpus, documents: Iterable[int]) -> set[str]:
    spelt = (corpus.document(index).astype("<u4").tobytes() for index in documents)
    return {hashlib.blake2b(tokens, digest_size=8).hexdigest() for tokens in spelt}


class SeenDocuments(Record):
    """A sample of the documents that a model was trained on."""

    documents: int
    hashes: tuple[str, ...]

    @classmethod
    def of(cls, corpus: Corpus, documents: Ints) -> "SeenDocuments":
        sample = documents[:: -(-len(documents) // _SAMPLED)]
        return cls(documents=len(documents), hashes=tuple(sorted(_hashes(corpus, sample))))

    def are_in(self, corpus: Corpus) -> bool:
        found = len(_hashes(corpus, range(len(corpus))).intersection(self.hashes))
        share = found / len(self.hashes) * self.documents / len(corpus)
        return found > min(_FEW_BY_CHANCE, len(self.hashes) - 1) and share > _SHARE_BY_CHANCE


def _notes() -> Path:
    return user_cache_path("boundlm") / "exports"


def _note(folder: Path) -> Path:
    hashes = "".join(map(file_sha256, sorted(folder.glob("*.safetensors"))))
    return _notes() / hashlib.sha256(hashes.encode()).hexdigest()


def note_export(folder: Path, seen: SeenDocuments) -> None:
    with suppress(OSError):
        write_atomically(_note(folder), seen.model_dump_json())


def refuse_trained_on(folder: Path, corpus: Corpus) -> None:
    """`folder` holds a model that is to be charged no bits on this corpus."""
    is_seen = False
    with suppress(InputError):
        stated = Certificate.read(folder / CERTIFICATE)
        is_seen = bool(stated.model.bits) and stated.corpus.sha256 == corpus.info.sha256
    if not is_seen and _notes().is_dir() and (note := _note(folder)).is_file():
        is_seen = SeenDocuments.checked(note.read_bytes(), str(note)).are_in(corpus)
    if is_seen:
        raise InputError(
            f"{folder} was exported from a model that was trained on this very corpus, or on many "
            "of its documents, so it is not unseen. Give other documents, or start from the "
            "original base; `certify` and `compare` take the run itself, and charge its bits."
        )
