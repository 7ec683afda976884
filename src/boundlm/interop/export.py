"""`export`: a model as a peft adapter or a transformers folder, with its certificate and a card."""

from pathlib import Path
from typing import Literal

import torch

from boundlm.codec.container import MODEL, ModelFile
from boundlm.core.certificate.record import CERTIFICATE, Certificate
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.interop.adapter_writing import low_rank_layers, whole_layers, write_adapter
from boundlm.interop.card import model_card
from boundlm.interop.destination import Destination
from boundlm.interop.folder_writing import write_folder
from boundlm.predictors.builder import Builder
from boundlm.predictors.cache.section import CodedMemory
from boundlm.predictors.loading import read_blueprints
from boundlm.predictors.network.model import Network
from boundlm.predictors.network.section import CodedNetwork
from boundlm.predictors.pretrained.files import read_json
from boundlm.support.errors import InputError
from boundlm.support.folders import folder_atomically, settle
from boundlm.support.keywords import public
from boundlm.support.records import Record


class Exported(Record):
    path: str
    format: Literal["peft", "transformers", "card"]
    """`card` has no weights that transformers can load."""
    base: str | None
    """What an adapter must be loaded on."""
    notes: tuple[str, ...]
    card: str | None = None
    """The model card's file, if there was a certificate."""


def _read(model: Path) -> tuple[ModelFile | None, Certificate | None, dict[str, bytes]]:
    """Also the files that `verify` needs, if the model has a certificate."""
    path = ModelFile.locate(model)
    stated = path.with_name(CERTIFICATE)
    certificate = None
    if model.is_dir():
        settle(model)
    if model.is_dir() and stated.exists():
        if "difference" in read_json(stated):
            raise InputError(f"{model} compares two models. Export the folder of one of them.")
        certificate = Certificate.read(stated)
    if certificate and certificate.model.name is not None:
        return None, certificate, {CERTIFICATE: stated.read_bytes()}
    file = ModelFile.read(path)
    if certificate is None:
        return file, None, {}
    if certificate.model.sha256 != file.sha256:
        raise InputError(f"{stated} is about another model. Certify {path}, or export it by name.")
    return file, certificate, {CERTIFICATE: stated.read_bytes(), MODEL: file.to_bytes()}


def _top_network(file: ModelFile) -> CodedNetwork | str:
    """The highest rung but for its memory, or why transformers cannot run that."""
    rungs = read_blueprints(file).rungs
    rungs = [rung for rung in rungs if not isinstance(rung, CodedMemory) or rung.zipf]
    top = rungs[-1] if rungs else None
    if file.given.labels:
        return "is a classifier, which only boundlm.load(...).predict runs"
    if not isinstance(top, CodedNetwork):
        return "ends in a table of n-grams or frequencies, not a network"
    if top.spec.on_table:
        return "has a network that only corrects a table's logits"
    if top.spec.architecture is not None and top.spec.architecture.style != "gpt2":
        return f"has a {top.spec.architecture.style} network, which transformers lacks"
    return top


def _notes(file: ModelFile, rung: Network, tokenizer: Tokenizer, is_adapter: bool) -> list[str]:
    has_memory = isinstance(read_blueprints(file).rungs[-1], CodedMemory)
    top_k = "The bounds on top-k error are for this rung."
    if has_memory:
        top_k = "Its memory is left out, so the bounds on top-k error are not for this export."
    opening = tokenizer.token_names().get(rung.opening_token, "")
    notes = [
        "These weights are the top rung alone. The bound on bits per token is for the mixture of "
        "all the rungs (with Hoeffding's inequality, for the smoothed top rung), which "
        f"boundlm.load gives. {top_k}",
        f"To match boundlm, open each document with one token {rung.opening_token} ({opening}), "
        f"and read at most {rung.spec.context:,} tokens at once.",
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


def _write_network(
    file: ModelFile, top: CodedNetwork, builder: Builder, out: Path, draft: Path
) -> Exported:
    if file.given.base is not None and out.resolve() == builder.base.folder.resolve():
        raise InputError(f"{out} is the base, which the model file needs as it is. Change --out.")
    rung = top.build(builder, ())
    assert isinstance(rung, Network)
    is_adapter = rung.spec.start == "base" and bool(low_rank_layers(rung))
    if is_adapter:
        write_adapter(rung, builder.base.name, builder.base.revision, draft)
    else:
        write_folder(rung, builder.tokenizer.end_of_text, draft)
    builder.tokenizer.save(draft)
    return Exported(
        path=str(out),
        format="peft" if is_adapter else "transformers",
        base=builder.base.name if is_adapter else None,
        notes=tuple(_notes(file, rung, builder.tokenizer, is_adapter)),
    )


@public
def export(
    model: str | Path,
    out: str | Path,
    *,
    base: str | Path | None = None,
    tokenizer: str | Path | None = None,
    force: bool = False,
) -> Exported:
    """Write the top network of a `.blm` file or a run, with its tokenizer, to the folder `out`.

    A low-rank fine-tune becomes a peft adapter, and any other network a transformers model.
    A folder with a certificate also gives a model card, and what `verify` needs.
    `base` and `tokenizer` point to local copies of those that the file pins.
    """
    (file, certificate, evidence), out = _read(Path(model)), Path(out)
    top = None if file is None else _top_network(file)
    if isinstance(top, str) and certificate is None:
        raise InputError(
            f"This model {top}, so it cannot be exported. For one that can, train a language "
            "model with --recipe sublora (a GPT-2) or with --base NAME (an adapter)."
        )
    destination = Destination(out)
    destination.check(evidence, force)
    if destination.is_export and Path(model).resolve() == (out / MODEL).resolve():
        raise InputError(f"{model} is part of the export that this would replace. Change --out.")
    card = certificate and destination.free_card()
    stale = destination.stale(file is not None, isinstance(top, CodedNetwork))
    with folder_atomically(out, stale) as draft:
        if file is not None and isinstance(top, CodedNetwork):
            builder = Builder(file.given, torch.device("cpu"), base, tokenizer)
            result = _write_network(file, top, builder, out, draft)
        else:
            note = "The claim is about the model as it is, and boundlm exports no weights for it."
            if top is not None:
                note = f"This model {top}. The claim is about {MODEL}, which boundlm.load opens."
            result = Exported(path=str(out), format="card", base=None, notes=(note,))
        if certificate and card:
            library = None if result.format == "card" else result.format
            evidence[card.name] = model_card(certificate, library, result.notes).encode()
            result = result.changed(card=str(card))
        for name, content in evidence.items():
            (draft / name).write_bytes(content)
    return result
