"""Scoring speed beside two baselines."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timing import LEADS, arguments, best_seconds
from transformers import AutoModelForCausalLM

from boundlm.codec.container import ModelFile
from boundlm.codec.writing import default_halvings
from boundlm.core.claims.scores import TOP_K
from boundlm.corpus.batches import Batch
from boundlm.corpus.store import Corpus
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.ingest.prepare import open_corpus
from boundlm.predictors.builder import Builder
from boundlm.predictors.devices import pick_device
from boundlm.predictors.loading import Decoded, decode
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.network.specs import base_spec
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.predictors.scoring import score_text
from boundlm.predictors.writing import given_by

DOCUMENTS = 600
SLOW_DOCUMENTS = 60
PADDED_BATCH = 16

Totals = tuple[float, int]
"""The summed loss in nats, and the top-1 hits."""


def base_alone(builder: Builder, context: int) -> Decoded:
    section = encode_network(base_spec(context))
    return decode(ModelFile(builder.given, (section,), default_halvings(1)), builder)


def opened(name: str, leads: Path, device: torch.device) -> tuple[Decoded, Corpus]:
    tokenizer, raw = load_tokenizer(name), load_tokenizer("bytes")
    whole = open_corpus(leads, raw)
    texts = (raw.decode(whole.document(index)) for index in range(len(whole)))
    model = base_alone(Builder(given_by(tokenizer, ModelFiles.find(name)), device), 1024)
    return model, open_corpus(islice(texts, DOCUMENTS), tokenizer)


def ours(model: Decoded, corpus: Corpus, count: int) -> Totals:
    scores = score_text(model.mixture, Batch.read(corpus, np.arange(count)), "document")
    return -scores.log2_probs[:, -1].sum() * np.log(2), int(scores.hits[:, 0].sum())


def _opened_ids(corpus: Corpus, index: int) -> torch.Tensor:
    return torch.from_numpy(np.append(corpus.info.end_of_text, corpus.document(index)).astype(int))


@torch.no_grad()
def published(model: Any, corpus: Corpus, count: int) -> Totals:
    """One document at a time, a full softmax, and a sort."""
    loss, hits = 0.0, np.zeros(len(TOP_K), int)
    for index in range(count):
        ids = _opened_ids(corpus, index).to(model.device)
        probs = model(ids[None, :-1]).logits[0, :, : corpus.info.vocabulary].softmax(-1)
        found = probs.sort(descending=True).indices[:, : max(TOP_K)] == ids[1:, None]
        loss -= float(probs.gather(1, ids[1:, None]).log().sum())
        hits += [int(found[:, :k].sum()) for k in TOP_K]
    return loss, hits[0]


@torch.no_grad()
def padded(model: Any, corpus: Corpus, count: int, batch: int = PADDED_BATCH) -> Totals:
    """Padded batches, full logits, and `topk`."""
    loss, hits = 0.0, np.zeros(len(TOP_K), int)
    for start in range(0, count, batch):
        rows = [_opened_ids(corpus, i) for i in range(start, min(count, start + batch))]
        ids = torch.nn.utils.rnn.pad_sequence(rows, True, -100).to(model.device)
        logits = model(ids[:, :-1].clamp(min=0), use_cache=False).logits
        logits = logits[..., : corpus.info.vocabulary]
        flat = logits.flatten(0, 1), ids[:, 1:].flatten()
        loss += float(torch.nn.functional.cross_entropy(*flat, reduction="sum"))
        found = logits.topk(max(TOP_K)).indices == ids[:, 1:, None]
        hits += [int(found[..., :k].sum()) for k in TOP_K]
    return loss, hits[0]


def against_baselines(leads: Path, device: torch.device, repeats: int) -> None:
    name = "EleutherAI/pythia-14m"
    model, corpus = opened(name, leads, device)
    theirs = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device).eval()
    contenders: dict[str, tuple[Callable[[int], Totals], int]] = {
        "boundlm": (partial(ours, model, corpus), DOCUMENTS),
        "plain transformers": (partial(padded, theirs, corpus), DOCUMENTS),
        "published procedure": (partial(published, theirs, corpus), SLOW_DOCUMENTS),
    }
    totals = [score(8) for score, _ in contenders.values()]
    np.testing.assert_allclose(totals, [totals[0]] * len(totals), rtol=1e-4)
    times = best_seconds({key: partial(*pair) for key, pair in contenders.items()}, repeats)
    rates = {key: corpus.offsets[contenders[key][1]] / taken for key, taken in times.items()}
    print(name)
    for key, rate in rates.items():
        print(f"  {key:<22}{rate:8,.0f} tokens/s   ours is {rates['boundlm'] / rate:.1f}x")


if __name__ == "__main__":
    given = arguments(__doc__, LEADS, repeats=2)
    against_baselines(given.data_folder / LEADS, pick_device(given.device), given.repeats)
