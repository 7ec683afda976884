"""Model files, corpora and run folders built by hand, so that no test of them needs training."""

import hashlib
from itertools import product

import numpy as np
import torch

from boundlm.certificate.issuing import issue
from boundlm.certificate.question import Question
from boundlm.certificate.record import Holdout
from boundlm.certificate.sharing import SharedWork, pack
from boundlm.certificate.verification import subject_of
from boundlm.claims.charges import Charges
from boundlm.codec.builder import Builder
from boundlm.codec.container import MAGIC, VERSION, ModelFile
from boundlm.codec.loading import decode, text_rungs
from boundlm.codec.message import Given
from boundlm.codec.tensors import Quantised
from boundlm.codec.v2.sections import encode_network, encode_table
from boundlm.corpus.batches import Batch
from boundlm.corpus.reading import Reading
from boundlm.devices import Processes
from boundlm.ingest.prepare import open_corpus
from boundlm.models.layout import tensor_sizes
from boundlm.models.mixture import Mixture
from boundlm.models.phrases import PhraseTable
from boundlm.models.predictor import Text
from boundlm.models.seeded import Stream
from boundlm.models.specs import ROLES, Architecture, NetworkSpec, Parameterisation
from boundlm.models.transformer import scratch_sites
from boundlm.models.trie import Trie
from boundlm.models.weights import default_halvings

CPU = torch.device("cpu")
WORDS = ("the", "cat", "sat", "on", "a", "mat", "that", "rat")


def integers(seed, count, largest):
    """From -largest to largest, and the same in every version of NumPy."""
    return Stream(seed, 99).below(2 * largest + 1, count) - largest


def table_of(weights, vocabulary, repeats=None):
    """From a dictionary of phrases. Missing tokens and prefixes get a weight of 0."""
    phrases = {phrase[:end] for phrase in weights for end in range(len(phrase))}
    phrases |= {(), *weights, *((token,) for token in range(vocabulary))}
    ordered = sorted(phrases, key=lambda phrase: (len(phrase), phrase))
    numbers = {phrase: number for number, phrase in enumerate(ordered)}
    parents = np.array([numbers[phrase[:-1]] for phrase in ordered])
    trie = Trie(parents, np.array([0, *(phrase[-1] for phrase in ordered[1:])]), vocabulary)
    return PhraseTable(trie, np.array([weights.get(phrase, 0) for phrase in ordered]), repeats)


def weights_of(table):
    phrases = [()]
    for parent, token in zip(table.trie.parents[1:], table.trie.tokens[1:].tolist(), strict=True):
        phrases.append((*phrases[parent], token))
    return dict(zip(phrases[1:], table.weights[1:].tolist(), strict=True))


def random_phrases(seed, vocabulary, count, largest=12):
    stream = Stream(seed, 98)
    lengths = 1 + stream.below(4, count)
    phrases = [tuple(stream.below(vocabulary, length).tolist()) for length in lengths]
    return dict(zip(phrases, integers(seed, count, largest).tolist(), strict=True))


def scratch_spec(style="rotary", *, width=8, layers=1, heads=2, form=None, **fields):
    return NetworkSpec(
        start="scratch",
        architecture=Architecture(style=style, layers=layers, width=width, heads=heads),
        parameterisation=Parameterisation(**{"roles": ROLES, **(form or {})}),
        **{"context": 6, "stride": 4, **fields},
    )


def random_tensors(spec, vocabulary, step_code=88, levels=(), classes=0):
    sites = scratch_sites(spec.architecture, vocabulary, spec.context)
    sizes = tensor_sizes(sites, spec.parameterisation)
    sizes += [classes * spec.architecture.width, classes] if classes else []
    largest, offset = (len(levels) // 2,) * 2 if levels else (2, 0)
    return [
        Quantised(integers(spec.seed + index, size, largest) + offset, step_code, levels)
        for index, size in enumerate(sizes)
    ]


def network_section(spec, vocabulary=257, **options):
    return encode_network(spec, random_tensors(spec, vocabulary, **options))


def table_sections(*tables):
    return [encode_table(*pair) for pair in zip(tables, (None, *tables), strict=False)]


def rungs_of(sections, vocabulary):
    """Decoded rungs over a vocabulary that no tokenizer has to match."""
    return text_rungs(Builder(Given(vocabulary=vocabulary), CPU), sections)


def file_of(sections, halvings=None, alpha=0.1, **given):
    halvings = halvings or default_halvings(len(sections))
    return ModelFile(Given(**given), tuple(sections), halvings, alpha)


def decoded(file):
    return decode(file, Builder(file.given, CPU))


def sealed(body, version=VERSION):
    """A file with a correct checksum, whatever follows it."""
    return MAGIC + bytes([version]) + hashlib.sha256(body).digest()[:8] + body


def word_tables():
    """Frequencies, then phrases with repeats, for `sentences`."""
    singles = {(token,): 48 for token in (*" ".join(WORDS).encode(), 256)}
    spelt = [(*word.encode(), 32) for word in WORDS]
    phrases = {word[:end]: 16 for word in spelt for end in range(2, len(word) + 1)}
    repeats = np.array([[length, -1] for length in range(8)])
    return table_of(singles, 257), table_of(singles | phrases | {(256, 116): 8}, 257, repeats)


def word_model():
    """Three rungs, each with something to add on `sentences`."""
    spec = scratch_spec(on_table=True, form={"roles": ("head",), "dimension": 16})
    sections = [*table_sections(*word_tables()), network_section(spec, step_code=72)]
    return file_of(sections, (4, 5, 3, 0), alpha=0.05)


def sentences(count, seed=0):
    stream = Stream(seed, 97)
    return [
        " ".join(WORDS[index] for index in stream.below(len(WORDS), length))
        for length in 1 + stream.below(5, count)
    ]


def all_documents(vocabulary, longest):
    """Every document of at most `longest` tokens. The last id is end-of-text."""
    tokens = range(vocabulary - 1)
    documents = [ids for length in range(longest + 1) for ids in product(tokens, repeat=length)]
    return Batch.of([np.array(ids, np.int64) for ids in documents], vocabulary - 1)


def score_rungs(rungs, batch, vocabulary, ranked):
    """Each token's log2 probability per rung, uniform first, and its rank under the last."""
    weights = [1 / (len(rungs) + 1)] * (len(rungs) + 1)
    mixture = Mixture(Charges(vocabulary, weights, [0] * len(rungs)), rungs)
    found = mixture.score(Text(batch), ranked)
    return found.log2_probs, found.ranks[:, -1]


def issued(file, source, holdout=None, label=None, plan=None, **asked):
    """The certificate and its scores."""
    model, work = decoded(file), SharedWork(Processes(CPU))
    corpus = open_corpus(source, model.tokenizer, Reading(label=label))
    asked = Question(**asked), holdout or Holdout.counted()
    found = issue(subject_of(model), work, corpus, *asked, plan=plan)
    return found.certificate, found.arrays


def write_run(folder, file, source, holdout=None, **asked):
    certificate, scores = issued(file, source, holdout, **asked)
    (folder / "model.blm").write_bytes(file.to_bytes())
    (folder / "certificate.json").write_text(certificate.to_json())
    (folder / "scores.npz").write_bytes(pack(scores))
    return certificate
