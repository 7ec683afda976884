"""A model in memory is scored as it would be once saved, and is left as it was found."""

import peft
import pytest
import torch
from engine_checks import gap_bits, some_passages
from tiny_bases import save_with_tokenizer, tiny_model, word_documents
from transformers import PreTrainedTokenizerFast

import boundlm
from boundlm.engines.loading import open_engine


def opened(model, **options):
    return open_engine(model, device="cpu", **options)


def state(model):
    layers = [(x.training, len(x._forward_pre_hooks), *vars(x)) for x in model.modules()]
    weights = [(x.requires_grad, x.dtype, x.data_ptr(), x.tolist()) for x in model.parameters()]
    return layers, weights, model.config.to_dict(), torch.get_rng_state().tolist()


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "mixtral"])
def test_a_live_model_has_the_hash_and_the_scores_of_its_folder(family, base):
    live, saved = opened(tiny_model(family).train(), tokenizer=base(family)), opened(base(family))
    assert live.pins["sha256"] == saved.pins["sha256"] and gap_bits(live, saved.model) < 1e-4
    other = opened(tiny_model(family, seed=1), tokenizer=base(family))
    assert other.pins["sha256"] != live.pins["sha256"]


@pytest.mark.parametrize("has_adapter", [False, True])
def test_a_model_in_training_is_left_as_it_was(has_adapter, base):
    model = tiny_model("llama")
    if has_adapter:
        model = peft.get_peft_model(model, peft.LoraConfig(r=2, modules_to_save=["norm"]))
    model.train().get_input_embeddings().eval()
    before, engine = state(model), opened(model, tokenizer=base("llama"))
    for each in filter(None, (engine, engine.base)):
        each.predict(some_passages(), True)
        next(each.distributions(some_passages()))
    assert state(model) == before


def test_mixed_precision_that_training_left_behind_is_not_used(base):
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState

    model = Accelerator(cpu=True, mixed_precision="bf16").prepare(tiny_model("llama"))
    AcceleratorState._reset_state(reset_partial_state=True)
    engine = opened(model, tokenizer=base("llama"))
    assert gap_bits(engine, tiny_model("llama")) < 1e-4 < gap_bits(engine, model.eval())


def test_an_adapter_is_tied_to_its_published_base_only_if_that_is_the_one_inside(base, tmp_path):
    folder = save_with_tokenizer(tiny_model("llama").bfloat16(), tmp_path / "published")
    config = peft.LoraConfig(r=2, init_lora_weights=False)
    model = peft.get_peft_model(opened(folder).model, config)
    model.save_pretrained(tmp_path / "adapter")
    saved = opened(tmp_path / "adapter").pins["sha256"]
    assert opened(model, tokenizer=folder, base=folder).pins["sha256"] == saved
    model.get_input_embeddings().weight[0] += 1
    assert opened(model, tokenizer=folder, base=folder).pins["sha256"] != saved


def test_what_a_live_model_needs(base):
    with pytest.raises(boundlm.InputError, match="tokenizer="):
        opened(tiny_model("llama"))
    with pytest.raises(boundlm.InputError, match="in float32, not in bfloat16"):
        opened(tiny_model("llama"), tokenizer=base("llama"), dtype="bfloat16")


def test_its_certificate_verifies_against_its_saved_folder(base, tmp_path):
    file = str(base("llama") / "tokenizer.json")
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=file, eos_token="<|endoftext|>")
    model, documents = tiny_model("llama"), word_documents(20)
    certificate = boundlm.evaluate(model, documents, tmp_path / "run", tokenizer=tokenizer)
    for each in model, tokenizer:
        each.save_pretrained(tmp_path / "saved")
    assert certificate.model.name == "local:LlamaForCausalLM"
    boundlm.verify(tmp_path / "run", documents, model=tmp_path / "saved")
    tiny_model("llama", seed=1).save_pretrained(tmp_path / "saved")
    with pytest.raises(boundlm.VerificationError, match="not the weights"):
        boundlm.verify(tmp_path / "run", documents, model=tmp_path / "saved")
