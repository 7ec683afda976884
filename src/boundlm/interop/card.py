"""A model card: a certificate's claim in Markdown, with Hugging Face's front matter."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path

from boundlm.core.certificate.record import Certificate
from boundlm.report.explanation import Explanation
from boundlm.support.progress import printable

_SEAL = "<!-- Written by boundlm export: "
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#!@]|:(?=\S)|(?<=www)\.", re.IGNORECASE)


def _escaped(text: str) -> str:
    """One line in which no name of a label, file or model can be markup or a link."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))


def _bullets(sentences: Sequence[str]) -> str:
    return "\n".join(f"- {_escaped(sentence)}" for sentence in sentences)


def _table(rows: Sequence[Sequence[str]]) -> str:
    heading, *body = ("| " + " | ".join(map(_escaped, row)) + " |" for row in rows)
    return "\n".join([heading, "|---" * len(rows[0]) + "|", *body])


def _front_matter(certificate: Certificate, library: str | None) -> str:
    base, is_classifier = certificate.model.base, "error" in certificate.bounds
    fields = {
        "library_name": library,
        # The Hub refuses a card whose base is a path.
        "base_model": base if base and _HUB_NAME.fullmatch(base) else None,
        "pipeline_tag": "text-classification" if is_classifier else "text-generation",
        "tags": ["boundlm", "generalization-bound"],
    }
    lines = [f"{key}: {json.dumps(value)}" for key, value in fields.items() if value]
    return "\n".join(["---", *lines, "---"])


def _words(certificate: Certificate) -> list[str]:
    sums = [
        (label, " ".join(f"{size:+g} {word}" for word, size in words))
        for label, words in (certificate.model.words or {}).items()
    ]
    return ["## The classifier's words", _table([("label", "vector"), *sums])] if sums else []


def _sealed(text: str) -> str:
    return f"{text}{_SEAL}{hashlib.sha256(text.encode()).hexdigest()[:16]} -->\n"


def was_a_card(path: Path) -> bool:
    return path.is_file() and _SEAL.encode() in path.read_bytes()


def is_untouched_card(path: Path) -> bool:
    """A card that its user has edited is theirs."""
    text = path.read_text("utf-8", errors="replace") if path.is_file() else ""
    return text == _sealed(text.rpartition(_SEAL)[0])


def model_card(certificate: Certificate, library: str | None, notes: Sequence[str]) -> str:
    """`library` loads the exported weights, and `notes` say how they differ from the claim's."""
    told, corpus = Explanation(certificate), certificate.corpus
    pinned = [f"The model's SHA-256 is {certificate.model.sha256}."]
    pinned += [f"The corpus's, over its tokens, is {corpus.sha256}."]
    parts = [
        _front_matter(certificate, library),
        "# A model with a certified bound",
        f"**{_escaped(told.claim)}**",
        *map(_escaped, [*told.findings, *told.warnings]),
        _table(told.bounds),
        *map(_escaped, [*told.notes, told.basis]),
        *_words(certificate),
        "## What the claim is about",
        _bullets([*notes, *pinned]),
        "## Assumptions",
        _bullets(told.assumptions),
        "## Check it",
        "This card repeats `certificate.json`. With this folder and the corpus, recompute it:",
        "```sh\nboundlm verify THIS_FOLDER CORPUS\n```",
    ]
    return _sealed("\n\n".join(parts) + "\n\n")
