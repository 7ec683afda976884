"""A fine-tune that is proved by replay: its steps and both parts' sizes, and its model file."""

import math
import time
from functools import partial

import numpy as np

from boundlm.core.engine import Engine
from boundlm.core.engine_subject import EngineSubject
from boundlm.corpus.batches import Batch, chunks
from boundlm.corpus.splits import content_sha256, shuffled
from boundlm.corpus.store import Corpus
from boundlm.engines.transformers.base import open_base
from boundlm.ingest.copies import are_originals
from boundlm.predictors.devices import cores
from boundlm.predictors.replay.batches import LONGEST_PASSAGE
from boundlm.predictors.replay.file import ReplayFile, ReplayRecipe
from boundlm.predictors.replay.gradients import WideModel
from boundlm.predictors.replay.optimiser import Rounder
from boundlm.predictors.replay.trainer import Replay, duration, usual_rate
from boundlm.support.progress import remark
from boundlm.training.job import TrainingJob
from boundlm.training.recipe import ReplaySettings

_ROUND_NUMBERS = sorted({factor << shift for factor in (1, 3) for shift in range(30)})
_GAIN_PER_E_FOLD = 0.2
"""In bits per token, as the text that is trained on grows. It only guides the plan."""
_FEWEST_STEPS, _FEWEST_SCORED = 16, 32
_MOST_SCORING = 0.7
"""Of the time that is left."""
_SCORING_PASSES, _SPARE_SECONDS, _LOG_LINES = 2.15, 10, 50


def _scoring_seconds(base: Engine, corpus: Corpus, threads: int) -> float:
    """For one token under the base, timed on about a second's worth."""
    tokens = max(1024 * threads, min(1 / base.seconds_per_token, corpus.info.tokens / 8))
    some = shuffled(corpus)[: math.ceil(tokens * len(corpus) / corpus.info.tokens)]
    batch = Batch.read(corpus, some)
    passages = EngineSubject(base).passages(batch)
    sizes, began = np.array([len(passage.ids) for passage in passages]), time.monotonic()
    timed = next(chunks(sizes, int(tokens)))  # One document may be a book.
    base.predict(passages[timed], ranked=True)
    return (time.monotonic() - began) * sizes.sum() / sizes[timed].sum() / len(batch.tokens)


def _epoch_steps(recipe: ReplayRecipe, documents: int, corpus: Corpus) -> float:
    """A step reads at least one passage."""
    length = corpus.info.tokens / len(corpus)
    return documents * length / max(recipe.batch_tokens, min(length, LONGEST_PASSAGE))


def _forecast(recipe: ReplayRecipe, documents: int, corpus: Corpus) -> float:
    """More training raises the gain, and more certifying documents prove more of it."""
    once = _epoch_steps(recipe, documents - recipe.certifying, corpus)
    epochs = max(recipe.steps, 1) / once
    learned = once * (epochs if epochs < 1 else 1 + math.log(epochs))
    share = (math.log(2) * recipe.size_bits + 3.3) / recipe.certifying
    unproved = (math.log2(corpus.info.vocabulary) + 1) * -math.expm1(-share) + math.sqrt(share) / 2
    return _GAIN_PER_E_FOLD * math.log(learned) - unproved


def _planned(
    job: TrainingJob,
    start: ReplayRecipe,
    documents: int,
    epochs: float,
    seconds: tuple[float, float],
) -> ReplayRecipe:
    """`seconds` are those of a step, and of scoring a document."""
    (step, scoring), asked, corpus = seconds, job.question.samples, job.data.corpus
    left = job.seconds - (job.checkpoint.seconds + _SPARE_SECONDS) * job.is_timed
    sizes = [n for n in _ROUND_NUMBERS if n < documents]
    if asked is None:
        sizes = [n for n in sizes if n <= max(_MOST_SCORING * left / scoring, _FEWEST_SCORED)]
    elif asked != "all" and asked <= 0.75 * documents:  # More would leave little to train on.
        sizes = [asked]

    def steps_for(certifying: int) -> int:
        if job.recipe.training.steps is not None:
            return job.recipe.training.steps
        useful = epochs * _epoch_steps(start, documents - certifying, corpus)
        affordable = max(left - certifying * scoring, (1 - _MOST_SCORING) * left) / step
        most = max(min(useful, affordable), _FEWEST_STEPS)
        return max(steps for steps in _ROUND_NUMBERS if steps <= most)

    recipes = (start.changed(certifying=n, steps=steps_for(n)) for n in sizes)
    best = max(recipes, key=lambda recipe: _forecast(recipe, documents, corpus))
    minutes = f", in about {duration(best.steps * step + best.certifying * scoring)}"
    remark(
        f"Plan: train an adapter for {best.steps:,} steps on {documents - best.certifying:,} "
        f"documents, and prove it on {best.certifying:,} others{minutes * job.is_timed}."
    )
    return best


def fit_replay(job: TrainingJob, settings: ReplaySettings) -> ReplayFile:
    corpus, builder, checkpoint = job.data.corpus, job.builder, job.checkpoint
    base = open_base(builder, corpus.info.reading.score == "assistant")
    is_timed = job.is_timed and "replay" not in checkpoint.notes
    # With --steps the clock is not read, so that the same command gives the same model.
    scoring = _scoring_seconds(base, corpus, cores(builder.device)) if is_timed else 0
    scoring = (scoring / checkpoint.processes.count or base.seconds_per_token) * _SCORING_PASSES
    model = WideModel(base.model, settings.rank)
    usual, is_original = usual_rate(model), are_originals(corpus, builder.tokenizer)
    start = {"rate": round(2 * math.log2((settings.learning_rate or usual) / usual))}
    start |= {"rank": settings.rank, "batch_tokens": settings.batch_tokens, "seed": job.data.seed}
    start |= {"held_out": len(corpus) - len(job.data.documents), "certifying": 1, "steps": 1 << 20}
    recipe = ReplayRecipe.checked(start, "The recipe")

    def replay_of(recipe: ReplayRecipe) -> Replay:
        given = builder.tokenizer.opening, base.context, checkpoint.work.on(("replay", recipe))
        return Replay(model, corpus, recipe.split(corpus, is_original)[0], recipe, *given)

    step = replay_of(recipe).seconds_per_step() if is_timed else 0
    documents = sum(map(len, recipe.split(corpus, is_original)))
    seconds = step, scoring * corpus.info.tokens / len(corpus)
    plan = partial(_planned, job, recipe, documents, settings.epochs, seconds)
    recipe, losses = ReplayRecipe(**checkpoint.decide("replay", lambda: dict(plan()))), []

    def log(step: int, loss: float) -> None:
        losses.append(loss)
        if step * _LOG_LINES % recipe.steps < _LOG_LINES:
            checkpoint.log(stage="replay", step=step, loss=float(np.mean(losses)))
            losses.clear()
        if checkpoint.is_due:
            checkpoint.save()

    weights = replay_of(recipe).run("Training", rounder := Rounder(np.arange(0)), log)
    checkpoint.log(stage="done", bits=recipe.size_bits)
    named = {"given": builder.given, "recipe": recipe, "documents_sha256": content_sha256(corpus)}
    return ReplayFile.of(weights, rounder.close_calls, **named)
