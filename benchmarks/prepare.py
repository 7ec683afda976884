"""How fast text is prepared with the GPT-2 tokenizer, beside `tokenizers` batch encoding alone.

    python benchmarks/prepare.py DATA_FOLDER

Our time covers reading the file, tokenising, hashing and writing the store. The baseline starts
with the texts in memory and leaves its ids inside the library.
"""

import io
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path

import tokenizers
from huggingface_hub import hf_hub_download
from timing import LEADS, arguments, best_seconds

from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.ingest.prepare import open_corpus

TOKENIZER = "openai-community/gpt2"
FILES = (LEADS, "arxiv-abstracts.parquet")
BASELINE_BATCH = 1000


def encode_all(encode: Callable[..., object], texts: list[str]) -> None:
    for start in range(0, len(texts), BASELINE_BATCH):
        encode(texts[start : start + BASELINE_BATCH], add_special_tokens=False)


def compare(path: Path, repeats: int) -> None:
    ours, raw = load_tokenizer(TOKENIZER), load_tokenizer("bytes")
    theirs = tokenizers.Tokenizer.from_file(hf_hub_download(TOKENIZER, "tokenizer.json"))
    corpus = open_corpus(path, raw)
    texts = [raw.decode(corpus.document(index)) for index in range(len(corpus))]
    contenders: dict[str, Callable[[], object]] = {
        "boundlm prepare": partial(open_corpus, path, ours),
        "tokenizers encode_batch": partial(encode_all, theirs.encode_batch, texts),
        "tokenizers encode_batch_fast": partial(encode_all, theirs.encode_batch_fast, texts),
    }
    best = best_seconds(contenders, repeats)
    size_mb = (corpus.info.tokens - len(corpus)) / 1e6
    print(f"{path.name}: {len(corpus):,} documents, {size_mb:.1f} MB of text")
    for name, taken in best.items():
        share = taken / best["boundlm prepare"]
        print(f"  {name:<30}{taken:6.2f} s{size_mb / taken:7.1f} MB/s   ours is {share:.0%} of it")


def main() -> None:
    given = arguments(__doc__, *FILES, repeats=3)
    with redirect_stderr(io.StringIO()):
        for name in FILES:
            compare(given.data_folder / name, given.repeats)


if __name__ == "__main__":
    main()
