"""From a model file to the model that it describes. Nothing else is ever scored."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from boundlm.codec.container import Given, ModelFile, Section
from boundlm.codec.memory import check_scratch_networks_fit
from boundlm.codec.sections import CodedNetwork, decode_sections, describe
from boundlm.corpus.tokenizer import Tokenizer, load_tokenizer
from boundlm.devices import exact_float32
from boundlm.errors import InputError
from boundlm.models.backbone import Backbone
from boundlm.models.checkpoint import empty_checkpoint
from boundlm.models.classifier import ClassifierRung
from boundlm.models.hub import ModelFiles
from boundlm.models.layout import Layout, tensor_sizes
from boundlm.models.phrases import PhraseTable
from boundlm.models.pretrained import Pretrained, load_pretrained
from boundlm.models.rungs import NetworkRung, Rung, TableRung
from boundlm.models.specs import NetworkSpec
from boundlm.models.transformer import Transformer, scratch_sites


def given_by(tokenizer: Tokenizer, base: ModelFiles | None, labels: Sequence[str] = ()) -> Given:
    fields = {
        "tokenizer": tokenizer.name,
        "tokenizer_sha256": tokenizer.sha256,
        "vocabulary": tokenizer.size,
        "base": base and base.name,
        "base_sha256": base and base.sha256(),
        "labels": tuple(labels),
    }
    return Given.checked(fields, "This cannot go in a model file")


def _named_by_file(name: str, flag: str) -> str:
    """A certificate warns of absolute paths only, so a folder must not pose as a public name."""
    if name != "bytes" and not os.path.isabs(name) and os.path.exists(os.path.expanduser(name)):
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
        name = self._local_tokenizer or _named_by_file(self.given.tokenizer, "--tokenizer")
        tokenizer = load_tokenizer(str(name))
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
    def base(self) -> ModelFiles:
        name = self._local_base or _named_by_file(str(self.given.base), "--base")
        files = ModelFiles.find(str(name))
        if files.sha256() != self.given.base_sha256:
            raise InputError(
                f"The weights or configuration of {files.name} differ from those that the model "
                f"file pins. Point --base to an exact copy of {self.given.base}."
            )
        return files

    def backbone(self, spec: NetworkSpec) -> Backbone:
        """Shared between rungs that start alike, such as a base and its fine-tune."""
        seed = spec.seed if spec.start in ("scratch", "random") else 0
        key = (spec.start, spec.architecture, spec.config, spec.depth, spec.context, seed)
        if key not in self._backbones:
            self._backbones[key] = self._new_backbone(spec).to(self.device)
        return self._backbones[key]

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
        if spec.context > backbone.longest_context:
            raise InputError(
                f"The context is {spec.context}, but the network takes at most "
                f"{backbone.longest_context} tokens."
            )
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

    def _network(
        self, coded: CodedNetwork, table: PhraseTable | None
    ) -> NetworkRung | ClassifierRung:
        spec, classes = coded.spec, len(self.given.labels)
        # The numbers are read before any weight is drawn, so that a bad section fails quickly.
        if spec.architecture is None:
            sites, width = self.backbone(spec).sites, self.backbone(spec).head.shape[1]
        else:
            sites = scratch_sites(spec.architecture, self.given.vocabulary, spec.context)
            width = spec.architecture.width
        sizes = tensor_sizes(sites, spec.parameterisation)
        head_sizes = [classes * width, classes] if classes else []
        values = [tensor.values() for tensor in coded.tensors([*sizes, *head_sizes])]
        backbone = self.backbone(spec)
        with exact_float32(self.device):
            layout = Layout(backbone, spec.parameterisation, spec.seed)
            changes = layout.changes([x.to(self.device) for x in values[: len(sizes)]])
        under = table if spec.on_table else None
        network = NetworkRung(spec, backbone, changes, self.given.vocabulary, under)
        if classes:
            return ClassifierRung(network, values[-2].view(classes, -1), values[-1])
        return network

    def build(self, decoded: Sequence[PhraseTable | CodedNetwork]) -> list[Rung | ClassifierRung]:
        specs = [rung.spec for rung in decoded if isinstance(rung, CodedNetwork)]
        check_scratch_networks_fit(specs, self.given.vocabulary)
        rungs: list[Rung | ClassifierRung] = []
        table = None
        for rung in decoded:
            if isinstance(rung, PhraseTable):
                table = rung
                rungs.append(TableRung(table))
            else:
                rungs.append(self._network(rung, table))
        return rungs

    def text_rungs(self, sections: Sequence[Section]) -> list[Rung]:
        built = self.build(decode_sections(self.given, sections))
        return [rung for rung in built if not isinstance(rung, ClassifierRung)]


@dataclass(frozen=True)
class Decoded:
    file: ModelFile
    tokenizer: Tokenizer
    device: torch.device
    names: list[str]
    rungs: list[Rung]
    """Empty for a classifier."""
    classifier: ClassifierRung | None

    @property
    def networks(self) -> list[NetworkRung]:
        if self.classifier is not None:
            return [self.classifier.network]
        return [rung for rung in self.rungs if isinstance(rung, NetworkRung)]

    @property
    def tunes_its_base(self) -> bool:
        """Whether the top rung can be compared with the one under it as fine-tune and base.

        A base under a shorter window, or on a table, could be made as easy to beat as one likes.
        """
        if self.names[-2:] != ["base", "fine-tune"]:
            return False
        base, tuned = (network.spec for network in self.networks[-2:])
        return (base.context, base.stride) == (tuned.context, tuned.stride) and not base.on_table


def decode(file: ModelFile, builder: Builder) -> Decoded:
    # A file put together in memory has not met the reader's checks, on its weights for one.
    file, tokenizer = ModelFile.from_bytes(file.to_bytes()), builder.tokenizer
    sections = decode_sections(file.given, file.sections)
    built = builder.build(sections)
    return Decoded(
        file,
        tokenizer,
        builder.device,
        names=[describe(file, section)[0] for section in sections],
        rungs=[rung for rung in built if not isinstance(rung, ClassifierRung)],
        classifier=built[0] if isinstance(built[0], ClassifierRung) else None,
    )
