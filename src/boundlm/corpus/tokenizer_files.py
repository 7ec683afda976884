"""A Hugging Face tokenizer's files: as they are written, and as transformers builds them."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from boundlm.corpus.downloads import download, unlogged
from boundlm.corpus.tokenizer_json import END_NAME, Definition, names_by_id, special_token
from boundlm.support.errors import InputError

_USUAL_END_NAMES = (END_NAME, "<|end_of_text|>", "</s>", "<eos>", "[SEP]", "[EOS]")
_SETTINGS = ("config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja")


@dataclass
class TokenizerFiles:
    """A folder, a tokenizer.json with the files beside it, or a repository on the Hub."""

    name: str
    is_local: bool
    revision: str | None
    """The first download pins it to a commit, so that all files come from the same one."""
    subfolder: str = ""

    def path(self, file: str) -> Path | None:
        path = Path(self.name, self.subfolder, file)
        if not self.is_local:
            within = Path(self.subfolder, file)
            if found := download(self.name, within.as_posix(), revision=self.revision):
                self.revision = found.parts[-1 - len(within.parts)]  # It lies in snapshots/COMMIT.
            return found
        if (given := Path(self.name)).is_file():
            path = given if file == "tokenizer.json" else given.with_name(file)
        return path if path.is_file() else None

    def json(self, file: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        return json.loads(path.read_text("utf-8-sig")) if (path := self.path(file)) else {}

    def end_names(self, definition: Definition) -> Iterator[str | None]:
        """What the files declare as end-of-text. Best first, and lazily: each may be a download."""

        def declared(file: str) -> str | None:
            token = self.json(file).get("eos_token")
            return token["content"] if isinstance(token, dict) else token

        yield declared("tokenizer_config.json")
        index = self.json("config.json").get("eos_token_id", [])
        yield from map(names_by_id(definition).get, index if isinstance(index, list) else [index])
        yield declared("special_tokens_map.json")

    @cached_property
    def built(self) -> Any:
        """By transformers, whose class may override tokenizer.json. None if that stands alone."""
        file, has_settings = self.path("tokenizer.json"), self.path("tokenizer_config.json")
        is_accompanied = has_settings or self.path("chat_template.jinja")
        if file and not (is_accompanied and file.name == "tokenizer.json"):
            return None
        older = (any(Path(self.name, self.subfolder).glob(each)) for each in ("vocab*", "*.model"))
        if self.is_local and not file and not any(older):
            raise InputError(f"{self.name} holds no tokenizer.json. Give a folder that has one.")
        for each in _SETTINGS:  # transformers would take a failed download for a missing file.
            self.path(each)
        name, subfolder = (
            (file.parent, "") if self.is_local and file else (self.name, self.subfolder)
        )
        place = {"revision": self.revision, "subfolder": subfolder, "trust_remote_code": False}
        try:
            with unlogged():
                from transformers import AutoTokenizer, PreTrainedTokenizerFast

                with suppress(ValueError):  # Its class is remote code, which is never run.
                    own = AutoTokenizer.from_pretrained(name, **place)
                    if hasattr(own, "backend_tokenizer") and (has_settings or not file):
                        return own
                return PreTrainedTokenizerFast.from_pretrained(name, **place)
        except Exception as error:  # transformers raises nothing more specific.
            raise unusable(self.name, error) from None


def unusable(name: str, error: Exception) -> InputError:
    return InputError(
        f"{name} is not a usable tokenizer ({type(error).__name__}: {error}). "
        "--tokenizer takes bytes, a Hub name, or a folder with a tokenizer.json."
    )


def definition_of(files: TokenizerFiles | None, built: Any) -> tuple[Definition, str]:
    """With the name of its end-of-text, which is added if missing."""
    written = files.json("tokenizer.json") if files and built is None else None
    definition = written or json.loads(built.backend_tokenizer.to_str())
    definition.update(truncation=None, padding=None)
    if "dropout" in definition["model"]:
        definition["model"]["dropout"] = None
    added, names = definition.setdefault("added_tokens", []), names_by_id(definition)
    # Finding no vocabulary, transformers returns a tokenizer of special tokens alone.
    if not written and len(names) <= len(added):
        raise InputError("The model comes with no tokenizer. Name one with --tokenizer.")
    known, declared = set(names.values()), files.end_names(definition) if files else ()
    for name in chain([getattr(built, "eos_token", None)], declared, _USUAL_END_NAMES):
        if name in known:
            return definition, name
    added.append(special_token(END_NAME, max(names) + 1))
    return definition, END_NAME
