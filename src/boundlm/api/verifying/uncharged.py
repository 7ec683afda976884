"""Open a model that is certified as it is, with its base and tokenizer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from boundlm.api.options import Copies, ModelCopies
from boundlm.api.verifying.notes import Notes
from boundlm.core.certificate.assumptions import Warned, called, quoted
from boundlm.core.certificate.record import FORMAT, Certificate, ModelSummary
from boundlm.core.certificate.subject import Subject
from boundlm.core.certificate.verification import wrong
from boundlm.core.engine_subject import EngineSubject
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.engines.loading import open_engine
from boundlm.support.errors import VerificationError
from boundlm.support.local_copies import SUBFOLDER, is_local, locate

_Place = tuple[Any, str | None]
"""What to open, and its revision."""


class UnchargedModels:
    def __init__(
        self, claim: Any, copies: Copies, given: ModelCopies, device: Any, notes: Notes
    ) -> None:
        is_single = isinstance(claim, Certificate)
        stated: Sequence[ModelSummary] = [claim.model] if is_single else claim.models
        self._stated, self._is_alone, self._format = stated, is_single, claim.format
        self._copies, self._device, self._notes = copies, device, notes
        self._is_templated = is_single and claim.corpus.reading.score == "assistant"
        served = [i for i, x in enumerate(stated) if str(x.name).startswith("server:")]
        named = [i for i, x in enumerate(stated) if x.name is not None and i not in served]
        local = [i for i in named if is_local(str(stated[i].name))]
        # Those that are public need no copy.
        wanting = local if len(given.model) == len(local) else named
        self._models = dict(zip(wanting, given.model, strict=False))
        addresses = given.server * len(served) if len(given.server) == 1 else given.server
        self._servers = dict(zip(served, addresses, strict=False))

    def open(self, index: int) -> Subject:
        stated = self._stated[index]
        assert stated.name is not None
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
            self._notes.warnings.append(Warned("other-base", said))
        return {key: getattr(stated, key) for key in keys}

    def _place(self, kind: str, name: str, sha256: str, revision: str | None, copy: Any) -> _Place:
        if copy is not None and str(copy) != name:
            self._notes.opened(kind, name, None, is_given=True)
            return (str(copy) if isinstance(copy, Path) else copy), None
        place = name if copy else locate(name, sha256, f"--{kind}")
        self._notes.opened(kind, name, revision, is_given=is_local(name) and copy is not None)
        return place, revision

    def _tokenizer(self, stated: ModelSummary) -> Any:
        """For a model that has none of its own."""
        name, copy = stated.tokenizer, self._copies.tokenizer
        is_served = stated.engine == "server"
        is_own = name in (stated.name, stated.base) or is_local(name)
        if name == "bytes" or (is_own and not is_served):
            return copy if name != "bytes" and self._is_alone else None
        if copy is None and not is_served:
            self._notes.chosen_tokenizer(name)
        pin = name, str(stated.tokenizer_sha256), stated.tokenizer_revision
        place, revision = self._place("tokenizer", *pin, copy)
        return load_tokenizer(place, revision) if isinstance(place, str) else place

    def _engine(
        self, stated: ModelSummary, model: _Place, base: _Place | None, server: str | None
    ) -> Subject:
        if not SUBFOLDER.fullmatch(stated.subfolder or ""):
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
