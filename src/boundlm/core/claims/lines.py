"""The lines of a model file, and how they share delta. Format 2 rests on this table too."""

from boundlm.core.claims.asked import Asked, Lines
from boundlm.core.claims.charges import Charges
from boundlm.core.claims.errors import error_lines
from boundlm.core.claims.ladder import ByteLadder, Ladder, OverBase, Shares, TokenLadder
from boundlm.core.claims.loss import Loss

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
}


def ladder_for(unit: str, charges: Charges, shares: Shares) -> Ladder:
    return TokenLadder(charges.flat(), shares) if unit == "token" else Ladder(charges, shares)


def over_base(ladder: Ladder) -> Loss | None:
    return OverBase(ladder, ladder.charges.base_rung) if ladder.charges.base_rung else None


def text_lines(asked: Asked, charges: Charges) -> Lines:
    shares = {name: asked.delta * x / 16 for name, x in _SIXTEENTHS[asked.inequality].items()}
    rankings = charges.rankings
    bits = [ranking.bits for ranking in rankings]
    ranked = error_lines(asked, shares, charges.vocabulary, bits, charges.ranking_slots)
    plain: dict[str, Loss] = {}
    if asked.inequality == "hoeffding":
        from boundlm.core.claims.smoothed import SmoothedLoss

        plain["bits_per_token"] = SmoothedLoss(charges, shares["smoothed_loss"])
        return Lines(shares, plain, ranked, rankings=rankings)
    own = Shares(shares["gains"], shares["lengths"], shares["expert_gains"], shares["expert_fee"])
    plain["bits_per_token"] = ladder = ladder_for(asked.unit, charges, own)
    if asked.has_byte_lengths and asked.unit == "document":
        own = Shares(shares["byte_gains"], shares["byte_lengths"])
        plain["bits_per_byte"] = ByteLadder(charges, own)
    return Lines(shares, plain, ranked, over_base(ladder), rankings=rankings)
