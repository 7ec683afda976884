"""Open the models that a certificate pins: from the Hub, or from copies that the verifier has."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from boundlm.api.options import Copies, ModelCopies
from boundlm.core.certificate.assumptions import Warned, called, quoted
from boundlm.core.certificate.record import FORMAT, Certificate, ModelSummary
from boundlm.core.certificate.subject import Subject
from boundlm.core.certificate.verification import wrong
from boundlm.corpus.downloads import download
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.support.errors import InputError, UnsoundModelError, VerificationError
from boundlm.support.local_copies import is_local, locate

_Place = tuple[Any, str | None]
"""What to open, and its revision."""


class PinnedModels:
    """It notes in `unchecked` what it could not confirm, and in `warnings` what is in doubt."""

    def __init__(self, claim: Any, copies: Copies, given: ModelCopies, device: Any) -> None:
        is_single = isinstance(claim, Certificate)
        stated: Sequence[ModelSummary] = [claim.model] if is_single else claim.models
        self._stated, self._is_alone, self._format = stated, is_single, claim.format
        self._copies, self._device = copies, device
        self._is_templated = is_single and claim.corpus.reading.score == "assistant"
        self.unchecked: list[str] = []
        self.warnings: list[Warned] = []
        served = [i for i, x in enumerate(stated) if str(x.name).startswith("server:")]
        named = [i for i, x in enumerate(stated) if x.name is not None and i not in served]
        local = [i for i in named if is_local(str(stated[i].name))]
        # Those that are public need no copy.
        wanting = local if len(given.model) == len(local) else named
        self._models = dict(zip(wanting, given.model, strict=False))
        addresses = given.server * len(served) if len(given.server) == 1 else given.server
        self._servers = dict(zip(served, addresses, strict=False))

    def open(self, index: int, path: Path) -> Subject:
        """`path` is where its file lies, if it has one."""
        stated = self._stated[index]
        if stated.name is None:
            return self._file(stated, path)
        model: _Place = stated.name, None
        if not stated.name.startswith("server:"):
            pin = stated.name, stated.sha256, stated.revision
            model = self._place("model", *pin, self._models.get(index))
        base = None
        if stated.base is not None:
            pin = stated.base, str(stated.base_sha256), stated.base_revision
            base = self._place("base", *pin, self._copies.base)
        subject: Subject
        if self._format < FORMAT:
            from boundlm.legacy.format2.external import open_external

            subject = open_external(stated, model, base, self._device, not self._is_alone)
        else:
            subject = self._engine(stated, model, base, self._servers.get(index))
        for key, name in (("sha256", stated.name), ("base_sha256", stated.base)):
            if subject.pins.get(key) != getattr(stated, key):
                said = f"These are not the weights of {called(str(name))} that were certified."
                raise VerificationError(said)
        subject.pins |= self._stated_names(stated, subject.identity)
        return subject

    def _stated_names(self, stated: ModelSummary, found: ModelSummary) -> dict[str, Any]:
        """A stated name goes only to what was opened for that name."""
        keys = ["name", "revision", "made_for"]
        if found.base is not None:
            keys += ["base", "base_revision"]
        owner = stated.base if found.tokenizer == found.base != found.name else stated.name
        is_copy = is_local(stated.tokenizer) or stated.tokenizer == owner or self._copies.tokenizer
        if is_local(found.tokenizer) and is_copy:
            keys += ["tokenizer", "tokenizer_revision"]
        is_foreign = found.made_for not in (None, found.base, stated.base)
        if is_foreign and stated.made_for in (None, stated.base):
            said = f"The adapter names another base, {quoted(str(found.made_for))}"
            self.warnings.append(Warned("other-base", said))
        return {key: getattr(stated, key) for key in keys}

    def _place(self, kind: str, name: str, sha256: str, revision: str | None, copy: Any) -> _Place:
        if copy is not None and str(copy) != name:
            self._note(kind, name, None, is_given=True)
            return (str(copy) if isinstance(copy, Path) else copy), None
        place = name if copy else locate(name, sha256, f"--{kind}")
        self._note(kind, name, revision, is_given=is_local(name) and copy is not None)
        return place, revision

    def _note(self, kind: str, name: str, revision: str | None, is_given: bool) -> None:
        if is_given and not is_local(name):
            self.unchecked.append(
                f"That the local copy is the public {called(name)}: it has the hash that the "
                "author gave, but was not tied to that name. To check it, verify without the copy."
            )
        elif is_local(name) and not is_given:
            said = f"The {kind} {called(name)} was found on this machine by its hash"
            self.warnings.append(Warned(f"local-{kind}", f"{said}. To vouch for it, give --{kind}"))
        elif revision is not None and revision != _current_revision(name):
            # The author chose it. It may be an untrained one, or a stranger's proposal.
            if not re.fullmatch("[0-9a-f]{40}", revision):
                raise wrong("a revision is not a commit")
            said = f"{called(name, revision)} is not the current one of its main branch"
            self.warnings.append(Warned("other-revision", f"{said}. Look at its history"))

    def _tokenizer(self, stated: ModelSummary) -> Any:
        """For a model that has none of its own."""
        name, copy = stated.tokenizer, self._copies.tokenizer
        is_served = stated.engine == "server"
        is_own = name in (stated.name, stated.base) or is_local(name)
        if name == "bytes" or (is_own and not is_served):
            return copy if name != "bytes" and self._is_alone else None
        if copy is None and not is_served:
            said = f"The author chose the tokenizer {called(name)}. To vouch for it, give it"
            self.warnings.append(Warned("other-tokenizer", f"{said} with --tokenizer"))
        pin = name, str(stated.tokenizer_sha256), stated.tokenizer_revision
        place, revision = self._place("tokenizer", *pin, copy)
        return load_tokenizer(place, revision) if isinstance(place, str) else place

    def _engine(
        self, stated: ModelSummary, model: _Place, base: _Place | None, server: str | None
    ) -> Subject:
        from boundlm.core.engine_subject import EngineSubject
        from boundlm.engines.loading import open_engine

        if not re.fullmatch(r"(\w[\w.-]*(/\w[\w.-]*)*/?)?", stated.subfolder or "", re.ASCII):
            raise wrong("a subfolder lies outside its model")
        # With no name for a base, an adapter must not open the one that it names itself.
        under, pinned = base or ("", None)
        settings = {"device": self._device, "dtype": stated.dtype, "server": server}
        engine = open_engine(
            model[0],
            revision=model[1],
            subfolder=stated.subfolder,
            tokenizer=self._tokenizer(stated),
            base=under,
            base_revision=pinned,
            **settings,
        )
        if base is None or not self._is_alone:
            return EngineSubject(engine)
        from boundlm.core.comparing.improvement import beside_base

        rival = engine.base or open_engine(under, revision=pinned, **settings)
        return beside_base(engine, rival, self._is_templated)

    def _file(self, stated: ModelSummary, path: Path) -> Subject:
        from boundlm.legacy.model_files import decode_model, read_model, subject_of
        from boundlm.predictors.builder import Builder

        if not path.is_file():
            raise InputError(f"{path} is missing. Give the folder that boundlm wrote.")
        with path.open("rb") as content:
            if hashlib.file_digest(content, "sha256").hexdigest() != stated.sha256:
                raise VerificationError(f"{path} is not the file that was certified.")
        file, copies, is_alone = read_model(path), self._copies, self._is_alone
        base = copies.base if is_alone or file.given.base else None
        tokenizer = copies.tokenizer if is_alone or file.given.tokenizer_sha256 else None
        builder = Builder(file.given, self._device, base, tokenizer, unlimited=copies.unlimited)
        try:
            subject = subject_of(decode_model(file, builder), self._format)
        except UnsoundModelError as error:
            raise VerificationError(str(error)) from None
        if is_alone and any(path.parent.glob("*config.json")):  # An export.
            from boundlm.interop.weights import check_weights

            self.unchecked += check_weights(path.parent, file, builder)
        for kind in ("base", "tokenizer"):
            name, revision = getattr(file.given, kind), getattr(file.given, f"{kind}_revision")
            if name and is_local(name):
                self._note(kind, name, revision, is_given=kind not in builder.found_copies)
            elif name not in (None, "bytes"):
                self._note(kind, name, revision, is_given=kind in builder.untied)
        return subject


def _current_revision(name: str) -> str | None:
    with suppress(InputError):
        if path := download(name, "config.json", "adapter_config.json", "tokenizer.json"):
            return path.parent.name
    return None
