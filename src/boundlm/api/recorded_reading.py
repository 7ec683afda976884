"""Reading a corpus again as a model's own run read it, so that its flags need no repeating."""

from collections.abc import Iterator
from contextlib import suppress

from boundlm.api.run_folder import RunFolder
from boundlm.codec.container import ModelFile
from boundlm.core.certificate.record import CERTIFICATE, Certificate
from boundlm.corpus.reading import Reading
from boundlm.corpus.store import Corpus
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.ingest.prepare import Source, open_corpus
from boundlm.support.errors import InputError
from boundlm.support.progress import remark


def _recorded(home: RunFolder, file: ModelFile) -> tuple[Reading, str | None]:
    """How the run beside this model read its corpus, and that corpus's hash."""
    if (record := home.training_record(file.sha256)) and record.reading is not None:
        return record.reading, record.corpus_sha256
    with suppress(InputError):
        stated = Certificate.read(home.path / CERTIFICATE)
        if stated.model.sha256 == file.sha256:
            return stated.corpus.reading, stated.corpus.sha256
    return Reading(), None


def open_as_recorded(
    source: Source, tokenizer: Tokenizer, asked: Reading, home: RunFolder, file: ModelFile
) -> Corpus:
    """Recorded options fill in those left out: on the run's own corpus, or where none else do."""
    recorded, sha256 = _recorded(home, file)
    recalled = {
        name: value
        for name, value in recorded
        if name not in asked.model_fields_set and value != getattr(asked, name)
    }
    if not recalled or isinstance(source, Iterator):  # An iterator can be read only once.
        return open_corpus(source, tokenizer, asked)
    try:
        corpus = open_corpus(source, tokenizer, asked.changed(**recalled))
    except InputError:
        return open_corpus(source, tokenizer, asked)
    if corpus.info.sha256 != sha256:
        with suppress(InputError):
            plain = open_corpus(source, tokenizer, asked)
            if bool(plain.info.labels) == bool(file.given.labels):
                return plain
    flags = ", ".join(f"--{name.replace('_', '-')}" for name in recalled)
    remark(f"The corpus is read with the {flags} of the run in {home.path}.")
    return corpus
