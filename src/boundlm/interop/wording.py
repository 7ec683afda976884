"""What `compress` and `export` tell their user."""

import math
import shlex
import textwrap

from boundlm.interop.compress import Compressed
from boundlm.interop.export import Exported
from boundlm.interop.sample_size import DOCUMENT_TOKENS, Need

_WIDTH = 96
_RETRAIN = "`boundlm run CORPUS --base NAME` trains a fine-tune that fits what the corpus can pay."


def _paragraphs(*parts: str) -> str:
    """A part with line breaks is laid out already."""
    wrapper = textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False)
    return "\n\n".join(part if "\n" in part else wrapper.fill(part) for part in parts)


def _about(count: int | None) -> str:
    if count is None:
        return "never"
    unit = 10 ** max(0, len(str(count)) - 3)
    return f"{math.ceil(count / unit) * unit:,}"


def _table(needs: tuple[Need, ...], heading: str) -> str:
    rows = [(heading, "tokens (--unit token)", "or documents")]
    for need in needs:
        figure = need.loss if need.improvement is None else need.improvement
        rows.append((f"{figure:.2f}", _about(need.tokens), _about(need.documents)))
    return "\n".join(f"  {row[0]:>{len(heading)}}{row[1]:>24}{row[2]:>18}" for row in rows)


def _verdict(result: Compressed) -> str:
    corpus, need = result.corpus, result.needs[0]
    if corpus is None:
        if result.kind == "fine-tune":
            return f"For a smaller corpus this difference is too large. Lower --bits; or {_RETRAIN}"
        return "The first row is a perfect model: with fewer tokens, the ladder proves nothing."
    has = f"The corpus has {corpus.tokens:,} tokens in {corpus.documents:,} documents"
    if need.documents is not None and corpus.documents >= need.documents:
        return f"{has}, which should be enough."
    if need.tokens is not None and corpus.tokens >= need.tokens:
        return f"{has}, which should be enough with --unit token only."
    if need.improvement is not None and need.improvement <= 0:
        problem = "on a sample of them the fine-tune is no better than its base. Try more --bits"
    elif need.tokens is None and need.documents is None:
        problem = "the model gains too little on it for any size to do. Try more --bits"
    else:
        what = "difference" if result.kind == "fine-tune" else "file"
        problem = f"this {what} is too large for it to pay for. Try fewer --bits"
    other = "`boundlm run CORPUS` trains a model that fits what the corpus can pay."
    return f"{has}: {problem}; or {_RETRAIN if result.kind == 'fine-tune' else other}"


def describe_compressed(result: Compressed) -> str:
    is_fine_tune = result.kind == "fine-tune"
    goal = "an improvement can be certified" if is_fine_tune else "its bound can be non-vacuous"
    basis = "if it scores as on a small sample of this one"
    if result.corpus is None:
        basis = f"if every token scores alike and documents have {DOCUMENT_TOKENS} tokens"
    return _paragraphs(
        f"Wrote {result.path}: {result.description}; {result.weights:,} numbers in "
        f"{result.bits:,} bits, {result.bits_per_weight:.2f} each.",
        f"The corpus needed before {goal}, {basis} (at 95% confidence, with --samples all):",
        _table(result.needs, f"{'improvement' if is_fine_tune else 'loss'}, bits per token"),
        _verdict(result),
        f"To certify it:\n  boundlm certify {shlex.quote(result.path)} CORPUS --unit token",
    )


def describe_exported(result: Exported) -> str:
    what = f"a peft adapter for {result.base}" if result.base else "a transformers model"
    wrote = f"Wrote {result.path}" + (
        "." if result.format == "card" else f": {what}, with its tokenizer."
    )
    if result.card is None:
        return _paragraphs(
            wrote, *result.notes, "For a model card, export a certified run's folder."
        )
    check = f"To check its claim:\n  boundlm verify {shlex.quote(result.path)} CORPUS"
    return _paragraphs(f"{wrote} The model card is {result.card}.", *result.notes, check)
