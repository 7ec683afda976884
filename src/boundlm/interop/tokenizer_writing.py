"""A tokenizer as the files that `load_tokenizer` and transformers' `AutoTokenizer` read."""

import json
from pathlib import Path

from boundlm.corpus.tokenizer import Tokenizer
from boundlm.corpus.tokenizer_hf import HuggingFaceTokenizer
from boundlm.ingest.tokenizing.byte_level import byte_definition
from boundlm.support.files import write_atomically


def save_tokenizer(tokenizer: Tokenizer, folder: Path, opening: int | None = None) -> None:
    """`opening` is what the network beside it reads first, if the tokenizer is to add that."""
    from tokenizers.processors import TemplateProcessing

    templates, roles, added = tokenizer.conventions
    if isinstance(tokenizer, HuggingFaceTokenizer):
        added = added if opening in (None, tokenizer.opening[-1]) else (opening,)
        definition = dict(tokenizer.definition)
    else:
        definition, added = byte_definition(), ()
    names = [(tokenizer.token_names()[each], each) for each in added]
    adding = TemplateProcessing([*(name for name, _ in names), "$A"], special_tokens=names)
    definition["post_processor"] = json.loads(adding.__getstate__())
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        **(roles if templates else {"bos_token": tokenizer.end_name, **roles}),
        "eos_token": tokenizer.end_name,
        # transformers tokenises what a chat template writes as it does any other text.
        "split_special_tokens": not templates,
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    if templates:
        named = [{"name": name, "template": source} for name, source in templates.items()]
        settings["chat_template"] = templates["default"] if [*templates] == ["default"] else named
    write_atomically(folder / "tokenizer.json", json.dumps(definition, ensure_ascii=False))
    write_atomically(folder / "tokenizer_config.json", json.dumps(settings, indent=2))
