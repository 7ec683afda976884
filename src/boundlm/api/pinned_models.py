"""Open the models that a certificate pins: from the Hub, or from copies that the verifier has."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from boundlm.api.options import Copies, ModelCopies
from boundlm.core.certificate.assumptions import Warned, called
from boundlm.core.certificate.record import FORMAT, Certificate, ModelSummary
from boundlm.core.certificate.subject import Subject
from boundlm.corpus.downloads import download
from boundlm.corpus.tokenizer import Tokenizer, load_tokenizer
from boundlm.support.errors import InputError, UnsoundModelError, VerificationError
from boundlm.support.local_copies import is_local, locate

_NAMES = ("name", "revision", "base", "base_revision", "tokenizer", "tokenizer_revision")
_Place = tuple[str, str | None]
"""A name or path to open, and its revision."""


class PinnedModels:
    """It notes what it could not confirm, and what the verifier did not vouch for."""

    def __init__(self, claim: Any, copies: Copies, given: ModelCopies, device: Any) -> None:
        is_single = isinstance(claim, Certificate)
        stated: Sequence[ModelSummary] = [claim.model] if is_single else claim.models
        self._format = claim.format
        self._is_templated = is_single and claim.corpus.reading.score == "assistant"
        self._stated, self._copies, self._device = stated, copies, device
        self._untied, self._not_given = set[str](), dict[str, str]()
        self._unchecked: list[str] = []
        served = [i for i, x in enumerate(stated) if x.engine == "server"]
        named = [i for i, x in enumerate(stated) if x.name is not None and i not in served]
        local = [i for i in named if is_local(str(stated[i].name))]
        # Those that are public need no copy.
        wanting = local if len(given.model) == len(local) else named
        self._models = dict(zip(wanting, given.model, strict=False))
        addresses = given.server * len(served) if len(given.server) == 1 else given.server
        self._servers = dict(zip(served, addresses, strict=False))

    def open(self, index: int, path: Path) -> Subject:
        """`path` is where its file lies, if it has one."""
        stated, format = self._stated[index], self._format
        if stated.name is None:
            return self._file(stated, path)
        model: _Place = stated.name, None
        if stated.engine != "server":
            pin = stated.name, stated.sha256, stated.revision
            model = self._place("model", *pin, self._models.get(index))
        base = None
        if stated.base is not None:
            pin = stated.base, str(stated.base_sha256), stated.base_revision
            base = self._place("base", *pin, self._copies.base)
        if format < FORMAT:
            from boundlm.legacy.format2.external import open_external

            subject: Subject = open_external(
                stated, model, base, self._device, len(self._stated) > 1
            )
        else:
            subject = self._engine(stated, model, base, self._servers.get(index))
        for key, name in (("sha256", stated.name), ("base_sha256", stated.base)):
            if subject.pins.get(key) != getattr(stated, key):
                said = f"These are not the weights of {called(str(name))} that were certified."
                raise VerificationError(said)
        # Each was opened by its stated name, or else is noted as not tied to it.
        is_tied = format == FORMAT or stated.tokenizer in (stated.name, stated.base)
        subject.pins |= {key: getattr(stated, key) for key in _NAMES[: 6 if is_tied else 4]}
        # A relative folder that an adapter names is known as local only where it exists.
        bases = str(stated.made_for), str(subject.pins.get("made_for"))
        if any(map(is_local, bases)) and len({re.split("[:/]", x)[-1] for x in bases}) == 1:
            subject.pins["made_for"] = stated.made_for
        return subject

    def _place(self, kind: str, name: str, sha256: str, revision: str | None, copy: Any) -> _Place:
        if copy is not None and str(copy) != name:
            self._untied.add(name)
            return str(copy), None
        if copy is None and is_local(name):
            self._not_given[kind] = name
        return (name if copy else locate(name, sha256, f"--{kind}")), revision

    def _tokenizer(self, stated: ModelSummary) -> Tokenizer | None:
        """None if it came with the model."""
        if stated.tokenizer in (stated.name, stated.base) or not stated.tokenizer_sha256:
            return None
        pin = stated.tokenizer, stated.tokenizer_sha256, stated.tokenizer_revision
        return load_tokenizer(*self._place("tokenizer", *pin, self._copies.tokenizer))

    def _engine(
        self, stated: ModelSummary, model: _Place, base: _Place | None, server: str | None
    ) -> Subject:
        from boundlm.core.certificate.engine_subject import EngineSubject
        from boundlm.engines.loading import open_engine

        under, pinned = base or (None, None)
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
        if len(self._stated) > 1 or under is None:
            return EngineSubject(engine)
        rival = engine.base or open_engine(under, revision=pinned, **settings)
        return EngineSubject(engine, rival, self._is_templated)

    def _file(self, stated: ModelSummary, path: Path) -> Subject:
        from boundlm.legacy.model_files import decode_model, read_model
        from boundlm.predictors.builder import Builder
        from boundlm.predictors.subject import subject_of

        if not path.is_file():
            raise InputError(
                f"{path.parent} has no {path.name}. Give the folder that boundlm wrote."
            )
        with path.open("rb") as content:
            if hashlib.file_digest(content, "sha256").hexdigest() != stated.sha256:
                raise VerificationError(f"{path} is not the file that was certified.")
        file, copies, is_alone = read_model(path), self._copies, len(self._stated) == 1
        base = copies.base if is_alone or file.given.base else None
        tokenizer = copies.tokenizer if is_alone or file.given.tokenizer_sha256 else None
        builder = Builder(file.given, self._device, base, tokenizer, unlimited=copies.unlimited)
        try:
            subject = subject_of(decode_model(file, builder), self._format)
        except UnsoundModelError as error:
            raise VerificationError(str(error)) from None
        if is_alone and any(path.parent.glob("*config.json")):  # An export.
            from boundlm.interop.weights import check_weights

            self._unchecked += check_weights(path.parent, file, builder)
        self._untied |= {getattr(file.given, part) for part in builder.untied}
        self._not_given |= {part: getattr(file.given, part) for part in builder.found_copies}
        return subject

    def unchecked(self) -> Iterator[str]:
        yield from self._unchecked
        for name in sorted(x for x in self._untied if not is_local(x)):
            yield (
                f"That the local copy is the public {name}: it has the hash that the author gave, "
                "but was not tied to that name. To check it, verify without the copy."
            )

    def warnings(self) -> Iterator[Warned]:
        for kind, name in self._not_given.items():
            said = f"The {kind} {called(name)} was found on this machine by its hash"
            yield Warned(f"local-{kind}", f"{said}. To vouch for it, give it with --{kind}")
        # The author chose each revision. It may be an untrained one, or a stranger's proposal.
        names = [getattr(model, key) for model in self._stated for key in _NAMES]
        for name, revision in dict.fromkeys(zip(names[::2], names[1::2], strict=True)):
            if not name or not revision or name in self._untied:
                continue
            current = None
            with suppress(InputError):
                files = "config.json", "adapter_config.json", "tokenizer.json"
                current = None if is_local(name) else download(name, *files)
            if current is None or current.parent.name != revision:
                said = f"{called(name, revision)} is not the current one of its main branch"
                yield Warned("other-revision", f"{said}. Look at the repository's history")
