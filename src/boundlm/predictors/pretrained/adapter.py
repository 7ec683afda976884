"""A peft adapter, loaded by peft onto a copy of its base that shares the base's weights."""

import math
import re
from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from boundlm.predictors.pretrained.saved import SavedModel
from boundlm.support.errors import InputError

PREFIX = "base_model.model."
# torch.compile and DistributedDataParallel put their own names into a model's keys.
_WRAPPERS = re.compile(r"^(_orig_mod\.|module\.)+|_orig_mod\.")
# With these peft would read files or import modules that the adapter names.
_READS_MORE = ("adapters", "megatron_config", "shadow_model", "prompt_tuning_init_state_dict_path")
# Of an end that was resized and trained whole, peft saves a second copy that it never reads.
_SPARE_COPY = re.compile(r"\.(modules_to_save|original_module)\.(weight|bias)$")


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        tensors = load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if not tensors or not all(tensor.numel() for tensor in tensors.values()):
        raise InputError(
            f"{path} holds empty tensors in place of its weights. Sharded training (DeepSpeed "
            "ZeRO-3 or FSDP) writes that when it saves without gathering them. Save it again with "
            "Trainer.save_model, and for DeepSpeed stage3_gather_16bit_weights_on_model_save."
        )
    return tensors


def check_adapter(name: str, settings: dict[str, Any]) -> None:
    if settings.get("task_type") not in (None, "CAUSAL_LM", "FEATURE_EXTRACTION"):
        raise InputError(f"{name} is an adapter for {settings['task_type']}, not for CAUSAL_LM.")
    if settings.get("alora_invocation_tokens"):
        raise InputError(f"{name} looks ahead for its invocation tokens, so it is not causal.")
    if settings.get("num_virtual_tokens"):
        raise InputError(f"{name} holds a learned prompt. Only adapters of weights can be scored.")


def twin(model: Any, copied: Iterable[Tensor] = ()) -> Any:
    """A copy of the layers. Of the weights, only `copied` are its own."""
    shared = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    # Weights that are offloaded to the CPU are kept by the layers' hooks.
    stores = (getattr(getattr(x, "_hf_hook", None), "weights_map", None) for x in model.modules())
    shared |= {id(store): store for store in stores}
    return deepcopy(model, {key: shared[key] for key in shared.keys() - map(id, copied)})


def _with_room(base: Any, tensors: dict[str, Tensor], settings: dict[str, Any]) -> Any:
    """A twin with the adapter's vocabulary. A new row stays NaN unless the adapter has it."""
    ends = [base.get_input_embeddings(), base.get_output_embeddings()]
    paths = "|".join(re.escape(PREFIX + x) for x, layer in base.named_modules() if layer in ends)
    whole = re.compile(rf"({paths})(\.token_adapter)?(\.base_layer)?\.weight")
    saved = [len(tensor) for key, tensor in tensors.items() if whole.fullmatch(key)]
    trained = settings.get("trainable_token_indices") or settings.get("token_indices") or []
    ids = [x for each in trained.values() for x in each] if isinstance(trained, dict) else trained
    before = len(ends[0].weight)
    rows = max(saved, default=max(before, max(ids, default=0) + 1))
    is_changed = saved or rows != before
    model = twin(base, [x for end in ends for x in end.parameters()] if is_changed else ())
    if rows != before:
        model.resize_token_embeddings(rows, mean_resizing=False)
        for layer in model.get_input_embeddings(), model.get_output_embeddings():
            layer.weight[before:] = math.nan
            layer.weight[[x for x in ids if x >= before]] = 0
    return model


def _mended_key(key: str, base: Any) -> str:
    """An adapter that was trained without the head has keys that are one level short."""
    key = _WRAPPERS.sub("", key).removeprefix(PREFIX)
    first = key.partition(".")[0]
    if not hasattr(base, first) and hasattr(base.base_model, first):
        key = f"{base.base_model_prefix}.{key}"
    return PREFIX + key


@torch.no_grad()
def adapted(adapter: SavedModel, base: Any, mends_patterns: bool = True) -> Any:
    """A few kinds, such as PiSSA, also alter weights that `base` shares."""
    import peft

    name, settings = adapter.name, deepcopy(adapter.config)
    check_adapter(name, settings)
    if any(map(settings.get, _READS_MORE)):
        raise InputError(f"{name} needs files or code from elsewhere, which no hash would pin.")
    # Trained without the head, it also anchors its patterns one level lower.
    start = rf"^(?:{base.base_model_prefix}\.)?" if mends_patterns else "^"
    for key in filter(settings.get, ("alpha_pattern", "rank_pattern")):
        settings[key] = {start + x[1:] if x[:1] == "^" else x: y for x, y in settings[key].items()}
    config = peft.PeftConfig.from_peft_type(**settings | {"task_type": None})
    # With no name, peft asks the Hub nothing about the base.
    config.base_model_name_or_path, config.inference_mode = None, True
    tensors = {_mended_key(key, base): x for key, x in read_tensors(adapter.weights[0]).items()}
    torch.default_generator.manual_seed(0)  # Fast PiSSA alters the base by a randomised method.
    model = peft.PeftModel(_with_room(base, tensors, settings), config)
    needed = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    # peft itself only warns of a missing weight, and goes on with the base's scores.
    if missing := set(needed) - set(tensors):
        raise InputError(f"{name} lacks the weight {min(missing)}. Is --base its real base?")
    report: Any = peft.set_peft_model_state_dict(model, tensors)
    if unused := [x for x in report.unexpected_keys if not _SPARE_COPY.search(x)]:
        raise InputError(f"The weight {min(unused)} of {name} has no place in this --base.")
    return model
