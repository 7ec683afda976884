"""Grids: which runs a study makes, as TOML."""

from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from boundlm.core.certificate.question import Inequality, Unit
from boundlm.studies.corpora import Variant
from boundlm.support.errors import InputError
from boundlm.support.records import Record
from boundlm.training.recipe import merged, read_toml, refuse_deep_nesting

PRESETS = ("laptop", "paper")
GridOption = str | Path | Mapping[str, Any]


class GridRow(Record):
    name: str = Field(min_length=1, max_length=80)
    recipe: dict[str, Any] = Field(default_factory=dict)
    """Laid over the grid's recipe."""
    corpus: Variant = "given"
    documents: int | None = Field(None, ge=1)
    """Use at most so many documents."""
    share: float = Field(1.0, gt=0, le=1)
    """The same, as a share of the corpus."""


class GridSettings(Record):
    """What a study's options may replace."""

    steps: int | None = Field(None, ge=0)
    """In place of every recipe's own length of training."""
    seed: int = Field(0, ge=0, lt=(1 << 32) - 100)
    """The first seed."""
    tokenizer: str | Path | None = None
    """bytes, a Hugging Face name or a path."""
    base: str | Path | None = None
    """A pretrained model to tune."""
    unit: Unit = "document"
    """What is drawn afresh."""
    delta: float = Field(0.05, ge=1e-90, lt=1)
    """The probability that a bound is wrong."""
    samples: Annotated[int, Field(ge=1)] | Literal["all"] = 10_000
    """How many documents to draw and score, or `all`."""
    holdout: int = Field(2000, ge=0)
    """How many documents to hold out, up to a fifth of a corpus."""


class Grid(GridSettings):
    """A study runs each row at each point of the sweep, under each inequality, with each seed."""

    rows: tuple[GridRow, ...] = Field(min_length=1)
    recipe: dict[str, Any] = Field(default_factory=dict)
    """What the rows' recipes share."""
    sweep: dict[str, Any] = Field(default_factory=dict)
    """A recipe's keys, each with a list of values."""
    inequalities: tuple[Inequality, ...] = Field(("ladder",), min_length=1)
    seeds: int = Field(1, ge=1, le=100)
    target_loss: float | None = Field(None, gt=0)
    """For `scale`: the training loss to reach (default: the lowest that all sizes do)."""

    def points(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each combination of the sweep's values: in words, and as part of a recipe."""
        for point in product(*_axes(self.sweep, ())):
            words = ", ".join(f"{keys[-1]} {value}" for keys, value in point)
            yield words, reduce(merged, (_nested(*setting) for setting in point), {})


def _axes(sweep: Mapping[str, Any], above: tuple[str, ...]) -> Iterator[list[Any]]:
    for key, values in sweep.items():
        keys = (*above, *key.split("."))
        if isinstance(values, Mapping):
            yield from _axes(values, keys)
        elif isinstance(values, list | tuple) and values:
            yield [(keys, value) for value in values]
        else:
            raise InputError(f"The grid's sweep.{'.'.join(keys)} must be a list of values.")


def _nested(keys: tuple[str, ...], value: Any) -> dict[str, Any]:
    return {keys[0]: _nested(keys[1:], value) if keys[1:] else value}


def _anchored(recipe: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A recipe file that a grid file names is looked for beside it."""
    parent = folder / str(recipe.get("extends", ""))
    return {**recipe, "extends": str(parent)} if parent.is_file() else recipe


def load_grid(study: str, preset: str, grid: GridOption | None, options: Mapping[str, Any]) -> Grid:
    """A grid with rows stands alone, and one without changes the preset. `options` come last."""
    if preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. Use {' or '.join(PRESETS)}, or --grid.")
    fields = read_toml(Path(__file__).parent / "presets" / preset / f"{study}.toml")
    if grid is not None:
        own = dict(grid) if isinstance(grid, Mapping) else read_toml(Path(grid))
        refuse_deep_nesting(own, "The grid")
        # A sweep replaces the preset's: crossing the two would multiply the runs unasked.
        fields = own if "rows" in own else merged(fields, own)
        if "sweep" in own:
            fields["sweep"] = own["sweep"]
    loaded = Grid.checked({**fields, **options}, "The grid")
    if isinstance(grid, str | Path):
        folder = Path(grid).absolute().parent
        rows = [row.changed(recipe=_anchored(row.recipe, folder)) for row in loaded.rows]
        loaded = loaded.changed(recipe=_anchored(loaded.recipe, folder), rows=rows)
    return loaded
