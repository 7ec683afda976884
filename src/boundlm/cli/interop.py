"""The commands that take checkpoints in and out."""

from pathlib import Path

import boundlm
from boundlm.cli import options
from boundlm.cli.options import Corpus, Force, Json
from boundlm.cli.passing import keywords, say, say_json, source


def compress(
    checkpoint: str,
    /,
    *corpus: Corpus,
    out: Path,
    bits: float = 4.0,
    base: str | None = None,
    tokenizer: str | None = None,
    context: int | None = None,
    reading: options.Reading | None = None,
    force: Force = False,
    json: Json = False,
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
        The longest window, in tokens (default: the model's own, up to 1024).
    """
    from boundlm.interop.wording import describe_compressed

    result = boundlm.compress(
        checkpoint,
        out,
        bits=bits,
        base=base,
        tokenizer=tokenizer,
        context=context,
        corpus=source(corpus) if corpus else None,
        force=force,
        **keywords(reading),
    )
    if json:
        say_json(result)
    else:
        say(describe_compressed(result))


def export(
    model: Path,
    /,
    *,
    out: Path,
    copies: options.Copies | None = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Write a model file's top rung as a peft adapter or a transformers folder.

    Parameters
    ----------
    model
        A .blm file, or a run's folder.
    out
        The folder to write.
    """
    from boundlm.interop.wording import describe_exported

    result = boundlm.export(model, out, force=force, **keywords(copies))
    if json:
        say_json(result)
    else:
        say(describe_exported(result))
