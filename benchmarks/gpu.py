"""GPT-2 124M with seeded weights: training and scoring beside plain torch, offline.

Exits with 1 unless the certificates that the device makes verify on the CPU.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from scoring import base_alone, ours, padded
from timing import best_seconds
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel

import boundlm
from boundlm.core.certificate.question import Question
from boundlm.core.certificate.sharing import SharedWork
from boundlm.corpus.batches import Batch
from boundlm.corpus.store import Corpus
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.ingest.prepare import open_corpus
from boundlm.predictors.builder import Builder
from boundlm.predictors.devices import exact_float32, pick_device, product
from boundlm.predictors.network.layout import factor_count
from boundlm.predictors.network.specs import base_spec
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.predictors.writing import given_by
from boundlm.support.processes import Processes
from boundlm.training.checkpoints import TrainingCheckpoint
from boundlm.training.network.loop import Trainer
from boundlm.training.network.tasks import TextTask
from boundlm.training.objective import Objective
from boundlm.training.recipe import load_recipe
from boundlm.training.sampling import TrainingData


class Shape(NamedTuple):
    layers: int
    width: int
    context: int
    vocabulary: int

    @property
    def matrix_weights(self) -> int:
        """A token's pass multiplies by each once. Attention's own products are not counted."""
        return self.width * (12 * self.layers * self.width + self.vocabulary)


class Setting(NamedTuple):
    timed: Shape
    replayed: Shape
    """Small, because the CPU trains it again in float64."""
    square: int
    """The side of the matrices that measure the device's rate."""
    steps: int
    certified_documents: int


FULL = Setting(Shape(12, 768, 1024, 50_257), Shape(2, 128, 1024, 4096), 4096, 16, 200)
SMALL = Setting(Shape(1, 64, 32, 128), Shape(1, 64, 32, 128), 256, 2, 60)
PRODUCTS, SCORED_BATCHES, CPU_STEPS, CERTIFIED_WORDS = 16, 4, 2, 24
COMPRESSED = {"extends": "sublora", "parameterisation": {"dimension": 512}}
Work = Callable[[], object]


def saved_base(shape: Shape, folder: Path) -> Path:
    """With a tokenizer whose words are its ids."""
    end = shape.vocabulary - 1
    config = GPT2Config(
        vocab_size=shape.vocabulary,
        n_positions=shape.context,
        n_embd=shape.width,
        n_layer=shape.layers,
        n_head=shape.width // 64,
        activation_function="gelu_pytorch_tanh",  # One kernel, as boundlm makes it.
        bos_token_id=end,
        eos_token_id=end,
    )
    torch.manual_seed(0)
    GPT2LMHeadModel(config).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({f"w{id}": id for id in range(end)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def seeded_texts(shape: Shape, documents: int, words: int) -> list[str]:
    """By Zipf's law, so that there is something to learn."""
    odds = 1 / np.arange(1, shape.vocabulary)
    ids = np.random.default_rng(0).choice(len(odds), (documents, words), p=odds / odds.sum())
    return [" ".join(f"w{id}" for id in row) for row in ids]


def warm_seconds(work: Mapping[str, Work], device: torch.device, repeats: int) -> dict[str, float]:
    def finish(each: Work) -> None:
        each()
        if device.type != "cpu":  # A call returns when its kernels are queued, not done.
            torch.accelerator.synchronize(device)

    finished = {name: partial(finish, each) for name, each in work.items()}
    best_seconds(finished, 1)  # Kernels are loaded and chosen, and memory is reserved.
    return best_seconds(finished, repeats)


def race(
    title: str,
    contenders: Mapping[str, Work],
    tokens: int,
    flops_per_token: int,
    square: torch.Tensor,
    repeats: int,
) -> None:
    """Beside products of `square`, which has the contenders' device and precision."""

    def multiply() -> None:
        with exact_float32(square.device):
            for _ in range(PRODUCTS):
                product(square, square)

    times = warm_seconds({**contenders, "product": multiply}, square.device, repeats)
    peak = PRODUCTS * 2 * len(square) ** 3 / times["product"]
    print(f"{title}, in {square.dtype}; a matrix product runs at {peak / 1e12:.3f} TFLOP/s")
    for name in contenders:
        rate, speed_up = tokens / times[name], times["plain torch"] / times[name]
        share = rate * flops_per_token / peak
        print(f"  {name:<12}{rate:10,.0f} tokens/s{speed_up:7.2f}x{share:6.0%} of that rate")


def our_trainer(builder: Builder, corpus: Corpus, documents: int, folder: Path) -> Trainer:
    """The paper's recipe, on the attention's inputs alone: GPT-2 ties its head."""
    recipe, spec = load_recipe("paper-124m"), base_spec(len(corpus.document(0)))
    form = recipe.parameterisation.changed(roles=("query", "key", "value"))
    form = form.changed(dimension=min(form.dimension, factor_count(builder.backbones[spec], form)))
    data = TrainingData(corpus, np.arange(len(corpus)), per_token=False, seed=0)
    below = Objective.on(data.sample(1, purpose=0), data, Question(), builder)
    task = TextTask(below, spec.changed(parameterisation=form))
    task.fast_bfloat16 &= builder.device.type != "cpu"  # A CPU would mix the two precisions.
    checkpoint = TrainingCheckpoint(SharedWork(Processes(), folder), folder / "log", "", 0)
    trainer = Trainer(task, recipe.training, checkpoint)
    trainer.documents = documents
    return trainer


def our_steps(trainer: Trainer, steps: int) -> None:
    for step in range(steps):
        trainer.step(step, progress=0.1, price=0, clock=0)


def plain_steps(model: Any, optimiser: torch.optim.Optimizer, trainer: Trainer, steps: int) -> None:
    """On the trainer's documents, at its precision, with no loss read back either."""
    task = trainer.task
    for step in range(steps):
        batch = Batch.read(task.data.corpus, task.data.chosen(step, trainer.documents))
        inputs = task.tensor(batch.inputs).view(trainer.documents, -1)
        with torch.autocast(task.device.type, torch.bfloat16, enabled=task.fast_bfloat16):
            logits = model(input_ids=inputs, use_cache=False).logits.flatten(0, 1)
            loss = torch.nn.functional.cross_entropy(logits, task.tensor(batch.tokens))
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()


def time_both(
    setting: Setting, base: Path, device: torch.device, documents: int, repeats: int
) -> None:
    """Each document fills one window, so neither side pads."""
    shape, tokenizer, scored = setting.timed, load_tokenizer(str(base)), SCORED_BATCHES * documents
    corpus = open_corpus(seeded_texts(shape, scored, shape.context - 1), tokenizer)
    builder = Builder(given_by(tokenizer, ModelFiles.find(str(base))), device, base)
    plain = GPT2LMHeadModel.from_pretrained(base, dtype=torch.float32).to(device).eval()
    square = torch.randn(setting.square, setting.square, device=device)

    scorers = {
        "boundlm": partial(ours, base_alone(builder, shape.context), corpus, scored),
        "plain torch": partial(padded, plain, corpus, scored, documents),
    }
    with exact_float32(device):
        np.testing.assert_allclose(*(score()[0] for score in scorers.values()), rtol=1e-4)
        tokens = scored * shape.context
        race("Scoring", scorers, tokens, 2 * shape.matrix_weights, square, repeats)

    trainer = our_trainer(builder, corpus, documents, base.parent)
    rank = trainer.task.spec.parameterisation.rank
    tuned = get_peft_model(
        plain, LoraConfig(r=rank, target_modules=["c_attn"], fan_in_fan_out=True)
    )
    optimiser = torch.optim.AdamW([x for x in tuned.parameters() if x.requires_grad], fused=True)
    steps = setting.steps if device.type != "cpu" else CPU_STEPS
    trainers = {
        "boundlm": partial(our_steps, trainer, steps),
        "plain torch": partial(plain_steps, tuned, optimiser, trainer, steps),
    }
    square = square.bfloat16() if trainer.task.fast_bfloat16 else square
    title, tokens = "SubLoRA steps beside peft's LoRA", steps * documents * shape.context
    # Frozen matrices get no gradient, so the way back costs as much as the way there.
    race(title, trainers, tokens, 4 * shape.matrix_weights, square, repeats)


def verifies_on_cpu(run: Path, texts: list[str], base: Path) -> bool:
    started = time.perf_counter()
    try:
        found = boundlm.verify(run, texts, base=base, device="cpu")
    except boundlm.VerificationError as error:
        print(f"  FAILS on the CPU. {error}")
        return False
    print(f"  verifies on the CPU in {time.perf_counter() - started:.1f} s")
    for line in found.unchecked or ():
        print(f"  not checked: {line}")
    return True


def measure(setting: Setting, device: torch.device, documents: int, repeats: int) -> bool:
    """Whether both certificates verify."""
    with tempfile.TemporaryDirectory() as name:
        folder, verdicts = Path(name), []
        large = saved_base(setting.timed, folder / "large")
        small = saved_base(setting.replayed, folder / "small")
        time_both(setting, large, device, documents, repeats)
        for kind, shape, base, recipe in (
            ("compressed", setting.timed, large, {"recipe": COMPRESSED}),
            ("replayed", setting.replayed, small, {}),
        ):
            texts = seeded_texts(shape, setting.certified_documents, CERTIFIED_WORDS)
            started, run = time.perf_counter(), folder / kind
            boundlm.run(texts, run, base=base, steps=setting.steps, device=device, **recipe)
            print(f"A {kind} fine-tune, made on {device} in {time.perf_counter() - started:.1f} s")
            verdicts.append(verifies_on_cpu(run, texts, base))
    return all(verdicts)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="default: the GPU")
    parser.add_argument("--small", action="store_true", help="a tiny model, to try this script")
    parser.add_argument(
        "--documents", type=int, default=8, help="in a batch; fewer need less memory"
    )
    parser.add_argument("--repeats", type=int, default=3, help="the best time counts")
    given = parser.parse_args(arguments)
    device = pick_device(given.device)
    if device.type == "cpu" and not (given.device or given.small):
        parser.error("there is no GPU here. Give --small, or --device cpu --documents 1")
    if min(given.documents, given.repeats) < 1:
        parser.error("--documents and --repeats must be at least 1")
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"{card}, torch {torch.__version__}")
    return int(not measure(SMALL if given.small else FULL, device, given.documents, given.repeats))


if __name__ == "__main__":
    sys.exit(main())
