"""`export`: a model as a peft adapter or a transformers folder, with its certificate and a card."""

import os
import shlex
from pathlib import Path
from typing import Literal

from boundlm.api.options import Copies
from boundlm.api.run_folder import SCORES, TRAINING, training_record
from boundlm.codec.container import MODEL, ModelFile
from boundlm.core.certificate.record import CERTIFICATE, FORMAT, Certificate
from boundlm.interop.card import CARDS, model_card
from boundlm.interop.provenance import note_export
from boundlm.interop.weights import WEIGHTS, has_weights, top_network, write_weights
from boundlm.legacy.model_files import read_model, read_rungs
from boundlm.predictors.builder import Builder
from boundlm.predictors.cache.section import CodedMemory
from boundlm.predictors.network.model import Network
from boundlm.predictors.pretrained.saved import ADAPTER_CONFIG, read_json
from boundlm.predictors.replay.file import ReplayFile
from boundlm.report.figures import wrapped
from boundlm.support.errors import InputError
from boundlm.support.keywords import public
from boundlm.support.output import output_folder
from boundlm.support.ownership import is_own, read_listing
from boundlm.support.progress import remark
from boundlm.support.records import Record

_SETTINGS = (ADAPTER_CONFIG, "config.json", "generation_config.json")
_NETWORK_FILES = (*_SETTINGS, *WEIGHTS, "tokenizer.json", "tokenizer_config.json")


class Exported(Record):
    path: str
    format: Literal["peft", "transformers", "card"]
    """`card` has no weights that transformers can load."""
    base: str | None
    """What an adapter must be loaded on."""
    notes: tuple[str, ...]
    card: str | None = None
    """The model card's file, if there was a certificate."""

    def __str__(self) -> str:
        what = f"a peft adapter for {self.base}" if self.base else "a transformers model"
        wrote = f"Wrote {self.path}" + f": {what}, with its tokenizer" * (self.format != "card")
        after = "For a model card, export a certified run's folder."
        if self.card is not None:
            wrote += f". The model card is {self.card}"
            after = f"To check its claim:\n  boundlm verify {shlex.quote(self.path)} CORPUS"
        return "\n\n".join([*map(wrapped, [f"{wrote}.", *self.notes]), after])


def _read(
    model: Path,
) -> tuple[ModelFile | ReplayFile | None, Certificate | None, dict[str, bytes]]:
    """Also the files that `verify` needs, if the model has a certificate."""
    path, stated = ModelFile.locate(model), model / CERTIFICATE
    if not stated.exists():
        return read_model(path), None, {}
    if "model" not in read_json(stated):
        raise InputError(f"{model} compares two models. Export the folder of one of them.")
    certificate, evidence = Certificate.read(stated), {CERTIFICATE: stated.read_bytes()}
    if certificate.model.name is not None:
        return None, certificate, evidence
    if certificate.model.sha256 != (file := read_model(path)).sha256:
        raise InputError(f"{stated} is about another model. Certify {path}, or export it by name.")
    return file, certificate, {**evidence, MODEL: file.to_bytes()}


def _notes(file: ModelFile | ReplayFile, rung: Network | None, builder: Builder) -> list[str]:
    if isinstance(file, ReplayFile) or rung is None:
        opens = [builder.tokenizer.token_names()[each] for each in builder.tokenizer.opening]
        return [
            "These are the very weights that are certified, as peft runs them in float32.",
            f"Plain text was opened with {' '.join(opens)}, and chats as the template has it.",
        ]
    has_memory = isinstance(read_rungs(file).rungs[-1], CodedMemory)
    opening = builder.tokenizer.token_names().get(rung.opening_token, "")
    notes = [
        "These weights are the top rung alone. Bounds on the loss, and any proved gain, are for "
        "the mixture that boundlm.load gives." + " Its memory is left out." * has_memory,
        f"To match boundlm, open each document with one token {rung.opening_token} ({opening}), "
        f"and read at most {rung.spec.context:,} tokens at once.",
    ]
    if rung.backbone.head.shape[0] > file.given.vocabulary:
        notes.append(f"The head is padded: keep only the first {file.given.vocabulary:,} logits.")
    return notes


def _replaced(out: Path, cards: list[str], evidence: dict[str, bytes], network: bool) -> list[str]:
    """The names of all that would be loaded or believed together with the export."""
    listed, claim = read_listing(out), [CERTIFICATE, *cards, MODEL]
    held = {x: (out / x).read_bytes() for x in (CERTIFICATE, MODEL) if (out / x).is_file()}
    is_run = listed.keys().isdisjoint(CARDS) or TRAINING in listed or (out / SCORES).exists()
    if held and is_run:  # Its model file may be the only copy.
        if evidence and held != evidence:
            raise InputError(f"{out} holds another run, which this would replace. Change --out.")
        claim = cards
    if network:
        return [*claim, *_NETWORK_FILES]
    if MODEL not in evidence:  # Any weights here may be those of the model that was evaluated.
        return claim
    return claim + [name for name in listed if any(map(Path(name).match, _NETWORK_FILES))]


@public
def export(model: str | Path, out: str | Path, *, copies: Copies, force: bool = False) -> Exported:
    """Write the top network of a `.blm` file or a run, with its tokenizer, to the folder `out`.

    A low-rank fine-tune becomes a peft adapter, and any other network a transformers model.
    A folder with a certificate also gives a model card, and what `verify` needs.
    `base` and `tokenizer` point to local copies of those that the file pins.
    """
    file, certificate, evidence = _read(Path(model))
    top, path, out = top_network(file) if file else None, ModelFile.locate(model), Path(out)
    note = "The claim is about the model as it is, and boundlm exports no weights for it."
    if isinstance(top, str):
        note = f"This model {top}. The claim is about {MODEL}, which boundlm.load opens."
        if certificate is None:
            raise InputError(
                f"This model {top}, so it cannot be exported. For one that can, train a language "
                "model with --recipe sublora (a GPT-2) or with --base NAME (an adapter)."
            )
    cards = [name for name in CARDS if is_own(out / name) or not os.path.lexists(out / name)]
    if certificate is not None and not cards:
        raise InputError(f"{out} has {' and '.join(CARDS)} of your own. Move one of them.")
    if certificate is not None and certificate.format < FORMAT:
        remark("An older release wrote this run's own files, which may hold paths and cells.")
    names = _replaced(out, cards, evidence, not isinstance(top, str | None))
    result = Exported(path=str(out), format="card", base=None, notes=(note,))
    with output_folder(out, names, force=force, inputs=[path]) as folder, folder.draft() as draft:
        if file is not None and not isinstance(top, str | None):
            builder = Builder(file.given, "cpu", **dict(copies))
            own_base = file.given.base and builder.base.folder / "config.json"
            folder.check([own_base, copies.tokenizer and Path(copies.tokenizer, "tokenizer.json")])
            notes = _notes(file, write_weights(top, builder, draft), builder)
            result = result.changed(format="transformers", notes=notes)
            if (draft / ADAPTER_CONFIG).exists():
                result = result.changed(format="peft", base=builder.base.name)
            if (record := training_record(path.parent, file.sha256)) and record.seen:
                note_export(draft, record.seen)
        if certificate is not None:
            library = None if result.format == "card" else result.format
            flags = " --model THIS_FOLDER" * (file is None and has_weights(out))
            evidence[cards[0]] = model_card(certificate, library, result.notes, flags).encode()
            result = result.changed(card=str(out / cards[0]))
        for name in evidence.keys() & names:
            (draft / name).write_bytes(evidence[name])
    return result
