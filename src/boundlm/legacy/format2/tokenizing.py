"""How formats 1 and 2 tokenised prompts and conversations, and where that was wrong."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from boundlm.corpus.store import GIVEN, RESTART, SCORED
from boundlm.corpus.tokenizer import Conventions, Tokenizer
from boundlm.corpus.tokenizer_hf import HuggingFaceTokenizer
from boundlm.support.errors import InputError

_Marked = tuple[list[int], list[int]]
_OTHER_OPENING = "opened documents with another token than the tokenizer and its template do"


@lru_cache(maxsize=2)
def conventions(tokenizer: Tokenizer) -> Conventions:
    """The opening was always one token, and config.json chose it."""
    if not isinstance(tokenizer, HuggingFaceTokenizer) or not (files := tokenizer.files):
        return tokenizer.conventions._replace(opening=tokenizer.opening[:1])
    try:
        settings = files.json("special_tokens_map.json") | files.json("tokenizer_config.json")
        path = files.path("chat_template.jinja")
        template = (path and path.read_text("utf-8-sig")) or settings.get("chat_template")
        if isinstance(template, list):
            template = {each["name"]: each["template"] for each in template}.get("default")
        tokens = {role: settings.get(role) for role in ("bos_token", "pad_token", "unk_token")}
        names = {k: v["content"] if isinstance(v, dict) else v for k, v in tokens.items() if v}
        roles = {role: name for role, name in names.items() if isinstance(name, str)}
        opening = tokenizer.special_tokens.get(roles.get("bos_token", ""), {}).get("id")
        if model := files.json("config.json"):
            opening = {**model.get("text_config", {}), **model}.get("bos_token_id")
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"The settings of {tokenizer.name} cannot be read: {error!r}.") from None
    opening = opening if type(opening) is int else tokenizer.end_of_text
    return Conventions({"default": template} if template else {}, roles, (opening,))


def marked(documents: list[list[tuple[str | int, bool]]], tokenizer: Tokenizer) -> list[_Marked]:
    """Each piece was tokenised as a text of its own, and no context restarted."""
    texts = {piece for pieces in documents for piece, _ in pieces if isinstance(piece, str)}
    known, rows = {text: tokenizer.encode(text).tolist() for text in texts}, list[_Marked]()
    for pieces in documents:
        pieces = [piece for piece in pieces if piece[0] != -1]
        ids, marks = list[int](), list[int]()
        for piece, is_scored in pieces[pieces[0] == (*conventions(tokenizer).opening, False) :]:
            ids += (more := known[piece] if isinstance(piece, str) else [piece])
            marks += [SCORED if is_scored else GIVEN] * len(more)
        rows.append((ids, marks))
    return rows


def differences(old: list[_Marked], new: list[_Marked], tokenizer: Tokenizer) -> Iterator[str]:
    """Each follows "Version 0.2"."""
    for (ids, _), (right, marks) in zip(old, new, strict=True):
        read = [*conventions(tokenizer).opening, *ids]
        right = right if marks[0] == RESTART else [*tokenizer.opening, *right]
        if read != right:
            is_text_alike = ids == right[-len(ids) :]
            yield _OTHER_OPENING if is_text_alike else "tokenised answers apart from their prompts"


def is_rebuilt(tokenizer: Tokenizer) -> bool:
    """Whether transformers changes the tokenizer.json that these formats ran as it is written."""
    files = tokenizer.files if isinstance(tokenizer, HuggingFaceTokenizer) else None
    with suppress(InputError):
        if files and files.built:
            return HuggingFaceTokenizer(files, files.built).sha256 != tokenizer.sha256
    return False
