"""`compress`: a checkpoint or a fine-tune that was trained elsewhere, as a model file."""

import math
from pathlib import Path
from typing import Any, Literal

import torch

from boundlm.codec.container import ModelFile
from boundlm.codec.header import header_bits
from boundlm.codec.message import Section
from boundlm.codec.tensors import Quantised
from boundlm.codec.weights import REST
from boundlm.core.certificate.record import CorpusSummary
from boundlm.corpus.reading import Reading
from boundlm.corpus.tokenizer import ByteTokenizer, Tokenizer, load_tokenizer
from boundlm.ingest.prepare import Source, open_corpus
from boundlm.interop.adapter_reading import adapter_settings, read_adapter
from boundlm.interop.differences import full_fine_tune, in_one_form, whole_checkpoint
from boundlm.interop.rounding import Numbers, choose_step_codes
from boundlm.interop.sample_size import Need, assumed_needs, measured_need
from boundlm.interop.sensitivity import sensitivities
from boundlm.predictors.builder import Builder, given_by
from boundlm.predictors.kinds import encode_network
from boundlm.predictors.loading import decode
from boundlm.predictors.network.backbone import Changes, tensors_of
from boundlm.predictors.network.layout import Layout
from boundlm.predictors.network.specs import NetworkSpec, base_spec
from boundlm.predictors.pretrained.backbone import Pretrained, load_pretrained
from boundlm.predictors.pretrained.families import cannot_tune
from boundlm.predictors.pretrained.files import ADAPTER_CONFIG, ModelFiles, fetch
from boundlm.support.errors import InputError
from boundlm.support.files import refuse_overwrite, write_atomically
from boundlm.support.keywords import public
from boundlm.support.progress import progress_bar, remark
from boundlm.support.records import Record

_MOST_BITS = 12
_TOLERANCE = 0.01
_USUAL_CONTEXT = 1024
_HALVINGS = (8, 2, REST)
"""The rung under the top has a quarter of the weight. Its entry fee, which the top rung's gain
must repay after the price of a large message, is then 2 bits a unit; the top rung's is 0.4."""
_TOKENIZER_FILES = ("tokenizer.json", "vocab*", "*.model")


class Compressed(Record):
    path: str
    sha256: str
    kind: Literal["checkpoint", "fine-tune"]
    description: str
    weights: int
    """The numbers that were coded: for a fine-tune, those of the tensors that changed."""
    bits: int
    """The whole message, all of which is charged."""
    bits_per_weight: float
    needs: tuple[Need, ...]
    corpus: CorpusSummary | None
    """If one was given; `needs` then has one entry, measured on it."""


def _saved_model(name: str) -> str:
    """A `Trainer`'s output folder holds its models one level down."""
    folder = Path(name).expanduser()
    steps = {
        int(x): path for path in folder.glob("checkpoint-*") if (x := path.name[11:]).isdecimal()
    }
    if not steps or fetch(name, ADAPTER_CONFIG, "config.json"):
        return name
    remark(f"Taking the last checkpoint, {steps[max(steps)]}. Name another to compress that one.")
    return str(steps[max(steps)])


def _has_tokenizer(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _TOKENIZER_FILES)


def _own_tokenizer(files: ModelFiles) -> Tokenizer:
    has_one, above = _has_tokenizer(files.folder), files.folder.resolve().parent
    if not has_one and (files.folder / "trainer_state.json").exists() and _has_tokenizer(above):
        return load_tokenizer(str(above))
    if not has_one and files.config.get("vocab_size") == ByteTokenizer.size:
        if Path(files.name).is_dir():
            return ByteTokenizer()
        try:
            return load_tokenizer(files.name)
        except InputError:
            return ByteTokenizer()
    if not has_one and Path(files.name).is_dir():
        raise InputError(f"{files.name} holds no tokenizer. Name its own with --tokenizer.")
    return load_tokenizer(files.name, files.revision)


def _count(changes: Changes) -> int:
    return sum(tensor.numel() for change in changes.values() for tensor in tensors_of(change))


def _section(
    spec: NetworkSpec, model: Pretrained, changes: Changes, tokenizer: Tokenizer, size_bits: float
) -> Section:
    """`size_bits` is the length to aim at."""
    with progress_bar("Weighing the tensors", None):
        weighed = sensitivities(model, changes, tokenizer.size, tokenizer.end_of_text)
        numbers: list[Numbers] = []
        for site in filter(changes.__contains__, model.sites):
            for values, sensitivity in zip(tensors_of(changes[site]), weighed[site], strict=True):
                numbers.append(Numbers(values, sensitivity, len(site.shape) == 1))
    layout = Layout(model, spec.parameterisation, spec.seed)

    def coded(aim_bits: float) -> Section:
        rounded = map(Numbers.rounded, numbers, choose_step_codes(numbers, aim_bits))
        tensors = [
            next(rounded) if site in changes else Quantised.zeros(size)
            for site, size in zip(layout.owners, layout.sizes, strict=True)
        ]
        return encode_network(spec, tensors)

    with progress_bar("Coding", None):
        aim_bits = size_bits - encode_network(spec).size_bits
        section = coded(aim_bits)
        # The estimate of a length is rough only for small tensors, which are quick to code again.
        miss_bits = section.size_bits - size_bits
        return coded(aim_bits - miss_bits) if abs(miss_bits) > _TOLERANCE * size_bits else section


def _sections(
    name: str,
    files: ModelFiles,
    adapter: dict[str, Any] | None,
    tuned: ModelFiles | None,
    tokenizer: Tokenizer,
    bits: float,
    context: int | None,
) -> tuple[tuple[Section, ...], NetworkSpec, int]:
    """`files` are the base, or the checkpoint if there is none. Also counts the weights."""
    model = load_pretrained(files)
    if model.known_tokens < tokenizer.size:
        raise InputError(
            f"The tokenizer {tokenizer.name} has {tokenizer.size:,} tokens, more than "
            f"{files.name} knows. Name the model's own with --tokenizer."
        )
    if (adapter or tuned) and not model.is_enforced:
        raise cannot_tune(files.name)
    by_rule = base_spec(model.longest_context)
    if context is None:
        context = (
            by_rule.context if adapter or tuned else min(_USUAL_CONTEXT, model.longest_context)
        )
    if not 1 <= context <= model.longest_context:
        raise InputError(f"--context must be from 1 to {model.longest_context} for this model.")
    stride = math.ceil(context / 2)
    spec = NetworkSpec.checked({"start": "base", "context": context, "stride": stride}, name)
    lower: tuple[Section, ...] = (encode_network(by_rule),)
    if adapter is not None:
        changes = read_adapter(name, adapter, model)
    elif tuned is not None:
        changes = full_fine_tune(load_pretrained(tuned), model, name)
    else:
        config, changes = whole_checkpoint(model, name)
        spec, lower = spec.changed(start="checkpoint", config=config), ()
    if not changes:
        raise InputError(f"{name} does not differ from its base, so there is nothing to compress.")
    for site, change in changes.items():
        if not all(x.isfinite().all() for x in tensors_of(change)):
            raise InputError(f"{name} holds a number that is not finite, in {site.name}.")
    weights = _count(changes)
    form, changes = in_one_form(changes)
    if form.structure == "dense":
        if weights != _count(changes):
            remark("The adapter also holds whole matrices, so its factors are multiplied out.")
        weights = _count(changes)
    spec = spec.changed(parameterisation=form)
    spent_bits = header_bits(len(lower) + 1) + sum(section.size_bits for section in lower)
    top = _section(spec, model, changes, tokenizer, bits * weights - spent_bits)
    return (*lower, top), spec, weights


@public
def compress(
    checkpoint: str | Path,
    out: str | Path,
    *,
    bits: float = 4.0,
    base: str | Path | None = None,
    tokenizer: str | Path | None = None,
    context: int | None = None,
    corpus: Source | None = None,
    force: bool = False,
    reading: Reading,
) -> Compressed:
    """Quantise a transformers checkpoint to about `bits` per weight, and write it to `out`.

    With `base`, `checkpoint` is a peft adapter or full weights, and only its difference from the
    base is coded. `corpus`, read as `reading` says, serves the forecast and never the file.
    """
    name, out = _saved_model(str(checkpoint)), Path(out)
    if not 0 < bits <= _MOST_BITS:
        raise InputError(f"--bits must be above 0 and at most {_MOST_BITS}.")
    if out.is_dir():
        raise InputError(f"{out} is a folder, but a model is one file. Try --out model.blm.")
    refuse_overwrite(out, force)
    adapter = adapter_settings(name)
    if adapter is not None and base is None:
        stated = adapter.get("base_model_name_or_path") or "NAME"
        raise InputError(f"{name} is an adapter. Name its base: --base {stated}")
    files = ModelFiles.find(name if base is None else str(base))
    tuned = ModelFiles.find(name) if base is not None and adapter is None else None
    loaded = _own_tokenizer(files) if tokenizer is None else load_tokenizer(str(tokenizer))
    documents = None if corpus is None else open_corpus(corpus, loaded, reading)
    given = given_by(loaded, None if base is None else files)
    sections, spec, weights = _sections(name, files, adapter, tuned, loaded, bits, context)
    file = ModelFile(given, sections, _HALVINGS[-len(sections) - 1 :])
    write_atomically(out, file.to_bytes())
    if documents is None:
        needs = assumed_needs(file)
    else:
        with progress_bar("Scoring a sample", None):
            needs = [measured_need(decode(file, Builder(given, torch.device("cpu"))), documents)]
    return Compressed(
        path=str(out),
        sha256=file.sha256,
        kind="checkpoint" if base is None else "fine-tune",
        description="every weight" if base is None else spec.parameterisation.label,
        weights=weights,
        bits=file.rung_bits[-1],
        bits_per_weight=file.rung_bits[-1] / weights,
        needs=tuple(needs),
        corpus=None if documents is None else CorpusSummary.of(documents.info),
    )
