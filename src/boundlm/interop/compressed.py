"""What `compress` tells its user."""

import math
import shlex
from typing import Literal

from boundlm.core.certificate.record import CorpusSummary
from boundlm.interop.sample_size import DOCUMENT_TOKENS, SampleSize
from boundlm.report.figures import aligned, wrapped
from boundlm.support.records import Record


def _about(count: int | None) -> str:
    if count is None:
        return "never"
    unit = 10 ** max(0, len(str(count)) - 3)
    return f"{math.ceil(count / unit) * unit:,}"


class Compressed(Record):
    path: str
    sha256: str
    kind: Literal["checkpoint", "fine-tune"]
    description: str
    weights: int
    """The numbers that were coded: for a fine-tune, those of the tensors that changed."""
    bits: int
    """The whole message, all of which is charged."""
    bits_per_weight: float
    needs: tuple[SampleSize, ...]
    corpus: CorpusSummary | None
    """If one was given; `needs` then has one entry, measured on it."""

    def _verdict(self) -> str:
        corpus, need = self.corpus, self.needs[0]
        command = "boundlm run CORPUS" + " --base NAME" * (self.kind == "fine-tune")
        retrain = f"`{command}` trains a model that fits what the corpus can pay."
        if corpus is None:
            return f"For a smaller corpus, lower --bits; or {retrain}"
        has = f"The corpus has {corpus.tokens:,} tokens in {corpus.documents:,} documents"
        if corpus.documents >= (need.documents or math.inf):
            return f"{has}, which should be enough."
        if corpus.tokens >= (need.tokens or math.inf):
            return f"{has}, which should be enough with --unit token only."
        problem = "this file is too large for it to pay for. Try fewer --bits"
        if need.improvement is not None and need.improvement <= 0:
            problem = (
                "on a sample of them the fine-tune is no better than its base. Try more --bits"
            )
        elif need.tokens is None and need.documents is None:
            problem = "the model gains too little on it for any size to do. Try more --bits"
        return f"{has}: {problem}; or {retrain}"

    def __str__(self) -> str:
        figure, goal = "loss", "its bound can be non-vacuous"
        if self.kind == "fine-tune":
            figure, goal = "improvement", "an improvement can be certified"
        basis = "if it scores as on a small sample of this one"
        if self.corpus is None:
            basis = f"if every token scores alike and documents have {DOCUMENT_TOKENS} tokens"
        table = [(f"{figure}, bits per token", "tokens (--unit token)", "or documents")]
        table += [
            (f"{getattr(x, figure):.2f}", _about(x.tokens), _about(x.documents)) for x in self.needs
        ]
        wrote = f"Wrote {self.path}: {self.description}; {self.weights:,} numbers in "
        wrote += f"{self.bits:,} bits, {self.bits_per_weight:.2f} each."
        needed = (
            f"The corpus needed before {goal}, {basis} (at 95% confidence, with --samples all):"
        )
        check = f"To certify it:\n  boundlm certify {shlex.quote(self.path)} CORPUS --unit token"
        return "\n\n".join(
            [wrapped(wrote), wrapped(needed), aligned(table, ()), wrapped(self._verdict()), check]
        )
