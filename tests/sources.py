"""Sources of documents whose entropy is known, and small recipes."""

import numpy as np

TINY = {"style": "rotary", "layers": 1, "width": 16, "heads": 2}
EVERY_ROLE = ["embedding", "query", "key", "value", "attention", "mlp", "head", "vector"]

# Rows: the start and the letters a, b, c. Columns: a, b, c and the end.
MARKOV = np.array(
    [[0.6, 0.3, 0.1, 0], [0.1, 0.8, 0.05, 0.05], [0.05, 0.1, 0.8, 0.05], [0.7, 0.1, 0.1, 0.1]]
)


def markov(count, seed):
    """Documents, and the source's own bits per token on each."""
    random, thresholds = np.random.default_rng(seed), MARKOV.cumsum(axis=1)
    texts, losses = [], []
    for _ in range(count):
        state, text, bits = 0, "", 0.0
        while True:
            symbol = int(np.searchsorted(thresholds[state], random.random()))
            bits -= np.log2(MARKOV[state, symbol])
            if symbol == 3:
                break
            state, text = symbol + 1, text + "abc"[symbol]
        texts.append(text)
        losses.append(bits / (len(text) + 1))
    return texts, np.array(losses)


def write_lines(path, texts):
    import json

    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def network_only(**parameterisation):
    return {
        "tables": {"frequencies": False},
        "network": {"architecture": TINY, "context": 32},
        "parameterisation": {"roles": EVERY_ROLE, **parameterisation},
        "training": {"batch_tokens": 256},
    }
