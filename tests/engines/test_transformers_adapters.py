"""An adapter scores as in peft, and its base as if there had been no adapter."""

import peft
import pytest
import torch
from engine_checks import edit_settings, edit_weights, gap_bits, some_passages
from tiny_bases import VOCABULARY, tiny_model

from boundlm import InputError
from boundlm.engines.loading import open_engine

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
ENDS = ["embed_tokens", "lm_head"]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def opened(model, **options):
    return open_engine(model, device="cpu", **options)


def lora(**settings):
    return peft.LoraConfig(**{"r": 2, "target_modules": ["q_proj", "up_proj"], **settings})


def trained(model, config, folder, **options):
    torch.manual_seed(0)
    model = peft.get_peft_model(model, config).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += weight.requires_grad * 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder, **{"save_embedding_layers": False, **options})
    return model


ADAPTERS = {
    "lora": lora(use_rslora=True, task_type="CAUSAL_LM"),
    "dora": lora(use_dora=True),
    "pissa": lora(init_lora_weights="pissa"),
    "biases": lora(bias="all"),
    "tied head": lora(target_modules=["lm_head"]),
    "whole head": lora(modules_to_save=["lm_head"]),
    "whole layer": lora(modules_to_save=["layers.1"]),
    "tokens": lora(trainable_token_indices=[2, 3]),
    "ia3": peft.IA3Config(
        target_modules=["k_proj", "down_proj"], feedforward_modules=["down_proj"]
    ),
    "loha": peft.LoHaConfig(r=2, target_modules=["v_proj"]),
}


@pytest.mark.parametrize("kind", ADAPTERS)
def test_an_adapter_scores_as_in_peft_saved_or_live(kind, base, tmp_path):
    folder = base("qwen2")
    theirs = trained(tiny_model("qwen2"), ADAPTERS[kind], tmp_path)
    edit_settings(tmp_path / CONFIG, base_model_name_or_path=str(folder))
    engine, live = opened(tmp_path), opened(theirs, tokenizer=folder)
    assert max(gap_bits(engine, theirs), gap_bits(live, theirs)) < 1e-4
    assert gap_bits(engine.base, tiny_model("qwen2")) < 1e-4 < gap_bits(engine.base, theirs) / 100
    assert engine.base.pins == opened(folder).pins
    assert engine.pins["made_for"] == engine.base.pins["name"] == f"local:{folder.name}"
    if kind in ("pissa", "biases"):
        assert live.base is None
        return
    own = {x.data_ptr() for x in engine.model.parameters()}
    assert all(x.data_ptr() in own for x in engine.base.model.model.layers[0].parameters())
    assert gap_bits(live.base, tiny_model("qwen2")) < 1e-4
    assert live.base.pins["sha256"] == engine.base.pins["sha256"]
    assert live.pins["sha256"] == engine.pins["sha256"] != engine.base.pins["sha256"]


@pytest.mark.parametrize(
    ("rows", "settings", "saves_ends"),
    [
        (VOCABULARY + 2, {}, True),
        (VOCABULARY + 2, {"modules_to_save": ENDS}, True),
        (VOCABULARY + 1, {"trainable_token_indices": {x: [VOCABULARY] for x in ENDS}}, False),
        (VOCABULARY - 1, {}, True),
    ],
)
def test_an_adapter_with_a_vocabulary_of_its_own(rows, settings, saves_ends, base, tmp_path):
    whole = tiny_model("llama")
    whole.resize_token_embeddings(rows, mean_resizing=False)
    theirs = trained(whole, lora(**settings), tmp_path, save_embedding_layers=saves_ends)
    engine = opened(tmp_path, base=base("llama"))
    assert gap_bits(engine, theirs, some_passages([30] * 9, rows)) < 1e-4
    assert gap_bits(engine.base, tiny_model("llama")) < 1e-4


def test_a_new_token_without_a_weight_is_refused(base, tmp_path):
    whole = tiny_model("llama")
    whole.resize_token_embeddings(VOCABULARY + 2, mean_resizing=False)
    trained(whole, lora(), tmp_path, save_embedding_layers=True)
    edit_weights(tmp_path / WEIGHTS, lambda x: {key: x[key] for key in x if "lm_head" not in key})
    with pytest.raises(InputError, match="a new token has none"):
        opened(tmp_path, base=base("llama")).predict(some_passages(), False)


def test_an_adapter_that_repeats_layers(base, tmp_path):
    theirs = trained(tiny_model("llama"), lora(layer_replication=[(0, 2), (1, 2)]), tmp_path)
    engine = opened(tmp_path, base=base("llama"))
    assert max(gap_bits(engine, theirs), gap_bits(engine.base, tiny_model("llama"))) < 1e-4


def test_an_adapter_trained_without_the_head(base, tmp_path):
    whole = tiny_model("llama")
    trained(whole.model, lora(alpha_pattern={r"^layers\.1\..*q_proj": 1}), tmp_path)
    assert gap_bits(opened(tmp_path, base=base("llama")), whole) < 1e-4


def test_a_given_base_replaces_the_named_one_and_changes_the_hash(base, tmp_path):
    trained(tiny_model("llama"), lora(), tmp_path)
    edit_settings(tmp_path / CONFIG, base_model_name_or_path=str(tmp_path / "private" / "gone"))
    with pytest.raises(InputError, match="--base names another"):
        opened(tmp_path)
    first, second = (opened(tmp_path, base=base(x)).pins for x in ("llama", "mistral"))
    assert first["made_for"] == "local:gone" and first["sha256"] != second["sha256"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda x: dict(list(x.items())[1:]), "lacks the weight"),
        (lambda x: {**x, "more.lora_A.weight": torch.ones(2, 2)}, "has no place"),
        (lambda x: {key: torch.zeros(0) for key in x}, "Sharded training"),
        (lambda x: {key: torch.ones(3, 3) for key in x}, "size mismatch"),
    ],
)
def test_an_adapter_whose_weights_do_not_all_load_is_refused(edit, message, base, tmp_path):
    trained(tiny_model("llama"), lora(), tmp_path)
    edit_weights(tmp_path / WEIGHTS, edit)
    with pytest.raises(InputError, match=message):
        opened(tmp_path, base=base("llama"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task_type": "SEQ_CLS"}, "for SEQ_CLS"),
        ({"alora_invocation_tokens": [3]}, "looks ahead"),
        ({"peft_type": "PROMPT_TUNING", "num_virtual_tokens": 2}, "learned prompt"),
        ({"megatron_config": {"layers": 1}}, "from elsewhere"),
    ],
)
def test_other_adapters_are_refused(settings, message, base, tmp_path):
    trained(tiny_model("llama"), lora(), tmp_path)
    edit_settings(tmp_path / CONFIG, **settings)
    with pytest.raises(InputError, match=message):
        opened(tmp_path, base=base("llama"))
