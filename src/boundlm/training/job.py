"""What a run is asked for, and when training must end for its certificate to be ready in time."""

import time
from dataclasses import dataclass, field

from boundlm.core.certificate.plan import choose_plan, seconds_for
from boundlm.core.certificate.question import Question
from boundlm.core.certificate.subject import Cost
from boundlm.predictors.builder import Builder
from boundlm.predictors.mixture import Mixture
from boundlm.predictors.predictor import Text
from boundlm.predictors.scoring import text_costs
from boundlm.training.checkpoints import TrainingCheckpoint
from boundlm.training.recipe import Recipe
from boundlm.training.sampling import TrainingData

_SECONDS_BESIDES_SCORING, _TIMED_SECONDS = 5, 0.2


@dataclass(frozen=True)
class TrainingJob:
    data: TrainingData
    question: Question
    recipe: Recipe
    builder: Builder
    checkpoint: TrainingCheckpoint
    scored_documents: int
    """How many documents must still be scored within the recipe's minutes."""
    _slowdowns: dict[int, float] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return 60 * self.recipe.minutes

    @property
    def is_timed(self) -> bool:
        return self.recipe.training.steps is None

    @property
    def has_tables(self) -> bool:
        from_scratch = not self.builder.given.base or self.recipe.network.random_start
        return self.recipe.tables.frequencies and from_scratch and not self.builder.given.labels

    @property
    def is_network_optional(self) -> bool:
        is_asked_for = not self.is_timed or self.builder.given.base is not None
        return self.recipe.network.use == "if-it-pays" and self.has_tables and not is_asked_for

    def _slowdown(self, mixture: Mixture) -> float:
        """How many times its nominal seconds scoring takes here, timed once for each shape."""
        if (shape := len(mixture.predictors)) not in self._slowdowns:
            nominal = mixture.nominal_seconds(ranked=False)
            batch, times = self.data.sample(int(_TIMED_SECONDS / nominal) + 1, purpose=3), []
            # The first pass may also load compiled loops.
            for _ in range(2):
                began = time.monotonic()
                mixture.score(Text(batch), ranked=False)
                times.append(time.monotonic() - began)
            self._slowdowns[shape] = min(times) / (nominal * len(batch.tokens))
        return self._slowdowns[shape]

    def scoring_seconds(self, mixture: Mixture) -> float:
        """A forecast for one process."""
        data, documents = self.data, len(self.data.documents)
        costs = text_costs(mixture, self.question.unit, data.tokens / documents)
        held_out = seconds_for(costs[0], len(data.corpus) - documents, data.tokens / documents)
        plan = choose_plan(self.question, *costs, documents, data.tokens, self.recipe.minutes)
        nominal = bool(self.scored_documents) * (plan.seconds + held_out)
        return nominal * self._slowdown(mixture) if nominal > _SECONDS_BESIDES_SCORING else nominal

    def deadline(self, mixture: Mixture) -> float:
        """On the checkpoint's clock. However long scoring takes, training gets a third."""
        scoring = self.scoring_seconds(mixture) / self.checkpoint.processes.count
        return max(self.seconds / 3, self.seconds - scoring - _SECONDS_BESIDES_SCORING)

    def documents_to_score(self, seconds_per_token: float) -> int:
        """`scored_documents`, unless a model of this nominal speed is scored on every document."""
        data, cost, drawn = self.data, Cost(seconds_per_token), self.scored_documents
        sizes = len(data.documents), data.tokens, self.recipe.minutes
        is_whole = drawn and choose_plan(self.question, cost, [], *sizes).draws is None
        return max(drawn, len(data.corpus)) if is_whole else drawn
