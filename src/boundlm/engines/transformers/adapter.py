"""An engine for a saved peft adapter, beside one for its untouched base."""

import re
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import is_offline_mode

from boundlm.corpus.tokenizer import Tokenizer, load_tokenizer
from boundlm.engines.transformers.checkpoint import open_checkpoint
from boundlm.engines.transformers.engine import TransformersEngine
from boundlm.engines.transformers.pins import digest, pins_of
from boundlm.predictors.pretrained.adapter import adapted, check_adapter, read_tensors
from boundlm.predictors.pretrained.library import guarded
from boundlm.predictors.pretrained.saved import TOKENIZER_FILES, SavedModel
from boundlm.support import local_copies
from boundlm.support.errors import InputError


def made_for(settings: dict[str, Any]) -> str | None:
    """From the name alone, which must not lead us to look at a path."""
    name = str(settings.get("base_model_name_or_path") or "")
    if re.fullmatch(r"(\w[\w.-]*(/\w[\w.-]*)?|local:[^/\\]+)?", name):
        return name or None
    return "local:" + re.split(r"[/\\]", name.rstrip("/\\"))[-1]


def _has_tokenizer(adapter: SavedModel) -> bool:
    """Told to stay offline, we take the cache's copy for the whole adapter, as peft does."""
    with suppress(InputError) if is_offline_mode() else nullcontext():
        return adapter.fetch(*TOKENIZER_FILES) is not None
    return False


def _stamps(model: Any) -> list[tuple[int, int]]:
    """They change when a weight is written to or replaced."""
    return [(weight._version, weight.data_ptr()) for weight in model.parameters()]


def open_adapter(
    adapter: SavedModel,
    base: Any,
    base_revision: str | None,
    spare: Tokenizer | None,
    device: str | None,
    dtype: str | None,
) -> TransformersEngine:
    name, settings = adapter.name, adapter.config
    check_adapter(name, settings)
    named = settings.get("base_model_name_or_path")
    is_named = base is None or str(base) == named
    if base is None:
        base, base_revision = named, base_revision or settings.get("revision")
        if str(base).startswith("local:"):  # boundlm's exports give its hash as the revision.
            base = local_copies.locate(base, str(base_revision), "--base")
    if not base or not isinstance(base, str | Path):
        raise InputError(f"Give the name or the folder of the base of {name} with --base.")
    own = None
    if _has_tokenizer(adapter):
        own = load_tokenizer(name, adapter.revision, subfolder=adapter.subfolder)
    try:
        if (saved := SavedModel(str(base), base_revision)).is_adapter:
            raise InputError(f"{base} is an adapter itself.")
        untouched = open_checkpoint(saved, own or spare, device, dtype)
    except InputError as error:
        raise InputError(f"{error} It is the base of {name}; --base names another copy.") from None
    before = _stamps(untouched.model)
    with guarded(f"peft cannot load {name} on this base"):
        model = adapted(adapter, untouched.model)
    if _stamps(untouched.model) != before:
        untouched = open_checkpoint(saved, untouched.tokenizer, device, untouched.pins["dtype"])
    sha256 = digest(settings, read_tensors(adapter.weights[0]), untouched.pins["sha256"])
    pins = untouched.pins | pins_of(adapter, sha256)
    pins["made_for"] = untouched.pins["name"] if is_named else made_for(settings)
    return TransformersEngine(model, own or untouched.tokenizer, pins, untouched)
