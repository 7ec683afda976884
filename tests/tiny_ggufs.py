"""Tiny Llama models with seeded random weights, each as a transformers folder and a GGUF file."""

import json
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from make_gguf import write_gguf
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from boundlm.corpus.batches import Batch
from boundlm.corpus.passages import passages_of

TEXTS = [
    "One, two, three, four zebras were seen at the river , and then they left.",
    "The tug took coal to the mill.\n\nIt came back empty.",
    "Café 中文 🙂 naïve",
    "x",
]
TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}{{ turn.role }}:\n{{ turn.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}assistant:\n{% endif %}"
)


class Tiny(NamedTuple):
    model: Any
    tokenizer: Any
    folder: Path
    gguf: Path
    keeper: TemporaryDirectory

    def log2_probs(self, ids):
        """By plain transformers: every id's, after each of `ids` but the last."""
        with torch.no_grad():
            logits = self.model(torch.tensor([list(ids)])).logits[0, :-1]
        return logits.double().log_softmax(-1).numpy() / np.log(2)

    def true_log2_probs(self, ids):
        return self.log2_probs(ids)[np.arange(len(ids) - 1), ids[1:]]


def _tokenizer(kind):
    from transformers import GPT2Tokenizer, LlamaTokenizer

    learner, first = Tokenizer(models.BPE()), ["<unk>", "<s>", "</s>"]
    if kind == "pieces":
        learner.pre_tokenizer, alphabet = pre_tokenizers.Metaspace(), []
        first += [f"<0x{byte:02X}>" for byte in range(256)]
    else:
        learner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=first, initial_alphabet=alphabet, show_progress=False
    )
    lines = [TEXTS[0], *TEXTS[1].split("\n")]
    learner.train_from_iterator(lines if kind == "pieces" else [*lines, "\n\n"], trainer)
    learned = json.loads(learner.to_str())["model"]
    return (LlamaTokenizer if kind == "pieces" else GPT2Tokenizer)(
        vocab=learned["vocab"],
        merges=list(map(tuple, learned["merges"])),
        unk_token="<unk>",
        bos_token="<s>",
        eos_token="</s>",
        add_bos_token=kind == "pieces",
        chat_template=TEMPLATE,
    )


@cache
def tiny_llama(kind):
    """ "pieces" is SentencePiece with an opening token, and "bytes" byte-level BPE without one."""
    from transformers import LlamaConfig, LlamaForCausalLM

    tokenizer, keeper = _tokenizer(kind), TemporaryDirectory()
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.15, **shape, **heads)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = LlamaForCausalLM(config).eval()
    folder = Path(keeper.name, kind)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    gguf = write_gguf(model, tokenizer, folder.with_suffix(".gguf"))
    return Tiny(model, tokenizer, folder, gguf, keeper)


def passages(engine, texts):
    tokenizer = engine.tokenizer
    batch = Batch.of(list(map(tokenizer.encode, texts)), tokenizer.end_of_text)
    return passages_of(batch, tokenizer.opening, engine.context, engine.context, engine.scores_end)
