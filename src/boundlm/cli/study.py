"""The command that runs a study."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cyclopts import Parameter

import boundlm
from boundlm.cli import options
from boundlm.cli.options import Corpus, Device, Force, Json, Resume, Tokenizer
from boundlm.cli.passing import keywords, say, say_json, source


@Parameter(name="*", group="In place of the grid's values")
@dataclass(frozen=True)
class Changes:
    steps: int | None = None
    """Train every run's network for exactly so many steps."""
    seed: int | None = None
    """The first seed."""
    tokenizer: Tokenizer = None
    base: str | None = None
    """A pretrained causal language model: a Hugging Face name or a folder."""
    unit: Literal["document", "token"] | None = None
    """`document` covers fresh documents; `token`, a fresh next token after the corpus so far."""
    delta: float | None = None
    """The probability that a run's certificate, or the best run's, is wrong."""
    samples: str | None = None
    """How many documents to draw and score in each run, or `all`."""
    holdout: str | None = None
    """How many documents to hold out, up to a fifth of a corpus."""


def study(
    name: str,
    /,
    *corpus: Corpus,
    out: Path,
    preset: Literal["laptop", "paper"] = "laptop",
    grid: Path | None = None,
    changes: Changes | None = None,
    reading: options.Reading | None = None,
    device: Device = None,
    force: Force = False,
    resume: Resume = False,
    json: Json = False,
) -> None:
    """Run a sweep that answers one of the paper's questions.

    Parameters
    ----------
    name
        methods, size, scale, pretraining or structure.
    out
        The study's folder.
    preset
        `laptop` takes minutes; `paper` needs GPUs.
    grid
        A TOML file: your own rows, or changes to the preset.
    """
    from boundlm.report.terminal import describe_study

    flags = keywords(changes, reading)
    flags.update(device=device, force=force, resume=resume)
    result = boundlm.study(name, source(corpus), out, preset=preset, grid=grid, **flags)
    if json:
        say_json(result)
    else:
        notes = [*result.notes, f"The page is {out / 'study.html'}."]
        say(describe_study(result.question, result.tables, notes))
