"""A SubLoRA training step beside peft's LoRA of the same rank and layers, on the same documents."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from timing import LEADS, arguments, best_seconds
from transformers import AutoModelForCausalLM

from boundlm.core.certificate.question import Question
from boundlm.core.certificate.sharing import SharedWork
from boundlm.corpus.batches import Batch
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.ingest.prepare import open_corpus
from boundlm.predictors.builder import Builder
from boundlm.predictors.devices import pick_device
from boundlm.predictors.network.specs import NetworkSpec
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.predictors.torchrun import TorchProcesses
from boundlm.predictors.writing import given_by
from boundlm.training.checkpoints import TrainingCheckpoint
from boundlm.training.network.loop import Trainer
from boundlm.training.network.tasks import TextTask
from boundlm.training.objective import Objective
from boundlm.training.recipe import load_recipe
from boundlm.training.sampling import TrainingData

BASE = "EleutherAI/pythia-14m"
LAYERS = ["query_key_value", "dense", "dense_h_to_4h", "dense_4h_to_h"]
STEPS = 8
RECIPE = load_recipe("default", ["base"])


def our_trainer(data: TrainingData, device: torch.device, folder: Path, mixed: bool) -> Trainer:
    builder = Builder(given_by(load_tokenizer(BASE), ModelFiles.find(BASE)), device)
    form = RECIPE.parameterisation
    spec = NetworkSpec(start="base", context=1024, stride=512, parameterisation=form)
    below = Objective.on(data.sample(100, purpose=0), data, Question(), builder)
    task = TextTask(below, spec)
    task.fast_bfloat16 &= mixed
    work = SharedWork(TorchProcesses(device), folder)
    checkpoint = TrainingCheckpoint(work, folder / "log", "", 0)
    return Trainer(task, RECIPE.training, checkpoint)


def our_steps(trainer: Trainer) -> None:
    for step in range(STEPS):
        shared = trainer.step(step, progress=0.1, price=1e-5, clock=0)
    shared.tolist()  # Waits for a GPU.


def peft_steps(model: torch.nn.Module, optimiser: torch.optim.Optimizer, trainer: Trainer) -> None:
    data = trainer.task.data
    for step in range(STEPS):
        batch = Batch.read(data.corpus, data.chosen(step, trainer.documents))
        rows = [np.append(batch.end_of_text, x) for x in np.split(batch.tokens, batch.starts[1:])]
        labels = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, rows)), True, -100)
        labels = labels.to(trainer.task.device)
        loss = model(input_ids=labels.clamp(min=0), labels=labels, use_cache=False).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        loss.item()


def main() -> None:
    given = arguments(__doc__, LEADS, repeats=3)
    device, corpus = (
        pick_device(given.device),
        open_corpus(given.data_folder / LEADS, load_tokenizer(BASE)),
    )
    data = TrainingData(corpus, np.arange(len(corpus)), per_token=False, seed=0)
    base = AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.float32).to(device)
    config = LoraConfig(r=RECIPE.parameterisation.rank, lora_alpha=32, target_modules=LAYERS)
    model = get_peft_model(base, config)
    optimiser = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], lr=1e-4)
    with tempfile.TemporaryDirectory() as folder:
        mixed, plain = (our_trainer(data, device, Path(folder), flag) for flag in (True, False))
        exact = our_trainer(data, device, Path(folder), True)
        exact.task.shortlist = None
        contenders = {
            "boundlm": partial(our_steps, mixed),
            "boundlm, full softmax": partial(our_steps, exact),
            "boundlm, float32 only": partial(our_steps, plain),
            "peft, float32": partial(peft_steps, model, optimiser, mixed),
        }
        times = best_seconds(contenders, given.repeats)
    print(f"{BASE}, {mixed.documents} documents a step")
    for name, taken in times.items():
        speed_up = times["peft, float32"] / taken
        print(f"  {name:<24}{taken / STEPS:6.3f} s a step   {speed_up:.1f}x peft")


if __name__ == "__main__":
    main()
