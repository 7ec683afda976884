"""The cheap rungs: token frequencies, then phrase tables at falling prices."""

import math
import time

import numpy as np

from boundlm.certificate.question import Question
from boundlm.codec.builder import Builder
from boundlm.codec.loading import text_rungs
from boundlm.codec.message import Section
from boundlm.codec.v2.sections import encode_table
from boundlm.models.phrases import PhraseTable
from boundlm.progress import progress_bar
from boundlm.training.checkpoints import Checkpoint
from boundlm.training.objective import Objective
from boundlm.training.phrase_counts import PhraseCounts
from boundlm.training.phrase_search import PhraseSearch
from boundlm.training.recipe import Recipe, Tables
from boundlm.training.repeat_fit import fit_repeats
from boundlm.training.sampling import TrainingData

_COUNTED_TOKENS_PER_MINUTE = 5_000_000
_MOST_COUNTED_TOKENS = 16_000_000
_TUNING_DOCUMENTS, _TUNING_TOKENS = 4000, 400_000
_STEP, _SWEEPS = 6, 9
_BITS_PER_PHRASE = 10
# On a very large corpus each table takes several times as long to fit and code as the last.
_SLOWDOWN_PER_TABLE, _SHARE_OF_MINUTES = 4, 0.6
# A table that tightens the bound by less is not worth the bits that top-k errors then pay for.
LEAST_GAIN = 0.005


def _search(
    data: TrainingData, settings: Tables, minutes: float
) -> tuple[PhraseSearch, list[float]]:
    """The search, and the recipe's prices in its units: nats of weighted loss per bit."""
    tokens = int(min(_MOST_COUNTED_TOKENS, minutes * _COUNTED_TOKENS_PER_MINUTE))
    batch = data.sample(tokens, purpose=0)
    weights = np.repeat(batch.lengths ** (0.0 if data.per_token else -1.0), batch.lengths)
    scale = math.log(2) ** 2 * weights.sum() / data.units
    # Below about this price, a table starts to fit the chance of the sample.
    floor = 0.5 * weights.mean()
    prices = [max(floor, price * scale) for price in settings.phrase_prices]
    prices = sorted(set(prices), reverse=True)
    least = min(prices, default=math.inf) * _BITS_PER_PHRASE / math.log(data.vocabulary)
    counts = PhraseCounts.count(batch, weights, data.vocabulary, max(least, 3 * weights.mean()))
    return PhraseSearch(counts), [max(floor, settings.frequency_price * scale), *prices]


def _variants(search: PhraseSearch, objective: Objective, is_first: bool) -> list[PhraseTable]:
    """The search's table, without and with a bonus for repeats."""
    table = PhraseTable(search.trie.subset(search.written), search.weights[search.written])
    if is_first:
        return [table]
    text = objective.text
    coefficients = fit_repeats(table, *table.contexts(text), text.batch.tokens)
    return [table, PhraseTable(table.trie, table.weights, coefficients)]


def fit_tables(
    data: TrainingData,
    question: Question,
    recipe: Recipe,
    builder: Builder,
    checkpoint: Checkpoint,
) -> list[Section]:
    notes, settings, began = checkpoint.notes, recipe.tables, time.monotonic()
    if notes.get("tables_done"):
        return checkpoint.sections
    with progress_bar("Fitting tables", 2 + len(settings.phrase_prices)) as advance:
        search, prices = _search(data, settings, recipe.minutes)
        sample = data.sample(_TUNING_TOKENS, purpose=1, documents=_TUNING_DOCUMENTS)
        objective, below = Objective.on(sample, data, question), None
        for rung, section in zip(
            text_rungs(builder, checkpoint.sections), checkpoint.sections, strict=True
        ):
            assert isinstance(rung, PhraseTable)
            objective, below = objective.with_rung(rung, section), rung
        for stage in range(notes.get("stage", 0), len(prices)):
            advance(1 + stage)
            stage_began = time.monotonic()
            if below is None:
                search.fit_frequencies(prices[0])
            else:
                search.weights = checkpoint.arrays["weights"].copy()
                search.written = checkpoint.arrays["written"].copy()
                search.refine(4 * prices[stage], prices[stage], _STEP, _SWEEPS)
            tables = _variants(search, objective, is_first=below is None)
            sections = [encode_table(table, below) for table in tables]
            trials = list(map(objective.with_rung, tables, sections))
            best = int(np.argmin([trial.bound for trial in trials]))
            if below is None or trials[best].bound < objective.bound - LEAST_GAIN:
                objective, below = trials[best], tables[best]
                notes["sections"].append(sections[best].coded.hex())
                checkpoint.arrays = {"weights": search.weights, "written": search.written}
                checkpoint.log(stage="table", bits=int(objective.bits[-1]), bound=objective.bound)
            notes["stage"] = stage + 1
            checkpoint.save()
            now = time.monotonic()
            after_next = now - began + _SLOWDOWN_PER_TABLE * (now - stage_began)
            is_timed = recipe.training.steps is None
            if stage and is_timed and after_next > _SHARE_OF_MINUTES * 60 * recipe.minutes:
                break
    notes["tables_done"], checkpoint.arrays = True, {}
    checkpoint.save()
    return checkpoint.sections
