"""A peft adapter, loaded by peft onto a copy of its base that shares the base's weights."""

import math
import re
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from boundlm.engines.transformers.checkpoint import Checkpoint
from boundlm.predictors.pretrained.adapter_keys import PREFIX, mended_key, read_tensors
from boundlm.support.errors import InputError

# With these peft would read files or import modules that the adapter names.
_READS_MORE = ("adapters", "megatron_config", "shadow_model", "prompt_tuning_init_state_dict_path")
_SPARE_COPY = re.compile(r"\.(modules_to_save|original_module)\.(weight|bias)$")


def twin(model: Any, copied: Iterable[Tensor] = ()) -> Any:
    """A copy of the layers. Of the weights, only `copied` are its own."""
    shared = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    # Weights that are offloaded to the CPU are kept by the layers' hooks.
    stores = (getattr(getattr(x, "_hf_hook", None), "weights_map", None) for x in model.modules())
    shared |= {id(store): store for store in stores}
    return deepcopy(model, {key: shared[key] for key in shared.keys() - map(id, copied)})


def stamps(model: nn.Module) -> list[tuple[int, int]]:
    """They change when a weight is written to or replaced."""
    return [(weight._version, weight.data_ptr()) for weight in model.parameters()]


def made_for(settings: dict[str, Any]) -> str | None:
    """From the name alone, which must not lead us to look at a path."""
    name = str(settings.get("base_model_name_or_path") or "")
    if re.fullmatch(r"(\w[\w.-]*(/\w[\w.-]*)?|local:[^/\\]+)?", name):
        return name or None
    return "local:" + re.split(r"[/\\]", name.rstrip("/\\"))[-1]


def check_settings(name: str, settings: dict[str, Any]) -> None:
    if settings.get("task_type") not in (None, "CAUSAL_LM", "FEATURE_EXTRACTION"):
        raise InputError(f"{name} is an adapter for {settings['task_type']}, not for CAUSAL_LM.")
    if settings.get("alora_invocation_tokens"):
        raise InputError(f"{name} looks ahead for its invocation tokens, so it is not causal.")
    if settings.get("num_virtual_tokens"):
        raise InputError(f"{name} holds a learned prompt. Only adapters of weights can be scored.")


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


@torch.no_grad()
def adapted(adapter: Checkpoint, base: Any) -> Any:
    """A few kinds, such as PiSSA, also alter weights that `base` shares."""
    import peft

    name, settings = adapter.name, deepcopy(adapter.config)
    if any(map(settings.get, _READS_MORE)):
        raise InputError(f"{name} needs files or code from elsewhere, which no hash would pin.")
    # An adapter that was trained without the head anchors its patterns one level lower.
    start = rf"^(?:{base.base_model_prefix}\.)?"
    for key in filter(settings.get, ("alpha_pattern", "rank_pattern")):
        settings[key] = {start + x[1:] if x[:1] == "^" else x: y for x, y in settings[key].items()}
    config = peft.PeftConfig.from_peft_type(**settings | {"task_type": None})
    # With no name, peft asks the Hub nothing about the base.
    config.base_model_name_or_path, config.inference_mode = None, True
    tensors = {mended_key(key, base): x for key, x in read_tensors(adapter.files[0]).items()}
    torch.default_generator.manual_seed(0)  # Fast PiSSA alters the base by a randomised method.
    model = peft.PeftModel(_with_room(base, tensors, settings), config)
    needed = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    # peft itself only warns of a missing weight, and goes on with the base's scores.
    if missing := set(needed) - set(tensors):
        raise InputError(f"{name} lacks the weight {min(missing)}. Is --base its real base?")
    report: Any = peft.set_peft_model_state_dict(model, tensors)
    # Of an end that was resized and trained whole, peft saves a second copy that it never reads.
    if unused := [x for x in report.unexpected_keys if not _SPARE_COPY.search(x)]:
        raise InputError(f"The weight {min(unused)} of {name} has no place in this --base.")
    return model
