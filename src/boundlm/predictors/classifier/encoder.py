"""A BERT-like model or sentence encoder: from a document's tokens to one unit vector.

All that decides the vector is here, or in the configuration, weights and vocabulary that a model
file pins by hash. Nothing is read from sentence-transformers' own files, which no hash covers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Ints
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.predictors.devices import on_all_cores
from boundlm.predictors.network.product import Product
from boundlm.predictors.pretrained.backbone import load_model
from boundlm.predictors.pretrained.families import freeze_rotary
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.support.errors import InputError

STATELESS = (
    *("albert", "bert", "camembert", "deberta", "deberta-v2", "distilbert", "electra", "eurobert"),
    *("mobilebert", "modernbert", "mpnet", "nomic_bert", "roberta", "xlm-roberta"),
)
"""Their code draws nothing at random and keeps nothing between calls. BigBird's, for one, does."""
_LONGEST_WINDOW = 256
_SPARE_POSITIONS = 2
"""RoBERTa and MPNet count positions from 2."""
_OPENERS = {"[SEP]": ["[CLS]"], "</s>": ["<s>"], "<eos>": ["<bos>", "<cls>"]}
"""By the name of end-of-text, which closes a window."""
_CPU_PASS_TOKENS, _GPU_PASS_TOKENS = 1024, 16384
_MULTIPLICATIONS_PER_SECOND = 1e11
_SLOWDOWN_ALONE = 2.5


def unit(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.sqrt((vectors * vectors).sum(-1, keepdims=True)), 1e-12)


def _load(files: ModelFiles, device: torch.device) -> Any:
    from transformers import AutoModel

    if not files.is_encoder:
        raise InputError(f"{files.name} is not an encoder, such as BERT or a sentence encoder.")
    if files.config["model_type"] not in STATELESS:
        raise InputError(
            f"boundlm cannot make sure that {files.name} reads each document by itself. Use an "
            f"encoder of one of these types: {', '.join(STATELESS)}."
        )
    model, report = load_model(files, AutoModel)
    missing = sorted(report["missing_keys"])
    # transformers fills a missing weight at random. Only the pooler's, never used here, may be.
    if missing := [key for key in missing if not key.startswith("pooler.")]:
        raise InputError(f"{files.name} lacks the weight {missing[0]}.")
    freeze_rotary(model)
    for layer in model.to(device).modules():
        if type(layer) is torch.nn.Linear:  # Laid out once, or each short text would pay for that.
            laid_out = Product(layer.weight, layer.bias, _CPU_PASS_TOKENS)
            layer.forward = laid_out.forward  # type: ignore[method-assign, assignment]
    return model.requires_grad_(False).eval()


class SentenceEncoder:
    def __init__(
        self, files: ModelFiles, tokenizer: Tokenizer, first_token_pools: bool, device: torch.device
    ) -> None:
        self._model, self.device = _load(files, device), device
        self._first_token_pools, self.vocabulary = first_token_pools, tokenizer.size
        names = tokenizer.token_names()
        ids, self._closing = {name: id for id, name in names.items()}, tokenizer.end_of_text
        openers = (ids[name] for name in _OPENERS.get(names[self._closing], ()) if name in ids)
        self._opening = next(openers, self._closing)
        positions = getattr(self._model.config, "max_position_embeddings", None) or 1 << 30
        self.window_tokens = max(1, min(_LONGEST_WINDOW, positions - _SPARE_POSITIONS) - 2)
        self.body_size = self._model.num_parameters(exclude_embeddings=True)
        try:
            self.features([np.full(self.window_tokens, tokenizer.size - 1)])
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError):
            raise InputError(
                f"{files.name} cannot read the tokens of {tokenizer.name}. Use a text encoder, "
                "with its own tokenizer."
            ) from None

    def nominal_seconds(self, alone: bool = False) -> float:
        """About how long a token takes on two CPU cores."""
        return float(self.body_size / _MULTIPLICATIONS_PER_SECOND) * _SLOWDOWN_ALONE**alone

    def _pooled(self, windows: Ints) -> Floats:
        """From [windows, tokens] without padding, so no mask is needed."""
        ends = (0, 0), (self._opening, self._closing)
        ids = torch.from_numpy(np.pad(windows, ((0, 0), (1, 1)), constant_values=ends))
        hidden = self._model(input_ids=ids.to(self.device), return_dict=True).last_hidden_state
        pooled = hidden[:, 0] if self._first_token_pools else hidden.mean(1)
        return np.asarray(pooled.cpu(), np.float64)

    def features(self, documents: Sequence[Ints], alone: bool = False) -> Floats:
        """[documents, width]. Unless each is read `alone`, rounding depends on the others.

        A long document is cut into the fewest windows of even length, and their features averaged.
        """
        by_length: dict[int, list[tuple[int, Ints]]] = {}
        for row, ids in enumerate(documents):
            for window in np.array_split(ids, max(1, -(-len(ids) // self.window_tokens))):
                by_length.setdefault(len(window), []).append((row, window))
        tokens = _CPU_PASS_TOKENS if self.device.type == "cpu" else _GPU_PASS_TOKENS
        rows, passes = [], []
        # Longer windows first: the order of a document's sum must not follow the batch.
        for length, windows in sorted(by_length.items(), reverse=True):
            count = 1 if alone else max(1, tokens // (length + 2))
            rows += [row for row, _ in windows]
            stacked = np.stack([window for _, window in windows])
            passes += np.split(stacked, range(count, len(windows), count))
        pooled = np.concatenate(on_all_cores(self.device, self._pooled, passes))
        sums = np.zeros((len(documents), pooled.shape[1]))
        np.add.at(sums, rows, pooled)
        if not np.isfinite(sums).all():
            raise InputError("The encoder gives a feature that is not finite.")
        return unit(sums)
