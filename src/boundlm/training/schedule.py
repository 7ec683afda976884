"""When training must end, for the certificate to be ready within the minutes."""

import time
from dataclasses import dataclass, field

from boundlm.core.certificate.plan import Cost, choose_plan
from boundlm.core.certificate.question import Question
from boundlm.core.claims.units import UNITS
from boundlm.predictors.mixture import Mixture
from boundlm.predictors.predictor import Text
from boundlm.predictors.scoring import text_costs
from boundlm.training.checkpoints import Checkpoint
from boundlm.training.sampling import TrainingData

_SECONDS_BESIDES_SCORING, _TIMED_SECONDS = 5, 0.2


@dataclass(frozen=True)
class Timetable:
    data: TrainingData
    question: Question
    checkpoint: Checkpoint
    minutes: float
    will_score: bool
    _slowdowns: dict[int, float] = field(default_factory=dict)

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
        costs = text_costs(mixture, UNITS[self.question.unit], data.tokens / documents)
        held_out = costs[0].seconds(len(data.corpus) - documents, data.tokens / documents)
        plan = choose_plan(self.question, *costs, documents, data.tokens, self.minutes)
        nominal = self.will_score * (plan.seconds + held_out)
        return nominal * self._slowdown(mixture) if nominal > _SECONDS_BESIDES_SCORING else nominal

    def deadline(self, mixture: Mixture) -> float:
        """On the checkpoint's clock. However long scoring takes, training gets a third."""
        scoring = self.scoring_seconds(mixture) / self.checkpoint.work.processes.count
        return max(20 * self.minutes, 60 * self.minutes - scoring - _SECONDS_BESIDES_SCORING)


def documents_to_score(
    data: TrainingData, question: Question, minutes: float, if_drawn: int, seconds_per_token: float
) -> int:
    """`if_drawn`, unless a model of this nominal speed will be scored on every document."""
    plan = choose_plan(
        question, Cost(seconds_per_token), [], len(data.documents), data.tokens, minutes
    )
    return max(if_drawn, len(data.corpus)) if if_drawn and plan.draws is None else if_drawn
