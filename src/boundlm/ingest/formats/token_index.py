"""The index beside a token file: Megatron's `.idx`, or datatrove's `.ds.index`."""

import struct
from pathlib import Path

import numpy as np

from boundlm.support.errors import InputError

SUFFIXES = (".idx", ".index")
_MEGATRON_MAGIC = b"MMIDIDX\0\0"
_MEGATRON_HEADER = struct.Struct("<9sQBQQ")
"""Magic, version, the ids' type, and the counts of sequences and of document boundaries."""
_MEGATRON_TYPES = {1: "u1", 2: "u1", 3: "<u2", 4: "<u4", 5: "<u8", 8: "<u2"}
"""Signed types are read as unsigned, which puts a negative id outside the vocabulary."""


def beside(path: Path) -> tuple[np.dtype | None, np.ndarray | None]:
    """The ids' type and the position after each document, as far as an index tells them."""
    megatron, datatrove = path.with_suffix(".idx"), path.with_name(f"{path.name}.index")
    index = megatron if megatron.is_file() else datatrove
    if not index.is_file():
        return None, None
    try:
        content = index.read_bytes()
        dtype, ends = _megatron(content) if index == megatron else (None, _datatrove(content))
        if not len(ends) or np.diff(ends, prepend=0).min() < 0:
            raise ValueError("its documents are out of order")
    except (OSError, ValueError, OverflowError, IndexError, struct.error) as error:
        raise InputError(
            f"{index} cannot be read as the index of {path.name}: {error}. "
            "Remove it to divide the documents at end-of-text."
        ) from None
    return dtype, ends


def _datatrove(content: bytes) -> np.ndarray:
    return np.frombuffer(content, "<i8")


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
