"""`export`: a model file's top rung, as a peft adapter or a transformers folder."""

from pathlib import Path
from typing import Literal

import torch

from boundlm.codec.builder import Builder
from boundlm.codec.container import ModelFile
from boundlm.codec.loading import read_blueprints
from boundlm.codec.network import CodedNetwork
from boundlm.errors import InputError
from boundlm.files import refuse_overwrite
from boundlm.folders import folder_atomically
from boundlm.interop.adapter_reading import ADAPTER_WEIGHTS
from boundlm.interop.adapter_writing import low_rank_layers, whole_layers, write_adapter
from boundlm.interop.folder_writing import write_folder
from boundlm.keywords import public
from boundlm.models.hub import ADAPTER_CONFIG
from boundlm.models.network import Network
from boundlm.records import Record

_OF_AN_EXPORT = (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    "config.json",
    "generation_config.json",
    "model*.safetensors*",
)


class Exported(Record):
    path: str
    format: Literal["peft", "transformers"]
    base: str | None
    """What an adapter must be loaded on."""
    notes: tuple[str, ...]


def _check_exportable(file: ModelFile) -> None:
    top = read_blueprints(file).rungs[-1]
    if file.given.labels:
        reason = "is a classifier, which only boundlm.load(...).predict runs"
    elif not isinstance(top, CodedNetwork):
        reason = "ends in a table of phrases or frequencies, not a network"
    elif top.spec.on_table:
        reason = "has a network that only corrects a table's logits"
    elif top.spec.architecture is not None and top.spec.architecture.style != "gpt2":
        reason = f"has a {top.spec.architecture.style} network, which transformers lacks"
    else:
        return
    raise InputError(
        f"This model {reason}, so it cannot be exported. For one that can, train a language "
        "model with --recipe sublora (a GPT-2) or with --base NAME (an adapter)."
    )


def _notes(file: ModelFile, rung: Network, is_adapter: bool) -> list[str]:
    notes = [
        "This is the top rung alone. The bound on bits per token is for the mixture of all the "
        "rungs (with Hoeffding's inequality, for the smoothed top rung), which boundlm.load "
        "gives. The bounds on top-k error are for this rung.",
        "To match boundlm, open each document with the end-of-text token, and read at most "
        f"{rung.spec.context:,} tokens at once.",
    ]
    if rung.backbone.head.shape[0] > file.given.vocabulary:
        notes.append(f"The head is padded: keep only the first {file.given.vocabulary:,} logits.")
    if is_adapter and (whole := whole_layers(rung)):
        named = ", ".join(whole) if len(whole) <= 3 else f"{len(whole)} layers"
        notes.append(
            f"The adapter holds {named} whole: such changes are not low-rank, or would be merged "
            "into a matrix that the head and the embedding share."
        )
    if not is_adapter and rung.spec.start == "base":
        notes.append("The change does not fit a LoRA adapter, so it is merged into the base.")
    return notes


@public
def export(
    model: str | Path,
    out: str | Path,
    *,
    base: str | Path | None = None,
    tokenizer: str | Path | None = None,
    force: bool = False,
) -> Exported:
    """Write the top rung of a `.blm` file, with its tokenizer, to the folder `out`.

    A low-rank fine-tune becomes a peft adapter, and any other network a transformers model.
    `base` and `tokenizer` point to local copies of those that the file pins.
    """
    file, out = ModelFile.read(ModelFile.locate(model)), Path(out)
    _check_exportable(file)
    if out.is_file():
        raise InputError(f"{out} is a file, but an export is a folder. Change --out.")
    if out.is_dir() and any(out.iterdir()):
        refuse_overwrite(out, force)
    builder = Builder(file.given, torch.device("cpu"), base, tokenizer)
    if file.given.base is not None and out.resolve() == builder.base.folder.resolve():
        raise InputError(f"{out} is the base, which the model file needs as it is. Change --out.")
    rung = read_blueprints(file).rungs[-1].build(builder, ())
    assert isinstance(rung, Network)
    is_adapter = rung.spec.start == "base" and bool(low_rank_layers(rung))
    with folder_atomically(out) as draft:
        if is_adapter:
            write_adapter(rung, builder.base.name, draft)
        else:
            write_folder(rung, builder.tokenizer.end_of_text, draft)
        builder.tokenizer.save(draft)
        # transformers would load what an older export left, in place of this one or on top of it.
        for stale in [path for pattern in _OF_AN_EXPORT for path in out.glob(pattern)]:
            if not (draft / stale.name).exists():
                stale.unlink()
    return Exported(
        path=str(out),
        format="peft" if is_adapter else "transformers",
        base=builder.base.name if is_adapter else None,
        notes=tuple(_notes(file, rung, is_adapter)),
    )
