"""What only the author of a model file needs: its preamble, and the start of a section."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from boundlm.codec.container import ModelFile
from boundlm.codec.message import Given, Section
from boundlm.codec.writing import RangeEncoder
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.predictors.builder import Builder
from boundlm.predictors.loading import build, read_sections
from boundlm.predictors.predictor import Predictor
from boundlm.predictors.section import KINDS
from boundlm.support.local_copies import named

if TYPE_CHECKING:
    from boundlm.predictors.pretrained.files import ModelFiles


def given_by(tokenizer: Tokenizer, base: "ModelFiles | None", labels: Sequence[str] = ()) -> Given:
    def pin(part: str, name: str, sha256: str, revision: str | None) -> dict[str, Any]:
        shared = named(name, sha256) if os.path.isabs(name) else name
        return {part: shared, f"{part}_sha256": sha256, f"{part}_revision": revision}

    fields = pin("tokenizer", tokenizer.name, tokenizer.sha256, tokenizer.revision)
    fields |= pin("base", base.name, base.sha256(), base.revision) if base else {}
    fields |= {"vocabulary": tokenizer.size, "labels": tuple(labels)}
    return Given.checked(fields, "This cannot go in a model file")


def builder_of(
    tokenizer: Tokenizer, base: "ModelFiles | None", device: Any, labels: Sequence[str] = ()
) -> Builder:
    """For a model that the user is making, from parts that are open already."""
    builder = Builder(given_by(tokenizer, base, labels), device, unlimited=True)
    builder.is_new = True
    vars(builder).update({"tokenizer": tokenizer} | ({"base": base} if base else {}))
    return builder


def open_section(kind: str) -> RangeEncoder:
    encoder = RangeEncoder()
    encoder.natural(list(KINDS).index(kind))
    return encoder


def text_rungs(builder: Builder, sections: Sequence[Section]) -> list[Predictor]:
    """The first rungs of a file that is still being put together."""
    file = ModelFile(builder.given, tuple(sections))
    return build(file, read_sections(file), builder)[0]
