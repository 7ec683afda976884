"""The transformers engine gives the numbers of the model's own forward pass."""

import numpy as np
import pytest
import torch
from engine_checks import gap_bits, plain_log_probs, scored_ids, some_passages
from huggingface_hub import errors, hf_hub_download
from tiny_bases import END_OF_TEXT, VOCABULARY, save_with_tokenizer, tiny_base, tiny_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from boundlm import InputError
from boundlm.corpus.passages import Passage
from boundlm.engines.loading import open_engine
from boundlm.engines.transformers import engine as engine_module

KNOWN = "gpt2 gpt_neox llama mistral qwen2 qwen3 granite gemma gemma2 gemma3_text olmo2 opt phi"
KNOWN += " phi3 smollm3 openai-gpt mamba mixtral cohere"
SHAPE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
GROUPED = {**SHAPE, "intermediate_size": 32, "num_key_value_heads": 1, "head_dim": 8}
EXPERTS = {**GROUPED, "num_experts_per_tok": 2}
FURTHER = {
    "bloom": SHAPE,
    "falcon": SHAPE,
    "gptj": {**SHAPE, "rotary_dim": 4},
    "mpt": SHAPE,
    "qwen3_moe": {**EXPERTS, "num_experts": 4, "moe_intermediate_size": 16},
    "gpt_oss": {**EXPERTS, "num_local_experts": 4, "sliding_window": 8},
    "mamba2": {**SHAPE, "num_heads": 4, "head_dim": 8, "n_groups": 1, "chunk_size": 8},
    "jamba": {**EXPERTS, "num_experts": 4, "attn_layer_period": 2, "attn_layer_offset": 1},
    "rwkv": {**SHAPE, "rescale_every": 1},
    "recurrent_gemma": {**GROUPED, "num_hidden_layers": 3, "lru_width": 16},
}


def opened(folder, **options):
    return open_engine(folder, device="cpu", **options)


@pytest.mark.parametrize("family", [*KNOWN.split(), *FURTHER])
def test_every_architecture_scores_as_in_transformers(family, tmp_path):
    model, passages = tiny_model(family, **FURTHER.get(family, {})), some_passages()
    engine = opened(save_with_tokenizer(model, tmp_path))
    rows, ids = plain_log_probs(model, passages), scored_ids(passages)
    found, order = engine.predict(passages, True), np.argsort(-rows, kind="stable")
    np.testing.assert_allclose(found.log2_probs * np.log(2), rows[range(len(ids)), ids], atol=1e-4)
    np.testing.assert_array_equal(found.ranks, (order == ids[:, None]).argmax(1))
    np.testing.assert_array_equal(found.likeliest, order[:, 0])
    np.testing.assert_allclose(np.vstack([*engine.distributions(passages)]), rows, atol=1e-4)
    assert engine.is_batched


@pytest.mark.parametrize("family", ["phi", "gemma2"])
def test_a_large_vocabulary_is_scored_in_blocks_and_ties_go_to_the_lower_id(
    family, tmp_path, monkeypatch
):
    """The head has 5,000 rows more than the tokenizer has tokens, and every row has a double."""
    model = tiny_model(family, vocab_size=5064)
    with torch.no_grad():
        for weight in model.lm_head.parameters():
            weight[2532:] = weight[:2532]
    monkeypatch.setitem(engine_module._BLOCK_LOGITS, "cpu", 20 * 5064)
    engine, passages = opened(save_with_tokenizer(model, tmp_path)), some_passages([30] * 40, 5064)
    found, ids = engine.predict(passages, True), scored_ids(passages)
    blocks = list(engine.distributions(passages))
    assert max(map(len, blocks)) == 20 and gap_bits(engine, model, passages) < 1e-4
    ranks = (np.argsort(-np.vstack(blocks), kind="stable") == ids[:, None]).argmax(1)
    is_exact = ranks < 100
    np.testing.assert_array_equal(found.ranks.clip(max=100), ranks.clip(max=100))
    np.testing.assert_array_equal(found.ranks[is_exact] % 2, ids[is_exact] >= 2532)
    assert is_exact.sum() > 5 and found.likeliest.max() < 2532


def test_several_cores_give_the_scores_of_one(base):
    engine, passages = opened(base("llama")), some_passages(range(2, 33)) * 5
    alone = engine.predict(passages, False).log2_probs
    torch.set_num_threads(2)
    try:
        np.testing.assert_array_equal(engine.predict(passages, False).log2_probs, alone)
    finally:
        torch.set_num_threads(1)


def test_a_model_that_mixes_a_batch_reads_each_passage_alone(base):
    model = tiny_model("llama")
    model.model.norm.register_forward_hook(lambda _, __, x: x + x.mean(0))
    engine = opened(model, tokenizer=base("llama"))
    assert not engine.is_batched and gap_bits(engine, model) < 1e-4


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_model_that_looks_ahead_is_refused(dtype, tmp_path):
    model = tiny_model("llama", is_causal=False, initializer_range=0.5)
    with pytest.raises(InputError, match="not a causal"):
        opened(save_with_tokenizer(model, tmp_path), dtype=dtype)


def test_no_shortcut_skips_what_was_added_to_the_head(base):
    before, after = tiny_model("llama"), tiny_model("llama")
    before.lm_head.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0])
    after.lm_head.register_forward_hook(lambda _, __, logits: 2 * logits)
    for model in before, after:
        assert gap_bits(opened(model, tokenizer=base("llama")), model) < 1e-4


def test_a_model_that_keeps_state_is_not_shared_between_threads(base, tmp_path):
    tiny_base(tmp_path, "recurrent_gemma", **FURTHER["recurrent_gemma"])
    assert opened(base("llama")).is_concurrent and not opened(tmp_path).is_concurrent


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision(dtype, tmp_path):
    save_with_tokenizer(tiny_model("llama").to(getattr(torch, dtype)), tmp_path)
    own, model = opened(tmp_path, dtype="auto"), AutoModelForCausalLM.from_pretrained(tmp_path)
    widened, asked = opened(tmp_path), opened(tmp_path, dtype=dtype)
    assert [x.pins["dtype"] for x in (own, widened, asked)] == [dtype, "float32", dtype]
    assert own.model.get_memory_footprint() < 1.3 * (tmp_path / "model.safetensors").stat().st_size
    assert gap_bits(own, model) < 0.002 and gap_bits(widened, model.float()) < 1e-4


def test_a_model_that_does_not_fit_in_float32_keeps_its_own_dtype(tmp_path, monkeypatch):
    save_with_tokenizer(tiny_model("llama").bfloat16(), tmp_path)
    monkeypatch.setattr("accelerate.utils.get_max_memory", lambda: {"cpu": 20_000})
    assert opened(tmp_path).pins["dtype"] == "bfloat16"


def test_an_id_that_the_model_lacks_is_refused_only_where_it_is_read(tmp_path):
    settings = {"vocab_size": VOCABULARY - 1, "bos_token_id": 0, "eos_token_id": 0}
    engine = opened(tiny_base(tmp_path, "llama", **settings))
    assert gap_bits(engine, tiny_model("llama", **settings)) < 1e-4
    with pytest.raises(InputError, match="gives the id 63"):
        engine.predict([Passage(np.array([0, END_OF_TEXT]), np.array([False, True]))], False)


def test_longrope_is_read_only_as_far_as_its_length_does_not_show(base, tmp_path):
    rotary = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [3.0] * 4}
    tiny_base(tmp_path, "phi3", rope_parameters=rotary, max_position_embeddings=128)
    assert [opened(x).context for x in (tmp_path, base("mamba"))] == [32, 2048]


def test_a_real_model_scores_as_in_transformers():
    name = "EleutherAI/pythia-14m"
    try:
        hf_hub_download(name, "config.json")
    except errors.LocalEntryNotFoundError:
        pytest.skip("needs the network")
    texts = ["The results of this study show that the method works well.", "well of show The that"]
    rows = [np.array([0, *ids]) for ids in AutoTokenizer.from_pretrained(name)(texts).input_ids]
    passages = [Passage(ids, np.arange(len(ids)) > 0) for ids in rows]
    engine, model = opened(name), AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    ids, cut = scored_ids(passages), [len(rows[0]) - 1]
    expected = plain_log_probs(model, passages)[range(len(ids)), ids] / np.log(2)
    found = engine.predict(passages, False).log2_probs
    assert max(abs(x.mean()) for x in np.split(found - expected, cut)) < 0.002
    english, shuffled = (-x.mean() for x in np.split(found, cut))
    assert english < shuffled - 3 and len(engine.pins["revision"]) == 40
