"""What an engine's scores are held against: one plain forward pass for each passage."""

import json

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from tiny_bases import END_OF_TEXT

from boundlm.corpus.passages import Passage


def some_passages(lengths=(9, 23, 2, 14, 23), vocabulary=END_OF_TEXT):
    draw = np.random.default_rng(0)
    places = [np.arange(length) for length in lengths]
    return [Passage(draw.integers(vocabulary, size=len(x)), x % 4 > 0) for x in places]


@torch.no_grad()
def plain_log_probs(model, passages):
    rows = []
    for ids, scored in passages:
        logits = model(input_ids=torch.tensor(ids[None, :-1]), use_cache=False).logits[0]
        rows.append(logits.float().log_softmax(1).numpy()[scored[1:]])
    return np.concatenate(rows)


def scored_ids(passages):
    return np.concatenate([ids[scored] for ids, scored in passages])


def gap_bits(engine, model, passages=None):
    """The most by which a token's loss differs from the model's own."""
    passages = passages or some_passages()
    rows = plain_log_probs(model, passages)
    expected = rows[range(len(rows)), scored_ids(passages)] / np.log(2)
    return np.abs(engine.predict(passages, ranked=False).log2_probs - expected).max()


def edit_settings(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def edit_weights(path, edit):
    save_file(edit(load_file(path)), path.with_name("edited"), {"format": "pt"})
    path.with_name("edited").replace(path)
