"""The training that an author runs and a verifier repeats. Its every rule is part of format 3."""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from boundlm.core.certificate.sharing import Arrays, SharedWork, pack, saved_chunk, unpack
from boundlm.corpus.batches import Floats, Ints
from boundlm.corpus.seeded import Stream
from boundlm.corpus.store import Corpus
from boundlm.predictors.replay import batches
from boundlm.predictors.replay.file import ReplayRecipe
from boundlm.predictors.replay.gradients import WideModel
from boundlm.predictors.replay.optimiser import Rounder, adam_step
from boundlm.support.files import write_atomically
from boundlm.support.progress import progress_bar

_PASS_TOKENS, _TIMED_SECONDS, _SAVE_EVERY_SECONDS = 1024, 1.5, 20


def duration(seconds: float) -> str:
    return f"{seconds / 60:,.0f} min" if seconds >= 100 else f"{max(seconds, 1):.0f} s"


def usual_rate(model: WideModel) -> float:
    """About a sixteenth of a weight, whose size differs tenfold between bases. Less if wide."""
    _, exponent = math.frexp(max(model.median_weight, 2**-8) * math.sqrt(2))
    return math.ldexp(min(2048 / model.width, 1), exponent - 5)


class Replay:
    """Of the corpus it reads `documents` alone."""

    def __init__(
        self,
        model: WideModel,
        corpus: Corpus,
        documents: Ints,
        recipe: ReplayRecipe,
        opening: Sequence[int],
        context: int,
        work: SharedWork,
    ) -> None:
        self._model, self._recipe, self._work = model, recipe, work
        self._batches = partial(batches.batches, corpus, documents, recipe, opening, context)
        # So the head costs under half of what the body does. Whole, it can cost five times more.
        likeliest = min(max(model.body_weights // model.width // 4, 1024), 8192)
        self._chances = batches.sampling_chances(corpus, documents, model.vocabulary, likeliest)

    def _start(self) -> Floats:
        """As in peft: one factor uniform within 1 / the root of its inputs, the other zero."""
        shapes, sizes = self._model.shapes.items(), self._model.sizes
        limits = [name.endswith("A.weight") / math.sqrt(inputs) for name, (_, inputs) in shapes]
        uniform = Stream(self._recipe.seed, batches.START).uniform(sizes.sum())
        return np.pad([(2 * uniform - 1) * np.repeat(limits, sizes)], [(0, 2), (0, 0)])

    def _rate(self, step: int) -> float:
        """It rises over a twentieth of the steps, and then falls to zero."""
        steps, (octaves, half) = self._recipe.steps, divmod(self._recipe.rate, 2)
        peak = math.ldexp(usual_rate(self._model), octaves) * math.sqrt(1 + half)
        return peak * min(20 * (step + 1) / steps, (steps - step) / steps * 20 / 19, 1)

    def _steps(self, state: Floats, rounder: Rounder, first: int = 0) -> Iterator[float]:
        """Each changes `state`, and gives its batch's loss in bits per token."""
        model, processes, recipe = self._model, self._work.processes, self._recipe
        for step, batch in islice(enumerate(self._batches()), first, recipe.steps):
            stream, chances = Stream(recipe.seed, batches.STEP + step), self._chances.copy()
            chances[np.concatenate([example.ids for example in batch])] = 1
            columns = np.flatnonzero(stream.uniform(len(chances)) < chances)
            total = np.zeros(state.shape[1] + 1)
            for some in batches.in_runs(batch, _PASS_TOKENS)[processes.rank :: processes.count]:
                total += model.gradient(state[0], some, columns, chances[columns])
            total = np.sum([np.frombuffer(x) for x in processes.gather(total.tobytes())], axis=0)
            total /= sum(example.shares.sum() for example in batch)
            gradient = rounder.clipped(total[:-1], model.sizes, stream.uniform(state.shape[1]))
            adam_step(state, gradient, step, self._rate(step))
            yield total[-1] / math.log(2)

    def seconds_per_step(self) -> float:
        """Timed here, on a few steps that are then thrown away. The first also warms up."""
        times = [time.monotonic()]
        for _ in islice(self._steps(self._start(), Rounder(np.arange(0))), 20):
            times.append(time.monotonic())
            if self._work.processes.agree(len(times) > 3 and times[-1] - times[0] > _TIMED_SECONDS):
                break
        return float(np.mean(np.diff(times)[1:])) if len(times) > 2 else times[-1] - times[0]

    def _saved(self) -> Arrays:
        processes, path = self._work.processes, self._work.saved_in
        saved = path and processes.from_leader(saved_chunk(path) if processes.leads else b"")
        return unpack(saved) if saved else {"state": self._start(), "step": np.array(0)}

    def seconds_left(self) -> float:
        return (self._recipe.steps - int(self._saved()["step"])) * self.seconds_per_step()

    def run(
        self, title: str, rounder: Rounder, log: Callable[[int, float], None] = lambda *_: None
    ) -> dict[str, np.ndarray]:
        """The weights, by name. It goes on from what an interrupted run saved."""
        saved, saved_at, steps = self._saved(), time.monotonic(), self._recipe.steps
        state, first, path = saved["state"], int(saved["step"]), self._work.saved_in
        vars(rounder).update(json.loads(saved["rounder"].tobytes()) if first else {})
        with progress_bar(title, steps) as advance:
            for step, loss in enumerate(self._steps(state, rounder, first), first + 1):
                advance(step)
                log(step, loss)
                is_due = time.monotonic() - saved_at > _SAVE_EVERY_SECONDS or step == steps
                if path and self._work.processes.leads and is_due:
                    counts = {k: x for k, x in vars(rounder).items() if not k.startswith("_")}
                    notes = np.frombuffer(json.dumps(counts).encode(), np.uint8)
                    arrays = {"state": state, "step": np.array(step), "rounder": notes}
                    write_atomically(path, pack(arrays))
                    saved_at = time.monotonic()
        return self._model.named(state[0].astype(np.float32))
