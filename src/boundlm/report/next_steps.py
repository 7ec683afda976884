"""What to do next: the commands that a result or a corpus leads to, and what those can prove."""

import math
import shlex
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from string import ascii_uppercase

from boundlm.core.certificate.record import CorpusSummary, ModelSummary
from boundlm.core.claims.paired import paired_shares
from boundlm.core.forecast import draws_needed
from boundlm.corpus.reading import Reading
from boundlm.report.figures import at_least, one_line, size
from boundlm.report.summary import Topic
from boundlm.report.wording import Result, subjects_of
from boundlm.support.local_copies import found, is_local

_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def _commands(heading: str, lines: Sequence[str]) -> str:
    """Unbroken, so that they can be pasted."""
    return "\n".join([f"{heading}:", *(f"  {one_line(line)}" for line in lines)])


def stand_ins(models: Sequence[ModelSummary]) -> list[str]:
    """A public model's name, or else a word in capitals."""
    words = [f"MODEL_{x}" for x in ascii_uppercase] if models[1:] else ["MODEL"]
    pairs = zip(models, words, strict=False)
    return [x.name if x.name and not is_local(x.name) else word for x, word in pairs]


def copies_needed(
    result: Result, place: Callable[[str], Path | None] = lambda _: None
) -> list[str]:
    """The flags that `verify` needs. `place` may know, by its hash, where a copy lies."""
    (models, corpus), flags, shared = subjects_of(result), list[object](), {}
    for x, word in zip(models, stand_ins(models), strict=True):
        if x.engine == "server":
            flags += ["--server", "URL"]
        elif is_local(x.name or ""):
            flags += ["--model", place(x.sha256) or word]
        if is_local(x.base or ""):
            shared["--base"] = place(str(x.base_sha256)) or "BASE"
        if is_local(x.tokenizer) and x.tokenizer not in (x.name, x.base):
            shared["--tokenizer"] = place(str(x.tokenizer_sha256)) or "TOKENIZER"
    if corpus.seen:
        shared["--trained-on"] = "TRAINING_DATA"
    return [str(word) for word in chain(flags, *shared.items())]


def how_to_recheck(out: Path | None, corpus: Sequence[str], result: Result) -> str:
    """For the terminal, which may show the user's own paths."""
    if out is None:
        return "Nothing was written. With --out DIR, `boundlm verify DIR CORPUS` can recheck it."
    page = one_line(f"A page to share is {out / 'report.html'}.")
    command = ["boundlm", "verify", str(out), *corpus, *copies_needed(result, found)]
    return _commands(f"{page} To recheck", [shlex.join(command)])


def reading_flags(reading: Reading) -> list[str]:
    flags = []
    for name, value in reading.model_dump(exclude_defaults=True).items():
        flag = f"--{name.replace('_', '-')}"
        for each in value if isinstance(value, tuple) else [value]:
            flags.append(flag if each is True else f"{flag}={each}")
    return flags


def provable_with(corpus: CorpusSummary) -> Topic:
    """At the usual confidence, with every document scored."""
    count, delta = corpus.documents, paired_shares("models", 0.05)["shortfall_a"]
    # Where all values are equal, Gaffke's bound keeps this share of their height in the range.
    least = math.log2(corpus.vocabulary) * (delta ** (-1 / count) - 1)
    most, half = (size(-count * math.log2(share)) for share in (0.9, 0.5))
    said = [
        f"Two models that never saw it must differ by {at_least(least)} bits per token or more, "
        "for one to be proved better on average.",
        f"A model that is compressed on it pays for its size: about 90% of its gain can be proved "
        f"at {most}, and half at {half}. Long documents allow more, and a --base is free.",
    ]
    if corpus.labels:
        needed = draws_needed(0.9, 0.3, 0, 0.8, 0.05, bits=100)
        example = "a classifier of 100 bits that mislabels 10% errs on at most 20%"
        said = [f"About {needed:,} documents prove that {example}."]
    return Topic("What it can prove (forecasts)", said)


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
