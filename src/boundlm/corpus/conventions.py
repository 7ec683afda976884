"""What a tokenizer's files say beside its vocabulary: a chat template, and its tokens' roles."""

from typing import NamedTuple, Self

from boundlm.corpus.tokenizer_files import TokenizerFiles

_ROLES = ("bos_token", "pad_token", "unk_token")


class Conventions(NamedTuple):
    chat_template: str | None
    roles: dict[str, str]
    """Token names by transformers' keys, such as `bos_token`."""
    opening_token: int | None
    """What the model reads before a document, if that is not end-of-text."""

    @classmethod
    def read(cls, files: TokenizerFiles, special_ids: dict[str, int]) -> Self:
        settings = files.json("special_tokens_map.json") | files.json("tokenizer_config.json")
        template = files.text("chat_template.jinja") or settings.get("chat_template")
        if isinstance(template, list):
            template = {each["name"]: each["template"] for each in template}.get("default")
        tokens = {role: settings[role] for role in _ROLES if settings.get(role)}
        roles = {k: v["content"] if isinstance(v, dict) else v for k, v in tokens.items()}
        # A template could keep notes in anything that is not a string.
        roles = {role: name for role, name in roles.items() if isinstance(name, str)}
        if model := files.json("config.json"):
            opening = {**model.get("text_config", {}), **model}.get("bos_token_id")
            return cls(template, roles, opening if type(opening) is int else None)
        return cls(template, roles, special_ids.get(roles.get("bos_token", "")))
