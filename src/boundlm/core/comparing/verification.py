"""Recompute a comparison or a ranking, compare, and try to refute its draws."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from boundlm.core.certificate.assumptions import Warned, with_warnings
from boundlm.core.certificate.comparison import Comparison, Ranking
from boundlm.core.certificate.precision import TOLERANCE, loss_room_bits, rate_room
from boundlm.core.certificate.refuting import Stated, fresh_draws, refute
from boundlm.core.certificate.rules import TODAY, Rules
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.certificate.subject import Subject
from boundlm.core.certificate.verification import (
    as_certified,
    charge,
    check_same,
    question_of,
    wrong,
)
from boundlm.core.claims.paired import Disagreement, NoWin, Shortfall
from boundlm.core.claims.scores import needed
from boundlm.core.comparing.contest import Contest, Draws, Opener, compare, rank
from boundlm.corpus.store import Corpus


def _room(found: Contest, place: str) -> float:
    """How far precision can move a figure."""
    lengths, line = found.scores.lengths, place.split(".")[0]
    tolerance_bits = sum(sorted(each.tolerance_bits for each in found.entrants)[-2:])
    if line == "agreement":
        return TOLERANCE + rate_room(found.near_ties * lengths, lengths)
    if line == "wins":
        a, b = np.nan_to_num(needed(found.scores.rival_losses)).T
        rooms = [loss_room_bits(tolerance_bits, length) for length in lengths[:, None]]
        return TOLERANCE + rate_room(np.abs(a - b) < rooms)
    is_loss = line in ("difference", "typical", "kl", "losses", "pairs")
    is_loss &= not place.endswith((".cap", ".left_out"))
    return TOLERANCE + is_loss * loss_room_bits(tolerance_bits, lengths)


def _stated_lines(claim: Comparison | Ranking) -> Stated:
    """Those about a mean over all documents."""
    lines: Stated = {}
    if isinstance(claim, Ranking):
        leads, cap = {f"pairs.{i}": x.difference for i, x in enumerate(claim.pairs)}, claim.cap
    else:
        leads, cap = {"difference": claim.difference}, claim.difference.cap
        for side, (name, wins) in enumerate(claim.wins.items()):
            lines[f"wins.{name}"] = 1 - wins.lower, NoWin(0, 0, side)
        if claim.agreement is not None:
            lines["agreement"] = 1 - claim.agreement.lower, Disagreement(0, 0)
    for key, (a, b) in zip(leads, combinations(range(len(claim.models)), 2), strict=True):
        lines[f"{key}.lower"] = -leads[key].lower, Shortfall(0, 0, a, cap, rival=b)
        lines[f"{key}.upper"] = leads[key].upper, Shortfall(0, 0, b, cap, rival=a)
    return lines


def recheck_models(
    stated: Comparison | Ranking,
    openers: Sequence[Opener],
    work: SharedWork,
    fresh: bool = False,
    samples: int | None = None,
    rules: Rules = TODAY,
    compare: Callable[..., Contest] = compare,
) -> Comparison | Ranking:
    """The claim as it comes out here; with `fresh`, a new one on the verifier's draws."""
    first, unchecked = stated.corpora[0], list[str]()
    if any((each.reading, each.seen) != (first.reading, first.seen) for each in stated.corpora):
        raise wrong("the models were given different readings of the corpus")

    def checked(index: int) -> tuple[Subject, Corpus]:
        subject, corpus = openers[index]()
        corpus, lines = as_certified(stated.corpora[index], corpus, rules)
        unchecked.extend(lines)
        return subject, corpus

    sides: list[Any] = [partial(checked, index) for index in range(len(openers))]
    replayed = {index: sides[index]() for index, x in enumerate(stated.models) if x.replay}
    sides = [partial(replayed.get, i) if i in replayed else x for i, x in enumerate(sides)]
    again = partial(rank if isinstance(stated, Ranking) else compare, sides, work)
    draws = Draws(question_of(stated), any(model.name is None for model in stated.models))
    owed = {subject: subject.rebuild(corpus, work) for subject, corpus in replayed.values()}
    found = again(draws := draws.beside(replayed.values()))
    written = rules.as_written(stated, found.claim)
    unchecked += check_same(stated, written, partial(_room, found))
    if any(owed.values()):
        unchecked += [charge(subject, bits) for subject, bits in owed.items() if bits]
        found = again(draws)
    if fresh and stated.subsampled:
        old = _stated_lines(found.claim)
        found = again(replace(draws, fresh=fresh_draws(stated, work, samples)))
        refute(old, found.scores)
    said = "An adapter was not trained again, since it names another corpus. It may have seen this"
    warnings = [Warned("not-replayed", said)] * (len(draws.parts) < len(replayed))
    claim = with_warnings(found.claim, warnings)
    return claim.changed(unchecked=tuple(dict.fromkeys(unchecked)) or None)
