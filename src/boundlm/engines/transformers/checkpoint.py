"""An engine for a whole saved model, loaded so that every weight is used and nothing else is."""

import os
from typing import Any

from safetensors import safe_open
from torch import Tensor

from boundlm.corpus.tokenizer import Tokenizer, load_tokenizer
from boundlm.engines.transformers.engine import TransformersEngine
from boundlm.engines.transformers.pins import digest, pins_of, scheme_of
from boundlm.predictors.devices import pick_device
from boundlm.predictors.pretrained.library import guarded
from boundlm.predictors.pretrained.saved import TOKENIZER_FILES, SavedModel, count_unused, read_json
from boundlm.support.errors import InputError

_DTYPES = ("float32", "bfloat16", "float16", "auto")
_QUANTO_MAP = "quanto_qmap.json"
_KERNELS_FROM_THE_HUB = ("fp8", "mxfp8", "mxfp4")
_SPARE_MEMORY = 1.25


def _configuration(saved: SavedModel) -> Any:
    """Whatever can be refused before a weight is fetched is refused here."""
    from transformers import AutoConfig
    from transformers.quantizers import AutoHfQuantizer

    saved.check_causal()
    others = ("configuration_files", "transformers_weights")
    stated = saved.config | (saved.config.get("text_config") or {})
    if any(map(stated.get, others)) or any(saved.folder.glob("shard-*.safetensors")):
        raise InputError(
            f"{saved.name} would make transformers read files that no hash pins. "
            "Load it, and save it to an empty folder with save_pretrained."
        )
    config = AutoConfig.from_pretrained(saved.folder, trust_remote_code=False)
    for part in (config, config.get_text_config()):
        if scheme := getattr(part, "quantization_config", None):
            # transformers would go on without it.
            if not AutoHfQuantizer.supports_quant_method(scheme):
                raise ValueError("transformers does not know that scheme")
            if scheme.get("quant_method") in _KERNELS_FROM_THE_HUB:
                scheme["dequantize"] = True
    return config


def _read(saved: SavedModel) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, mapped and not copied, and the notes in which torchao describes its own."""
    tensors, notes = dict[str, Tensor](), dict[str, Any]()
    for path in saved.weights[1:] or saved.weights:
        with safe_open(path, "pt") as file:
            tensors |= {key: file.get_tensor(key) for key in file.offset_keys()}
            notes |= file.metadata() or {}
    notes.pop("format", None)
    return tensors, notes


def _fits_in_float32(tensors: dict[str, Tensor], device: Any, spreads: bool) -> bool:
    from accelerate.utils import get_max_memory

    free = get_max_memory()  # GPUs go by their numbers.
    own = device.index if device.type == "cuda" else device.type
    room = sum(free[x] for x in free if isinstance(x, int)) if spreads else free[own]
    return 4 * sum(map(Tensor.numel, tensors.values())) * _SPARE_MEMORY < room


def _tokenizer(saved: SavedModel, spare: Tokenizer | None) -> Tokenizer:
    try:
        return load_tokenizer(saved.name, saved.revision, subfolder=saved.subfolder)
    except InputError:
        if spare is None or saved.fetch(*TOKENIZER_FILES):
            raise
    return spare


def _check_report(name: str, report: dict[str, Any]) -> None:
    count_unused(name, report)
    # transformers fills these at random.
    if absent := [*report["missing_keys"], *(x[0] for x in report.get("mismatched_keys", ()))]:
        raise InputError(f"{name} lacks the weight {min(absent)}, or has it in another shape.")


def open_checkpoint(
    saved: SavedModel, spare: Tokenizer | None, device: str | None, dtype: str | None
) -> TransformersEngine:
    """`spare` serves only if it has no tokenizer: another one could cripple a public model."""
    if dtype not in (None, *_DTYPES):
        raise InputError(f"Unknown --dtype {dtype!r}. Use one of {', '.join(_DTYPES)}.")
    name, chosen = saved.name, pick_device(device)
    spreads = chosen.type == "cuda" and ":" not in str(device) and "LOCAL_RANK" not in os.environ
    with guarded(failure := f"Cannot load {name}"):
        if scheme := scheme_of(saved.config):
            failure = f"{name} is quantised by {scheme}, which cannot run here. Install what it"
            failure += " needs, or serve the model and give --server. The cause"
    with guarded(failure):
        from transformers import AutoModelForCausalLM

        config, (tensors, notes) = _configuration(saved), _read(saved)
        if any(key.endswith("weight._scale") for key in tensors):
            from boundlm.engines.transformers.quanto import requantized

            layers = read_json(saved.fetch(_QUANTO_MAP) or saved.folder / _QUANTO_MAP)
            scheme, notes = "quanto", notes | layers
            model, report = requantized(config, tensors, layers, chosen, dtype or "auto")
        else:
            is_widened = not scheme and not dtype and _fits_in_float32(tensors, chosen, spreads)
            model, report = AutoModelForCausalLM.from_pretrained(
                saved.folder,
                config=config,
                dtype="float32" if is_widened else dtype or "auto",
                device_map="auto" if spreads else {"": chosen},
                use_safetensors=True,
                trust_remote_code=False,
                attn_implementation=None,
                experts_implementation=None,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # They are refused below, by name.
                # A model that was saved under `torch.compile` has that wrapper's name in its keys.
                key_mapping={r"_orig_mod\.": ""} if "_orig_mod." in "".join(tensors) else None,
            )
        _check_report(name, report)
        pins = pins_of(saved, digest(saved.config, tensors, notes)) | {"quantisation": scheme}
    del tensors  # Or their pages would stay in memory while the model is probed.
    return TransformersEngine(model, _tokenizer(saved, spare), pins)
