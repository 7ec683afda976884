"""The certificate. A field never changes its meaning."""

from html import escape
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from boundlm.bounds.rounding import round_down, round_up
from boundlm.certificate.question import Inequality, Unit
from boundlm.corpus.reading import Reading
from boundlm.corpus.store import CorpusInfo
from boundlm.errors import InputError
from boundlm.records import Record


class _Sparse(Record):
    """Leaves out of its JSON the optional parts that do not apply."""

    @model_serializer(mode="wrap")
    def _without_absent(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = type(self).model_fields
        return {k: v for k, v in write(self).items() if v is not None or fields[k].is_required()}


class RungSummary(_Sparse):
    name: str
    weight: float
    bits: int
    """The message up to the end of this rung."""
    loss: float | None = None
    """This rung's own bits per token over the scored draws."""
    certified_gain: float | None = None
    """What the ladder proves that this rung takes off the loss."""


class ModelSummary(_Sparse):
    sha256: str
    bits: int
    rungs: tuple[RungSummary, ...]
    tokenizer: str
    base: str | None = None
    alpha: float | None = None
    """The smoothing that the published bound applies to the top rung."""


class CorpusSummary(Record):
    sha256: str
    """Of all documents, held-out ones included."""
    documents: int
    """Certified ones: without those held out."""
    tokens: int
    vocabulary: int
    duplicates: int
    """Among all documents; they are kept."""
    empty_rows: int
    """Skipped while reading. It depends on how the file was saved, so `verify` ignores it."""
    labels: tuple[str, ...]
    reading: Reading
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, info: CorpusInfo, **counts: int) -> Self:
        return cls(**{**{name: getattr(info, name) for name in cls.model_fields}, **counts})


class Holdout(Record):
    documents: int = Field(default=0, ge=0)
    """How many of the corpus's documents are set aside, evenly spaced."""
    unseen: bool = False
    """Whether training is known to have left them out. If not, they are not scored."""
    file: str | None = None
    """A separate held-out corpus."""
    sha256: str | None = None
    """Of that corpus."""


class Gap(Record):
    """The parts of `bound - empirical`."""

    message: float
    """The price of the model's bits."""
    subsampling: float
    """The price of scoring only some documents."""
    confidence: float
    """The rest: what a model of no bits would pay for a finite corpus, and the draws' luck."""


class Bound(_Sparse):
    bound: float
    empirical: float
    """The certified model's mean over the scored draws."""
    held_out: float | None
    random_guess: float
    vacuous: bool
    gap: Gap
    token_entropy: float | None = None
    """For bits per token: the entropy of the corpus's token frequencies."""
    majority_class: float | None = None
    """For a classifier: the error, on this corpus, of always naming its commonest label."""


class Improvement(Record):
    """In bits per token over the base. A bound of 0 or less certifies no improvement."""

    bound: float
    empirical: float


class Certificate(_Sparse):
    """With probability `1 - delta`, every entry of `bounds` holds, under `assumptions`."""

    format: Literal[1]
    delta: float
    unit: Unit
    inequality: Inequality
    scored: int
    """Draws with replacement if `subsampled`; else all the documents."""
    subsampled: bool
    fresh: bool
    """Whether the draws came from the system's entropy, and not from the hashes."""
    model: ModelSummary
    corpus: CorpusSummary
    holdout: Holdout
    bounds: dict[str, Bound]
    improvement: Improvement | None = None
    assumptions: tuple[str, ...]

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """Read a certificate.json without checking its claims."""
        try:
            return cls.checked(Path(path).read_bytes(), str(path))
        except OSError as error:
            raise InputError(f"Cannot read the certificate {path}: {error.strerror}.") from None

    def to_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"

    def _repr_html_(self) -> str:
        """How a notebook shows it."""
        rows = ["<tr><th><th>bound<th>training<th>held-out<th>random guess<th>"]
        for name, line in self.bounds.items():
            figures = round_up(line.bound, 4), line.empirical, line.held_out, line.random_guess
            cells = "".join("<td>" if x is None else f"<td>{x:.4f}" for x in figures)
            rows.append(f"<tr><th>{escape(name)}{cells}<td>{'vacuous' * line.vacuous}")
        if (gain := self.improvement) is not None:
            least = f"{round_down(gain.bound, 4):.4f}" if gain.bound > 0 else "none certified"
            rows.append(f"<tr><th>improvement, at least<td>{least}<td>{gain.empirical:.4f}")
        subject = "fresh documents" if self.unit == "document" else "a fresh next token"
        caption = f"Bounds for {subject}: delta = {self.delta}, {self.model.bits:,} bits of model"
        assumed = "".join(f"<li>{escape(line)}</li>" for line in self.assumptions)
        return f"<table><caption>{caption}</caption>{''.join(rows)}</table><ul>{assumed}</ul>"
