"""How many documents a claim would take. These are forecasts, and prove nothing."""

import math
from collections.abc import Sequence
from typing import Any

from boundlm.bounds.gaffke import draws_needed
from boundlm.core.certificate.record import CorpusSummary
from boundlm.core.claims.paired import paired_shares
from boundlm.core.gate import Requirement
from boundlm.report.figures import at_least, measured, size
from boundlm.report.summary import Topic
from boundlm.support.records import Record

TRY_AGAIN = "To try again, use fresh documents, or divide --delta in advance among the tries."


def _swapped(json: Any, key: str) -> Any:
    """With `key` in place of each bound, so that a requirement finds that figure of its line."""
    if not isinstance(json, dict):
        return [_swapped(x, key) for x in json] if isinstance(json, list | tuple) else json
    ends = dict.fromkeys(("lower", "upper", "bound"), json.get(key))
    return {name: ends.get(name, _swapped(value, key)) for name, value in json.items()}


def documents_needed(result: Record, wanted: Requirement) -> int | None:
    """For a result that falls short. None if what was measured does too."""
    json, sign = result.model_dump(), 1 if wanted.sign == ">=" else -1
    mean, deviation = (wanted.figure(_swapped(json, key)) for key in ("empirical", "deviation"))
    if (room := sign * (mean - wanted.limit)) <= 0:
        return None
    is_charged = json.get("model", {}).get("bits")  # Its bits are spread over all documents.
    count = json["corpus"]["documents"] if is_charged else json.get("scored") or json["examples"]
    cap, share = json.get("cap") or (json.get(wanted.line) or {}).get("cap"), wanted.line
    least = -cap if cap else json.get("low" if sign > 0 else "high")
    if wanted.line.startswith("wins"):
        deviation, least, share = math.sqrt(mean * (1 - mean)), 0, "no_win_a"
    if deviation is None or least is None:  # The gap shrinks about as the root of the count.
        return math.ceil(count * ((mean - wanted.figure(json)) / room) ** 2)
    delta = json["shares"].get(share) or max(json["shares"].values())  # The headline's.
    bits = sum(sorted(model["bits"] for model in json.get("models", ()))[-2:])
    least *= 1 if cap else sign
    found = draws_needed(sign * mean, abs(deviation), least, sign * wanted.limit, delta, bits)
    return found and max(found, count + 1)


def to_meet(result: Record, requirements: Sequence[Requirement]) -> list[str]:
    said, json = [], result.model_dump() if requirements else {}
    for wanted in requirements:
        is_a_mean = wanted.sign != "=" and not wanted.line.endswith(("delta", "left_out"))
        if not (is_a_mean and wanted.shortfall(json) and wanted.figure(json) is not None):
            continue
        if needed := documents_needed(result, wanted):
            things = "examples" if "examples" in json else "documents"
            said.append(f"About {needed:,} {things} like these would prove '{wanted.text}'.")
        else:
            figure = measured(wanted.figure(_swapped(json, "empirical")))
            said.append(f"'{wanted.text}' fails even as measured ({figure}): improve the model.")
    return said + [TRY_AGAIN] * any(sentence.startswith("About") for sentence in said)


def provable_with(corpus: CorpusSummary) -> Topic:
    """At the usual confidence, with every document scored."""
    count, delta = corpus.documents, paired_shares("models", 0.05)["shortfall_a"]
    # Where all values are equal, Gaffke's bound keeps this share of their height in the range.
    least = math.log2(corpus.vocabulary) * (delta ** (-1 / count) - 1)
    most, half = (size(-count * math.log2(share)) for share in (0.9, 0.5))
    said = [
        f"Two models that never saw it must differ by {at_least(least)} bits per token or more, "
        "for one to be proved better on average.",
        f"A model that is compressed on it pays for its size: about 90% of its gain can be proved "
        f"at {most}, and half at {half}. Long documents allow more, and a --base is free.",
    ]
    if corpus.labels:
        needed = draws_needed(0.9, 0.3, 0, 0.8, 0.05, bits=100)
        example = "a classifier of 100 bits that mislabels 10% errs on at most 20%"
        said = [f"About {needed:,} documents prove that {example}."]
    return Topic("What it can prove (forecasts)", said)
