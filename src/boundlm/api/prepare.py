"""`prepare`: tokenise a corpus once. It needs no torch."""

from pathlib import Path

from boundlm.core.certificate.record import CorpusSummary
from boundlm.corpus.reading import Reading
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.ingest.prepare import Source, open_corpus
from boundlm.support.keywords import public


@public
def prepare(
    corpus: Source,
    out: str | Path | None = None,
    *,
    tokenizer: str | Path | None = None,
    force: bool = False,
    reading: Reading,
) -> CorpusSummary:
    """Count a corpus; with `out`, keep it as a store that every command accepts as a corpus."""
    loaded = None if tokenizer is None else load_tokenizer(str(tokenizer))
    folder = None if out is None else Path(out)
    opened = open_corpus(corpus, loaded, reading, out=folder, force=force)
    return CorpusSummary.of(opened.info)
