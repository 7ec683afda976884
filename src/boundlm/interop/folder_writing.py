"""Writing a network as a transformers folder."""

import copy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from boundlm.predictors.network.model import Network
from boundlm.predictors.pretrained.backbone import Pretrained
from boundlm.predictors.pretrained.library import guarded

_GPT2_LAYERS = {
    "ln_1": ["attention_norm"],
    "attn.c_attn": ["query", "key", "value"],
    "attn.c_proj": ["attended"],
    "ln_2": ["mlp_norm"],
    "mlp.c_fc": ["expand"],
    "mlp.c_proj": ["contract"],
}


def _as_gpt2(rung: Network, weights: dict[str, Tensor]) -> tuple[Any, dict[str, Tensor]]:
    """A from-scratch network in transformers' GPT-2, whose biases it leaves at zero."""
    from transformers import GPT2Config

    shape = rung.spec.architecture
    assert shape is not None
    config = GPT2Config(
        vocab_size=rung.vocabulary,
        n_positions=rung.spec.context,
        n_embd=shape.width,
        n_layer=shape.layers,
        n_head=shape.heads,
        activation_function="gelu",
        # GPT-2's own ids may lie outside this vocabulary, which transformers would warn of.
        **dict.fromkeys(("bos_token_id", "eos_token_id")),
        **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0),
    )
    layers = {"ln_f": weights["norm.weight"]}
    for index in range(shape.layers):
        for theirs, ours in _GPT2_LAYERS.items():
            joined = torch.cat([weights[f"blocks.{index}.{name}.weight"] for name in ours])
            layers[f"h.{index}.{theirs}"] = joined.t()
    return config, {
        "transformer.wte.weight": weights["tokens.weight"],
        "transformer.wpe.weight": weights["positions.weight"],
        **{f"transformer.{name}.weight": weight for name, weight in layers.items()},
        **{f"transformer.{name}.bias": torch.zeros(x.shape[-1]) for name, x in layers.items()},
        "lm_head.weight": weights["head.weight"],
    }


def write_folder(rung: Network, end_of_text: int, folder: Path) -> None:
    from transformers import AutoModelForCausalLM

    backbone = rung.backbone
    weights = {site.name: rung.weight(site).detach() for site in backbone.sites}
    # A head with a change of its own no longer equals the embedding, and is saved apart from it.
    tied = backbone.tied_to is not None and torch.equal(
        weights[backbone.head.name], weights[backbone.tied_to.name]
    )
    if isinstance(backbone, Pretrained):
        config = copy.deepcopy(backbone.model.config)
        weights = {**backbone.model.state_dict(), **weights}
    else:
        config, weights = _as_gpt2(rung, weights)
    config.tie_word_embeddings, config.name_or_path = tied, ""
    if rung.spec.start in ("scratch", "checkpoint"):
        config.bos_token_id = config.eos_token_id = end_of_text
    with guarded("Cannot write the model"):
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        model.load_state_dict({key: x.contiguous() for key, x in weights.items()}, assign=True)
        if tied:
            model.get_output_embeddings().weight = model.get_input_embeddings().weight
        model.save_pretrained(folder)
