"""How fast text is prepared with the GPT-2 tokenizer, beside `tokenizers` batch encoding alone.

    python benchmarks/prepare.py DATA_FOLDER

Our time covers reading the file, tokenising, hashing and writing the store. The baseline starts
with the texts in memory and leaves its ids inside the library.

Then, as whole processes: what finding copies adds, and how it grows at ten times the size. That
needs 4 GB in the temporary folder.
"""

import io
import string
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path

import pyarrow
import pyarrow.parquet
import tokenizers
from huggingface_hub import hf_hub_download
from timing import LEADS, arguments, best_seconds

from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.ingest.prepare import open_corpus

TOKENIZER = "openai-community/gpt2"
FILES = (LEADS, "arxiv-abstracts.parquet")
BASELINE_BATCH = 1000
WIKIPEDIA = "wikipedia-100k.parquet"
PREPARE = "import sys, boundlm; boundlm.prepare(sys.argv[1], tokenizer=sys.argv[2])"
WITHOUT_COPIES = """
import sys, types
sys.modules["boundlm.ingest.sketches"] = types.SimpleNamespace(of_documents=len)
sys.modules["boundlm.ingest.copies"] = types.SimpleNamespace(settled=lambda corpus, _: corpus)
"""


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


def time_copies(path: Path, tokenizer: str, repeats: int) -> float:
    def process(program: str) -> Callable[[], object]:
        command = [sys.executable, "-c", program, str(path), tokenizer]
        return partial(subprocess.run, command, check=True, capture_output=True)

    contenders = {"with": process(PREPARE), "without": process(WITHOUT_COPIES + PREPARE)}
    whole, without = best_seconds(contenders, repeats).values()
    print(f"{path.name}, {tokenizer}: {whole:.2f} s; finding copies adds {whole / without - 1:.0%}")
    return whole


def write_tenfold(source: Path, path: Path) -> None:
    """Each tenth has its alphabet rotated further, so that it copies no other."""
    table = pyarrow.parquet.read_table(source, columns=["text"])
    letters = string.ascii_lowercase.encode()
    with pyarrow.parquet.ParquetWriter(path, table.schema, compression="zstd") as writer:
        for turn in range(10):
            rotated = bytes.maketrans(letters, letters[turn:] + letters[:turn])
            texts = [text.encode().translate(rotated) for text in table["text"].to_pylist()]
            writer.write_table(pyarrow.table({"text": texts}, table.schema), 10_000)


def main() -> None:
    given = arguments(__doc__, *FILES, WIKIPEDIA, repeats=3)
    with redirect_stderr(io.StringIO()):
        for name in FILES:
            compare(given.data_folder / name, given.repeats)
    time_copies(path := given.data_folder / WIKIPEDIA, TOKENIZER, given.repeats)
    small = time_copies(path, "bytes", given.repeats)
    with tempfile.TemporaryDirectory() as folder:
        write_tenfold(path, large := Path(folder, "tenfold.parquet"))
        print(
            f"  {time_copies(large, 'bytes', 1) / small:.1f} times as long for ten times the text"
        )


if __name__ == "__main__":
    main()
