"""Training a classifier on an encoder: encode once, then search for the words."""

import math
from itertools import islice

import numpy as np

from boundlm.bounds.betting import Evidence, soften
from boundlm.bounds.hoeffding import hoeffding_bound
from boundlm.codec.message import Section
from boundlm.core.certificate.question import Question
from boundlm.corpus.batches import Batch
from boundlm.predictors.classifier.encoder import SentenceEncoder
from boundlm.predictors.classifier.section import code_spelling
from boundlm.predictors.classifier.words import Dictionary, Spelling, documents_of
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.predictors.pretrained.saved import read_json
from boundlm.predictors.writing import open_section
from boundlm.support.errors import InputError
from boundlm.support.progress import progress_bar, remark
from boundlm.training.classifier.word_search import BoundOf, WordSearch
from boundlm.training.job import TrainingJob
from boundlm.training.objective import BitMeter

_HEADER_BITS = 8
_FRAME_BITS = 16
"""About what a section's length, kind and last byte add."""
_FEWEST_WORDS, _MOST_WORDS, _WORDS_AT_ONCE = 8192, 1 << 16, 2048
_FEWEST_DOCUMENTS, _MOST_DOCUMENTS, _MOST_LOGITS = 256, 1 << 15, 1 << 23
_SPEED_UP = {"cpu": 1, "mps": 10, "cuda": 100}
_SOFTENED_HIT = soften(1.0)


def encode_words(spelling: Spelling, vocabulary: int) -> Section:
    encoder = open_section("words")
    code_spelling(encoder, spelling, len(spelling.biases), vocabulary)
    return Section(encoder.finish())


def _first_token_pools(base: ModelFiles) -> bool:
    """As sentence-transformers would pool. The message carries the answer."""
    try:
        path = base.fetch("1_Pooling/config.json")
    except InputError:  # Offline, or behind a mirror, a file that is absent looks unreachable.
        remark("The base's pooling settings could not be fetched, so its tokens are averaged.")
        return False
    settings = read_json(path) if path else {}
    return bool(settings.get("pooling_mode_cls_token")) or settings.get("pooling_mode") == "cls"


def _dictionary(encoder: SentenceEncoder, count: int) -> np.ndarray:
    dictionary, parts = Dictionary(encoder), []
    with progress_bar("Reading the vocabulary", count) as advance:
        for start in range(0, count, _WORDS_AT_ONCE):
            tokens = np.arange(start, min(count, start + _WORDS_AT_ONCE))
            parts.append(dictionary.vectors(tokens).astype(np.float32))
            advance(start)
    return np.concatenate(parts)


def _bound(question: Question, units: int, vocabulary: int) -> BoundOf:
    def bound(error: float, spelling: Spelling, in_bytes: bool) -> float:
        if in_bytes:
            bits: float = _HEADER_BITS + encode_words(spelling, vocabulary).size_bits
        else:
            code_spelling(meter := BitMeter(), spelling, len(spelling.biases), vocabulary)
            bits = _HEADER_BITS + _FRAME_BITS + meter.size_bits
        if question.inequality == "hoeffding":
            return hoeffding_bound(max(0, error), 1, bits, units, delta=question.delta)
        evidence = Evidence.of_all((1 - error) * _SOFTENED_HIT, units, question.delta)
        return 1 - float(evidence.by_shift(bits).max())

    return bound


def _budget(job: TrainingJob, encoder: SentenceEncoder) -> tuple[int, int, float]:
    """The dictionary's halvings, the documents to encode, and the seconds of scoring.

    By nominal speeds and never by the clock, so that --steps can be repeated.
    """
    data, seconds, alone = job.data, job.seconds, encoder.nominal_seconds(alone=True)
    token_seconds = encoder.nominal_seconds() / _SPEED_UP[encoder.device.type]
    document_seconds = token_seconds * (data.lengths.mean() + 1) / job.checkpoint.processes.count
    slowdown = alone / encoder.nominal_seconds()
    scoring_seconds = job.documents_to_score(alone) * document_seconds * slowdown
    if scoring_seconds > seconds / 2:
        remark(
            f"The run may overrun its minutes: scoring needs about {scoring_seconds:.0f} s. "
            "Raise --minutes, or lower --samples."
        )
    # Tokenizers list their common words first. A word is read between two special tokens.
    words = min(_MOST_WORDS, max(_FEWEST_WORDS, seconds / 4 / (3 * token_seconds)))
    halvings = max(0, math.ceil(math.log2(data.vocabulary / words)))
    affordable = int(max(seconds / 4, 0.6 * seconds - scoring_seconds) / document_seconds)
    documents = min(affordable, _MOST_DOCUMENTS, _MOST_LOGITS // len(data.corpus.info.labels))
    return halvings, max(_FEWEST_DOCUMENTS, documents), scoring_seconds


def fit_words(job: TrainingJob) -> Section:
    """Processes share the reading of documents. Only the leader's result counts."""
    data, recipe, builder, checkpoint = job.data, job.recipe, job.builder, job.checkpoint
    if recipe.parameterisation.roles or recipe.network.random_start:
        raise InputError(
            "An encoder is used as it is, and this recipe would tune it or start it at random. "
            "Use the default recipe, or a causal --base such as EleutherAI/pythia-14m."
        )
    work, pools = checkpoint.work, _first_token_pools(builder.base)
    encoder = SentenceEncoder(builder.base, builder.tokenizer, pools, builder.device)
    halvings, count, scoring_seconds = _budget(job, encoder)
    documents = data.random(0, 2).permutation(data.documents)[:count]

    def read(batch: Batch) -> dict[str, np.ndarray]:
        return {"features": encoder.features(documents_of(batch)).astype(np.float32)}

    found = work.on((pools, len(documents))).per_document(
        "Reading documents", data.corpus, documents, read, encoder.nominal_seconds()
    )
    empty = Spelling(pools, halvings, (), (0,) * len(builder.given.labels), 0)
    if not work.processes.leads:
        return encode_words(empty, data.vocabulary)
    # Words that were cheaper than a sample can pay for would only fit its noise.
    bound = _bound(job.question, min(data.units, 2 * len(documents)), data.vocabulary)
    dictionary = _dictionary(encoder, data.vocabulary >> halvings)
    assert data.corpus.labels is not None
    labels, steps = data.corpus.labels[documents], recipe.training.steps
    search = WordSearch(found["features"], labels, dictionary, empty, bound, data.random(4))
    deadline = max(job.seconds - scoring_seconds, checkpoint.seconds + job.seconds / 10)
    with progress_bar("Choosing words", 1) as advance:
        for done in islice(search.moves(), steps):
            advance(done)
            if steps is None and checkpoint.seconds > deadline:
                break
    section = encode_words(search.best, data.vocabulary)
    checkpoint.log(stage="done", bits=section.size_bits, bound=search.best_bound)
    return section
