"""Recipes: the settings of training, as TOML. docs/reference.md says what each key means."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from boundlm.predictors.network.specs import MAX_CONTEXT, Architecture, Parameterisation
from boundlm.support.errors import InputError
from boundlm.support.records import Record

CONDITIONS = ("token", "base", "classifier", "hoeffding")
"""The tables `[when.NAME]` that a recipe may have, in the order in which they apply."""

_LONGEST_CHAIN, _DEEPEST_NESTING, _MOST_CHARACTERS = 8, 16, 1 << 18
_PACKAGED = Path(__file__).with_name("recipes")
Price = Annotated[float, Field(gt=0, le=1e6)]


class Tables(Record):
    """The cheap rungs. Prices are in bits per token for each bit, as multiples of ln 2 / m."""

    frequencies: bool = True
    frequency_price: Price = 10.0
    phrase_prices: tuple[Price, ...] = Field(default=(), max_length=12)


class NetworkSettings(Record):
    use: Literal["always", "if-it-pays", "never"] = "always"
    architecture: Architecture | None = None
    random_start: bool = False
    depth: float = Field(default=1.0, gt=0, le=1)
    context: int = Field(default=256, ge=1, le=MAX_CONTEXT)
    stride: int | None = Field(default=None, ge=1)
    on_table: bool = False

    @model_validator(mode="after")
    def _stride_fits(self) -> Self:
        if self.stride is not None and self.stride > self.context:
            raise ValueError(f"the stride must be at most the context, {self.context}")
        return self


class TrainingSettings(Record):
    quantiser: Literal["rate", "levels"] = "rate"
    learning_rate: float = Field(default=0.1, gt=0)
    batch_tokens: int = Field(default=2048, ge=1, le=1 << 24)
    epochs: float = Field(default=30.0, gt=0)
    steps: int | None = Field(default=None, ge=0)
    price: float = Field(default=1.0, ge=0)
    first_step: float = Field(default=0.6, gt=0)
    clip: float = Field(default=0.0, ge=0)
    shortlist: int = Field(default=0, ge=0)
    levels: int = Field(default=11, ge=2, le=256)
    weight_decay: float = Field(default=0.0, ge=0)


class SmallTune(Record):
    """Networks of far fewer bits, as rungs below the main one.

    The bound discounts a rung's gain by its bits, so the first of the gain is best had cheaply.
    """

    dimension: int = Field(default=0, ge=0)
    surcharges: tuple[Price, ...] = Field(default=(1,), max_length=3)
    share: float = Field(default=0.2, gt=0, lt=1)
    price: float = Field(default=1.0, ge=0)
    first_step: float = Field(default=0.6, gt=0)
    growth: float = Field(default=1.0, ge=1, le=16)


class ReplaySettings(Record):
    rank: int = Field(default=8, ge=1, le=256)
    learning_rate: float | None = Field(default=None, gt=0)
    batch_tokens: int = Field(default=512, ge=1, le=1 << 20)
    epochs: float = Field(default=3.0, gt=0)


class Recipe(Record):
    minutes: float = Field(default=3.0, ge=1e-5, le=1e7)
    replay: ReplaySettings | Literal[False] = False
    """If set, the keys below are not used, but for the steps."""
    draws_per_minute: int = Field(default=0, ge=0)
    memory: bool = False
    experts: bool = False
    tables: Tables = Tables()
    network: NetworkSettings = NetworkSettings()
    parameterisation: Parameterisation = Parameterisation()
    training: TrainingSettings = TrainingSettings()
    small_tune: SmallTune = SmallTune()


def recipe_names() -> list[str]:
    return sorted(file.stem for file in _PACKAGED.glob("*.toml"))


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(under)
    for key, value in over.items():
        both_tables = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both_tables else value
    return result


def refuse_deep_nesting(settings: Mapping[str, Any], source: object) -> None:
    level: list[Any] = [settings]
    for _ in range(_DEEPEST_NESTING):
        inner = (x.values() if isinstance(x, Mapping) else x for x in level)
        level = [x for values in inner for x in values if isinstance(x, Mapping | list | tuple)]
    if level:
        raise InputError(f"{source} is nested more than {_DEEPEST_NESTING} deep.")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
        # The parser's time and memory grow with the square of a dotted key's length.
        if len(text) > _MOST_CHARACTERS or any(x.count(".") > 1000 for x in text.split("\n")):
            raise ValueError("it is far longer or more deeply nested than any recipe or grid")
        settings = tomllib.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as TOML: {error}") from None
    refuse_deep_nesting(settings, path)
    return settings


def _settings(
    recipe: str | Path | Mapping[str, Any], conditions: set[str], folder: Path, depth: int
) -> dict[str, Any]:
    if isinstance(recipe, Mapping):
        refuse_deep_nesting(own := dict(recipe), "The recipe")
    elif str(recipe).lower() in recipe_names():
        own = read_toml(_PACKAGED / f"{str(recipe).lower()}.toml")
    elif (path := folder / str(recipe)).is_file():
        own, folder = read_toml(path), path.parent
    else:
        names = ", ".join(recipe_names())
        raise InputError(f"There is no recipe {str(recipe)!r}. Use {names}, or a .toml file.")
    parent, cases = own.pop("extends", None), own.pop("when", {})
    valid = isinstance(cases, Mapping) and all(isinstance(x, Mapping) for x in cases.values())
    if not valid or set(cases) - set(CONDITIONS):
        raise InputError(f"A recipe's [when.NAME] must name one of {', '.join(CONDITIONS)}.")
    if depth > _LONGEST_CHAIN:
        raise InputError("The recipes extend one another in a circle.")
    for name in CONDITIONS:
        if name in conditions:
            own = merged(own, cases.get(name, {}))
    under = _settings(parent, conditions, folder, depth + 1) if parent else {}
    if keys := sorted(own.keys() - {"minutes", "replay"}):
        under.pop("replay", None)  # Whoever sets the compressed way's keys means that way.
        if own.get("replay", False) is not False and str(recipe).lower() != "default":
            raise InputError(
                f"A recipe with [replay] cannot also set {keys[0]}, which replay lacks."
            )
    return merged(under, own)


def load_recipe(recipe: str | Path | Mapping[str, Any], conditions: Iterable[str] = ()) -> Recipe:
    """A name, a TOML file or its content. With `extends = "NAME"` it starts from another."""
    source = "The recipe" if isinstance(recipe, Mapping) else f"The recipe {recipe}"
    settings = _settings(recipe, conditions := set(conditions), Path(), 0)
    # Replay proves a language model's gain over its base, on documents.
    if conditions.intersection(CONDITIONS) != {"base"}:
        settings.pop("replay", None)
    return Recipe.checked(settings, source)
