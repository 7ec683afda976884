"""The commands that take checkpoints in and out."""

from pathlib import Path
from typing import Any

import boundlm
from boundlm.api.options import Copies, Force
from boundlm.cli.options import Corpus, Json, Model, flags
from boundlm.cli.passing import show, source
from boundlm.corpus.reading import Reading


@flags(Reading, Force)
def compress(
    checkpoint: str,
    /,
    *corpus: Corpus,
    out: Path,
    bits: float = 4.0,
    base: str | None = None,
    tokenizer: str | None = None,
    context: int | None = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Turn a checkpoint, or a fine-tune that you already have, into a model file.

    It says how large a corpus the file needs. Name a corpus to have that measured on it.

    Parameters
    ----------
    checkpoint
        A transformers model or a peft LoRA adapter: a folder or a Hugging Face name.
    out
        The .blm file to write.
    bits
        The mean number of bits per weight.
    base
        The model that it was tuned from. Only the difference is coded.
    tokenizer
        bytes, a Hugging Face name or a path (default: the base's, or else the checkpoint's).
    context
        The longest window, in tokens (default: as the base is read, or else up to 1024).
    """
    options.update(bits=bits, base=base, tokenizer=tokenizer, context=context)
    options.update(corpus=source(corpus) if corpus else None)
    show(lambda: boundlm.compress(checkpoint, out, **options), json, describe=str)


@flags(Copies, Force)
def export(model: Model, /, *, out: Path, json: Json = False, **options: Any) -> None:
    """Write a model as a peft adapter or a transformers folder, with a model card.

    Parameters
    ----------
    out
        The folder to write.
    """
    show(lambda: boundlm.export(model, out, **options), json, describe=str)
