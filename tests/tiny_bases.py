"""Tiny transformers models with seeded random weights, saved with a tokenizer of 64 words."""

import random
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = [f"w{index}" for index in range(63)]
END_OF_TEXT = len(WORDS)
VOCABULARY = len(WORDS) + 1
CONTEXT = 32

_SHAPE = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": CONTEXT,
}
_GROUPED = {**_SHAPE, "num_key_value_heads": 1}
_LAYER_TYPES = ["sliding_attention", "full_attention"]
_SETTINGS = {
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": CONTEXT},
    "gpt_neox": {**_SHAPE, "vocab_size": VOCABULARY + 8, "hidden_dropout": 0.1},
    "llama": {**_GROUPED, "attention_dropout": 0.1},
    "mistral": {**_GROUPED, "sliding_window": 8},
    "qwen2": {**_GROUPED, "vocab_size": VOCABULARY + 8, "tie_word_embeddings": True},
    "qwen3": {**_GROUPED, "head_dim": 8},
    "granite": {**_GROUPED, "logits_scaling": 4.0},
    "gemma2": {**_GROUPED, "head_dim": 8, "final_logit_softcapping": 2.0},
    "gemma": {**_GROUPED, "head_dim": 8},
    "gemma3_text": {**_GROUPED, "head_dim": 8, "sliding_window": 8, "layer_types": _LAYER_TYPES},
    "olmo2": _GROUPED,
    "opt": {**_SHAPE, "ffn_dim": 32, "word_embed_proj_dim": 8},
    "phi": _GROUPED,
    "phi3": {**_GROUPED, "sliding_window": 8, "original_max_position_embeddings": CONTEXT},
    "smollm3": {**_GROUPED, "no_rope_layer_interval": 2},
    "openai-gpt": {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": CONTEXT},
    "mamba": {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4},
    "mixtral": {**_GROUPED, "num_local_experts": 4},
    "cohere": _GROUPED,
    "bert": _SHAPE,
}
PLAIN_FAMILIES = ("gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3")
RESCALING_FAMILIES = ("granite", "gemma2")
"""Their logits are more than the product of the features and the head."""
UNENFORCED_FAMILIES = ("openai-gpt", "mamba", "mixtral", "cohere")


def tiny_model(family="gpt2", seed=0, **settings):
    """GPT-2, Qwen2 and Gemma 2 have tied heads; GPT-NeoX and Qwen2 have padded ones."""
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM

    ids = {"bos_token_id": END_OF_TEXT, "eos_token_id": END_OF_TEXT, "pad_token_id": None}
    values = {"vocab_size": VOCABULARY, **ids, **_SETTINGS.get(family, {}), **settings}
    factory = AutoModelForMaskedLM if family == "bert" else AutoModelForCausalLM
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        model = factory.from_config(AutoConfig.for_model(family, **values))
        # Default weights give almost uniform logits and zero biases, which would hide mistakes.
        for weight in model.parameters():
            weight += 0.15 * torch.randn_like(weight)
    return model.eval()


def save_with_tokenizer(model, folder):
    from boundlm.predictors.pretrained.library import guarded

    with guarded("Cannot save the model"):
        model.save_pretrained(folder)
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token=WORDS[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(Path(folder, "tokenizer.json")))
    return Path(folder)


def tiny_base(folder, family="gpt2", seed=0, **settings):
    """Save a tiny model in `folder`, which `--base` then accepts."""
    return save_with_tokenizer(tiny_model(family, seed, **settings), folder)


def word_documents(count, seed=0, words=WORDS[:8]):
    """Documents of 12 to 24 words from a few of the tokenizer's, so there is much to learn."""
    draw = random.Random(seed)
    return [" ".join(draw.choices(words, k=draw.randint(12, 24))) for _ in range(count)]
