"""What `--require` asks for, and whether a result proves it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

from boundlm.core.forecast import to_meet
from boundlm.support.errors import InputError
from boundlm.support.local_copies import is_local
from boundlm.support.progress import remark

_Json = Mapping[str, Any]

_SIGNS = {
    r"bits_per_token|bits_per_byte|perplexity|delta": "<=",
    r"(top10?0?|exact_match)_error(\.best)?|error(\..+)?|(typical|kl)\.left_out": "<=",
    r"improvement|agreement|wins\.[AB]": ">=",
    r"difference(\.[A-Z]\.[A-Z])?|typical|kl|mean": "<= >=",
    r"unit|base|model|tokenizer|best": "=",
}
"""Each line, and the sides on which it is proved."""
_RATES = r"\w*error.*|agreement|wins.*|.*left_out"
_SYNTAX = r"(.+?)\s*([<>]=)\s*([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d\d?)?)\s*(%?)"


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = None if value is None else value.get(key)
    return value


def _lead(result: _Json, letters: list[str], end: str) -> float | None:
    """In a ranking, models go by letters, in the order given."""
    names = dict(zip("ABCDEFGHIJKLMNOPQRSTUVWXYZ", result.get("names", ()), strict=False))
    wanted = [names.get(letter) for letter in letters]
    for pair in result.get("pairs", ()):
        if [pair["a"], pair["b"]] == wanted:
            return float(pair["difference"][end])
        if [pair["b"], pair["a"]] == wanted:
            return -float(pair["difference"]["upper" if end == "lower" else "lower"])
    return None


@dataclass(frozen=True)
class Requirement:
    text: str
    line: str
    sign: str
    limit: Any

    @classmethod
    def parse(cls, text: str) -> Self:
        text, percent = text.strip(), ""
        if parts := re.fullmatch(_SYNTAX, text):
            line, sign, number, percent = parts.groups()
            limit: Any = float(Decimal(number) / (100 if percent else 1))
        elif parts := re.fullmatch(r"(\w+)\s*(=)\s*(.+)", text):
            line, sign, limit = parts.groups()
        else:
            raise InputError(
                f"--require {text!r} is not of the form 'LINE<=X' or 'LINE>=X'. "
                "In a shell, put it in quotes."
            )
        root, dot, part = line.partition(".")
        cased = {"error": part, "wins": part.upper(), "difference": part.upper()}
        line = root.lower() + dot + cased.get(root.lower(), part.lower())
        signs = next((x.split() for form, x in _SIGNS.items() if re.fullmatch(form, line)), None)
        if signs is None:
            raise InputError(
                f"--require knows no line {line!r}. Use a line of the certificate, such as "
                "bits_per_token, top1_error, error, improvement, difference, typical or wins.A."
            )
        if sign not in signs:
            raise InputError(f"--require {text!r}: only '{line}{signs[0]}X' can be proved.")
        is_rate = re.fullmatch(_RATES, line)
        if percent and not is_rate and root.lower() not in ("mean", "difference", "typical"):
            raise InputError(f"--require {text!r}: {line} is no rate, so leave out the %.")
        if is_rate and not 0 <= limit <= 1:
            raise InputError(f"--require {text!r}: a rate is from 0 to 1, or 0% to 100%.")
        return cls(text, line, sign, limit)

    def _name(self, result: _Json) -> str | None:
        """In a comparison, A is the model and B is its base."""
        model, other, *_ = result.get("models") or [result.get("model", {}), {}]
        is_whole = self.line == "model" or (other and self.line == "base")
        named: Any = other if other and self.line == "base" else model
        name = _at(named, "name" if is_whole else self.line)
        if name is None or is_local(name):
            return None
        # The author chose these too, and either can weaken a reference.
        name += f"/{named['subfolder']}" if is_whole and named.get("subfolder") else ""
        is_narrower = named is other and model.get("dtype") == "float32" != named.get("dtype")
        return f"{name} in {named.get('dtype')}" if is_narrower else str(name)

    def figure(self, result: _Json) -> Any:
        """What the result, as JSON, proves of this line and on this side, if anything."""
        (root, _, part), end = self.line.partition("."), "lower" if self.sign == ">=" else "upper"
        if root == "unit":  # A ranking's own is that of its losses.
            return "document" if "unbeaten" in result else result.get("unit", "document")
        if root == "best":
            return result["unbeaten"][0] if len(result.get("unbeaten", ())) == 1 else None
        if self.sign == "=":
            return self._name(result)
        if root == "difference" and part:
            return _lead(result, part.split("."), end)
        if root in ("difference", "typical", "kl", "mean", "agreement"):
            return _at(result.get(root) or _at(result, "improvement", root), part or end)
        if root == "improvement":
            # Only format 1 can state one over a handicapped base.
            is_void = result.get("format") == 1 and _at(result, root, "limits")
            return None if is_void else _at(result, root, "bound")
        if root == "perplexity" and not _at(result, "bounds", root):
            bits = _at(result, "bounds", "bits_per_token", "bound")
            return None if bits is None else 2**bits if bits < 1024 else float("inf")
        if root in ("delta", "wins"):
            return _at(result, root, part, end) if part else result.get(root)
        inner = [] if not part else ["by_class", part] if root == "error" else [part]
        return _at(result, "bounds", root, *inner, "bound")

    def shortfall(self, result: _Json) -> str | None:
        """Why the result does not meet this; None if it does."""
        if (figure := self.figure(result)) is None:
            kind = "names no public" if self.sign == "=" and self.line != "best" else "proves no"
            return f"{self.text} is required, but this result {kind} {self.line}."
        if self.sign == "=":
            said = f"{self.text} is required, but the claim's {self.line} is {figure!r}."
            return None if figure == self.limit else said
        if figure <= self.limit if self.sign == "<=" else figure >= self.limit:
            return None
        said = f"{self.text} is required, but only {self.line}{self.sign}{figure} is proved."
        best = _at(result, "bounds", self.line, "best", "bound")
        if best is not None and best <= self.limit:
            said += f" A part of the model does meet it: see {self.line}.best."
        return said


def _scope(result: _Json, trimmed: Sequence[str]) -> Iterator[str]:
    """What a reader of the gate's log must know to judge a pass."""
    for corpus in result.get("corpora", [result.get("corpus")])[:1]:
        if columns := _at(corpus, "columns"):
            read = (f"{role}: {', '.join(map(repr, names))}" for role, names in columns.items())
            yield f"The gate is about these columns. {'; '.join(read)}."
    for line in trimmed:
        if share := Requirement("", f"{line}.left_out", "<=", 0).figure(result):
            yield f"`{line}` leaves out up to {share + 5e-4:.1%} of documents, the most extreme."


def judge(
    result: _Json, asked: Sequence[Requirement], usual: Sequence[str], allowed: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Why the result fails, if it does, and a forecast. `usual` applies where `asked` is silent."""
    lines = {each.line for each in asked}
    trimmed = [line for line in ("typical", "kl") if line in lines]
    implied = map(Requirement.parse, [*usual, *(f"{line}.left_out<=20%" for line in trimmed)])
    asked = [*asked, *(each for each in implied if each.line not in lines)]
    for sentence in _scope(result, trimmed):
        remark(sentence)
    unmet = {each: said for each in asked if (said := each.shortfall(result))}
    reasons = list(unmet.values())
    if codes := [code for code in result.get("warning_codes") or () if code not in allowed]:
        flags = " ".join(f"--allow {code}" for code in codes)
        reasons.append(f"A warning could void the claim. Mend its cause, or accept it: {flags}.")
    return reasons, to_meet(result, unmet)
