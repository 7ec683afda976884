"""An engine for a saved model or adapter."""

from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import is_offline_mode

from boundlm.corpus.tokenizer import Tokenizer, live_tokenizer, load_tokenizer
from boundlm.engines.transformers import adapter
from boundlm.engines.transformers.checkpoint import Checkpoint, digest
from boundlm.engines.transformers.engine import TransformersEngine
from boundlm.engines.transformers.weights import load_weights
from boundlm.predictors.pretrained.library import guarded
from boundlm.support import local_copies
from boundlm.support.errors import InputError

_TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "tokenizer.model")


def as_tokenizer(given: Any) -> Tokenizer:
    if isinstance(given, Tokenizer):
        return given
    return load_tokenizer(str(given)) if isinstance(given, str | Path) else live_tokenizer(given)


def _tokenizer_of(checkpoint: Checkpoint) -> Tokenizer:
    return load_tokenizer(checkpoint.name, checkpoint.revision, subfolder=checkpoint.subfolder)


def _has_tokenizer(checkpoint: Checkpoint) -> bool:
    """Told to stay offline, we take the cache's copy for the whole adapter, as peft does."""
    with suppress(InputError) if is_offline_mode() else nullcontext():
        return checkpoint.fetch(*_TOKENIZER_FILES) is not None
    return False


def _whole(
    checkpoint: Checkpoint, tokenizer: Any, device: str | None, dtype: str | None
) -> TransformersEngine:
    model, pins = load_weights(checkpoint, device, dtype)
    own = _tokenizer_of(checkpoint) if tokenizer is None else as_tokenizer(tokenizer)
    return TransformersEngine(model, own, pins)


def open_saved(
    name: str,
    device: str | None,
    base: Any = None,
    tokenizer: Any = None,
    dtype: str | None = None,
    revision: str | None = None,
    base_revision: str | None = None,
    subfolder: str | None = None,
) -> TransformersEngine:
    own = Checkpoint(name, revision, subfolder)
    if not own.is_adapter:
        return _whole(own, tokenizer, device, dtype)
    adapter.check_settings(name, own.config)
    named = own.config.get("base_model_name_or_path")
    is_named = base is None or str(base) == named
    if base is None:
        base, base_revision = named, base_revision or own.config.get("revision")
        if str(base).startswith("local:"):  # boundlm's exports give its hash as the revision.
            base = local_copies.locate(base, str(base_revision), "--base")
    if not base or not isinstance(base, str | Path):
        raise InputError(f"Give the name or the folder of the base of {name} with --base.")
    try:
        if (under := Checkpoint(str(base), base_revision)).is_adapter:
            raise InputError(f"{base} is an adapter itself.")
        untouched = _whole(under, tokenizer, device, dtype)
    except InputError as error:
        raise InputError(f"{error} It is the base of {name}; --base names another copy.") from None
    before = adapter.stamps(untouched.model)
    with guarded(f"peft cannot load {name} on this base"):
        model = adapter.adapted(own, untouched.model)
        sha256 = digest(own.config, own.read()[0], untouched.pins["sha256"])
    if adapter.stamps(untouched.model) != before:
        untouched = _whole(under, untouched.tokenizer, device, untouched.pins["dtype"])
    made_for = untouched.pins["name"] if is_named else adapter.made_for(own.config)
    pins = untouched.pins | own.pins(sha256) | {"made_for": made_for}
    is_own = tokenizer is None and _has_tokenizer(own)
    reader = _tokenizer_of(own) if is_own else untouched.tokenizer
    return TransformersEngine(model, reader, pins, untouched)
