"""Format 2 is read as it was made, and says where that was wrong."""

from pathlib import Path

import pytest

from boundlm.corpus.reading import Reading
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.ingest.prepare import open_corpus

GOLDEN = Path(__file__).parents[1] / "golden" / "release2"


@pytest.mark.parametrize(
    ("model", "file", "wrong"),
    [
        ("plain", "chats", None),
        ("sentencepiece", "chats", "apart from their prompts"),
        ("no-opening", "chats", "opened documents"),
        ("plain", "weighted-turns", "weight 0"),
        ("reasoning", "single-turns", "empty reasoning"),
        ("tools", "string-arguments", "JSON string"),
        ("tools", "null-arguments", "null arguments"),
    ],
)
def test_the_old_reading_differs_exactly_where_it_says_so(model, file, wrong):
    tokenizer = load_tokenizer(str(GOLDEN / "models" / model))
    path, reading = GOLDEN / "raw" / f"{file}.jsonl", Reading(score="assistant", duplicates="keep")
    old, new = (open_corpus(path, tokenizer, reading, format=each).info for each in (2, 3))
    assert [wrong in sentence for sentence in old.mended] == [True] * bool(wrong)
    assert (old.sha256 != new.sha256) == bool(wrong)
    assert not new.mended
