"""`compress`: a checkpoint or a fine-tune that was trained elsewhere, as a model file."""

import math
from pathlib import Path

from boundlm.codec.container import ModelFile
from boundlm.codec.message import REST, Section
from boundlm.core.certificate.record import CorpusSummary
from boundlm.corpus.reading import Reading
from boundlm.corpus.tokenizer import ByteTokenizer, Tokenizer, load_tokenizer
from boundlm.ingest.prepare import Source, open_corpus
from boundlm.interop.compressed import Compressed, assumed_sizes, measured_size
from boundlm.interop.differences import fine_tune, in_one_form, whole_checkpoint
from boundlm.interop.rounding import coded_section
from boundlm.predictors.builder import Builder
from boundlm.predictors.loading import decode
from boundlm.predictors.network.backbone import tensors_of
from boundlm.predictors.network.model import opened_like
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.network.specs import NetworkSpec, base_spec
from boundlm.predictors.pretrained.backbone import Pretrained, load_pretrained
from boundlm.predictors.pretrained.families import cannot_tune
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.predictors.pretrained.merging import merge_adapter
from boundlm.predictors.pretrained.saved import ADAPTER_CONFIG, TOKENIZER_FILES, SavedModel
from boundlm.predictors.writing import builder_of
from boundlm.support.errors import InputError
from boundlm.support.files import write_atomically
from boundlm.support.keywords import public
from boundlm.support.output import check_file
from boundlm.support.progress import progress_bar, remark

_MOST_BITS = 12
_USUAL_CONTEXT = 1024
_HEADER_BITS = 24
_HALVINGS = (8, 2, REST)
"""The rung under the top has a quarter of the weight. Its entry fee, which the top rung's gain
must repay after the price of a large message, is then 2 bits a unit; the top rung's is 0.4."""


def _saved_model(name: str) -> str:
    """A `Trainer`'s output folder holds its models one level down."""
    folder = Path(name).expanduser()
    steps = {
        int(x): path for path in folder.glob("checkpoint-*") if (x := path.name[11:]).isdecimal()
    }
    if not steps or any((folder / x).exists() for x in (ADAPTER_CONFIG, "config.json")):
        return name
    remark(f"Taking the last checkpoint, {steps[max(steps)]}. Name another to compress that one.")
    return str(steps[max(steps)])


def _own_tokenizer(files: ModelFiles) -> Tokenizer:
    if files.fetch(*TOKENIZER_FILES):
        return load_tokenizer(files.name, files.revision)
    # A `Trainer` may keep it beside its checkpoints.
    above, is_step = files.folder.resolve().parent, (files.folder / "trainer_state.json").exists()
    if is_step and any((above / name).exists() for name in TOKENIZER_FILES):
        return load_tokenizer(str(above))
    if files.config.get("vocab_size") != ByteTokenizer.size:
        raise InputError(f"{files.name} holds no tokenizer. Name its own with --tokenizer.")
    return ByteTokenizer()


def _tuned(name: str, base: ModelFiles) -> tuple[Pretrained, int]:
    """Also the highest rank that a change may have, for an adapter, which peft loads and merges."""
    if not (saved := SavedModel(name)).is_adapter:
        return load_pretrained(ModelFiles.find(name)), 0
    merged, settings = merge_adapter(saved, load_pretrained(base)), saved.config
    # A tied head, and a start such as PiSSA's that alters the base, take two products.
    return merged, 2 * max([settings.get("r") or 0, *(settings.get("rank_pattern") or {}).values()])


def _sections(
    name: str, files: ModelFiles, builder: Builder, bits: float, context: int | None
) -> tuple[tuple[Section, ...], NetworkSpec, int]:
    """`files` are the base, or the checkpoint if there is none. Also counts the weights."""
    model, tokenizer, has_base = load_pretrained(files), builder.tokenizer, builder.given.base
    model.check_knows(tokenizer.size)
    if has_base and not model.is_enforced:
        raise cannot_tune(files.name)
    by_rule = opened_like(base_spec(model.longest_context), model, tokenizer)
    if context is None:
        context = by_rule.context if has_base else min(_USUAL_CONTEXT, model.longest_context)
    if not 1 <= context <= model.longest_context:
        raise InputError(f"--context must be from 1 to {model.longest_context} for this model.")
    stride = math.ceil(context / 2)
    spec = NetworkSpec.checked({"start": "base", "context": context, "stride": stride}, name)
    lower = [encode_network(by_rule)] if has_base else []
    if has_base:
        tuned, rank = _tuned(name, files)
        changes = fine_tune(tuned, model, name, rank)
        del tuned
    else:
        config, changes = whole_checkpoint(model, name)
        spec = spec.changed(start="checkpoint", config=config)
    if not changes:
        raise InputError(f"{name} does not differ from its base, so there is nothing to compress.")
    for site, change in changes.items():
        if not all(x.isfinite().all() for x in tensors_of(change)):
            raise InputError(f"{name} holds a number that is not finite, in {site.name}.")
    form, coded = in_one_form(changes)
    counted = coded if form.structure == "dense" else changes  # Padding is no weight.
    weights = sum(x.numel() for change in counted.values() for x in tensors_of(change))
    spec = opened_like(spec.changed(parameterisation=form), model, tokenizer)
    spent_bits = _HEADER_BITS + sum(section.size_bits for section in lower)
    top = coded_section(spec, model, coded, tokenizer, bits * weights - spent_bits)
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
    check_file(out, force)
    files = ModelFiles.find(name if base is None else str(base))
    loaded = _own_tokenizer(files) if tokenizer is None else load_tokenizer(str(tokenizer))
    documents = None if corpus is None else open_corpus(corpus, loaded, reading)
    builder = builder_of(loaded, None if base is None else files, "cpu")
    sections, spec, weights = _sections(name, files, builder, bits, context)
    file = ModelFile(builder.given, sections, _HALVINGS[-len(sections) - 1 :])
    write_atomically(out, file.to_bytes())
    if documents is None:
        needs = assumed_sizes(file)
    else:
        with progress_bar("Scoring a sample", None):
            needs = [measured_size(decode(file, builder), documents)]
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
