"""What a model file takes as given, found and checked: its tokenizer, its base, backbones."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch

from boundlm.codec.message import Given
from boundlm.corpus.tokenizer import ByteTokenizer, Tokenizer, load_tokenizer
from boundlm.predictors.devices import within_memory
from boundlm.predictors.network.backbone import Backbone
from boundlm.predictors.network.model import opening_token
from boundlm.predictors.network.specs import NetworkSpec
from boundlm.predictors.network.transformer import Transformer
from boundlm.predictors.pretrained.backbone import Pretrained, load_pretrained
from boundlm.predictors.pretrained.checkpoint import empty_checkpoint
from boundlm.predictors.pretrained.families import cannot_tune
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.support.errors import InputError


def given_by(tokenizer: Tokenizer, base: ModelFiles | None, labels: Sequence[str] = ()) -> Given:
    fields = {
        "tokenizer": tokenizer.name,
        "tokenizer_sha256": tokenizer.sha256,
        "vocabulary": tokenizer.size,
        "base": base and base.name,
        "base_sha256": base and base.sha256(),
        "tokenizer_revision": tokenizer.revision,
        "base_revision": base and base.revision,
        "labels": tuple(labels),
    }
    return Given.checked(fields, "This cannot go in a model file")


def named_by_file(name: str, flag: str) -> str:
    """A certificate warns of absolute paths only, so a folder must not pose as a public name."""
    if not os.path.isabs(name) and os.path.exists(os.path.expanduser(name)):
        raise InputError(
            f"The model file gives {name} as a public name, but here that is a local path. "
            f"Work in another folder or, if you trust that copy, name it with {flag}."
        )
    return name


class Builder:
    """Builds rungs from what a file takes as given. `base` and `tokenizer` name local copies."""

    def __init__(
        self,
        given: Given,
        device: torch.device,
        base: str | Path | None = None,
        tokenizer: str | Path | None = None,
    ) -> None:
        if base is not None and given.base is None:
            raise InputError("This model file has no base. Leave out --base.")
        self.given, self.device = given, device
        self._local_base = base
        shared = given.tokenizer == given.base
        self._local_tokenizer = tokenizer or (base if shared else None)
        self._backbones: dict[tuple[object, ...], Backbone] = {}
        self._unused: Pretrained | None = None

    @cached_property
    def tokenizer(self) -> Tokenizer:
        pinned = self.given.tokenizer
        if not self._local_tokenizer and pinned != "bytes":
            named_by_file(pinned, "--tokenizer")
        name = str(self._local_tokenizer or pinned)
        tokenizer = load_tokenizer(name, self.given.tokenizer_revision if name == pinned else None)
        if (tokenizer.sha256, tokenizer.size) != (
            self.given.tokenizer_sha256,
            self.given.vocabulary,
        ):
            raise InputError(
                f"The tokenizer {tokenizer.name} differs from the one that the model file pins, "
                f"{self.given.tokenizer}. Point --tokenizer or --base to an exact copy."
            )
        return tokenizer

    @cached_property
    def is_the_bases_tokenizer(self) -> bool:
        """Under another one a base reads ids that mean nothing to it, and anything beats it."""
        try:
            own = load_tokenizer(self.base.name, self.base.revision).numbering()
        except InputError:
            # Only a model of bytes can do without a tokenizer.
            own = "" if self.base.config.get("vocab_size") == ByteTokenizer.size else "unknown"
        return own == self.tokenizer.numbering()

    @cached_property
    def base(self) -> ModelFiles:
        name = str(self._local_base or named_by_file(str(self.given.base), "--base"))
        revision = self.given.base_revision if name == self.given.base else None
        files = ModelFiles.find(name, revision, encoders=bool(self.given.labels))
        if files.sha256() != self.given.base_sha256:
            raise InputError(
                f"The weights or configuration of {files.name} differ from those that the model "
                f"file pins. Point --base to an exact copy of {self.given.base}."
            )
        return files

    @property
    def untied(self) -> list[str]:
        """What has a public name in the file, but came from a copy that nothing ties to it."""
        given, found = self.given, {}
        if given.base is not None:
            found["base"] = given.base, self.base.name
        if given.tokenizer_sha256:
            found["tokenizer"] = given.tokenizer, self.tokenizer.name
        return [
            part
            for part, (stated, used) in found.items()
            if stated != used and not os.path.isabs(stated)
        ]

    @property
    def end_of_text(self) -> int:
        given = self.given
        return self.tokenizer.end_of_text if given.tokenizer_sha256 else given.vocabulary - 1

    def opening_token(self, spec: NetworkSpec) -> int:
        if spec.start != "base":
            return self.end_of_text
        return opening_token(self.backbone(spec), self.given.vocabulary, self.end_of_text)

    def backbone(self, spec: NetworkSpec) -> Backbone:
        """Shared between rungs that start alike, such as a base and its fine-tune."""
        seed = spec.seed if spec.start in ("scratch", "random") else 0
        shape = spec.architecture and (spec.architecture, spec.context)
        key = (spec.start, shape, spec.config, spec.depth, seed)
        if key not in self._backbones:
            with within_memory():
                self._backbones[key] = self._new_backbone(spec).to(self.device)
        backbone = self._backbones[key]
        is_tuned = spec.start != "base" or spec.parameterisation.roles or spec.on_table
        # A classifier may look ahead: it reads each window alone, and predicts no token.
        if is_tuned and not (backbone.is_enforced or self.given.labels):
            raise cannot_tune(str(self.given.base))
        if spec.context > backbone.longest_context:
            raise InputError(
                f"The context is {spec.context}, but the network takes at most "
                f"{backbone.longest_context} tokens."
            )
        return backbone

    def pretrained(self) -> Pretrained:
        """The base as published, to look at. The next backbone takes it over, and may alter it."""
        if self._unused is None:
            self._unused = load_pretrained(self.base)
        return self._unused

    def _new_backbone(self, spec: NetworkSpec) -> Backbone:
        vocabulary = self.given.vocabulary
        if spec.architecture is not None:
            return Transformer(spec.architecture, vocabulary, spec.context, spec.seed)
        if spec.config is not None:
            backbone = empty_checkpoint(spec.config)
        else:
            backbone, self._unused = self.pretrained(), None
        if backbone.known_tokens < vocabulary:
            raise InputError(
                f"The tokenizer has {vocabulary:,} tokens, more than the network knows. "
                "Use the network's own tokenizer."
            )
        if spec.start == "random":
            backbone.randomise(spec.seed)
        if self.given.labels:
            backbone.keep_blocks(spec.depth)
            backbone.plain_head = True
        return backbone
