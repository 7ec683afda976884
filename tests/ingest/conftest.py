import json
import tempfile
from pathlib import Path

import pytest

from boundlm.corpus.reading import Reading
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.ingest.prepare import open_corpus
from boundlm.ingest.tokenizing.byte_level import byte_definition


@pytest.fixture
def save(tmp_path):
    """Write text or bytes, exactly as given, and return the path."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read():
    """Open a source as bytes, with reading options as keywords."""
    return lambda source, **options: open_corpus(source, None, Reading(**options))


@pytest.fixture
def texts_of():
    decode = load_tokenizer("bytes").decode
    return lambda corpus: [decode(corpus.document(index)) for index in range(len(corpus))]


@pytest.fixture
def word_tokenizer(tmp_path):
    """Build a tokenizer whose words are w0, w1, ... and whose last id is end-of-text."""

    def build(size):
        from tokenizers import Tokenizer, models, pre_tokenizers

        vocabulary = {f"w{index}": index for index in range(size - 1)}
        backend = Tokenizer(models.WordLevel(vocabulary, unk_token="w0"))
        backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        backend.save(str(tmp_path / "words.json"))
        return load_tokenizer(str(tmp_path / "words.json"))

    return build


CHATML = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


@pytest.fixture
def chat_tokenizer(tmp_path):
    """Bytes; a line break merges with a following "a" as 256; then three special tokens."""

    def build(template=CHATML, *, config=None, normalizer=None, decoder=None, **settings):
        definition = byte_definition()
        definition["model"]["vocab"]["\u010aa"] = 256
        definition["model"]["merges"] = [["\u010a", "a"]]
        special = definition["added_tokens"][0]
        names = enumerate(["<|start|>", "<|end|>", "<|stop|>"], 257)
        definition["added_tokens"] = [{**special, "id": i, "content": name} for i, name in names]
        definition.update(normalizer=normalizer, decoder=decoder or definition["decoder"])
        settings = {"bos_token": "<|start|>", "eos_token": "<|end|>", **settings}
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        for name, content in {
            "tokenizer.json": definition,
            "tokenizer_config.json": {
                **settings,
                "pad_token": "<|end|>",
                "chat_template": template,
            },
            "config.json": config or {},
        }.items():
            (folder / name).write_text(json.dumps(content))
        return load_tokenizer(str(folder))

    return build
