"""Model files of any released format. An older format's code is loaded only for such a file."""

from pathlib import Path
from typing import TYPE_CHECKING

from boundlm.codec.container import MAGIC, ModelFile
from boundlm.core.certificate.record import FORMAT
from boundlm.core.certificate.subject import Subject
from boundlm.predictors.builder import Builder
from boundlm.predictors.loading import CodedModel, Decoded, decode, read_sections
from boundlm.predictors.subject import TextSubject
from boundlm.support.errors import InputError

if TYPE_CHECKING:
    from boundlm.predictors.replay.file import ReplayFile

MAX_FILE_BYTES = 1 << 32


def model_from_bytes(data: bytes) -> "ModelFile | ReplayFile":
    if data.startswith(MAGIC + b"\3"):
        from boundlm.predictors.replay.file import ReplayFile

        return ReplayFile.from_bytes(data)
    if data.startswith(MAGIC + b"\1"):
        from boundlm.legacy.format1.model_file import Format1File

        return Format1File.from_bytes(data)
    return ModelFile.from_bytes(data)


def read_model(path: Path) -> "ModelFile | ReplayFile":
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        return model_from_bytes(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the model file {path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"The model file {path} is refused: {error}.") from None


def read_rungs(file: ModelFile) -> CodedModel:
    if file.version == 1:
        from boundlm.legacy.format1.model_file import read_format1_sections

        return read_format1_sections(file)
    return read_sections(file)


def decode_model(file: ModelFile, builder: Builder) -> Decoded:
    return decode(file, builder, read_rungs(file))


def subject_of(model: Decoded, format: int = FORMAT) -> Subject:
    """As a certificate of that format sees it. Only a network or a classifier loads torch."""
    if model.classifier is not None:
        from boundlm.predictors.classifier.subject import LabelSubject

        return LabelSubject(model)
    if any(rung.is_network for rung in model.rungs):
        from boundlm.predictors.network.subject import NetworkSubject

        return NetworkSubject(model, format)
    return TextSubject(model)
