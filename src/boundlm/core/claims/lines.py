"""The lines of a model file, and how they share delta. A new loss gets its row here."""

from collections.abc import Callable, Mapping, Sequence

from boundlm.core.claims.asked import Asked, Lines
from boundlm.core.claims.charges import Charges
from boundlm.core.claims.errors import ClassError, ExactMatchError, LabelError, TopKError
from boundlm.core.claims.ladder import ByteLadder, Ladder, OverBase, Shares, TokenLadder
from boundlm.core.claims.loss import Loss
from boundlm.core.claims.scores import TOP_K
from boundlm.core.claims.smoothed import SmoothedLoss
from boundlm.core.claims.units import Unit

# In sixteenths of delta. They are the same for every model, so no choice of model can move them,
# and a share whose line is absent goes unused.
_RATES = {"top1_error": 1, "top10_error": 1, "top100_error": 1, "exact_match_error": 1}
_SIXTEENTHS = {
    "ladder": {
        "gains": 5,
        "lengths": 1,
        "expert_gains": 2,
        "expert_fee": 1,
        "byte_gains": 2,
        "byte_lengths": 1,
        **_RATES,
    },
    "hoeffding": {"smoothed_loss": 12, **_RATES},
    "labels": {"error": 12, "class_errors": 4},
}


def shares_of(kind: str, delta: float) -> dict[str, float]:
    return {name: delta * count / 16 for name, count in _SIXTEENTHS[kind].items()}


def ladder_for(unit: Unit, charges: Charges, shares: Shares) -> Ladder:
    return TokenLadder(charges.flat(), shares) if unit.is_token else Ladder(charges, shares)


def over_base(ladder: Loss) -> Loss | None:
    if isinstance(ladder, Ladder) and (base_rung := ladder.charges.base_rung):
        return OverBase(ladder, base_rung)
    return None


def _mixture(asked: Asked, charges: Charges, shares: Mapping[str, float]) -> dict[str, Loss]:
    own = Shares(shares["gains"], shares["lengths"], shares["expert_gains"], shares["expert_fee"])
    losses: dict[str, Loss] = {"bits_per_token": ladder_for(asked.unit, charges, own)}
    if asked.has_byte_lengths and not asked.unit.is_token:
        own = Shares(shares["byte_gains"], shares["byte_lengths"])
        losses["bits_per_byte"] = ByteLadder(charges, own)
    return losses


def _published(asked: Asked, charges: Charges, shares: Mapping[str, float]) -> dict[str, Loss]:
    return {"bits_per_token": SmoothedLoss(charges, shares["smoothed_loss"])}


_LOG_LOSSES: dict[str, Callable[[Asked, Charges, Mapping[str, float]], dict[str, Loss]]] = {
    "ladder": _mixture,
    "hoeffding": _published,
}


def text_lines(asked: Asked, charges: Charges) -> Lines:
    shares, vocabulary = shares_of(asked.inequality.name, asked.delta), charges.vocabulary
    rankings = [(index, ranking.bits) for index, ranking in enumerate(charges.rankings)]
    ranked: dict[str, Sequence[Loss]] = {}
    for k in (k for k in TOP_K if k < vocabulary):
        each, guess = shares[f"top{k}_error"] / charges.ranking_slots, 1 - k / vocabulary
        ranked[f"top{k}_error"] = [TopKError(each, bits, guess, i, k) for i, bits in rankings]
    if asked.has_marks and not asked.unit.is_token:
        each = shares["exact_match_error"] / charges.ranking_slots
        ranked["exact_match_error"] = [ExactMatchError(each, bits, i) for i, bits in rankings]
    plain = _LOG_LOSSES[asked.inequality.name](asked, charges, shares)
    return Lines(
        shares, plain, ranked, over_base(plain["bits_per_token"]), rankings=charges.rankings
    )


def label_lines(delta: float, bits: int, classes: Mapping[str, int], known: int) -> Lines:
    """`classes` are those that occur, with their indices. The model knows `known` labels.

    The corpus decides whether the labels' names are charged, so each case has half of delta.
    """
    shares, guess = shares_of("labels", delta / 2), 1 - 1 / len(classes)
    each = shares["class_errors"] / known
    return Lines(
        shares,
        plain={"error": LabelError(shares["error"], bits, guess)},
        by_class={name: ClassError(each, bits, guess, index) for name, index in classes.items()},
    )
