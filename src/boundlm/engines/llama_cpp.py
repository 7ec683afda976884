"""A GGUF file, run by llama.cpp with its default settings."""

import hashlib
import math
import os
import re
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import llama_cpp as llama
import numpy as np
import psutil
from numpy.ctypeslib import as_array, as_ctypes

from boundlm.core.engine import Engine, Predictions
from boundlm.corpus.passages import Passage
from boundlm.engines.llama_cpp_tokenizer import LlamaCppTokenizer
from boundlm.support import local_copies
from boundlm.support.errors import InputError, UnsoundModelError
from boundlm.support.files import file_sha256

_TOKENS_AT_ONCE = 512
_LONGEST_CONTEXT = 16_384
_FLOATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_GGML_ERROR = 4


class LlamaCppEngine(Engine):
    def __init__(self, path: Path, device: str | None) -> None:
        sha256, errors = _sha256(path), _errors()[0]
        settings = llama.llama_model_default_params()
        self._uses_gpu = device != "cpu"
        settings.n_gpu_layers = -1 if self._uses_gpu else 0
        self._model = model = llama.llama_model_load_from_file(os.fsencode(path), settings)
        if not model:
            raise InputError(f"llama.cpp cannot load {path}: {' '.join(errors)!r}.")
        name = local_copies.named(path, sha256)
        self.tokenizer = LlamaCppTokenizer(model, name, sha256)
        weakref.finalize(self.tokenizer, llama.llama_model_free, model)  # It outlives the engine.
        self.context = min(llama.llama_model_n_ctx_train(model), _LONGEST_CONTEXT)
        self.seconds_per_token = llama.llama_model_n_params(model) / 5e10 + 3e-5
        kind = _file_type(llama.llama_model_ftype(model))
        self.pins = {"name": name, "sha256": sha256, "engine": "llama.cpp"}
        self.pins |= {"dtype": _FLOATS.get(kind, "mixed")}
        self.pins |= {} if kind in _FLOATS else {"quantisation": kind}
        self.tolerance_bits = 0.05 if kind in ("F32", "F16") else 0.25

    def predict(self, passages: Sequence[Passage], ranked: bool) -> Predictions:
        truths = [truth for each in passages for truth in each.ids[each.scored].tolist()]
        log_probs, (ranks, likeliest) = np.empty(len(truths)), np.empty((2, len(truths)), np.int64)
        rows = (row for block in self._logits(passages) for row in block)
        for at, (row, truth) in enumerate(zip(rows, truths, strict=True)):
            log_probs[at] = float(row[truth]) - _log_total(row)
            if ranked:
                before, after = row[:truth] >= row[truth], row[truth:] > row[truth]
                ranks[at] = np.count_nonzero(before) + np.count_nonzero(after)
                likeliest[at] = row.argmax()
        return Predictions(log_probs / math.log(2), *((ranks, likeliest) if ranked else ()))

    def distributions(self, passages: Sequence[Passage]) -> Iterator[np.ndarray]:
        for logits in self._logits(passages):
            for block in np.split(logits, range(64, len(logits), 64)):
                yield block - np.array([[_log_total(row)] for row in block], np.float32)

    def _logits(self, passages: Sequence[Passage]) -> Iterator[np.ndarray]:
        """Rows for the scored ids, in order. Each block is llama.cpp's own until the next.

        Passages share no pass: quantised kernels magnify every rounding, so a token's loss would
        move by a tenth of a bit with the documents beside it.
        """
        for room, alike in groupby(passages, _room):
            state = self._state(room)
            try:
                for passage in alike:
                    yield from self._decoded(state, passage)
            finally:
                llama.llama_free(state)

    def _state(self, room: int) -> Any:
        settings = llama.llama_context_default_params()
        settings.n_ctx, settings.n_batch = room, _TOKENS_AT_ONCE
        threads = os.environ.get("OMP_NUM_THREADS", "")
        cores = min(psutil.cpu_count(logical=False) or 1, os.cpu_count() or 1)
        settings.n_threads = settings.n_threads_batch = (
            int(threads) if threads.isdecimal() else cores
        )
        settings.op_offload = self._uses_gpu
        if not (state := llama.llama_init_from_model(self._model, settings)):
            raise InputError(f"llama.cpp cannot read {room:,} tokens: {' '.join(_errors()[0])!r}.")
        if llama.llama_model_has_encoder(self._model) or not llama.llama_get_causal_attn(state):
            llama.llama_free(state)
            raise UnsoundModelError(f"{self.pins['name']} is not a causal language model.")
        return state

    def _decoded(self, state: Any, passage: Passage) -> Iterator[np.ndarray]:
        llama.llama_memory_clear(llama.llama_get_memory(state), False)
        read, wanted = passage.ids[:-1].astype(np.int32), passage.scored[1:].astype(np.int8)
        for start in range(0, len(read), _TOKENS_AT_ONCE):
            ids, marks = (each[start : start + _TOKENS_AT_ONCE] for each in (read, wanted))
            batch = llama.llama_batch_get_one(as_ctypes(ids), len(ids))
            batch.logits = as_ctypes(marks)
            if llama.llama_decode(state, batch):
                raise InputError(f"llama.cpp failed: {' '.join(_errors()[0])!r}.")
            if marks.any():
                yield as_array(llama.llama_get_logits(state), (marks.sum(), self.tokenizer.size))


def _log_total(logits: np.ndarray) -> float:
    most = logits.max()
    return float(most) + math.log(np.exp(logits - most).sum())


def _room(passage: Passage) -> int:
    """LongRoPE changes with the cache's size, so that must not depend on other documents."""
    return max(4096, 1 << (len(passage.ids) - 2).bit_length())


def _sha256(path: Path) -> str:
    """The file's hash, or of a split model the hash of its parts' hashes."""
    parts, hashes = [path], []
    if split := re.fullmatch(r"(.*)-00001-of-(\d{5})\.gguf", path.name):
        names = (f"{split[1]}-{n + 1:05}-of-{split[2]}.gguf" for n in range(int(split[2])))
        parts = list(map(path.with_name, names))
    for part in parts:
        if not part.is_file():
            raise InputError(f"There is no file {part}.")
        hashes.append(file_sha256(part))
    return hashes[0] if len(parts) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def _file_type(number: int) -> str:
    """As llama-quantize names it."""
    number &= ~llama.LLAMA_FTYPE_GUESSED
    names = (name for name, value in vars(llama).items() if "_FTYPE_" in name and value == number)
    return re.sub("LLAMA_FTYPE_(ALL|MOSTLY)_", "", next(names, f"type {number}"))


@cache
def _errors() -> tuple[deque[str], Any]:
    """Silence llama.cpp, but keep its last errors, and the callback that hears them."""
    errors = deque[str](maxlen=3)

    @llama.llama_log_callback
    def hear(level: int, text: bytes, _: Any) -> None:
        if level == _GGML_ERROR:
            errors.append(text.decode(errors="replace").strip())

    llama.llama_log_set(hear, None)
    llama.llama_backend_init()
    return errors, hear
