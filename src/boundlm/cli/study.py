"""The command that runs a study."""

from pathlib import Path
from typing import Any, Literal

import boundlm
from boundlm.api.options import Execution, GridClaim, GridHoldout, GridTraining
from boundlm.cli.options import Corpus, Json, flags
from boundlm.cli.passing import show, source
from boundlm.corpus.reading import Reading


@flags(Reading, Execution)
@flags(GridTraining, GridClaim, GridHoldout, overriding="In place of the grid's values")
def study(
    name: str,
    /,
    *corpus: Corpus,
    out: Path,
    preset: Literal["laptop", "paper"] = "laptop",
    grid: Path | None = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Run a sweep that answers one of the paper's questions.

    Parameters
    ----------
    name
        methods, size, scale, data, pretraining or structure.
    out
        The study's folder.
    preset
        `laptop` takes minutes; `paper` needs GPUs.
    grid
        A TOML file: your own rows, or changes to the preset.
    """
    from boundlm.report.terminal import describe_study

    def describe(result: Any) -> str:
        notes = [*result.notes, f"The page is {out / 'study.html'}."]
        return describe_study(result.question, result.tables, notes)

    options.update(preset=preset, grid=grid)
    show(lambda: boundlm.study(name, source(corpus), out, **options), json, describe=describe)
