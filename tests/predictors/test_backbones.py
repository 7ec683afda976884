"""A pretrained model, run by boundlm, is the function that transformers computes."""

import json

import pytest
import torch
from tiny_bases import PLAIN_FAMILIES, RESCALING_FAMILIES, VOCABULARY, tiny_base, tiny_model

import boundlm
from boundlm.predictors.network.backbone import dense
from boundlm.predictors.network.layout import Layout
from boundlm.predictors.network.specs import ROLES, Parameterisation
from boundlm.predictors.pretrained.backbone import Pretrained, load_pretrained
from boundlm.predictors.pretrained.families import ENFORCED
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.training.network.adapted import Adapted

FAMILIES = PLAIN_FAMILIES + RESCALING_FAMILIES
IDS = torch.arange(24).view(2, 12)


@pytest.mark.parametrize("family", ENFORCED)
def test_log_probabilities_are_the_models_own(family, base, random_file, disagreement):
    assert disagreement(random_file(base(family), {}), tiny_model(family)) < 1e-5


SLIDING = {"sliding_window": 4, "layer_types": ["full_attention", "sliding_attention"]}


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gemma2", {"attn_logit_softcapping": 0.05, "query_pre_attn_scalar": 2, **SLIDING}),
        ("gemma3_text", {"attn_logit_softcapping": 0.05, "final_logit_softcapping": 1.0}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "scale_attn_weights": False}),
        ("gpt2", {"reorder_and_upcast_attn": True}),
        ("granite", {"attention_multiplier": 3.0, "residual_multiplier": 2.0}),
        ("llama", SLIDING),
        ("phi3", SLIDING),
        *[(x, {**SLIDING, "use_sliding_window": True}) for x in ("qwen2", "qwen3", "smollm3")],
    ],
)
def test_settings_of_attention_are_followed(family, settings, tmp_path, random_file, disagreement):
    model = tiny_model(family, **settings)
    model.set_attn_implementation("eager")
    assert disagreement(random_file(tiny_base(tmp_path, family, **settings), {}), model) < 1e-5


@pytest.mark.parametrize(
    ("family", "settings", "cause"),
    [
        ("cohere", {"attribute_map": {"model_type": "x"}, "x": "llama"}, "attribute_map"),
        ("llama", {"__dict__": {"model_type": "granite"}}, "__dict__"),
        ("llama", {"text_config": {"quantization_config": {}}}, "quantization_config"),
        ("llama", {"is_causal": False}, "look ahead"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "look ahead"),
        ("smollm3", SLIDING, "use_sliding_window"),
    ],
)
def test_settings_that_would_make_it_another_model_are_refused(family, settings, cause, tmp_path):
    path = tiny_base(tmp_path, family) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    with pytest.raises(boundlm.InputError, match=cause):
        load_pretrained(ModelFiles.find(str(tmp_path)))


@pytest.mark.parametrize("family", FAMILIES)
def test_slow_path_is_taken_only_where_logits_are_rescaled(family, base):
    backbone = load_pretrained(ModelFiles.find(str(base(family))))
    assert backbone.plain_head == (family in PLAIN_FAMILIES)


def test_a_padded_head_gets_no_probability(base, random_file, disagreement):
    model = tiny_model("gpt_neox")
    assert model(IDS).logits.softmax(2)[..., VOCABULARY:].sum(2).min() > 0.01
    with torch.no_grad():
        model.get_output_embeddings().weight[VOCABULARY:] *= 10
    assert disagreement(random_file(base("gpt_neox"), {}), model) < 1e-5


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "llama"])
def test_dropout_is_off(family):
    model = tiny_model(family).train()
    assert not torch.equal(model(IDS).logits, model(IDS).logits)
    backbone = Pretrained(model)
    assert torch.equal(backbone(IDS), backbone(IDS))


@pytest.mark.parametrize("family", FAMILIES)
def test_low_rank_hooks_equal_merged_weights(family, base):
    backbone = load_pretrained(ModelFiles.find(str(base(family))))
    layout = Layout(backbone, Parameterisation(structure="lora", rank=2, roles=ROLES), seed=0)
    draw = torch.Generator().manual_seed(0)
    changes = layout.changes([0.02 * torch.randn(n, generator=draw) for n in layout.sizes])
    before = backbone(IDS)
    whole = {site: dense(change) for site, change in changes.items()}
    hooked, merged = (Adapted(backbone, x).features(IDS) for x in (changes, whole))
    assert torch.allclose(hooked, merged, atol=1e-4)
    assert (merged - before).abs().max() > 0.05
    assert torch.equal(backbone(IDS), before)


def test_a_real_download_scores_as_in_transformers(random_file, disagreement):
    from transformers import AutoModelForCausalLM

    name = "EleutherAI/pythia-14m"
    try:
        files = ModelFiles.find(name)
    except boundlm.InputError as error:
        pytest.skip(str(error))
    path = random_file(name, {})
    model = AutoModelForCausalLM.from_pretrained(files.folder, dtype=torch.float32)
    assert disagreement(path, model) < 5e-2  # Its attention scores are large, and round coarsely.
    loaded = boundlm.load(path)
    english = loaded.bits_per_token("The results of this study show that the method works well.")
    assert english < loaded.bits_per_token("well of show The that works study this method the.") - 2
