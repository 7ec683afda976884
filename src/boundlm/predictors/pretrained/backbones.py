"""The frozen networks that a file's rungs start from. Rungs that start alike share one."""

from collections.abc import Callable
from typing import Any

import torch

from boundlm.codec.message import Given
from boundlm.predictors.devices import within_memory
from boundlm.predictors.network.backbone import Backbone
from boundlm.predictors.network.specs import NetworkSpec
from boundlm.predictors.network.transformer import CopyingTransformer, Transformer
from boundlm.predictors.ngram.alphabet import Alphabet
from boundlm.support.errors import InputError


class Backbones:
    def __init__(
        self,
        given: Given,
        device: torch.device,
        base: Callable[[], Any],
        is_new: bool,
        alphabet: Callable[[], Alphabet],
    ) -> None:
        """`base` finds the base's files. A network from scratch loads no pretrained code."""
        self._given, self._device, self._base, self._alphabet = given, device, base, alphabet
        self._is_new = is_new and not given.labels  # A classifier has no use for a saved head.
        self._built: dict[tuple[object, ...], Backbone] = {}

    def __getitem__(self, spec: NetworkSpec) -> Backbone:
        seed = spec.seed if spec.start in ("scratch", "random") else 0
        shape = spec.architecture and (spec.architecture, spec.context)
        if (key := (spec.start, shape, spec.config, spec.depth, seed)) not in self._built:
            with within_memory():
                self._built[key] = self._new(spec).to(self._device)
        backbone = self._built[key]
        is_tuned = spec.start != "base" or spec.parameterisation.roles or spec.on_table
        # A classifier may look ahead: it reads each window alone, and predicts no token.
        if is_tuned and not (backbone.is_enforced or self._given.labels):
            from boundlm.predictors.pretrained.families import cannot_tune

            raise cannot_tune(str(self._given.base))
        if spec.context > backbone.longest_context:
            raise InputError(
                f"The context is {spec.context}, but the network takes at most "
                f"{backbone.longest_context} tokens."
            )
        return backbone

    def _new(self, spec: NetworkSpec) -> Backbone:
        vocabulary = self._given.vocabulary
        if spec.architecture is not None:
            given = spec.architecture, vocabulary, spec.context, spec.seed
            copies = spec.architecture.style == "copying"
            return CopyingTransformer(*given, self._alphabet()) if copies else Transformer(*given)
        from boundlm.predictors.pretrained.backbone import load_pretrained
        from boundlm.predictors.pretrained.checkpoint import empty_checkpoint

        if spec.config is not None:
            backbone = empty_checkpoint(spec.config)
        else:
            backbone = load_pretrained(self._base(), self._is_new)
        backbone.check_knows(vocabulary)
        if spec.start == "random":
            backbone.randomise(spec.seed)
        if self._given.labels:
            backbone.keep_blocks(spec.depth)
            backbone.plain_head = True
        return backbone
