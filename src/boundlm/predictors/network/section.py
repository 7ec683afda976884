"""A network's section: its description, then its numbers."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

from boundlm.codec.arithmetic import RangeDecoder
from boundlm.codec.message import Given, Section
from boundlm.codec.tensors import Quantised, decode_tensor, encode_tensor
from boundlm.predictors.builder import Builder
from boundlm.predictors.classifier.model import Labeller, NetworkClassifier
from boundlm.predictors.devices import exact_float32
from boundlm.predictors.limits import Demand
from boundlm.predictors.network.layout import Layout, factor_sizes, tensor_sizes
from boundlm.predictors.network.model import Network, opening_of, stacked
from boundlm.predictors.network.spec_code import code_spec
from boundlm.predictors.network.specs import NetworkSpec
from boundlm.predictors.network.transformer import scratch_sites
from boundlm.predictors.predictor import Predictor
from boundlm.predictors.section import CodedRung, refusing
from boundlm.predictors.writing import open_section
from boundlm.support.errors import InputError


def encode_network(spec: NetworkSpec, tensors: Sequence[Quantised] = ()) -> Section:
    """`tensors` follow the layout's sizes; a classifier's head and bias come last."""
    encoder = open_section("network")
    code_spec(encoder, spec)
    bulk = [encode_tensor(encoder, tensor) for tensor in tensors]
    return Section(encoder.finish(), b"".join(bulk))


@dataclass(frozen=True)
class CodedNetwork(CodedRung):
    """A network whose numbers can be read once its backbone has given their sizes."""

    spec: NetworkSpec
    section: Section
    given: Given
    decoder: RangeDecoder
    """Where the numbers begin."""
    reads_own_opening: bool = True
    """If not, end-of-text opens every document."""

    def demands(self) -> dict[Demand, int]:
        spec, shape = self.spec, self.spec.architecture
        passes = -(-spec.context // spec.stride)
        weights = shape.weights(self.given.vocabulary, spec.context) if shape else 0
        if spec.config:
            from boundlm.predictors.pretrained.checkpoint import checkpoint_weights

            weights += checkpoint_weights(spec.config)
        return {
            Demand.NETWORKS: 1,
            Demand.PASSES: passes,
            Demand.WEIGHTS: weights,
            Demand.MULTIPLICATIONS: passes * weights,
            Demand.DIMENSIONS: spec.parameterisation.dimension,
        }

    @property
    def uses_base(self) -> bool:
        return self.spec.start in ("base", "random")

    def tensors(self, sizes: Sequence[int]) -> list[Quantised]:
        decoder, bulk, tensors = deepcopy(self.decoder), memoryview(self.section.bulk), []
        with refusing():
            for size in sizes:
                tensor, bulk = decode_tensor(decoder, bulk, size)
                tensors.append(tensor)
            decoder.finish()
            if len(bulk):
                raise InputError("a section has bytes left over")
        return tensors

    def build(self, builder: Builder, below: Sequence[Predictor]) -> Predictor | Labeller:
        spec, classes, vocabulary = self.spec, len(self.given.labels), self.given.vocabulary
        # The numbers are read before any weight is drawn, so that a bad section fails quickly.
        if spec.architecture is None:
            sites, width = builder.backbones[spec].sites, builder.backbones[spec].head.shape[1]
        else:
            sites = scratch_sites(spec.architecture, vocabulary, spec.context)
            width = next(x for x in sites if x.name == "head.weight").shape[1]
        sizes = tensor_sizes(sites, spec.parameterisation)
        head_sizes = [classes * width, classes] if classes else []
        weights = sum(math.prod(site.shape) for site in sites)
        spare = sum(factor_sizes(sites, spec.parameterisation)) - weights
        builder.allow(Demand.CHANGES, spare, self.section.size_bits // 8)
        values = [tensor.values() for tensor in self.tensors([*sizes, *head_sizes])]
        backbone = builder.backbones[spec]
        with exact_float32(builder.device):
            layout = Layout(backbone, spec.parameterisation, spec.seed)
            changes = layout.changes([x.to(builder.device) for x in values[: len(sizes)]])
            changes = stacked(changes, backbone, below)
        tables = [rung for rung in below if not isinstance(rung, Network)]
        opening = builder.tokenizer.end_of_text if self.given.tokenizer_sha256 else vocabulary - 1
        if self.reads_own_opening:
            opening = opening_of(spec, backbone, vocabulary, opening)
        table = tables[-1] if spec.on_table else None
        network = Network(spec, backbone, changes, vocabulary, opening, table)
        if classes:
            return NetworkClassifier(network, values[-2].view(classes, -1), values[-1])
        return network

    def describe(self) -> tuple[str, str]:
        spec, shape = self.spec, self.spec.architecture
        start = {
            "scratch": shape and f"{shape.style}, {shape.layers} layers of width {shape.width}",
            "base": str(self.given.base),
            "random": f"the architecture of {self.given.base} from random weights",
            "checkpoint": "a whole checkpoint",
        }[spec.start]
        parts: list[object] = [start, spec.depth and f"its first {spec.depth} blocks"]
        parts += [spec.on_table and "on the table's logits"]
        parts += [spec.parameterisation.roles and spec.parameterisation.label]
        text = "; ".join(str(part) for part in parts if part)
        if self.given.labels:
            return "classifier", text
        if spec.start == "base":
            return "fine-tune" if spec.parameterisation.roles else "base", text
        return "checkpoint" if spec.start == "checkpoint" else "network", text


def read_section(
    decoder: RangeDecoder, section: Section, given: Given, below: Sequence[CodedRung]
) -> CodedNetwork:
    spec = code_spec(decoder, None)
    if spec.start in ("base", "random") and given.base is None:
        raise InputError("a rung needs a base, and the preamble names none")
    if spec.on_table and all(isinstance(rung, CodedNetwork) for rung in below):
        raise InputError("a network builds on a table that is not there")
    if spec.depth and not (given.labels and spec.start in ("base", "random")):
        raise InputError("only a classifier can drop blocks, and only its base's")
    if (spec.opening or 0) >= given.vocabulary:
        raise InputError("its opening token is outside the vocabulary")
    return CodedNetwork(spec, section, given, decoder)
