"""What a model file takes as given, found and checked: its tokenizer and its base."""

from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from boundlm.codec.message import Given
from boundlm.corpus.tokenizer import Tokenizer, load_tokenizer
from boundlm.predictors.limits import Demand
from boundlm.predictors.ngram.alphabet import Alphabet, alphabet_of
from boundlm.support.errors import InputError
from boundlm.support.local_copies import is_local, locate

if TYPE_CHECKING:
    import torch

    from boundlm.predictors.pretrained.backbones import Backbones
    from boundlm.predictors.pretrained.files import ModelFiles


class Builder:
    """`base` and `tokenizer` name local copies. Torch is loaded only if a rung needs a device."""

    is_new = False
    """Whether its model is still being made."""

    def __init__(
        self,
        given: Given,
        device: "torch.device | str | None" = None,
        base: str | Path | None = None,
        tokenizer: str | Path | None = None,
        *,
        unlimited: bool = False,
    ) -> None:
        if base is not None and given.base is None:
            raise InputError("This model file has no base. Leave out --base.")
        self.given, self._device, self.unlimited = given, device, unlimited
        tokenizer = tokenizer or (base if given.tokenizer == given.base else None)
        self._copies = {"base": base, "tokenizer": tokenizer}

    def allow(self, demand: Demand, amount: int, size_bytes: int) -> None:
        if not self.unlimited:
            demand.check(amount, size_bytes)

    @property
    def _pinned(self) -> dict[str, str]:
        stated = {"base": self.given.base, "tokenizer": self.given.tokenizer}
        return {part: str(stated[part]) for part in stated if getattr(self.given, f"{part}_sha256")}

    def _source(self, part: str) -> tuple[str, str | None]:
        """A name or a path, and the revision to take."""
        pin = attrgetter(part, f"{part}_sha256", f"{part}_revision")
        stated, sha256, revision = pin(self.given)
        name = self._copies[part] or (locate(stated, sha256, f"--{part}") if sha256 else stated)
        return str(name), revision if str(name) == stated else None

    @property
    def found_copies(self) -> list[str]:
        """The local parts that the caller did not give, and that were found by their hash."""
        return [x for x, name in self._pinned.items() if is_local(name) and not self._copies[x]]

    @property
    def untied(self) -> list[str]:
        """What has a public name in the file, but came from a copy that nothing ties to it."""
        public = {part: name for part, name in self._pinned.items() if not is_local(name)}
        return [part for part, name in public.items() if getattr(self, part).name != name]

    @cached_property
    def tokenizer(self) -> Tokenizer:
        given = self.given
        tokenizer = load_tokenizer(*self._source("tokenizer"), sha256=given.tokenizer_sha256)
        if (tokenizer.sha256, tokenizer.size) != (given.tokenizer_sha256, given.vocabulary):
            raise InputError(
                f"The tokenizer {tokenizer.name} differs from the one that the model file pins, "
                f"{given.tokenizer}. Point --tokenizer or --base to an exact copy."
            )
        return tokenizer

    @cached_property
    def alphabet(self) -> Alphabet:
        size = self.given.vocabulary
        if not self.given.tokenizer_sha256:
            return alphabet_of([chr(min(byte, 255)) for byte in range(size)], size - 1)
        names, end = self.tokenizer.token_names(), self.tokenizer.end_of_text
        return alphabet_of([names.get(token, "") for token in range(size)], end)

    @cached_property
    def base(self) -> "ModelFiles":
        from boundlm.predictors.pretrained.files import ModelFiles

        files = ModelFiles.find(*self._source("base"), encoders=bool(self.given.labels))
        if files.sha256() != self.given.base_sha256:
            raise InputError(
                f"The weights or configuration of {files.name} differ from those that the model "
                f"file pins. Point --base to an exact copy of {self.given.base}."
            )
        return files

    @cached_property
    def device(self) -> "torch.device":
        from boundlm.predictors.devices import pick_device

        return pick_device(self._device)

    @cached_property
    def backbones(self) -> "Backbones":
        from boundlm.predictors.pretrained.backbones import Backbones

        return Backbones(
            self.given, self.device, lambda: self.base, self.is_new, lambda: self.alphabet
        )
