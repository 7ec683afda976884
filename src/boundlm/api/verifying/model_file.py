"""Open the model file that lies beside a certificate."""

from pathlib import Path
from typing import Any

from boundlm.api.options import Copies
from boundlm.api.verifying.notes import Notes
from boundlm.codec.container import ModelFile
from boundlm.core.certificate.record import FORMAT, Certificate, Claim, ModelSummary
from boundlm.core.certificate.subject import Subject
from boundlm.legacy.model_files import decode_model, read_model, subject_of
from boundlm.predictors.builder import Builder
from boundlm.support.errors import InputError, UnsoundModelError, VerificationError
from boundlm.support.files import file_sha256
from boundlm.support.local_copies import is_local


def open_subject(file: Any, builder: Builder, format: int = FORMAT) -> Subject:
    if isinstance(file, ModelFile):
        return subject_of(decode_model(file, builder), format)
    from boundlm.api.verifying.replayed import ReplayedSubject

    return ReplayedSubject(file, builder)


def open_file(
    claim: Claim, stated: ModelSummary, path: Path, copies: Copies, device: Any, notes: Notes
) -> Subject:
    if not path.is_file():
        raise InputError(f"{path} is missing. Give the folder that boundlm wrote.")
    if file_sha256(path) != stated.sha256:
        raise VerificationError(f"{path} is not the file that was certified.")
    file, is_alone = read_model(path), isinstance(claim, Certificate)
    if file.version > max(claim.format, 2) or (file.version == 3) != bool(stated.replay):
        raise VerificationError(f"{path} is not the kind of model that the certificate says.")
    base = copies.base if is_alone or file.given.base else None
    tokenizer = copies.tokenizer if is_alone or file.given.tokenizer_sha256 else None
    builder = Builder(file.given, device, base, tokenizer, unlimited=copies.unlimited)
    try:
        subject = open_subject(file, builder, claim.format)
    except UnsoundModelError as error:
        raise VerificationError(str(error)) from None
    if is_alone and any((path.parent / f"{x}config.json").exists() for x in ("", "adapter_")):
        from boundlm.interop.weights import check_weights

        notes.warnings += check_weights(path.parent, file, builder, claim.format < FORMAT)
    if stated.replay and file.given.tokenizer != file.given.base and tokenizer is None:
        notes.chosen_tokenizer(file.given.tokenizer)  # Its chat template is an unpaid prompt.
    for kind in ("base", "tokenizer"):
        name, revision = getattr(file.given, kind), getattr(file.given, f"{kind}_revision")
        if name and is_local(name):
            notes.opened(kind, name, revision, is_given=kind not in builder.found_copies)
        elif name not in (None, "bytes"):
            notes.opened(kind, name, revision, is_given=kind in builder.untied)
    return subject
