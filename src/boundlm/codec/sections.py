"""Rungs to sections, and sections back to tables and descriptions of networks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from boundlm.codec.arithmetic import Decoder, Encoder
from boundlm.codec.container import Given, ModelFile, Section
from boundlm.codec.network import code_spec
from boundlm.codec.phrases import code_phrases
from boundlm.codec.tensors import Quantised, decode_tensor, encode_tensor
from boundlm.errors import InputError
from boundlm.models.phrases import PhraseTable
from boundlm.models.specs import NetworkSpec


def encode_table(table: PhraseTable, below: PhraseTable | None) -> Section:
    encoder = Encoder()
    encoder.flag(False)
    code_phrases(encoder, table, below, table.trie.vocabulary)
    return Section(encoder.finish())


def encode_network(spec: NetworkSpec, tensors: Sequence[Quantised] = ()) -> Section:
    """`tensors` follow the layout's sizes; a classifier's head and bias come last."""
    encoder = Encoder()
    encoder.flag(True)
    code_spec(encoder, spec)
    bulk = [encode_tensor(encoder, tensor, index) for index, tensor in enumerate(tensors)]
    return Section(encoder.finish(), b"".join(bulk))


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"The model file is refused: {str(error).rstrip('.')}.") from None


@dataclass(frozen=True)
class CodedNetwork:
    """A network whose numbers can be read once its backbone has given their sizes."""

    spec: NetworkSpec
    section: Section

    def tensors(self, sizes: Sequence[int]) -> list[Quantised]:
        decoder, bulk, tensors = Decoder(self.section.coded), memoryview(self.section.bulk), []
        with _refusing():
            decoder.flag(None)
            code_spec(decoder, None)
            for index, size in enumerate(sizes):
                tensor, bulk = decode_tensor(decoder, bulk, size, index)
                tensors.append(tensor)
            decoder.finish()
            if len(bulk):
                raise InputError("a section has bytes left over")
        return tensors


def decode_sections(given: Given, sections: Sequence[Section]) -> list[PhraseTable | CodedNetwork]:
    """Each rung depends on its own section and those before it, and on nothing later."""
    rungs: list[PhraseTable | CodedNetwork] = []
    table = None
    with _refusing():
        for section in sections:
            decoder = Decoder(section.coded)
            if decoder.flag(None):
                spec = code_spec(decoder, None)
                if spec.start in ("base", "random") and given.base is None:
                    raise InputError("a rung needs a base, and the preamble names none")
                if spec.on_table and table is None:
                    raise InputError("a network builds on a table that is not there")
                if spec.depth and not (given.labels and spec.start in ("base", "random")):
                    raise InputError("only a classifier can drop blocks, and only its base's")
                rungs.append(CodedNetwork(spec, section))
                continue
            if given.labels or section.bulk:
                raise InputError("a phrase table is out of place")
            table = code_phrases(decoder, None, table, given.vocabulary)
            decoder.finish()
            rungs.append(table)
    return rungs


def describe(file: ModelFile, rung: PhraseTable | CodedNetwork) -> tuple[str, str]:
    """A rung's name, as certificates give it, and a line about it."""
    if isinstance(rung, PhraseTable):
        phrases = len(rung.trie) - 1 - rung.trie.vocabulary
        if not phrases and rung.repeat_coefficients is None:
            return "frequencies", "one weight per token"
        repeats = "" if rung.repeat_coefficients is None else ", and a document's own repeats"
        return "phrases", f"{phrases:,} phrases{repeats}"
    spec, shape = rung.spec, rung.spec.architecture
    start = {
        "scratch": shape and f"{shape.style}, {shape.layers} layers of width {shape.width}",
        "base": str(file.given.base),
        "random": f"the architecture of {file.given.base} from random weights",
        "checkpoint": "a whole checkpoint",
    }[spec.start]
    parts: list[object] = [start, spec.depth and f"its first {spec.depth} blocks"]
    parts += [spec.on_table and "on the table's logits"]
    parts += [spec.parameterisation.roles and spec.parameterisation.label]
    text = "; ".join(str(part) for part in parts if part)
    if file.given.labels:
        return "classifier", text
    if spec.start == "base":
        return "fine-tune" if spec.parameterisation.roles else "base", text
    return "checkpoint" if spec.start == "checkpoint" else "network", text
