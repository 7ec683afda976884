"""A Hugging Face model that boundlm did not make, to be scored as it is."""

from dataclasses import dataclass

import torch

from boundlm.corpus.tokenizer import Tokenizer, load_tokenizer
from boundlm.legacy.format2.adapters import adapter_config, merge_adapter
from boundlm.predictors.devices import within_memory
from boundlm.predictors.network.model import Network, opening_token
from boundlm.predictors.network.specs import base_spec
from boundlm.predictors.pretrained.adapter_keys import ADAPTER_WEIGHTS
from boundlm.predictors.pretrained.backbone import Pretrained, load_pretrained
from boundlm.predictors.pretrained.files import (
    ADAPTER_CONFIG,
    ModelFiles,
    fetch,
    located,
    only_pickled,
    read_json,
    sha256_of,
)
from boundlm.support.errors import InputError

_TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "tokenizer.model")


@dataclass(frozen=True)
class External:
    network: Network
    tokenizer: Tokenizer
    name: str
    """The hub name, or the absolute path of a local folder."""
    sha256: str
    """Of its configuration and weights. An adapter's leaves out its base."""
    revision: str | None
    base: "External | None" = None
    """An adapter's base, untouched."""
    made_for: str | None = None
    """The base that an adapter's own configuration names."""


def _network(name: str, model: Pretrained, tokenizer: Tokenizer, device: torch.device) -> Network:
    if model.known_tokens < tokenizer.size:
        raise InputError(
            f"The tokenizer of {name} has {tokenizer.size:,} tokens, but the model knows only "
            f"{model.known_tokens:,}. Save it with the tokenizer that it was trained with."
        )
    opening = opening_token(model, tokenizer.size, tokenizer.end_of_text)
    with within_memory():
        model.to(device)
    return Network(base_spec(model.longest_context), model, {}, tokenizer.size, opening)


def _whole(name: str, device: torch.device, revision: str | None) -> External:
    files = ModelFiles.find(name, revision)
    tokenizer = load_tokenizer(files.name, files.revision)
    network = _network(name, load_pretrained(files), tokenizer, device)
    return External(network, tokenizer, files.name, files.sha256(), files.revision)


def load_external(
    name: str,
    device: torch.device,
    base: str | None = None,
    revision: str | None = None,
    base_revision: str | None = None,
) -> External:
    """`base` replaces the one that an adapter names. A whole model has no use for it."""
    path = fetch(name, ADAPTER_CONFIG, "config.json", revision=revision)
    if path is None or path.name != ADAPTER_CONFIG:
        return _whole(name, device, revision)
    settings, (name, revision) = read_json(path), located(name, path.parent)
    config = adapter_config(name, settings)
    if (weights := fetch(name, ADAPTER_WEIGHTS, revision=revision)) is None:
        raise only_pickled(name)
    if base is None:
        base = settings.get("base_model_name_or_path")
        base_revision = base_revision or settings.get("revision")
    if not isinstance(base, str) or not base:
        raise InputError(f"The adapter {name} does not name its base. Give it with --base.")
    try:
        untouched = _whole(base, device, base_revision)
    except InputError as error:
        raise InputError(f"{error} It is the base of {name}; --base names another copy.") from None
    tokenizer = untouched.tokenizer
    if fetch(name, *_TOKENIZER_FILES, revision=revision):
        tokenizer = load_tokenizer(name, revision)
    own = load_pretrained(ModelFiles.find(untouched.name, untouched.revision))
    network = _network(name, merge_adapter(name, config, weights, own), tokenizer, device)
    sha256, made_for = sha256_of(settings, [weights]), settings.get("base_model_name_or_path")
    return External(network, tokenizer, name, sha256, revision, untouched, made_for or None)
