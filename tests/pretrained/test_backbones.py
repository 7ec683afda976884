"""A pretrained model, run by boundlm, is the function that transformers computes."""

import pytest
import torch
from tiny_bases import PLAIN_FAMILIES, RESCALING_FAMILIES, VOCABULARY, tiny_model

import boundlm
from boundlm.models.backbone import Adapted
from boundlm.models.families import ENFORCED
from boundlm.models.hub import ModelFiles
from boundlm.models.layout import Layout
from boundlm.models.pretrained import Pretrained, load_pretrained
from boundlm.models.specs import ROLES, Parameterisation

FAMILIES = PLAIN_FAMILIES + RESCALING_FAMILIES
IDS = torch.arange(24).view(2, 12)


@pytest.mark.parametrize("family", ENFORCED)
def test_log_probabilities_are_the_models_own(family, base, random_file, disagreement):
    assert disagreement(random_file(base(family), {}), tiny_model(family)) < 1e-5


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
    hooked, merged = (Adapted(backbone, changes, merge).features(IDS) for merge in (False, True))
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
