"""Model files, corpora and run folders built by hand, so that no test of them needs training."""

import hashlib
from itertools import product

import numpy as np
import torch

from boundlm.codec.container import MAGIC, ModelFile
from boundlm.codec.message import Given
from boundlm.codec.tensors import Quantised
from boundlm.codec.writing import default_halvings
from boundlm.core.certificate.issuing import issue
from boundlm.core.certificate.question import Question
from boundlm.core.certificate.record import Holdout
from boundlm.core.certificate.sharing import SharedWork, pack
from boundlm.core.claims.charges import Charges
from boundlm.corpus.batches import Batch
from boundlm.corpus.reading import Reading
from boundlm.corpus.seeded import Stream
from boundlm.ingest.prepare import open_corpus
from boundlm.legacy.model_files import decode_model, subject_of
from boundlm.predictors.builder import Builder
from boundlm.predictors.cache.interpolation import Memory
from boundlm.predictors.cache.zipf import Zipf
from boundlm.predictors.mixture import Mixture
from boundlm.predictors.network.layout import tensor_sizes
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.network.specs import ROLES, Architecture, NetworkSpec, Parameterisation
from boundlm.predictors.network.transformer import scratch_sites
from boundlm.predictors.ngram.context_tree import tree_of
from boundlm.predictors.ngram.section import Heading, table_under
from boundlm.predictors.ngram.tree_code import Style
from boundlm.predictors.predictor import Text
from boundlm.predictors.torchrun import TorchProcesses
from boundlm.predictors.writing import text_rungs
from boundlm.training.ngram.tables import encode_table

CPU = torch.device("cpu")
WORDS = ("the", "cat", "sat", "on", "a", "mat", "that", "rat")


def integers(seed, count, largest):
    """From -largest to largest, and the same in every version of NumPy."""
    return Stream(seed, 99).below(2 * largest + 1, count) - largest


def table_of(weights, vocabulary):
    """From a dictionary of n-grams: the last token gains so many quarter bits after the others."""
    return dict(weights), vocabulary


def tree_for(weights, alphabet, shaped=0):
    """From a dictionary of n-grams. A token of V + s stands for shape s."""
    size = len(alphabet.token_of)

    def symbols(tokens):
        return tuple(int(alphabet.symbol_of[x]) if x < size else x for x in tokens)

    def path(context):
        steps = []
        for back, symbol in enumerate(symbols(context[::-1])):
            is_split = back < shaped and symbol < size
            steps += [size + int(alphabet.shape_of[symbol])] * is_split + [symbol]
        return tuple(steps)

    entries = [(path(gram[:-1]), *symbols(gram[-1:]), weight) for gram, weight in weights.items()]
    entries = [entry for entry in entries if entry[2] and alphabet.end not in entry[0][:-1]]
    paths = {(), *(own[: end + 1] for own, _, _ in entries for end in range(len(own)))}
    numbers = {own: n for n, own in enumerate(sorted(paths, key=lambda own: (len(own), own)))}
    parents = np.array([numbers[own[:-1]] if own else -1 for own in numbers])
    rows = np.array([(numbers[own], *rest) for own, *rest in entries], np.int64).reshape(-1, 3)
    return tree_of(parents, np.array([own[-1] if own else -1 for own in numbers]), rows, shaped)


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
    """Each is coded as its difference from the one before."""
    rungs, sections, before = [], [], {}
    for weights, vocabulary in tables:
        builder = Builder(Given(vocabulary=vocabulary), CPU)
        changes = {gram: weights.get(gram, 0) - before.get(gram, 0) for gram in weights | before}
        style = Style(1, 6, 0, contexts=any(len(gram) > 1 for gram in weights | before))
        heading = Heading(style, Memory.blank(vocabulary), None if rungs else Zipf(vocabulary))
        tree = tree_for(changes, table_under(builder, rungs).alphabet)
        rung, section = encode_table(heading, tree, builder, rungs)
        rungs, sections, before = [*rungs, rung], [*sections, section], weights
    return sections


def rungs_of(sections, vocabulary):
    """Decoded rungs over a vocabulary that no tokenizer has to match."""
    return text_rungs(Builder(Given(vocabulary=vocabulary), CPU), sections)


def file_of(sections, halvings=None, alpha=0.1, **given):
    halvings = halvings or default_halvings(len(sections))
    return ModelFile(Given(**given), tuple(sections), halvings, alpha)


def decoded(file):
    return decode_model(file, Builder(file.given, CPU))


def sealed(body, version=ModelFile.version):
    """A file with a correct checksum, whatever follows it."""
    return MAGIC + bytes([version]) + hashlib.sha256(body).digest()[:8] + body


def word_tables():
    """Frequencies, then n-grams, for `sentences`."""
    singles = {(token,): 35 for token in (*" ".join(WORDS).encode(), 256)}
    spelt = [(*word.encode(), 32) for word in WORDS]
    grams = {word[:end]: 12 for word in spelt for end in range(2, len(word) + 1)}
    return table_of(singles, 257), table_of(singles | grams | {(256, 116): 6}, 257)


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
    model, work = decoded(file), SharedWork(TorchProcesses(CPU))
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
