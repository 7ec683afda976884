"""A model card: what a certificate proves of the files beside it, in Markdown."""

import json
import re
from collections.abc import Sequence

from boundlm.core.certificate.assumptions import called
from boundlm.core.certificate.record import Certificate
from boundlm.report.explanation import Explanation
from boundlm.report.figures import at_most, confidence, title
from boundlm.report.wording import fresh_documents
from boundlm.support.local_copies import is_local
from boundlm.support.progress import printable

CARDS, TAG = ("README.md", "CERTIFIED.md"), "generalization-bound"
"""The second name serves where the first is the user's."""
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#!@]|:(?=\S)|(?<=www)\.", re.IGNORECASE)


def _escaped(text: str) -> str:
    """One line in which no name of a label, file or model can be markup or a link."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))


def _bullets(sentences: Sequence[str]) -> str:
    return "\n".join(f"- {_escaped(sentence)}" for sentence in sentences)


def _without_paths(certificate: Certificate) -> Certificate:
    """The assumptions of formats 1 and 2 name what is local by its path."""
    model, lines = certificate.model, certificate.assumptions
    names = [model.name, model.base, model.made_for, model.tokenizer, certificate.holdout.file]
    for path in sorted(filter(is_local, filter(None, names)), key=len, reverse=True):
        if not path.startswith("local:"):
            lines = tuple(line.replace(path, called(path)) for line in lines)
    return certificate.changed(assumptions=lines)


def _of_the_top_rung(certificate: Certificate) -> list[str]:
    """Errors are proved of the last rung alone, but losses and gains only of the mixture."""
    errors = [
        f"{title(name)} at most {at_most(line.bound, name)}"
        for name, line in certificate.bounds.items()
        if name.endswith("_error") and not line.vacuous
    ]
    claim = "No bound is proved of these weights alone."
    if errors and certificate.model.rungs[-1].name != "memory":
        subject = fresh_documents(certificate.corpus)
        if certificate.unit == "token":
            subject = "a fresh next token of the corpus (not on fresh documents)"
        sure = confidence(certificate.delta)
        claim = f"With {sure} confidence, these weights have {', '.join(errors)} on {subject}."
    return [
        claim,
        "Nothing is claimed of their loss, or of a gain over a base. What certificate.json proves "
        "of those is for the mixture in model.blm, of which these weights are one part.",
    ]


def model_card(
    certificate: Certificate, library: str | None, notes: Sequence[str], flags: str = ""
) -> str:
    """`library` loads the exported weights, if there are any. `flags` are for `verify`."""
    told, base = Explanation(_without_paths(certificate)), certificate.model.base
    front_matter = {
        "library_name": library,
        "base_model": base if base and called(base) == base else None,
        "pipeline_tag": "text-classification" if told.name == "error" else "text-generation",
        "tags": ["boundlm", TAG],
    }
    fields = [f"{key}: {json.dumps(value)}" for key, value in front_matter.items() if value]
    claim, *findings = _of_the_top_rung(certificate) if library else [told.claim, *told.findings]
    if certificate.model.replay:  # The claims are about these very weights.
        claim, *findings = *told.findings, told.claim
    model_hash = f"The model's SHA-256 is {certificate.model.sha256}."
    corpus_hash = f"The corpus's, over its tokens, is {certificate.corpus.sha256}."
    parts = [
        "\n".join(["---", *fields, "---"]),
        "# A model with a certificate",
        f"**{_escaped(claim)}**",
        *map(_escaped, [*findings, *told.warnings]),
        "## What the claim is about",
        _bullets([*notes, model_hash, corpus_hash]),
        "## Conditions",
        _bullets(told.assumptions),
        "## Check it",
        "With this folder and the corpus, recompute the claim, and check any weights here:",
        f"```sh\nboundlm verify THIS_FOLDER CORPUS{flags}\n```\n",
    ]
    return "\n\n".join(parts)
