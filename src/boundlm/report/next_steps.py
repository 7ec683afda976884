"""The commands that a result leads to."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from boundlm.core.certificate.record import CorpusSummary
from boundlm.corpus.reading import Reading
from boundlm.report.figures import one_line

_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def _commands(heading: str, lines: Sequence[str]) -> str:
    """Unbroken, so that they can be pasted."""
    return "\n".join([f"{heading}:", *(f"  {one_line(line)}" for line in lines)])


def how_to_recheck(out: Path | None, corpus: Sequence[str]) -> str:
    if out is None:
        return "Nothing was written. With --out DIR, `boundlm verify DIR CORPUS` can recheck it."
    page = one_line(f"A page to share is {out / 'report.html'}.")
    return _commands(f"{page} To recheck", [shlex.join(["boundlm", "verify", str(out), *corpus])])


def reading_flags(reading: Reading) -> list[str]:
    found = []
    for name, value in reading.model_dump(exclude_defaults=True).items():
        flag = f"--{name.replace('_', '-')}"
        for each in value if isinstance(value, tuple) else [value]:
            found.append(flag if each is True else f"{flag}={each}")
    return found


def after_preparing(
    corpus: CorpusSummary, files: Sequence[str], store: Path | None, tokenizer: str | None
) -> str:
    """A store is in one tokenizer's tokens, so only a run from scratch is sure to accept it."""
    read = shlex.join([*files, *reading_flags(corpus.reading)])
    if corpus.labels:
        return _commands("Next", [f"boundlm run {read} --base {_ENCODER} --out runs/classifier"])
    own = read if store is None else shlex.quote(str(store))
    own += "" if tokenizer is None else f" --tokenizer {shlex.quote(tokenizer)}"
    choices = [
        f"boundlm evaluate MODEL {read}  # a model that you have",
        f"boundlm run {read} --base MODEL --out runs/tuned  # tune one, with a proof",
        f"boundlm run {own} --out runs/scratch  # train from scratch",
    ]
    return _commands("Next, one of these", choices)
