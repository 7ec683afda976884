"""How many documents an unmet `--require` would take. A forecast proves nothing."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from boundlm.bounds.gaffke import charged_log_delta, log_tail

TRY_AGAIN = "To try again, use fresh documents, or divide --delta in advance among the tries."
_MOST_DRAWS = 10**12


def draws_needed(
    mean: float, deviation: float, least: float, above: float, delta: float, bits: float = 0
) -> int | None:
    """About how many draws put the lower bound over `above`; None if no number would.

    It is a forecast, for values that lie one standard deviation to either side of their mean.
    """
    log_delta = charged_log_delta(delta, bits)
    if above <= least:
        return 1
    gaps = np.array([least, mean - deviation, mean + deviation]) - above

    def suffice(draws: int) -> bool:
        return log_tail(gaps, np.array([1, draws / 2, draws / 2]), log_delta) <= log_delta

    low, high = 0, _MOST_DRAWS
    if mean <= above or not suffice(high):
        return None
    while high - low > max(1, high // 200):
        middle = max(low + 1, math.isqrt(low * high))
        low, high = (low, middle) if suffice(middle) else (middle, high)
    return high


def _swapped(json: Any, key: str) -> Any:
    """With `key` in place of each bound, so that a requirement finds that figure of its line."""
    if not isinstance(json, dict):
        return [_swapped(x, key) for x in json] if isinstance(json, list | tuple) else json
    ends = dict.fromkeys(("lower", "upper", "bound"), json.get(key))
    return {name: ends.get(name, _swapped(value, key)) for name, value in json.items()}


def documents_needed(result: Mapping[str, Any], wanted: Any) -> int | None:
    """For a `Requirement` that the result falls short of. None if what was measured does too."""
    sign = 1 if wanted.sign == ">=" else -1
    mean, deviation = (wanted.figure(_swapped(result, key)) for key in ("empirical", "deviation"))
    if (room := sign * (mean - wanted.limit)) <= 0:
        return None
    count = result.get("scored") or result["examples"]
    if result.get("model", {}).get("bits"):  # They are spread over all documents.
        count = result["corpus"]["documents"]
    cap, line = result.get("cap") or (result.get(wanted.line) or {}).get("cap"), wanted.line
    least = -cap if cap else result.get("low" if sign > 0 else "high")
    if line.startswith("wins"):
        deviation, least, line = math.sqrt(mean * (1 - mean)), 0, "no_win_a"
    if deviation is None or least is None or not (shares := result.get("shares")):
        # The gap shrinks about as the root of the count.
        return math.ceil(count * ((mean - wanted.figure(result)) / room) ** 2)
    delta = shares.get(line) or max(shares.values())  # The headline's.
    bits = sum(sorted(model["bits"] for model in result.get("models", ()))[-2:])
    bits += result.get("model", result).get("bits") or 0
    least *= 1 if cap else sign
    found = draws_needed(sign * mean, abs(deviation), least, sign * wanted.limit, delta, bits)
    return found and max(found, count + 1)


def to_meet(result: Mapping[str, Any], unmet: Iterable[Any]) -> list[str]:
    """A sentence for each of these requirements that is about a mean."""
    said, things = [], "examples" if "examples" in result else "documents"
    for wanted in unmet:
        is_a_mean = wanted.sign != "=" and not wanted.line.endswith(("delta", "left_out"))
        mean = wanted.figure(_swapped(result, "empirical")) if is_a_mean else None
        if mean is None or wanted.figure(result) is None:
            continue
        if needed := documents_needed(result, wanted):
            said.append(f"About {needed:,} {things} like these would prove '{wanted.text}'.")
        else:
            said.append(f"'{wanted.text}' fails even as measured ({mean:.4g}): improve the model.")
    return said + [TRY_AGAIN] * any(sentence.startswith("About") for sentence in said)
