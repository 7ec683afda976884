"""The documents that an author left out: as seen in training, or in a held-out file."""

from collections.abc import Callable
from pathlib import Path

from boundlm.core.certificate.assumptions import Warned
from boundlm.core.certificate.record import Holdout
from boundlm.core.certificate.verification import wrong
from boundlm.corpus.store import Corpus
from boundlm.corpus.subsets import without
from boundlm.support import local_copies
from boundlm.support.errors import InputError


def check_left_out(
    corpus: Corpus, left_out: tuple[int, ...], seen: set[int], warnings: list[Warned]
) -> Corpus:
    """The corpus without them. `seen` are those that the verifier finds in the training data."""
    if count := len(seen - set(left_out)):
        warnings.append(Warned("seen", f"{count:,} documents are in --trained-on"))
    if count := len(set(left_out) - seen):
        said = f"The author left out {count:,} documents as seen in training"
        warnings.append(Warned("left-out", f"{said}. To check that, give --trained-on"))
    if not left_out:
        return corpus
    if min(left_out) < 0 or max(*left_out, len(left_out)) >= len(corpus):
        raise wrong("it leaves out documents that this corpus lacks")
    return without(corpus, left_out)


def open_held_out(
    stated: Holdout, given: str | Path | None, read: Callable[[Path], Corpus]
) -> Corpus | None:
    if (path := given or local_copies.found(stated.sha256 or "")) is None:
        return None
    try:
        if (corpus := read(Path(path))).info.sha256 != stated.sha256:
            raise InputError(f"--holdout {given} is not the file that was held out.")
    except InputError:
        if given is not None:
            raise
        return None  # The file that this machine knew by that hash has changed.
    return corpus
