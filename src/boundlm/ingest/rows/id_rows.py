"""A row of ready-made token ids, with the masks that a trainer would obey."""

from typing import Any

import numpy as np

from boundlm.corpus.store import GIVEN, MARK_TYPE, RESTART, SCORED, id_type
from boundlm.ingest.intake import BadRow, Intake, TokenBatch
from boundlm.ingest.rows import json_values
from boundlm.ingest.rows.cells import Row, cell_at

MASKS = ("attention_mask", "completion_mask", "assistant_masks", "labels")
_IGNORED_LABEL = -100
_PADDING_TOKENS = 8


def read(cell: list[Any], row: Row, intake: Intake) -> np.ndarray | TokenBatch | None:
    """None if the row is left out, and counted."""
    tokenizer = intake.tokenizer
    if not all(type(each) is int and 0 <= each < tokenizer.size for each in cell):
        raise BadRow(
            f"it holds something that is not an id of {tokenizer.name}. "
            "Name the tokenizer that made it with --tokenizer."
        )
    ids = np.array(cell, id_type(tokenizer.size))
    is_real, *others = (_mask(row, name, cell, intake) for name in MASKS)
    ids, is_scored = ids[is_real], np.logical_and.reduce(others)[is_real]
    is_end = ids == tokenizer.end_of_text
    # The model supplies the opening token, and end-of-text may have served as padding.
    is_end[:1] |= ids[:1] == intake.opening_token
    if is_end.all():
        intake.empty_rows += 1
        return None
    if not (is_scored | is_end).all() and intake.mends(3, "scored ids that their row masks"):
        return _marked(ids, is_scored, intake)
    warn_of_padding(ids, intake)
    ids, is_end = np.append(ids, ids.dtype.type(tokenizer.end_of_text)), np.append(is_end, True)
    is_kept = ~(is_end & np.append(True, is_end[:-1]))
    if np.count_nonzero(is_end & is_kept) > 1:
        intake.warn_of_cuts("Rows of ids were cut at each end-of-text within them")
    return ids[is_kept]


def _mask(row: Row, name: str, ids: list[int], intake: Intake) -> np.ndarray:
    """For each id, whether this column lets it count."""
    mask = cell_at(row, name)
    if isinstance(mask, str) and mask.startswith("["):
        mask = json_values.parse(mask.lower())
    is_padding = name == MASKS[0]
    if isinstance(mask, list) and len(mask) == len(ids):
        if name != "labels":
            intake.columns["mask"][name] = None
            return np.array([each == 1 for each in mask])
        if all(each in (own, _IGNORED_LABEL) for each, own in zip(mask, ids, strict=True)):
            intake.columns["mask"][name] = None
            return np.array(mask) != _IGNORED_LABEL
    # One label for the row is its class.
    is_meant = isinstance(mask, list) or (is_padding and isinstance(mask, str | int | float))
    if is_meant and mask and (is_padding or intake.mends(3, "ignored a row's mask or labels")):
        each = "the id itself or -100" if name == "labels" else "0 or 1"
        raise BadRow(f"its {name!r} is not a list with one value for each id: {each}.")
    return np.ones(len(ids), bool)


def _marked(ids: np.ndarray, is_scored: np.ndarray, intake: Intake) -> TokenBatch | None:
    """Each scored stretch must end in end-of-text, or its length would be told for free."""
    end, opening = intake.tokenizer.end_of_text, intake.tokenizer.opening
    if intake.reading.piece_length:
        raise BadRow("ids that are scored in part cannot be cut by --split sequence.")
    if is_opened := tuple(ids[: len(opening)]) == opening:
        ids, is_scored = ids[len(opening) :], is_scored[len(opening) :]
    edges = np.flatnonzero(np.diff(is_scored, prepend=False, append=False))
    if not len(edges):
        intake.unscored_documents += 1
        return None
    ids, marks = np.insert(ids, edges[-1], end), np.full(len(ids) + 1, GIVEN, MARK_TYPE)
    edges[-1] += 1
    for start, stop in edges.reshape(-1, 2):
        close = start + int(np.argmax(ids[start:stop] == end))
        # A template may write a line break after its end of turn.
        if ids[close] != end or intake.tokenizer.decode(ids[close:stop]).strip():
            raise BadRow(
                f"each stretch that its mask scores must end at its first end-of-text (id {end}). "
                "Give the conversations themselves, with --score assistant."
            )
        marks[start : close + 1] = SCORED
    if marks[0] == GIVEN and not is_opened:
        marks[0] = RESTART
    return TokenBatch(ids[: close + 1], marks=marks[: close + 1])


def warn_of_padding(ids: np.ndarray, intake: Intake) -> None:
    """`ids` end a row or a file."""
    last = ids[-_PADDING_TOKENS:].tolist()
    if last == last[:1] * _PADDING_TOKENS and last[0] != intake.tokenizer.end_of_text:
        intake.warn("padding", "Some ids end in a run of one id, like padding. It is scored.")
