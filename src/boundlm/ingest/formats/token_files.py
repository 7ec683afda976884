"""Ready-made token ids: nanoGPT's flat arrays and llm.c's shards."""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from boundlm.corpus.limits import MAX_DOCUMENT_TOKENS
from boundlm.corpus.store import id_type
from boundlm.errors import InputError
from boundlm.ingest.intake import Intake

_BLOCK_BYTES = 2**21
_HEADER_BYTES = 1024
_SHARD_TYPES: dict[tuple[int, int], np.dtype] = {
    (20240520, 1): np.dtype("<u2"),
    (20240801, 7): np.dtype("<u4"),
}
"""llm.c's magic number and version, and the ids that they announce."""
_GPT2_END_OF_TEXT = 50256


def read(paths: Sequence[Path], intake: Intake) -> Iterator[np.ndarray]:
    intake.without_columns(paths[0])
    if not intake.is_tokenizer_named:
        raise InputError(
            f"{paths[0]} holds token ids. Name the tokenizer that made them, "
            "as in --tokenizer openai-community/gpt2."
        )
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
    is_between, count = True, 0
    for ids in (ids for path in paths for ids in _blocks(path, intake)):
        is_end = ids == end_of_text
        is_repeat = is_end & np.append(is_between, is_end[:-1])
        intake.empty_rows += int(is_repeat[0 if count else 1 :].sum())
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
        yield np.array([end_of_text], id_type(intake.tokenizer.size))


def _blocks(path: Path, intake: Intake) -> Iterator[np.ndarray]:
    tokenizer = intake.tokenizer
    with intake.open_bytes(path) as file:
        block = file.read(_HEADER_BYTES)
        magic, version, promised = struct.unpack_from("<iii", block.ljust(12))
        is_shard = any(magic == known for known, _ in _SHARD_TYPES)
        dtype = _SHARD_TYPES.get((magic, version)) if is_shard else id_type(tokenizer.size)
        if dtype is None:
            raise InputError(f"{path} is an llm.c shard of the unknown version {version}.")
        intake.note(f"token files are {'llm.c shards' if is_shard else 'flat arrays'} of {dtype}")
        if is_shard and version == 1 and tokenizer.end_of_text != _GPT2_END_OF_TEXT:
            intake.note("such shards usually hold GPT-2's ids, and --tokenizer is another")
        block = (b"" if is_shard else block) + file.read(_BLOCK_BYTES)
        count = 0
        while block:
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
            count += len(ids)
            yield ids
            block = file.read(_BLOCK_BYTES)
        if is_shard and count != promised:
            raise InputError(
                f"{path} holds {count:,} tokens, but its header says {promised:,}. Is it cut short?"
            )
