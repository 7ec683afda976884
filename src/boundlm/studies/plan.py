"""A study's runs, all fixed before the first one starts."""

import math
import re
from collections import Counter
from itertools import product
from typing import Any

from boundlm.codec.message import Given
from boundlm.core.certificate.question import Question
from boundlm.corpus.store import Corpus
from boundlm.studies.corpora import Variant, has_labels
from boundlm.studies.grid import Grid, GridRow
from boundlm.support.errors import InputError
from boundlm.support.records import Record
from boundlm.training.recipe import Recipe, load_recipe, merged

_MOST_HELD_OUT = 5  # One document in so many.


class Trial(Record):
    """One run."""

    name: str
    """Of the grid's row."""
    point: str
    """The sweep's values, in words."""
    seed: int
    folder: str
    """Within the study's folder, like `corpus`."""
    corpus: str
    variant: Variant
    documents: int
    holdout: int
    question: Question
    recipe: Recipe
    target_loss: float | None = None

    @property
    def contest(self) -> tuple[str, str]:
        """A best run is picked among those that bound the same risk by the same inequality."""
        return self.corpus, self.question.inequality


class StudyPlan(Record):
    study: str
    corpus_sha256: str
    given: Given
    grid: dict[str, Any]
    """Without what may be a path: the base and tokenizer are in `given`, recipes in `trials`."""
    trials: tuple[Trial, ...]


def _recipe(grid: Grid, row: GridRow, point: dict[str, Any], conditions: list[str]) -> Recipe:
    try:
        shared = load_recipe(own := merged(grid.recipe, row.recipe), conditions)
        if own.get("replay", False) is not False:
            raise InputError("A study's fine-tunes are compressed. Leave out `replay`.")
        # The sweep comes after the recipe's [when.NAME] tables, which could otherwise undo it.
        steps = {} if grid.steps is None else {"training": {"steps": grid.steps}}
        recipe = load_recipe(merged(merged(shared.model_dump(exclude={"replay"}), steps), point))
    except InputError as error:
        raise InputError(f"In the row {row.name!r}: {error}") from None
    if recipe.network.random_start and not grid.base:
        raise InputError(f"The row {row.name!r} takes its architecture from a base. Give --base.")
    if recipe.network.use == "never" and {"base", "classifier"} & set(conditions):
        raise InputError(
            f"The row {row.name!r} has no network, so it can use neither a base nor labels. "
            "Leave out --base or --label, or give your own --grid."
        )
    return recipe


def _with_shared_delta(trials: list[Trial]) -> list[Trial]:
    """Picking among J subsampled certificates needs delta / J each. With all data it is free."""
    sizes, shared = Counter(trial.contest for trial in trials), []
    for trial in trials:
        question = trial.question
        if question.draws(trial.documents - trial.holdout) is not None:
            question = question.changed(delta=question.delta / sizes[trial.contest])
        shared.append(trial.changed(question=question))
    return shared


def make_plan(study: str, grid: Grid, corpus: Corpus, given: Given) -> StudyPlan:
    if len({row.name for row in grid.rows}) < len(grid.rows):
        raise InputError("Two of the grid's rows have the same name. Rename one.")
    trials: list[Trial] = []
    seeds = range(grid.seed, grid.seed + grid.seeds)
    for inequality, row, (words, point), seed in product(
        dict.fromkeys(grid.inequalities), grid.rows, list(grid.points()), seeds
    ):
        is_classifier = has_labels(row.corpus, corpus)
        if is_classifier and grid.unit == "token":
            raise InputError(f"The row {row.name!r} is a classifier. Leave out --unit token.")
        if corpus.marks is not None and row.corpus not in ("given", "text"):
            raise InputError(
                "This study rewrites or labels whole documents, so it needs every token scored. "
                "Leave out --prompt, --score and --special-tokens."
            )
        conditions = [grid.unit, inequality, "base" * bool(grid.base), "classifier" * is_classifier]
        claim = grid.model_dump(include={"unit", "delta", "samples"})
        documents = min(math.ceil(row.share * len(corpus)), row.documents or len(corpus))
        slug = "-".join(re.findall("[a-z0-9]+", f"{row.name} {words}".lower()))[:60]
        trials.append(
            Trial(
                name=row.name,
                point=words,
                seed=seed,
                folder=f"rows/{len(trials) + 1:02}-{slug or 'row'}",
                corpus=f"corpora/{row.corpus}" + f"-{documents}" * (documents < len(corpus)),
                variant=row.corpus,
                documents=documents,
                holdout=min(grid.holdout, documents // _MOST_HELD_OUT),
                question=Question(inequality=inequality, **claim),
                recipe=_recipe(grid, row, point, conditions),
                target_loss=grid.target_loss,
            )
        )
    shown = grid.model_dump(exclude={"rows", "recipe", "base", "tokenizer"})
    pinned, shared = corpus.info.sha256, tuple(_with_shared_delta(trials))
    return StudyPlan(study=study, corpus_sha256=pinned, given=given, grid=shown, trials=shared)
