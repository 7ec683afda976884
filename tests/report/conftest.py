import pytest

from boundlm import Certificate

LOSS = {
    "bound": 3.38201,
    "empirical": 2.9,
    "held_out": 2.95,
    "random_guess": 8.0056,
    "vacuous": False,
    "gap": {"message": 0.4, "subsampling": 0.07, "confidence": 0.01201},
}
ERROR = {**LOSS, "bound": 0.61231, "empirical": 0.5, "held_out": 0.51, "random_guess": 0.75}


@pytest.fixture
def certificate():
    """Makes one, with changes to its main line and to its own fields."""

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
        corpus = {"sha256": "c" * 64, "documents": 50_000, "tokens": 4_000_000, "vocabulary": 257}
        corpus |= {"duplicates": 3, "empty_rows": 7, "reading": {}, "warnings": ()}
        usual = {"format": 1, "delta": 0.05, "unit": "document", "inequality": "ladder"}
        usual |= {"scored": 1000, "subsampled": True, "fresh": False, "holdout": {}}
        return Certificate(
            model={"sha256": "a" * 64, "bits": 8000, "rungs": ladder, "tokenizer": "bytes"},
            corpus={**corpus, "labels": labels},
            bounds=bounds,
            **{**usual, "assumptions": ("The documents are independent.",), **fields},
        )

    return make
