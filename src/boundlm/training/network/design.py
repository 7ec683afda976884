"""The network that a recipe asks for, sized from the corpus, the vocabulary and the minutes.

It goes by nominal speeds and never by the clock, so a run with --steps can be repeated.
"""

import math
from typing import Any

import torch

from boundlm.predictors.network.layout import factor_count
from boundlm.predictors.network.model import opened_like
from boundlm.predictors.network.specs import Architecture, NetworkSpec
from boundlm.predictors.pretrained.backbone import longest_context
from boundlm.support.errors import InputError
from boundlm.training.job import TrainingJob

_SHAPES = (
    (1, 16, 1),
    (2, 32, 2),
    (2, 64, 2),
    (4, 96, 3),
    (4, 128, 4),
    (6, 256, 4),
    (8, 512, 8),
    (12, 768, 12),
)
_MULTIPLICATIONS_PER_SECOND = {"cpu": 2e10, "mps": 3e11, "cuda": 3e12}
_TOKENS_PER_WEIGHT = 40
_LEAST_TOKENS = 2_000_000


def multiplications(minutes: float, device: torch.device) -> float:
    return minutes * 60 * _MULTIPLICATIONS_PER_SECOND[device.type]


def _training_tokens(shape: Architecture, vocabulary: int, budget: float) -> float:
    # A softmax costs about as much as 32 more channels of head.
    return budget / (3 * (12 * shape.layers * shape.width**2 + (shape.width + 32) * vocabulary))


def size_network(units: int, vocabulary: int, budget: float) -> tuple[Architecture, bool]:
    """The largest shape that the corpus can pay for and `budget` multiplications can train.

    Also whether even that one would see enough text to add anything to the tables.
    """
    shapes = [Architecture(layers=n, width=width, heads=heads) for n, width, heads in _SHAPES]
    best = shapes[0]
    for shape in shapes:
        weights = 12 * shape.layers * shape.width**2
        trained = _training_tokens(shape, vocabulary, budget) >= _TOKENS_PER_WEIGHT * weights
        if trained and weights <= units:
            best = shape
    return best, _training_tokens(best, vocabulary, budget) >= _LEAST_TOKENS


def design_network(job: TrainingJob) -> NetworkSpec | None:
    network, given, form = job.recipe.network, job.builder.given, job.recipe.parameterisation
    fields: dict[str, Any] = {"context": network.context, "seed": job.data.seed}
    if network.use == "never":
        if given.base or given.labels or not job.recipe.tables.frequencies:
            raise InputError("The recipe has no network, and tables cannot do this job.")
        return None
    if given.base:
        config = job.builder.base.settings
        fields["start"] = "random" if network.random_start else "base"
        fields["context"] = min(network.context, longest_context(config))
        if given.labels and network.depth < 1:
            fields["depth"] = math.ceil(network.depth * config.num_hidden_layers)
    else:
        budget = multiplications(job.recipe.minutes, job.builder.device)
        shape, pays = size_network(job.data.units, given.vocabulary, budget)
        if not pays and job.is_network_optional:
            return None
        fields |= {"start": "scratch", "architecture": network.architecture or shape}
    fields["on_table"] = network.on_table and job.has_tables
    fields["stride"] = min(network.stride or -(-fields["context"] // 2), fields["context"])
    spec = NetworkSpec.checked(fields, "The recipe's network")
    backbone = job.builder.backbones[spec]
    if given.labels:
        form = form.changed(roles=tuple(role for role in form.roles if role != "head"))
    total = factor_count(backbone, form)
    if not total and not given.labels:
        raise InputError("The recipe trains no weights. Name some in parameterisation.roles.")
    if not (given.labels or "head" in form.roles or backbone.parameter(backbone.head).any()):
        raise InputError('The rotary head starts at zero. Add "head" to parameterisation.roles.')
    form = form.changed(dimension=min(form.dimension, total))
    spec = spec.changed(parameterisation=form)
    backbone = job.builder.backbones[spec]  # A base that cannot be tuned is refused here.
    is_tune = spec.start == "base" and not given.labels
    return opened_like(spec, backbone, job.builder.tokenizer) if is_tune else spec
