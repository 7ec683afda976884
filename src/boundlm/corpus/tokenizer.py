"""Text to token ids: raw bytes, or any Hugging Face tokenizer, whose code loads only if needed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from boundlm.corpus.tokenizer_base import END_NAME, Conventions, Tokenizer
from boundlm.support.errors import InputError

_SAVED_BYTES_SHA256 = "32589bca3efdfe10b79314b142c787ae12d67b5eecfc446185f208fa1b595c95"


class ByteTokenizer(Tokenizer):
    name, sha256, size, end_of_text = "bytes", "", 257, 256
    special_tokens = {END_NAME: {"id": 256}}  # noqa: RUF012 (never changed)
    conventions = Conventions({}, {}, (256,))

    def encode_documents(self, texts: Sequence[str], after_special: bool = False) -> np.ndarray:
        # UTF-8 never uses the byte 0xff, so it can stand in for end-of-text.
        joined = b"\xff".join([*map(str.encode, texts), b""])
        ids = np.frombuffer(joined, np.uint8).astype(np.uint16)
        ids[ids == 0xFF] = self.end_of_text
        return ids

    def _decode(self, spans: list[list[int]]) -> list[str]:
        return [bytes(ids).decode(errors="replace") for ids in spans]

    def token_names(self) -> dict[int, str]:
        # Byte-level files spell a printable byte as itself, and the others from U+0100 on.
        spare = {byte: 256 + i for i, byte in enumerate([*range(0x21), *range(0x7F, 0xA1), 0xAD])}
        return {byte: chr(spare.get(byte, byte)) for byte in range(256)} | {256: END_NAME}


def load_tokenizer(
    name: str, revision: str | None = None, *, subfolder: str | None = "", sha256: str | None = ""
) -> Tokenizer:
    """Load "bytes", a local folder or tokenizer.json, or a name on the Hub, as transformers does.

    `sha256` is a pin that the caller will check. It finds `local:NAME` again, and chooses
    tokenizer.json as it is written where that has this hash, as in formats 1 and 2.
    """
    if name == "bytes":
        return ByteTokenizer()
    from boundlm.corpus.tokenizer_hf import saved_tokenizer

    tokenizer = saved_tokenizer(name, revision, subfolder or "", sha256)
    return ByteTokenizer() if tokenizer.sha256 == _SAVED_BYTES_SHA256 else tokenizer


def live_tokenizer(built: Any) -> Tokenizer:
    """From a tokenizer of transformers, which is left as it is."""
    from boundlm.corpus.tokenizer_hf import HuggingFaceTokenizer

    if not hasattr(built, "backend_tokenizer"):
        raise InputError("The tokenizer must be one of transformers that has a tokenizer.json.")
    tokenizer = HuggingFaceTokenizer(None, built)
    tokenizer.name = f"local:{type(built).__name__}"
    return ByteTokenizer() if tokenizer.sha256 == _SAVED_BYTES_SHA256 else tokenizer
