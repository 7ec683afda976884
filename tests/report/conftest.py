import pytest

from boundlm import Certificate, Comparison, Ranking

LOSS = {
    "bound": 3.38201,
    "empirical": 2.9,
    "held_out": 2.95,
    "random_guess": 8.0056,
    "vacuous": False,
    "gap": {"message": 0.4, "subsampling": 0.07, "confidence": 0.01201},
}
ERROR = {**LOSS, "bound": 0.61231, "empirical": 0.5, "held_out": 0.51, "random_guess": 0.75}
CORPUS = {"sha256": "c" * 64, "documents": 50_000, "tokens": 4_000_000, "vocabulary": 257}
CORPUS |= {"duplicates": 3, "empty_rows": 7, "reading": {}, "warnings": (), "labels": ()}
CORPUS |= {"name": "notes.jsonl"}
HOLDOUT = {"file": None, "sha256": None}
MODEL = {"sha256": "a" * 64, "bits": 8000, "rungs": (), "tokenizer": "bytes"}
CLAIM = {"format": 2, "delta": 0.05, "scored": 1000, "subsampled": True, "fresh": False}
CLAIM |= {"assumptions": ("The documents are independent.",)}


@pytest.fixture
def certificate():
    """Makes one, with changes to its main line, its other lines, its parts and its own fields."""

    def make(line=None, *, labels=(), rungs=("frequencies", "network"), **fields):
        ladder = [
            {"name": name, "weight": 0.25, "bits": 4000 * index, "loss": 8 / (index + 1)}
            for index, name in enumerate(("uniform", *rungs))
        ]
        bounds = {"bits_per_token": {**LOSS, "token_entropy": 4.49, **(line or {})}}
        bounds["top1_error"] = ERROR
        if labels:
            ladder = [{"name": "classifier", "weight": 1, "bits": 8000}]
            bounds = {"error": {**ERROR, "majority_class": 0.7, **(line or {})}}
        for name, changes in fields.pop("lines", {}).items():
            bounds[name] = (ERROR if name.endswith("error") else LOSS) | changes
        return Certificate(
            model=MODEL | {"rungs": ladder} | fields.pop("model", {}),
            corpus=CORPUS | {"labels": labels} | fields.pop("corpus", {}),
            bounds=bounds,
            **CLAIM | {"unit": "document", "inequality": "ladder", "holdout": HOLDOUT} | fields,
        )

    return make


@pytest.fixture
def comparison():
    def make(lower=0.1239, upper=0.3001, names=("new", "old"), corpus=None, **fields):
        lead = {"lower": lower, "upper": upper, "empirical": (lower + upper) / 2}
        wins = {"A": {"lower": 0.70129, "empirical": 0.8}, "B": {"lower": 0.1, "empirical": 0.2}}
        found = {"kind": "comparison", "wins": wins, "wins_most": "A", "documents_needed": 1234}
        return Comparison(
            models=[MODEL | {"name": name, "bits": 0, "tokenizer": "t"} for name in names],
            corpora=[CORPUS | (corpus or {})] * 2,
            losses=fields.pop("losses", (3, 3 + lead["empirical"])),
            difference=lead | {"unit": "bits_per_token", "cap": 8},
            verdict="A" if lower > 0 else "B" if upper < 0 else "undecided",
            **CLAIM | found | fields,
        )

    return make


@pytest.fixture
def ranking():
    def make(names=("x", "y", "z")):
        x, y, z = names
        leads = [(x, y, -1, "B"), (x, z, -0.9, "B"), (y, z, 0.05, "undecided")]
        ends = {-1: (-1.1, -0.9), -0.9: (-1, -0.8), 0.05: (-0.1, 0.2)}
        pairs = [
            {"a": a, "b": b, "verdict": verdict}
            | {"difference": {"lower": ends[lead][0], "upper": ends[lead][1], "empirical": lead}}
            for a, b, lead, verdict in leads
        ]
        return Ranking(
            kind="ranking",
            names=names,
            models=[MODEL | {"name": name, "bits": 0} for name in names],
            corpora=[CORPUS] * 3,
            losses=(4, 3, 3.05),
            counts_end=True,
            unit="bits_per_token",
            cap=8,
            pairs=pairs,
            unbeaten=(y, z),
            **CLAIM | {"format": 3},
        )

    return make


@pytest.fixture
def hostile(certificate, comparison, ranking):
    """Makes results with `text` wherever a user's text can be."""

    def make(text):
        shared = {"corpus": {"name": text}, "assumptions": (f"Warning: {text}", text)}
        gain = {"bound": 0.1, "empirical": 0.2, "limits": (text,)}
        by_class = {text: {"bound": 0.5, "empirical": 0.1, "documents": 9}}
        words = {"base": text, "words": {text: (("word", 1.0),), "b": ((text, 1.0),)}}
        return [
            certificate(model={"name": text, "base": text}, improvement=gain, **shared),
            certificate(rungs=(text, "network"), **shared),
            certificate({"by_class": by_class}, labels=(text, "b"), model=words, **shared),
            comparison(names=(text, text), **shared),
            ranking((text, f"{text}2", "z")),
        ]

    return make
