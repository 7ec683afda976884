"""Text to ids by a tokenizer.json, such that no text ends a document. A store needs none of it."""

import json
from collections.abc import Sequence
from itertools import chain

import numpy as np
import tokenizers

from boundlm.corpus.tokenizer_json import Definition, merges_of, special_token
from boundlm.support.errors import InputError

_UNREACHABLE = "\U0010fffe end of text \U0010ffff"


class TextEncoder:
    def __init__(self, name: str, definition: Definition, end_name: str, end_id: int) -> None:
        content = _out_of_reach(definition, end_name, end_id)
        self._backend = tokenizers.Tokenizer.from_str(json.dumps(content))
        self._backend.encode_special_tokens = True
        self._name, self._end_id = name, end_id

    def encode(self, texts: Sequence[str], after_special: bool) -> np.ndarray:
        texts = [_UNREACHABLE + text for text in texts] if after_special else texts
        try:
            encodings = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        except Exception as error:  # The library raises nothing more specific.
            raise InputError(
                f"The tokenizer {self._name} cannot encode this text: {error}. "
                "Choose another --tokenizer."
            ) from None
        lengths = np.fromiter(map(len, encodings), np.int64, len(encodings)) - after_special
        each = chain.from_iterable(x.ids[1:] if after_special else x.ids for x in encodings)
        ids = np.fromiter(each, np.uint32, lengths.sum())
        if (ids == self._end_id).any():
            raise InputError(
                f"The tokenizer {self._name} gives its end-of-text id to text that it does not "
                "know, which would end a document early. Choose another --tokenizer."
            )
        return np.insert(ids, lengths.cumsum(), self._end_id)


def _out_of_reach(definition: Definition, end_name: str, end_id: int) -> Definition:
    """A copy in which no text spells end-of-text.

    Not matching special tokens is not enough: T5's "</s>" is an ordinary piece as well.
    """

    def renamed(name: str) -> str:
        return _UNREACHABLE if name == end_name else name

    model = dict(definition["model"])
    if isinstance(model["vocab"], dict):
        model["vocab"] = {renamed(name): index for name, index in model["vocab"].items()}
    else:
        model["vocab"] = [[renamed(name), score] for name, score in model["vocab"]]
    if model.get("unk_token"):
        model["unk_token"] = renamed(model["unk_token"])
    if "merges" in model:
        prefix = model.get("continuing_subword_prefix") or ""
        model["merges"] = [
            [left, right]
            for left, right in merges_of(model)
            if end_name not in (left, right, left + right.removeprefix(prefix))
        ]
    # In its place in the list, which decides its id. Not being special, it can open a text.
    end = {**special_token(_UNREACHABLE, end_id), "special": False}
    added = [end if token["content"] == end_name else token for token in definition["added_tokens"]]
    added += [end] * (end not in added)
    return {**definition, "model": model, "added_tokens": added, "post_processor": None}
