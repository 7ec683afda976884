"""Byte-level tokenizers, whose tokens' names spell bytes."""

from functools import lru_cache

import numpy as np

from boundlm.corpus.tokenizer import ByteTokenizer, Tokenizer
from boundlm.corpus.tokenizer_json import Definition, decoder_digest, special_token


def byte_definition() -> Definition:
    """The tokenizer `bytes` as a tokenizer.json."""
    names = ByteTokenizer().token_names()
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    return {
        "version": "1.0",
        "added_tokens": [special_token(names[256], 256)],
        "pre_tokenizer": {**level, "use_regex": False},
        "decoder": level,
        "model": {"type": "BPE", "vocab": {names[i]: i for i in range(256)}, "merges": []},
    }


@lru_cache(maxsize=1)
def token_bytes(tokenizer: Tokenizer) -> np.ndarray | None:
    """What each id spells under a byte-level decoder. Joining these is far faster than decoding,
    and settles the usual case, in which all texts of a batch decode back."""
    plain = byte_definition()
    if tokenizer.decoder_sha256 != decoder_digest(plain):
        return None
    byte_of, names = plain["model"]["vocab"], tokenizer.token_names()
    table = np.full(max(tokenizer.size, max(names) + 1), b"", object)
    for index, name in names.items():
        try:
            table[index] = bytes(map(byte_of.__getitem__, name))
        except KeyError:  # An added token, such as a run of spaces, spells itself.
            table[index] = name.encode()
    return table
