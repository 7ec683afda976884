"""A Hugging Face model that boundlm did not make, to be scored as it is."""

from dataclasses import dataclass

import torch

from boundlm.corpus.tokenizer import Tokenizer, load_tokenizer
from boundlm.errors import InputError
from boundlm.models.hub import ModelFiles
from boundlm.models.network import Network, opening_token
from boundlm.models.pretrained import Pretrained, load_pretrained
from boundlm.models.specs import base_spec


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


def _network(name: str, model: Pretrained, tokenizer: Tokenizer, device: torch.device) -> Network:
    if model.known_tokens < tokenizer.size:
        raise InputError(
            f"The tokenizer of {name} has {tokenizer.size:,} tokens, but the model knows only "
            f"{model.known_tokens:,}. Save it with the tokenizer that it was trained with."
        )
    opening = opening_token(model, tokenizer.size, tokenizer.end_of_text)
    return Network(base_spec(model.longest_context), model.to(device), {}, tokenizer.size, opening)


def load_external(
    name: str,
    device: torch.device,
    base: str | None = None,
    revision: str | None = None,
    base_revision: str | None = None,
) -> External:
    """`base` replaces the one that an adapter names. A whole model has no use for it."""
    files = ModelFiles.find(name, revision)
    tokenizer = load_tokenizer(files.name, files.revision)
    network = _network(name, load_pretrained(files), tokenizer, device)
    return External(network, tokenizer, files.name, files.sha256(), files.revision)
