"""Calls written against release 1. Each is made from Python and from the command line.

They use the public interface alone. Never change one to make a test pass, and keep their order:
`interface.json` holds, call by call, the JSON keys that release 1 gave.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

GOLDEN = Path(__file__).parents[1] / "golden"
RELEASE, BASE = GOLDEN / "release1", GOLDEN / "runs" / "base"
RAW = RELEASE / "raw"
SURFACE = json.loads((RELEASE / "interface.json").read_text())

NETWORK = """
extends = "sublora"
network = { architecture = { style = "gpt2", layers = 1, width = 8, heads = 2 }, context = 16 }
parameterisation.dimension = 8
training.batch_tokens = 64
when.hoeffding.parameterisation.dimension = 8
when.base.network.context = 16
"""
# Written into the folder in which the calls are made.
FILES = {
    "tables.toml": b'network.use = "never"\n',
    "network.toml": NETWORK.encode(),
    "grid.toml": b'[[rows]]\nname = "only"\nrecipe.extends = "network.toml"\n',
    "latin.txt": "".join(f"w1 w{n} café\n%%\n" for n in range(20)).encode("cp1252"),
    "two.csv": b"a,b,kind\n" + b"w1,w2,low\nw9,w8,high\n" * 10,
    "other.jsonl": b'{"text": "w1 w2"}\n{"text": "w3"}\n',
    "taken.blm": (GOLDEN / "ladder.blm").read_bytes(),
}


@dataclass
class Call:
    function: str
    keywords: dict
    expected: dict = field(default_factory=dict)
    """Values in the result's JSON, by their dotted keys."""


# Each way of reading, and what the corpus then says of itself.
READINGS = [
    ({"corpus": "two.csv", "text": ["a", "b"], "label": "kind"}, {"labels": ["high", "low"]}),
    (
        {"corpus": RAW / "visits.csv", "text": "note", "group": "patient", "split": "sequence"}
        | {"sequence_length": 8},
        {"reading.group": "patient", "reading.sequence_length": 8},
    ),
    ({"corpus": "latin.txt", "separator": "%%", "encoding": "cp1252"}, {"documents": 20}),
]
WORDS = {"corpus": RAW / "words.jsonl"}
COPIES = {"base": BASE, "tokenizer": BASE}
CLAIM = {"unit": "token", "inequality": "hoeffding", "delta": 0.1, "samples": 40}
CLAIMED = {"unit": "token", "inequality": "hoeffding", "delta": 0.1, "scored": 40}
AIM = {"unit": "token", "inequality": "hoeffding"}
TUNING = {"recipe": "network.toml", "minutes": 1, "steps": 2, "seed": 3, "holdout": 10, **COPIES}
FORCED, RESUMED = {"out": "out", "force": True, "device": "cpu"}, {"out": "out", "resume": True}


def _under(prefix, values):
    return {f"{prefix}.{key}": value for key, value in values.items()}


def _with_each_reading():
    for reading, found in READINGS:
        labelled, corpus = "label" in reading, _under("corpus", found)
        quick = {"out": "out", "steps": 1, "holdout": 0, **reading}
        recipe = "network.toml" if labelled else "tables.toml"
        model = {"model": RELEASE / ("classifier" if labelled else "fine-tune"), **COPIES}
        yield Call("prepare", reading, found)
        yield Call("run", {"recipe": recipe, **quick}, corpus)
        yield Call("train", {"recipe": recipe, **quick}, {"labels": found.get("labels", [])})
        yield Call("certify", {**model, **reading}, corpus)
        yield Call("compress", {"checkpoint": BASE, "out": "new.blm", **reading}, corpus)
        counted = {key: found[key] for key in found if not key.startswith("reading")}
        yield Call("study", {**STUDY, **quick}, _under("rows.0.certificate.corpus", counted))


STUDY = {"name": "pretraining", "grid": "grid.toml"}
TUNED = {"model": RELEASE / "fine-tune", **COPIES}
TABLES = {"recipe": "tables.toml", "holdout": 0}
DEMO = {"out": "out", "recipe": "tables.toml", "holdout": 10, **CLAIM}

CALLS = [
    *_with_each_reading(),
    Call("prepare", {**WORDS, "out": "out", "tokenizer": BASE, "force": True}, {"vocabulary": 64}),
    Call(
        "run",
        {**WORDS, **FORCED, **TUNING, **CLAIM},
        {**CLAIMED, "holdout.documents": 10, "corpus.documents": 140, "model.base": "local:base"},
    ),
    Call(
        "run",
        {**WORDS, **RESUMED, **TABLES, "holdout": "other.jsonl", "samples": "all"},
        {"holdout.unseen": True, "subsampled": False, "delta": 0.05, "unit": "document"},
    ),
    Call("train", {**WORDS, **FORCED, **TUNING, **AIM}, {"base": "local:base", "vocabulary": 64}),
    Call("train", {**WORDS, **RESUMED, **TABLES}, {"tokenizer": "bytes"}),
    Call(
        "certify",
        {**WORDS, **TUNED, **FORCED, **CLAIM, "holdout": 10},
        {**CLAIMED, "corpus.documents": 140, "holdout.unseen": False},
    ),
    Call("certify", {**WORDS, **TUNED, **RESUMED}, {"corpus.documents": 150}),
    Call(
        "verify",
        {"run": RELEASE / "local-base", **WORDS, **COPIES, "fresh": True, "device": "cpu"},
        {"model.base": "/opt/models/tiny", "corpus.documents": 150},
    ),
    Call("inspect", {"model": RELEASE / "classifier"}, {"labels": ["high", "low"]}),
    Call("inspect", {"model": RELEASE / "fine-tune" / "model.blm"}, {"rungs.1.name": "base"}),
    Call("export", {**TUNED, "out": "out", "force": True}, {"path": "out"}),
    Call(
        "compress",
        {"checkpoint": "tuned", "out": "taken.blm", "force": True, "bits": 3, "context": 8}
        | COPIES,
        {"kind": "fine-tune", "path": "taken.blm"},
    ),
    Call(
        "study",
        {**STUDY, **WORDS, **FORCED, **COPIES, "preset": "laptop", "steps": 1, "seed": 4}
        | {"unit": "token", "delta": 0.1, "samples": 40, "holdout": 10},
        {"delta": 0.1, "rows.0.trial.seed": 4, "rows.0.certificate.scored": 40},
    ),
    Call("study", {**STUDY, **WORDS, **RESUMED, "steps": 0}, {"study": "pretraining"}),
    Call(
        "demo",
        {**DEMO, **FORCED, "minutes": 1, "steps": 0, "seed": 1, "tokenizer": "bytes"},
        {**CLAIMED, "holdout.documents": 10},
    ),
]
# Too slow to carry out on the bundled corpus, so each must get as far as this refusal.
REFUSED = [
    (Call("demo", {"out": "out", "resume": True, "force": True}), "--resume"),
    (Call("demo", {"out": "out", "base": "two.csv"}), "two.csv"),
]
