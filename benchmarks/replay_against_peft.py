"""A replayed adapter beside one that plain peft trains with the same rank, steps and documents.

python benchmarks/replay_against_peft.py RUN CORPUS FRESH

RUN is the folder of `boundlm run CORPUS --base NAME`, on plain text. Both adapters are scored by
plain transformers on FRESH, a .jsonl file of other documents with a `text` column.
"""

import json
import math
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, get_linear_schedule_with_warmup

import boundlm
from boundlm.corpus.tokenizer import Tokenizer, load_tokenizer
from boundlm.ingest.copies import are_originals
from boundlm.ingest.prepare import open_corpus
from boundlm.legacy.model_files import read_model
from boundlm.predictors.replay.batches import batches
from boundlm.predictors.replay.file import ReplayRecipe


def trained_by_peft(base: Any, recipe: ReplayRecipe, examples: Iterator[Any]) -> Any:
    """In float32, with the whole softmax, AdamW at 0.001 and the usual schedule and clipping."""
    torch.manual_seed(0)
    config = peft.LoraConfig(r=recipe.rank, lora_alpha=2 * recipe.rank, target_modules="all-linear")
    model = peft.get_peft_model(base, config)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, 1e-3, weight_decay=0)
    schedule = get_linear_schedule_with_warmup(optimiser, recipe.steps // 20, recipe.steps)
    for batch in islice(examples, recipe.steps):
        labels = pad_sequence([torch.tensor(example.ids) for example in batch], True, -100)
        model(input_ids=labels.clamp(min=0), labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    return model


@torch.no_grad()
def mean_loss(model: Any, tokenizer: Tokenizer, texts: list[str]) -> float:
    ends = list(tokenizer.opening), [tokenizer.end_of_text]
    documents = (torch.tensor([[*ends[0], *tokenizer.encode(text), *ends[1]]]) for text in texts)
    losses = [model.eval()(input_ids=ids, labels=ids).loss.item() for ids in documents]
    return np.minimum(np.array(losses) / math.log(2), math.log2(tokenizer.size)).mean()


def main(run: Path, source: Path, fresh: Path) -> None:
    file = read_model(run / "model.blm")
    certificate = boundlm.Certificate.read(run / "certificate.json")
    tokenizer = load_tokenizer(file.given.tokenizer)
    texts = [json.loads(line)["text"] for line in fresh.read_text().splitlines()]

    def base() -> Any:
        return AutoModelForCausalLM.from_pretrained(file.given.base, dtype=torch.float32)

    before = mean_loss(base(), tokenizer, texts)
    with tempfile.TemporaryDirectory() as folder:
        boundlm.export(run, folder)
        ours = before - mean_loss(peft.PeftModel.from_pretrained(base(), folder), tokenizer, texts)
    print(f"proved {certificate.improvement.bound:.3f}; the export gains {ours:.3f}", flush=True)
    corpus = open_corpus(source, tokenizer)
    training, _ = file.recipe.split(corpus, are_originals(corpus, tokenizer))
    context = certificate.model.windows.context
    examples = batches(corpus, training, file.recipe, tokenizer.opening, context)
    plain = before - mean_loss(trained_by_peft(base(), file.recipe, examples), tokenizer, texts)
    print(f"plain peft gains {plain:.3f}; the export has {ours / plain:.0%} of that")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
