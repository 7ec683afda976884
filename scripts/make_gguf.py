"""Convert a Llama-type transformers model to GGUF, for tests, benchmarks and the tutorial.

    python scripts/make_gguf.py HuggingFaceTB/SmolLM2-135M-Instruct smol-q8.gguf --type Q8_0

It knows one architecture and three kinds of tokenizer. llama.cpp's own converter knows the rest.
"""

import argparse
import json
import logging
import tempfile
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
from transformers import AutoModelForCausalLM, AutoTokenizer


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Any, size: int) -> None:
    definition = json.loads(tokenizer.backend_tokenizer.to_str())
    names = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    kinds = [gguf.TokenType.NORMAL] * len(names) + [gguf.TokenType.UNUSED] * (size - len(names))
    if definition["model"]["byte_fallback"]:
        writer.add_tokenizer_model("llama")
        # SentencePiece merges the pieces with the highest scores first, and lists those first.
        writer.add_token_scores([-float(index) for index in range(size)])
        for byte in range(256):
            kinds[names.index(f"<0x{byte:02X}>")] = gguf.TokenType.BYTE
    else:
        writer.add_tokenizer_model("gpt2")
        splits_digits = "Digits" in json.dumps(definition["pre_tokenizer"])
        writer.add_tokenizer_pre("smollm" if splits_digits else "gpt-2")
        writer.add_token_merges([" ".join(pair) for pair in definition["model"]["merges"]])
    for added in definition["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
    writer.add_token_list(names + [f"[PAD{index}]" for index in range(len(names), size)])
    writer.add_token_types(kinds)
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(tokenizer("")["input_ids"] == [tokenizer.bos_token_id])
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def _interleaved(weight: np.ndarray, heads: int) -> np.ndarray:
    """transformers rotates each head's first half with its second, llama.cpp neighbours."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def write_gguf(model: Any, tokenizer: Any, path: Path, tensors_per_file: int = 0) -> Path:
    """Float32. Returns the first file."""
    config = model.config
    if config.model_type != "llama" or config.rope_parameters["rope_type"] != "default":
        raise SystemExit("Only Llama models with plain rotary positions are converted.")
    writer = gguf.GGUFWriter(path, "llama", split_max_tensors=tensors_per_file)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    _add_tokenizer(writer, tokenizer, config.vocab_size)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, parameter in model.named_parameters():  # A tied head is listed once.
        weight, layer = parameter.detach().float().numpy(), name.split(".")[-2]
        if layer in heads:
            weight = _interleaved(weight, heads[layer])
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]


def quantise(source: Path, path: Path, kind: str) -> Path:
    """By llama.cpp's own quantiser. `kind` is a name that llama-quantize takes, such as Q4_K_M."""
    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL + 1)
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), settings):
        raise SystemExit(f"llama.cpp could not quantise {source} to {kind}.")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hub name or a folder")
    parser.add_argument("out", type=Path)
    parser.add_argument("--type", default="F16", help="F16, Q8_0, Q4_K_M, ...")
    given = parser.parse_args()
    if given.out.exists():
        parser.error(f"{given.out} already exists")
    model = AutoModelForCausalLM.from_pretrained(given.model)
    tokenizer = AutoTokenizer.from_pretrained(given.model)
    with tempfile.TemporaryDirectory() as folder:
        quantise(write_gguf(model, tokenizer, Path(folder, "f32.gguf")), given.out, given.type)


if __name__ == "__main__":
    main()
