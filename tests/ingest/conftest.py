import pytest

from boundlm.corpus.reading import Reading
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.ingest.prepare import open_corpus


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
