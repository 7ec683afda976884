"""What every command says about a corpus as it opens it."""

from itertools import groupby, islice

import numpy as np

from boundlm.corpus.store import SCORED, Corpus
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.ingest.intake import Intake
from boundlm.ingest.rows.cells import listed
from boundlm.support.progress import remark

_SHOWN_TOKENS = 2000
_SHOWN_CHARACTERS = 200


def tell_what_is_unread(intake: Intake) -> None:
    """On the terminal only, since a field's name or a row's fault may be the user's text."""
    if unread := [name for name, _ in intake.unread.most_common()]:
        remark(f"Not read, though they hold text: {listed(unread)}.")
    if intake.first_skipped:
        remark(f"The first row that was skipped: {intake.first_skipped}")


def describe(corpus: Corpus, tokenizer: Tokenizer | None) -> None:
    info = corpus.info
    counts = {
        "empty rows skipped": info.empty_rows,
        "bad rows skipped": info.bad_rows,
        "documents left out, with nothing to score": info.unscored_documents,
        "documents whose tokens do not spell their text exactly": info.undecodable,
        "exact or near copies left out (--duplicates keep is for repeats by chance)": (
            info.copies_left_out
        ),
        "duplicates kept": info.duplicates,
    }
    read = (f"{role}: {listed(names)}" for role, names in info.columns.items())
    facts = [*info.notes, *read, *(f"{name}: {count:,}" for name, count in counts.items() if count)]
    if facts:
        remark(f"Corpus: {'; '.join(facts)}.")
    if tokenizer is not None:
        remark(f"The first document, as the model sees it: {_start(corpus, tokenizer)}")


def _start(corpus: Corpus, tokenizer: Tokenizer) -> str:
    ids = corpus.document(0)[:_SHOWN_TOKENS]
    if corpus.marks is None:
        label = "" if corpus.labels is None else corpus.info.labels[corpus.labels[0]]
        return _quoted(ids, tokenizer) + f", labelled {label[:40]!r}" * bool(label)
    runs = groupby(range(len(ids)), (corpus.marks[: len(ids)] == SCORED).__getitem__)
    return ", ".join(
        f"{'scored' if is_scored else 'given'} {_quoted(ids[list(run)], tokenizer)}"
        for is_scored, run in islice(runs, 2)
    )


def _quoted(ids: np.ndarray, tokenizer: Tokenizer) -> str:
    runs = groupby(ids.tolist(), lambda each: each == tokenizer.end_of_text)
    text = "".join(
        tokenizer.end_name * len(list(run)) if is_end else tokenizer.decode(list(run))
        for is_end, run in runs
    )
    return repr(text[:_SHOWN_CHARACTERS]) + "..." * (len(text) > _SHOWN_CHARACTERS)
