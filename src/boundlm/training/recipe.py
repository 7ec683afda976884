"""Recipes: the settings of training, as TOML."""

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
    """Whether to start with token frequencies. N-grams need them."""
    frequency_price: Price = 10.0
    """The price at which the frequencies are quantised."""
    phrase_prices: tuple[Price, ...] = Field(default=(), max_length=12)
    """One n-gram table is fitted at each price in turn, and kept if it tightens the bound."""


class NetworkSettings(Record):
    """The top rung."""

    use: Literal["always", "if-it-pays", "never"] = "always"
    """`if-it-pays` leaves it out where it cannot tighten the bound, unless --steps is given."""
    architecture: Architecture | None = None
    """From scratch: if unset, it is sized from the corpus and the minutes."""
    random_start: bool = False
    """With --base: use its architecture, with seeded random weights."""
    depth: float = Field(default=1.0, gt=0, le=1)
    """For a classifier: the share of the base's blocks to use."""
    context: int = Field(default=256, ge=1, le=MAX_CONTEXT)
    """The longest window. A base's own limit applies too."""
    stride: int | None = Field(default=None, ge=1)
    """The distance between windows (default: half the context)."""
    on_table: bool = False
    """Whether the network adds to the logits of the last table."""

    @model_validator(mode="after")
    def _stride_fits(self) -> Self:
        if self.stride is not None and self.stride > self.context:
            raise ValueError(f"the stride must be at most the context, {self.context}")
        return self


class TrainingSettings(Record):
    """How the network's numbers are found."""

    quantiser: Literal["rate", "levels"] = "rate"
    """`rate` trains integers on the bound. `levels` trains for loss, then learns a few levels."""
    learning_rate: float = Field(default=0.1, gt=0)
    """Adam's peak; for `rate`, in quantisation steps."""
    batch_tokens: int = Field(default=2048, ge=1, le=1 << 24)
    """Tokens per step, over all processes."""
    epochs: float = Field(default=30.0, gt=0)
    """Training ends after so many passes, even if minutes are left."""
    steps: int | None = Field(default=None, ge=0)
    """A fixed number of steps, in place of the clock and the epochs."""
    price: float = Field(default=1.0, ge=0)
    """For `rate`: multiplies the bound's own price of a bit."""
    first_step: float = Field(default=0.6, gt=0)
    """For `rate`: the size of one step's change to the weights, in units of a typical weight."""
    shortlist: int = Field(default=0, ge=0)
    """If positive, a step's softmax is estimated from so many tokens of the vocabulary."""
    levels: int = Field(default=11, ge=2, le=256)
    """For `levels`: how many."""
    weight_decay: float = Field(default=0.0, ge=0)
    """For `levels`: AdamW's."""


class SmallTune(Record):
    """With --base: a far smaller fine-tune, as a rung between the base and the main one.

    The bound discounts a rung's gain by its bits, so the first of the gain is best had cheaply.
    """

    dimension: int = Field(default=0, ge=0)
    """Of its subspace; 0 for no such rung. It is also left out with --steps, or too few minutes."""
    share: float = Field(default=0.2, gt=0, lt=1)
    """Of the time for training."""
    price: float = Field(default=1.0, ge=0)
    first_step: float = Field(default=0.6, gt=0)
    """These two replace `training`'s for it and, if it is kept, for the main one."""
    growth: float = Field(default=1.0, ge=1, le=16)
    """If it is kept, the main one's rank and dimension are multiplied by this."""


class Recipe(Record):
    minutes: float = Field(default=3.0, ge=1e-5, le=1e7)
    """The default for --minutes."""
    memory: bool = False
    """Whether rungs also learn from the document that they are reading, where that pays."""
    experts: bool = False
    """Whether to split the n-gram tables into experts, where that pays."""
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
    except RecursionError:
        raise InputError(f"{path} is nested more than {_DEEPEST_NESTING} deep.") from None
    except (OSError, ValueError) as error:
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
    settings = merged(_settings(parent, conditions, folder, depth + 1) if parent else {}, own)
    for name in CONDITIONS:
        if name in conditions:
            settings = merged(settings, cases.get(name, {}))
    return settings


def load_recipe(recipe: str | Path | Mapping[str, Any], conditions: Iterable[str] = ()) -> Recipe:
    """A name, a TOML file or its content. With `extends = "NAME"` it starts from another."""
    source = "The recipe" if isinstance(recipe, Mapping) else f"The recipe {recipe}"
    return Recipe.checked(_settings(recipe, set(conditions), Path(), 0), source)
