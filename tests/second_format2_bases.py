"""A GPT-2 to tune and a BERT to spell with, read as docs/format.md says. Imports no boundlm."""

import json
import math

import numpy as np
from safetensors.numpy import load_file
from second_network import changes_of, gelu, normed, window


def stored(folder):
    tensors = load_file(folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    return config, {name: tensor.astype(float) for name, tensor in tensors.items()}


def linear(weights, name, x):
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def attention(queries, keys, values, heads, causal):
    q, k, v = (x.reshape(len(x), heads, -1).swapaxes(0, 1) for x in (queries, keys, values))
    odds = np.exp(q @ k.swapaxes(1, 2) / math.sqrt(q.shape[-1]))
    odds = np.tril(odds) if causal else odds
    return (odds / odds.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(len(queries), -1)


class Gpt2:
    """One with a tied head."""

    def __init__(self, folder):
        self.config, tensors = stored(folder)
        weights = {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()}
        self.weights = {"wte.weight": weights.pop("wte.weight")}
        self.weights |= {name: w.T if ".c_" in name else w for name, w in sorted(weights.items())}
        self.weights["head"] = self.weights["wte.weight"]

    def sites(self, chosen):
        def role(name):
            if "c_attn" in name:
                return next((role for role in ("key", "value") if role in chosen), "query")
            parts = {"head": "head", "attn": "attention", "mlp": "mlp"}
            return next((role for part, role in parts.items() if part in name), "embedding")

        return [
            ("vector" if w.ndim == 1 else role(name), w.shape) for name, w in self.weights.items()
        ]

    def tuned(self, net):
        """The function from a history to logits."""
        changes, weights = changes_of(net, self.sites(net["roles"])), {}
        for index, (name, start) in enumerate(self.weights.items()):
            weights[name] = (weights["wte.weight"] if name == "head" else start) + changes.get(
                index, 0
            )

        def norm(name, x):
            return normed(x, weights[f"{name}.weight"]) + weights[f"{name}.bias"]

        def logits(history):
            ids = window(net, [self.config["bos_token_id"], *history[1:]])
            x = weights["wte.weight"][ids] + weights["wpe.weight"][: len(ids)]
            for block in (f"h.{i}" for i in range(self.config["n_layer"])):
                fused = linear(weights, f"{block}.attn.c_attn", norm(f"{block}.ln_1", x))
                mixed = attention(*np.split(fused, 3, axis=1), self.config["n_head"], causal=True)
                x = x + linear(weights, f"{block}.attn.c_proj", mixed)
                h = linear(weights, f"{block}.mlp.c_fc", norm(f"{block}.ln_2", x))
                h = h * (1 + np.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3))) / 2
                x = x + linear(weights, f"{block}.mlp.c_proj", h)
            return weights["head"] @ norm("ln_f", x)[-1]

        return logits


class Bert:
    def __init__(self, folder, names, first):
        self.config, self.weights = stored(folder)
        self.opening, self.closing, self.first = names.index("[CLS]"), names.index("[SEP]"), first
        self.vocabulary = len(names)

    def outputs(self, ids):
        weights = self.weights

        def norm(name, x):
            x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
            return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

        kinds = ("word", "position", "token_type")
        words, places, types = (weights[f"embeddings.{kind}_embeddings.weight"] for kind in kinds)
        x = norm("embeddings", words[ids] + places[: len(ids)] + types[0])
        for block in (f"encoder.layer.{i}" for i in range(self.config["num_hidden_layers"])):
            parts = [
                linear(weights, f"{block}.attention.self.{n}", x) for n in ("query", "key", "value")
            ]
            h = attention(*parts, self.config["num_attention_heads"], causal=False)
            x = x + linear(weights, f"{block}.attention.output.dense", h)
            x = norm(f"{block}.attention.output", x)
            h = gelu(linear(weights, f"{block}.intermediate.dense", x))
            x = norm(f"{block}.output", x + linear(weights, f"{block}.output.dense", h))
        return x

    def feature(self, tokens):
        longest = max(1, min(256, self.config["max_position_embeddings"] - 2) - 2)
        windows = np.array_split(tokens, max(1, math.ceil(len(tokens) / longest)))
        outputs = [self.outputs([self.opening, *ids, self.closing]) for ids in windows]
        return unit(sum(x[0] if self.first else x.mean(0) for x in outputs))

    def label_vectors(self, words, labels):
        count = min(1024, self.vocabulary)
        sample = [self.feature([i * self.vocabulary // count]) for i in range(count)]
        mean, (variances, axes) = np.mean(sample, 0), np.linalg.eigh(np.cov(sample, rowvar=False))
        whitening = axes / np.sqrt(variances + variances.mean()) @ axes.T
        vectors = np.zeros((labels, len(mean)))
        for label, token, size in words:
            vector = whitening @ (self.feature([token]) - mean)
            vectors[label] += size * unit(vector - (vector @ unit(mean)) * unit(mean))
        return vectors


def unit(vector):
    return vector / np.linalg.norm(vector)
