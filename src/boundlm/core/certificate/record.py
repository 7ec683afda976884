"""The certificate. A field never changes its meaning; docs/certificates.md describes each."""

from pathlib import Path
from typing import Any, Final, Literal, Self

from pydantic import Field, PrivateAttr

from boundlm.core.certificate.fields import Hashed, Informative, Part, Proved, differences
from boundlm.core.certificate.question import Inequality, Unit
from boundlm.corpus.reading import Reading
from boundlm.corpus.store import CorpusInfo
from boundlm.support.errors import InputError

CERTIFICATE = "certificate.json"
FORMAT: Final = 3


class WindowSettings(Part):
    """How a network reads a document."""

    context: Hashed[int]
    stride: Hashed[int]
    opening_token: Hashed[int]


class RungSummary(Part):
    name: Hashed[str]
    weight: Hashed[float]
    bits: Proved[int]
    """The message up to the end of this rung. For an expert's, the trunk and its own bytes."""
    loss: Proved[float | None] = None
    """This rung's own bits per token over the scored draws."""
    certified_gain: Proved[float | None] = None
    """What the ladder proves that this rung takes off the loss, before entry fees."""
    net_gain: Proved[float | None] = None
    """The same, less the entry fee that this rung's weight adds."""
    windows: Hashed[WindowSettings | None] = None


class ExpertsSummary(Part):
    trunk_rungs: Hashed[int]
    trunk_bits: Proved[int]
    fee_bits: Hashed[int]
    bits: Proved[int]
    """The trunk and all the experts."""
    loss: Proved[float]
    net_gain: Proved[float | None] = None
    ladders: Proved[tuple[tuple[RungSummary, ...], ...]]


class ModelSummary(Part):
    sha256: Hashed[str]
    bits: Proved[int]
    rungs: Proved[tuple[RungSummary, ...]]
    tokenizer: Hashed[str]
    base: Hashed[str | None] = None
    alpha: Hashed[float | None] = None
    """The smoothing that the published bound applies to the top rung."""
    name: Hashed[str | None] = None
    """Of a model that is certified as it is, with no model file."""
    revision: Hashed[str | None] = None
    subfolder: Hashed[str | None] = None
    engine: Hashed[str | None] = None
    """The library that ran it."""
    dtype: Hashed[str | None] = None
    quantisation: Hashed[str | None] = None
    made_for: Hashed[str | None] = None
    """The base that an adapter names for itself."""
    tokenizer_sha256: Hashed[str | None] = None
    tokenizer_revision: Hashed[str | None] = None
    base_sha256: Hashed[str | None] = None
    base_revision: Hashed[str | None] = None
    windows: Hashed[WindowSettings | None] = None
    """Of the base, or of a model that is certified as it is."""
    experts: Proved[ExpertsSummary | None] = None
    labels: Hashed[tuple[str, ...] | None] = None
    label_bits: Proved[int | None] = None
    """What the labels' names are charged, beside `bits`."""
    words: Hashed[dict[str, tuple[tuple[str, float], ...]] | None] = None
    replay: Hashed[dict[str, int] | None] = None
    """The recipe, where that is the message and `verify` trains the adapter again."""


class CorpusSummary(Part):
    sha256: Hashed[str]
    """Of all documents, held-out ones included."""
    documents: Proved[int]
    """Certified ones: without those held out."""
    tokens: Proved[int]
    vocabulary: Proved[int]
    duplicates: Proved[int]
    """Among all documents; they are kept."""
    empty_rows: Informative[int]
    """Skipped while reading. It depends on how the file was saved."""
    labels: Hashed[tuple[str, ...]]
    reading: Informative[Reading]
    warnings: Informative[tuple[str, ...]]
    warning_codes: Informative[tuple[str, ...] | None] = None
    name: Informative[str | None] = None
    scored_tokens: Proved[int | None] = None
    bytes_sha256: Hashed[str | None] = None
    undecodable: Proved[int | None] = None
    unscored_documents: Informative[int | None] = None
    bad_rows: Informative[int | None] = None
    copies_left_out: Informative[int | None] = None
    seen: Hashed[tuple[int, ...] | None] = None
    """Documents that were left out as the model was trained on them, counted before that."""
    columns: Informative[dict[str, tuple[str, ...]] | None] = None

    @classmethod
    def of(cls, info: CorpusInfo, **counts: int) -> Self:
        fields = {name: getattr(info, name) for name in cls.model_fields}
        fields["undecodable"] = info.undecodable if info.bytes_sha256 else None
        fields |= {name: fields[name] or None for name in ("copies_left_out", "seen", "columns")}
        return cls(**{**fields, "scored_tokens": info.scored_tokens or info.tokens, **counts})


class Holdout(Part):
    documents: Proved[int] = Field(default=0, ge=0)
    """How many of the corpus's documents are set aside."""
    unseen: Proved[bool] = False
    """Whether training is known to have left them all out. Others are not scored."""
    file: Informative[str | None]
    """A separate held-out corpus."""
    sha256: Hashed[str | None]
    also_in_corpus: Proved[int | None] = None
    """How many held-out documents are among the certified ones too."""

    @classmethod
    def counted(cls, documents: int = 0, unseen: bool = False) -> Self:
        fields = {"documents": documents, "unseen": unseen, "file": None, "sha256": None}
        return cls.checked(fields, "--holdout")


class Gap(Part):
    """The parts of `bound - empirical`."""

    message: Proved[float]
    """The price of the model's bits."""
    subsampling: Proved[float]
    """The price of scoring only some documents."""
    confidence: Proved[float]
    """The rest: what a model of no bits would pay for a finite corpus, and the draws' luck."""


class Best(Part):
    """The tightest bound over the rankings. It is about the one that is named."""

    rung: Proved[int]
    tier: Proved[int | None] = None
    """If present, the ranking is that of the experts on this rung, each at this rung of its own."""
    bound: Proved[float]
    empirical: Proved[float]
    bits: Proved[int]


class ClassBound(Part):
    bound: Proved[float]
    empirical: Proved[float]
    documents: Proved[int]


class Bound(Part):
    bound: Proved[float]
    empirical: Proved[float]
    """The certified model's mean over the scored draws."""
    held_out: Proved[float | None]
    random_guess: Proved[float]
    vacuous: Proved[bool]
    gap: Proved[Gap]
    token_entropy: Proved[float | None] = None
    """For bits per token: the entropy of the corpus's token frequencies."""
    majority_class: Proved[float | None] = None
    """For a classifier: the error, on this corpus, of always naming its commonest label."""
    bits: Proved[int | None] = None
    """The most that any term of this line is charged."""
    best: Proved[Best | None] = None
    pooled: Proved[float | None] = None
    """Measured, not proved: the top rung's total loss over the total length."""
    pooled_without_end: Proved[float | None] = None
    """The same without the end markers, as most other tools count it."""
    by_class: Proved[dict[str, ClassBound] | None] = None

    def decided(self) -> dict[str, Any]:
        return {"vacuous": self.bound >= self.random_guess}

    def scale(self, place: str, name: str) -> float:
        """A perplexity's own size, never another figure's, which the author can make huge."""
        figure = max(self.bound, self.empirical) if name == "gap" else getattr(self, name)
        return figure if place.endswith("perplexity") and isinstance(figure, float) else 1.0


class Typical(Part):
    """The mean, once the most extreme documents are set aside."""

    lower: Proved[float]
    upper: Proved[float]
    left_out: Proved[float]
    """At most this share of all documents is set aside."""
    empirical: Proved[float]


class Improvement(Part):
    """In bits per token over the base. A bound of 0 or less certifies no improvement."""

    bound: Proved[float]
    empirical: Proved[float]
    base_loss: Proved[float | None] = None
    cap: Proved[float | None] = None
    """If present, the model itself is compared, with both losses capped at this."""
    typical: Proved[Typical | None] = None
    deviation: Informative[float | None] = None
    """Of the documents' gains, for a forecast."""
    limits: Informative[tuple[str, ...] | None] = None
    """Ways in which the base is read worse than it could be."""


class Claim(Part):
    """What every certificate.json holds."""

    format: Proved[Literal[1, 2, 3]]
    delta: Hashed[float]
    scored: Proved[int]
    """Draws if `subsampled`, with replacement where bits are charged; else all the documents."""
    subsampled: Proved[bool]
    fresh: Proved[bool]
    """Whether the draws came from the system's entropy, and not from the hashes."""
    samples: Hashed[int | Literal["all"] | None] = None
    """As asked, if it was."""
    shares: Hashed[dict[str, float] | None] = None
    assumptions: Informative[tuple[str, ...]]
    assumption_codes: Proved[tuple[str, ...] | None] = None
    warning_codes: Informative[tuple[str, ...] | None] = None
    """Each fails a gate, unless it is allowed."""
    unchecked: Informative[tuple[str, ...] | None] = None
    """From `verify` alone: what it could not check with the files that it was given."""

    _by_document: Any = PrivateAttr(None)

    @property
    def by_document(self) -> Any:
        """Each document's results as a pyarrow table, where they were just computed. Not saved."""
        return self._by_document

    def with_documents(self, table: Any) -> Self:
        copy = self.model_copy()
        copy._by_document = table
        return copy

    def __eq__(self, other: object) -> bool:
        """What depends on the reader's own files and wording is no part of the claim."""
        return type(other) is type(self) and not any(differences(self, other, lambda *_: False))

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """Read a certificate.json without checking its claims."""
        try:
            return cls.checked(Path(path).read_bytes(), str(path))
        except OSError as error:
            raise InputError(f"Cannot read the certificate {path}: {error.strerror}.") from None

    def to_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


class Certificate(Claim):
    """With probability `1 - delta`, every entry of `bounds` holds, under `assumptions`."""

    unit: Proved[Unit]
    inequality: Proved[Inequality]
    parts_in_full: Proved[int | None] = None
    """If `subsampled`: how many leading rungs, with the experts as one, have their gains from
    every document all the same."""
    model: Proved[ModelSummary]
    corpus: Proved[CorpusSummary]
    holdout: Proved[Holdout]
    bounds: Proved[dict[str, Bound]]
    improvement: Proved[Improvement | None] = None
