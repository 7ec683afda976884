"""Format 1's lines and its sharing of delta, frozen. Only `verify` uses them."""

from dataclasses import replace

from boundlm.bounds.betting import Evidence, Floats
from boundlm.core.claims.charges import Charges
from boundlm.core.claims.errors import LabelError, TopKError
from boundlm.core.claims.ladder import Shares
from boundlm.core.claims.lines import Asked, Lines, ladder_for, over_base
from boundlm.core.claims.loss import Loss
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import TOP_K
from boundlm.core.claims.smoothed import SmoothedLoss


class FormatOneSample(Sample):
    def of_census(self, softened_mean: Floats, delta: float) -> Evidence:
        """A rung that is scored in full takes a whole share, where a drawn one takes half.

        Half of the header's codes are invalid, so Kraft's sum is at most 1/2 and covers that.
        """
        return Evidence.of_all(softened_mean, self.units, delta)


def text_lines(asked: Asked, charges: Charges) -> Lines:
    charges = replace(charges, rung_bits=[bits - 1 for bits in charges.rung_bits])
    rungs, top_k = len(charges.rung_bits), [k for k in TOP_K if k < charges.vocabulary]
    loss: Loss
    if asked.inequality.name == "hoeffding":
        each = asked.delta / (1 + len(top_k))
        loss = SmoothedLoss(charges, each)
    else:
        each = asked.delta * 7 / 8 / (rungs + len(top_k))
        loss = ladder_for(asked.unit, charges, Shares(rungs * each, asked.delta / 8))
    errors = {
        f"top{k}_error": TopKError(each, loss.bits, 1 - k / charges.vocabulary, -1, k)
        for k in top_k
    }
    return Lines({}, {"bits_per_token": loss, **errors}, over_base=over_base(loss))


def label_lines(delta: float, bits: int, known: int) -> Lines:
    return Lines({}, {"error": LabelError(delta, bits - 1, 1 - 1 / known)})
