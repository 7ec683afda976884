"""Ready-made token ids, as nanoGPT, llm.c, Megatron, datatrove and NumPy save them."""

import io
import math
import re
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy

from boundlm.corpus.reading import MAX_DOCUMENT_TOKENS
from boundlm.corpus.store import id_type
from boundlm.ingest.intake import Intake
from boundlm.ingest.rows.id_rows import warn_of_padding
from boundlm.support.errors import InputError

_BLOCK_BYTES = _HEAD_BYTES = 2**21
_HEADER_BYTES = 1024
_SHARD_TYPES: dict[tuple[int, int], np.dtype] = {
    (20240520, 1): np.dtype("<u2"),
    (20240801, 7): np.dtype("<u4"),
}
"""llm.c's magic number and version, and the ids that they announce."""
_DIVIDING = ("bos_token", "pad_token")
_MEGATRON_MAGIC = b"MMIDIDX\0\0"
_MEGATRON_HEADER = struct.Struct("<9sQBQQ")
"""Magic, version, the ids' type, and the counts of sequences and of document boundaries."""
_MEGATRON_TYPES = {1: "u1", 2: "u1", 3: "<u2", 4: "<u4", 5: "<u8", 8: "<u2"}
"""Signed types are read as unsigned, which puts a negative id outside the vocabulary."""
_TEXT = re.compile(rb"[\t\n\r -~]{64}")
"""Ids are never so: the commonest have a small high byte."""


class _IdLayout(NamedTuple):
    dtype: np.dtype
    header_bytes: int = 0
    promised_tokens: int | None = None
    ends: np.ndarray | None = None
    """From an index: the position after each document."""


def read(paths: Sequence[Path], intake: Intake) -> Iterator[np.ndarray]:
    intake.without_columns(paths[0])
    intake.needs_tokenizer(paths[0])
    if intake.reading.split == "file":
        intake.note("each file is a document, unless end-of-text divides it")
        for path in paths:
            yield from _documents([path], intake)
    else:
        intake.one_document_per("stretch between end-of-text tokens")
        yield from _documents(paths, intake)


def _documents(paths: Sequence[Path], intake: Intake) -> Iterator[np.ndarray]:
    """The files as one stream, since a document may run on from one shard into the next.

    End-of-text may come before each document or after it: either way it lies between them.
    """
    end_of_text = intake.tokenizer.end_of_text
    is_divided = intake.reading.split in ("file", "sequence")
    is_between, count, opening = True, 0, None
    begun = Counter[Path]()
    for path, ids in ((each, ids) for each in paths for ids in _blocks(each, intake)):
        if not count:
            opening = _dividing_opening(ids, intake)
        if opening is not None:
            ids = np.where(ids == opening, ids.dtype.type(end_of_text), ids)
        is_end = ids == end_of_text
        follows_end = np.append(is_between, is_end[:-1])
        is_repeat = is_end & follows_end
        intake.empty_rows += int(is_repeat[0 if count else 1 :].sum())
        for _ in range(np.count_nonzero(~is_end & follows_end)):
            begun[path] += 1
            intake.origins.add(path, begun[path])
        is_between, count = bool(is_end[-1]), count + len(ids)
        is_divided = is_divided or bool((is_end & ~is_repeat).any())
        if not is_divided and count > MAX_DOCUMENT_TOKENS:
            break
        yield ids[~is_repeat]
    if count and not is_divided:
        raise InputError(
            f"No end-of-text (id {end_of_text}) divides {paths[0]} into documents. Check "
            "--tokenizer, or cut it into pieces of equal length with --split sequence."
        )
    if not is_between:
        warn_of_padding(ids, intake)
        yield np.array([end_of_text], id_type(intake.tokenizer.size))


def _dividing_opening(head: np.ndarray, intake: Intake) -> int | None:
    """The opening token, if it stands where end-of-text would, as in llm.c's Llama 3 shards."""
    tokenizer, candidates = intake.tokenizer, [intake.opening_token]
    if intake.format >= 3:  # Qwen's chat models pad with the token that divides their text.
        names, known = tokenizer.conventions.roles, tokenizer.special_tokens
        candidates += [known[names[role]]["id"] for role in _DIVIDING if names.get(role) in known]
    opening = next((each for each in candidates if each in head), None)
    if opening is None or tokenizer.end_of_text in head:
        return None
    intake.note(f"the opening token (id {opening}) stands for end-of-text")
    is_used = intake.mends(2, "did not divide token files at the opening token")
    return opening if is_used else None


def _layout(path: Path, intake: Intake) -> _IdLayout:
    tokenizer = intake.tokenizer
    with intake.open_bytes(path) as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(npy.MAGIC_PREFIX):
        return _array_layout(io.BytesIO(head), path, intake)
    magic, version, promised = struct.unpack_from("<iii", head.ljust(12))
    if any(magic == known for known, _ in _SHARD_TYPES):
        if (dtype := _SHARD_TYPES.get((magic, version))) is None:
            raise InputError(f"{path} is an llm.c shard of the unknown version {version}.")
        intake.note(f"token files are llm.c shards of {dtype}")
        return _IdLayout(dtype, _HEADER_BYTES, promised)
    dtype, ends = _index_beside(path)
    if dtype is None and _TEXT.match(head):
        raise InputError(f"{path} holds text, and not token ids. If that is meant, name it .txt.")
    dtype = dtype or _evident_type(head, tokenizer.size)
    usual = id_type(tokenizer.size)
    if dtype.itemsize != usual.itemsize and not intake.mends(2, f"read ids of {dtype} as {usual}"):
        return _IdLayout(usual)
    intake.note(f"token files are flat arrays of {dtype}")
    if ends is None:
        return _IdLayout(dtype)
    intake.note("the index beside a token file says where its documents end")
    return _IdLayout(dtype, 0, int(ends[-1]), ends)


def _index_beside(path: Path) -> tuple[np.dtype | None, np.ndarray | None]:
    """The ids' type and the position after each document, as far as an index tells them."""
    megatron, datatrove = path.with_suffix(".idx"), path.with_name(f"{path.name}.index")
    index = megatron if megatron.is_file() else datatrove
    if not index.is_file():
        return None, None
    try:
        content = index.read_bytes()
        is_flat = index == datatrove
        dtype, ends = (None, np.frombuffer(content, "<i8")) if is_flat else _megatron(content)
        if not len(ends) or np.diff(ends, prepend=0).min() < 0:
            raise ValueError("its documents are out of order")
    except (OSError, ValueError, OverflowError, IndexError, struct.error) as error:
        raise InputError(
            f"{index} cannot be read as the index of {path.name}: {error}. "
            "Remove it to divide the documents at end-of-text."
        ) from None
    return dtype, ends


def _megatron(content: bytes) -> tuple[np.dtype, np.ndarray]:
    magic, version, code, sequences, boundaries = _MEGATRON_HEADER.unpack_from(content)
    if (magic, version) != (_MEGATRON_MAGIC, 1) or code not in _MEGATRON_TYPES:
        raise ValueError("it is not Megatron's memory-mapped index of whole numbers")
    dtype, start = np.dtype(_MEGATRON_TYPES[code]), _MEGATRON_HEADER.size
    lengths = np.frombuffer(content, "<i4", sequences, start)
    pointers = np.frombuffer(content, "<i8", sequences, start + 4 * sequences)
    firsts = np.frombuffer(content, "<i8", boundaries, start + 12 * sequences)
    positions = np.append(0, lengths.cumsum(dtype=np.int64))
    if not np.array_equal(pointers, positions[:-1] * dtype.itemsize):
        raise ValueError("its sequences do not follow one another")
    # A document is a run of sequences, which are its sentences if those were split.
    return dtype, np.append(positions[firsts], positions[-1])


def _array_layout(head: io.BytesIO, path: Path, intake: Intake) -> _IdLayout:
    """Of a .npy file. Signed ids are read as unsigned, so a negative one is out of range."""
    try:
        is_short = npy.read_magic(head) == (1, 0)
        read = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
        shape, is_by_column, dtype = read(head)
        if dtype.kind not in "iu" or len(shape) not in (1, 2) or (is_by_column and len(shape) > 1):
            raise ValueError(f"it holds {dtype} in the shape {shape}")
        ends = np.arange(1, shape[0] + 1) * shape[1] if len(shape) > 1 and shape[0] > 1 else None
    except (ValueError, TypeError, SyntaxError, TokenError, MemoryError) as error:
        raise InputError(f"{path} is no NumPy array of ids, in one row or many: {error}.") from None
    if ends is not None:
        intake.warn_of_cuts("An array of ids was cut at the end of each of its rows")
    return _IdLayout(np.dtype(dtype.str.replace("i", "u")), head.tell(), math.prod(shape), ends)


def _evident_type(head: bytes, vocabulary: int) -> np.dtype:
    """The widest that fits: read too narrowly, every other id would be 0."""
    for dtype in map(np.dtype, ("<u8", "<u4")):
        ids = np.frombuffer(head, dtype) if len(head) % dtype.itemsize == 0 else np.empty(0)
        if len(ids) > 1 and 0 < ids.max() < max(vocabulary, 2**16):
            return dtype
    return id_type(vocabulary)


def _blocks(path: Path, intake: Intake) -> Iterator[np.ndarray]:
    tokenizer = intake.tokenizer
    dtype, header_bytes, promised, ends = _layout(path, intake)
    with intake.open_bytes(path) as file:
        file.read(header_bytes)
        count = 0
        while block := file.read(_BLOCK_BYTES):
            if len(block) % dtype.itemsize:
                raise InputError(f"{path} ends within a {dtype} id. Is it cut short?")
            ids = np.frombuffer(block, dtype)
            if ids.max() >= tokenizer.size:
                position = int(np.argmax(ids >= tokenizer.size))
                raise InputError(
                    f"{path}, token {count + position + 1:,}: the id {ids[position]} is outside "
                    f"the vocabulary of {tokenizer.name}, which has {tokenizer.size:,} tokens. "
                    "Name the tokenizer that made the file with --tokenizer."
                )
            ids, first, count = ids.astype(id_type(tokenizer.size)), count, count + len(ids)
            yield ids if ends is None else _closed(ids, first, ends, intake)
        if promised not in (None, count):
            raise InputError(
                f"{path} holds {count:,} tokens, but its {'header' if ends is None else 'index'} "
                f"says {promised:,}. Is it cut short?"
            )


def _closed(ids: np.ndarray, first: int, ends: np.ndarray, intake: Intake) -> np.ndarray:
    """With end-of-text after each of the index's documents that lacks one."""
    start, stop = np.searchsorted(ends, [first, first + len(ids)], "right")
    within = np.unique(ends[start:stop]) - first
    within = within[ids[within - 1] != intake.tokenizer.end_of_text]
    if len(within) and not intake.mends(2, "ignored the boundaries in a token file's index"):
        return ids
    return np.insert(ids, within, intake.tokenizer.end_of_text)
