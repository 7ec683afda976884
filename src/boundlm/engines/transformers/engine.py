"""Scoring by a model's own forward pass, with shortcuts where a probe finds them harmless."""

import math
import operator
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.overrides import TorchFunctionMode

from boundlm.core.engine import Engine, Predictions
from boundlm.corpus.passages import Passage
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.engines.transformers.logits import TILE_ROWS, score_block, score_in_tiles
from boundlm.predictors.devices import cores, exact_float32, has_onednn, on_all_cores, product
from boundlm.predictors.pretrained.library import guarded
from boundlm.predictors.pretrained.saved import not_causal
from boundlm.support.errors import InputError

_TOLERANCE_BITS = {"float32": 0.001, "float16": 0.06, "bfloat16": 0.3}
"""Measured across batch shapes and instruction sets (docs/engines.md)."""
_LONGEST_CONTEXT, _UNSTATED_CONTEXT = 1 << 14, 2048
_BATCH_TOKENS = {"cpu": 512, "accelerator": 8192}
_BLOCK_LOGITS = {"cpu": 7 << 20, "accelerator": 1 << 26}
_MULTIPLICATIONS_PER_SECOND = 1e11


class _OneDnn(TorchFunctionMode):
    """In this thread, float32 linear layers use the faster kernel."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_product = function is nn.functional.linear or function is torch.addmm
        if is_product and not kwargs and args[1].dtype == torch.float32:
            if function is nn.functional.linear:
                return product(*args)
            if args[0].ndim == 1:  # GPT-2's layers
                return product(args[1], args[2].T, args[0])
        return function(*args, **(kwargs or {}))


class _ReachedHead(Exception):
    """It ends a forward pass, and carries what the head was about to read."""


def _context(config: Any) -> int:
    stated = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", 0)
    limits = [stated if stated > 0 else _UNSTATED_CONTEXT, _LONGEST_CONTEXT]
    rotary = getattr(config, "rope_parameters", None) or {}
    for each in (rotary, *(value for value in rotary.values() if isinstance(value, dict))):
        # Past this length LongRoPE changes every position, so a score would tell of later text.
        if each.get("rope_type") == "longrope":
            limits.append(each["original_max_position_embeddings"])
    return min(limits)


class TransformersEngine(Engine):
    def __init__(
        self,
        model: Any,
        tokenizer: Tokenizer,
        pins: dict[str, Any],
        base: Engine | None = None,
        is_live: bool = False,
    ) -> None:
        self.model, self.tokenizer, self.base, self._is_live = model, tokenizer, base, is_live
        dtype = str(model.dtype).removeprefix("torch.")
        stated = pins | {"engine": "transformers", "dtype": dtype}
        self.pins = {key: value for key, value in stated.items() if value is not None}
        scheme = self.pins.get("quantisation")
        # Kernels for quantised weights may work in bfloat16, whatever the dtype.
        self.tolerance_bits = _TOLERANCE_BITS.get("bfloat16" if scheme else dtype, 0.001)
        self.context = _context(model.config.get_text_config())
        self.seconds_per_token = model.num_parameters() / _MULTIPLICATIONS_PER_SECOND + 3e-5
        self._device, self._head = model.device, model.get_output_embeddings()
        self._place = "cpu" if self._device.type == "cpu" else "accelerator"
        self._known_ids = len(model.get_input_embeddings().weight)
        self._thread = threading.local()
        is_precise = dtype == "float32" and not scheme
        self.uses_onednn = is_precise and has_onednn(self._device)
        # Attention rounds by a row's length, which shows in 16 bits. A GPU rounds by shape anyway.
        self._pads = is_precise or self._place != "cpu"
        self.is_concurrent = not scheme  # Quantised layers keep scratch state.
        self.is_batched = scheme != "bitsandbytes int8"  # Its outliers are those of a whole batch.
        self.is_head_plain = self.is_tiled = False
        with self._running():
            self._probe()
        self._block_rows = max(1, _BLOCK_LOGITS[self._place] // self.vocabulary)

    @contextmanager
    def _running(self) -> Iterator[None]:
        with guarded(f"{self.pins['name']} cannot run here"), ExitStack() as undo:
            for layer in self.model.modules():
                # Out of training, bitsandbytes repacks and rounds its weights on some processors.
                mode = self._is_live and hasattr(layer, "support_avx512bf16_for_cpu")
                if layer.training != mode:
                    undo.callback(setattr, layer, "training", layer.training)
                    layer.training = mode
            if self._head is not None:
                undo.enter_context(self._head.register_forward_pre_hook(self._before_head))
            undo.enter_context(exact_float32(self._device))
            yield

    def _before_head(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor | None:
        """This thread's order: None to stop here, or what the head reads in place of `inputs`."""
        if (order := vars(self._thread).pop("order", inputs)) is None:
            raise _ReachedHead(inputs[0])
        return order

    def _forward(self, ids: Tensor) -> Tensor:
        # Training in mixed precision leaves a model's forward wrapped in autocast.
        forward = vars(self.model).get("_original_forward", self.model)
        return forward(input_ids=ids.to(self._device), use_cache=False, return_dict=True).logits

    def _features(self, ids: Tensor) -> Tensor:
        """[passages, places, width], or the logits if the head cannot be run apart."""
        self._thread.order = None
        try:
            with _OneDnn() if self.uses_onednn else nullcontext():
                return self._forward(ids)
        except _ReachedHead as reached:
            return reached.args[0]
        finally:
            vars(self._thread).clear()

    def _logits(self, features: Tensor) -> Tensor:
        """A model that caps or scales its logits does so in a pass over one token, with these."""
        with _OneDnn() if self.uses_onednn else nullcontext():
            if self._head is None:
                return features.float()
            if self.is_head_plain:
                return self._head(features[None])[0].float()
            self._thread.order = features[None]
            return self._forward(torch.zeros(1, 1, dtype=torch.int64))[0].float()

    def _probe(self) -> None:
        """Turn off each shortcut that does not give the logits of a plain forward pass."""

        def state() -> list[Any]:
            return [value for layer in self.model.modules() for value in vars(layer).values()]

        # Two batches. The first passages of both start alike, and the rest differs.
        ids = torch.randint(self._known_ids, (4, 8), generator=torch.Generator().manual_seed(0))
        ids[2, :4] = ids[0, :4]
        own = self._forward(ids[:1, :4])[0].float().log_softmax(1)
        self.vocabulary, before = own.shape[1], state()
        features, beside_others = (self._features(x)[0, :4] for x in ids.split(2))
        self.is_concurrent &= all(map(operator.is_, before, state()))
        # Neither padding nor a neighbour may move them. Experts round by how many tokens they get.
        moved = (features - beside_others).abs().max() / features.abs().max()
        self.is_batched &= bool(moved < 1e-5)
        if not self.is_batched:
            first, second = (self._forward(x[None])[0, :4].float().softmax(1) for x in ids[::2])
            if (first - second).abs().sum(1).mean() > self.tolerance_bits:
                raise not_causal(self.pins["name"])

        def agrees(log_probs: Any) -> bool:
            return bool(abs(own.amax(1).cpu() - log_probs).max() < 0.02 + self.tolerance_bits)

        with suppress(RuntimeError, ValueError, TypeError, IndexError):
            by_model = self._logits(100 * features)  # A soft cap hides in small logits.
            self.is_head_plain = True  # On trial: now `_logits` calls the head alone.
            self.is_head_plain = torch.equal(by_model, self._logits(100 * features))
            if agrees(self._logits(features).log_softmax(1).amax(1).cpu()):
                if self.uses_onednn and self.is_head_plain and type(self._head) is nn.Linear:
                    tiled = score_in_tiles(features, self._head, own.argmax(1))
                    self.is_tiled = tiled is not None and agrees(tiled[:, 0] * math.log(2))
                return
        self._head, self.is_batched, self.uses_onednn = None, False, False

    def _batches(self, passages: Sequence[Passage]) -> list[list[Passage]]:
        """Runs of passages, which are padded on the right to the longest of each."""
        batches: list[list[Passage]] = []
        most, longest = _BATCH_TOKENS[self._place] * self.is_batched, 0
        for passage in passages:
            longest = max(longest, len(passage.ids) - 1)
            fits = batches and longest * (len(batches[-1]) + 1) <= most
            if not (fits and (self._pads or len(passage.ids) == len(batches[-1][0].ids))):
                batches.append([])
                longest = len(passage.ids) - 1
            batches[-1].append(passage)
        return batches

    def _read(self, batch: list[Passage]) -> tuple[Tensor, Tensor]:
        """The features that predict the scored ids, and those ids."""
        ids = pad_sequence([torch.tensor(x.ids.astype(np.int64)) for x in batch], True)
        scored = pad_sequence([torch.tensor(x.scored[1:]) for x in batch], True)
        if (highest := int(ids.max())) >= min(self._known_ids, self.vocabulary):
            raise InputError(
                f"The tokenizer gives the id {highest:,}, which {self.pins['name']} lacks. "
                "Use the tokenizer that the model was trained with."
            )
        features = self._features(ids[:, :-1])
        return features[scored.to(features.device)], ids[:, 1:][scored]

    def _checked(self, log_probs: np.ndarray) -> np.ndarray:
        if np.isnan(log_probs[:, 0]).any():
            raise InputError(
                f"{self.pins['name']} gives logits that are not numbers: a weight is not finite, "
                "a new token has none, or the dtype overflows and another --dtype is needed."
            )
        return log_probs

    def _score(self, batch: list[Passage]) -> np.ndarray:
        found = [np.empty((0, 3))]
        features, targets = self._read(batch)
        rows = TILE_ROWS if self.is_tiled else self._block_rows
        for start in range(0, len(targets), rows):
            some, ids = features[start : start + rows], targets[start : start + rows]
            if self.is_tiled and (tiled := score_in_tiles(some, self._head, ids)) is not None:
                found.append(tiled)
                continue
            self.is_tiled, logits = False, self._logits(some)
            few = 8 if logits.is_cpu else rows  # So few stay in a core's cache.
            found += map(score_block, logits.split(few), ids.to(logits.device).split(few))
        return self._checked(np.concatenate(found))

    def predict(self, passages: Sequence[Passage], ranked: bool) -> Predictions:
        order = np.argsort([-len(passage.ids) for passage in passages], kind="stable")
        batches = self._batches([passages[index] for index in order])
        with self._running():
            if self.is_concurrent and len(batches) >= cores(self._device) > 1:
                found = on_all_cores(self._device, self._score, batches)
            else:
                found = list(map(self._score, batches))
        owners = np.repeat(order, [passages[index].scored.sum() for index in order])
        rows = np.concatenate([np.empty((0, 3)), *found])[np.argsort(owners, kind="stable")]
        return Predictions(rows[:, 0], *(rows[:, 1:].T.astype(np.int64) if ranked else ()))

    def distributions(self, passages: Sequence[Passage]) -> Iterator[np.ndarray]:
        # The caller's own code runs between two blocks, so no setting is held across a yield.
        for batch in self._batches(passages):
            with self._running():
                features, _ = self._read(batch)
            for some in features.split(self._block_rows):
                with self._running():
                    block = self._logits(some).log_softmax(1).cpu().numpy()
                yield self._checked(block)
