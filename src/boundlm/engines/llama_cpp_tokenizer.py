"""The tokenizer and chat template inside a GGUF file, run by llama.cpp."""

import ctypes
from collections.abc import Sequence
from typing import Any

import llama_cpp as llama
import numpy as np

from boundlm.corpus.tokenizer import Conventions, Tokenizer
from boundlm.support.errors import InputError


class LlamaCppTokenizer(Tokenizer):
    def __init__(self, model: Any, name: str, sha256: str) -> None:
        """It goes by the name and hash of the file that holds it."""
        self.name, self.sha256, self.decoder_sha256 = name, sha256, sha256
        self._vocabulary = vocabulary = llama.llama_model_get_vocab(model)
        self.size = llama.llama_vocab_n_tokens(vocabulary)
        self.end_of_text, start = (
            llama.llama_vocab_eos(vocabulary),
            llama.llama_vocab_bos(vocabulary),
        )
        if not 0 <= self.end_of_text < self.size:
            raise InputError(f"{name} holds no tokenizer with an end-of-text token.")
        names = (llama.llama_vocab_get_text(vocabulary, index) for index in range(self.size))
        self._names = dict(enumerate(name.decode(errors="backslashreplace") for name in names))
        self.end_name, self.special_tokens = self._names[self.end_of_text], {}
        for index, token in self._names.items():
            kind = llama.llama_vocab_get_attr(vocabulary, index)
            if kind & llama.LLAMA_TOKEN_ATTR_CONTROL or index == self.end_of_text:
                self.special_tokens[token] = {
                    "id": index,
                    "lstrip": bool(kind & llama.LLAMA_TOKEN_ATTR_LSTRIP),
                    "rstrip": bool(kind & llama.LLAMA_TOKEN_ATTR_RSTRIP),
                }
        self._pieces = list(map(self._piece, range(self.size)))
        # SentencePiece puts a space before a text.
        self._prefix = b"".join(self._pieces[index] for index in self.encode("a"))[:-1]
        keys = {"default": None, "tool_use": b"tool_use"}
        templates = {use: llama.llama_model_chat_template(model, key) for use, key in keys.items()}
        roles = {"bos_token": start, "eos_token": self.end_of_text}
        self.conventions = Conventions(
            templates={
                use: text.decode(errors="replace") for use, text in templates.items() if text
            },
            roles={role: self._names[index] for role, index in roles.items() if index >= 0},
            opening=(start,) if llama.llama_vocab_get_add_bos(vocabulary) and start >= 0 else (),
        )

    def token_names(self) -> dict[int, str]:
        return self._names

    def encode_documents(self, texts: Sequence[str], after_special: bool = False) -> np.ndarray:
        found = [np.empty(0, np.int32)]
        for text in map(str.encode, texts):
            room = 3 * len(text) + 8  # At worst each byte becomes a character of three bytes.
            ids = (llama.llama_token * room)()
            count = llama.llama_tokenize(self._vocabulary, text, len(text), ids, room, False, False)
            own = np.frombuffer(ids, np.int32)[:count]
            if count < 0 or self.end_of_text in own:
                raise InputError(f"The tokenizer of {self.name} cannot encode one of the texts.")
            found.append(np.append(own, self.end_of_text))
        return np.concatenate(found).astype(np.uint32)

    def _decode(self, spans: list[list[int]]) -> list[str]:
        """Not by llama_detokenize, which drops the spaces before punctuation."""
        spelled = (b"".join(self._pieces[index] for index in ids) for ids in spans)
        return [text.removeprefix(self._prefix).decode(errors="replace") for text in spelled]

    def _piece(self, index: int, room: int = 64) -> bytes:
        text = ctypes.create_string_buffer(room)
        size = llama.llama_token_to_piece(self._vocabulary, index, text, room, 0, True)
        return self._piece(index, -size) if size < 0 else text.raw[:size]
