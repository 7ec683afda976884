"""A model that was trained elsewhere, as the real numbers of a message."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from boundlm.predictors.network.backbone import Backbone, Changes, LowRank, Site, dense
from boundlm.predictors.network.specs import ROLES, Parameterisation
from boundlm.predictors.pretrained.backbone import Pretrained
from boundlm.predictors.pretrained.checkpoint import describe_checkpoint, empty_checkpoint
from boundlm.support.errors import InputError

_MAX_RANK = 1024
_ROUNDING = 2e-7
"""As a share of the largest weight: what float32 arithmetic adds to a sum."""


def weight_of(backbone: Backbone, site: Site) -> Tensor:
    """In the message's layout."""
    weight = backbone.parameter(site).detach()
    return weight.T if site.transposed else weight.view(site.shape)


def _difference(tuned: Tensor, base: Tensor) -> Tensor | None:
    """None for an untouched tensor, even if it was saved in half precision."""
    precisions = (torch.float32, torch.bfloat16, torch.float16)
    if any(torch.equal(base.to(precision).float(), tuned) for precision in precisions):
        return None
    return tuned - base


def _same_function(model: Pretrained, frame: Pretrained) -> bool:
    """Whether `frame`'s configuration gives `model`'s logits, once it has `model`'s weights."""
    ours, theirs = frame.model.config, model.model.config
    if any(
        getattr(ours, name, None) != getattr(theirs, name, None)
        for name in ("layer_types", "sliding_window", "rope_parameters")
    ):
        return False
    ids = torch.arange(min(32, model.longest_context, frame.longest_context))[None]
    inputs = {"input_ids": ids % model.sites[0].shape[0], "use_cache": False}
    weights = {site.name: model.parameter(site) for site in model.sites}
    found = torch.func.functional_call(frame.model, weights, (), inputs, tie_weights=False)
    return torch.allclose(found.logits, model.model(**inputs).logits, 1e-4, 1e-4)


def whole_checkpoint(model: Pretrained, name: str) -> tuple[str, Changes]:
    """The configuration for the message, and every weight as a change from zero."""
    config = describe_checkpoint(model.model.config)
    frame = empty_checkpoint(config)
    alike = (frame.sites, frame.tied_to) == (model.sites, model.tied_to)
    if not alike or not _same_function(model, frame):
        raise InputError(
            f"{name} depends on settings in its config.json that a model file cannot hold. "
            "If it is a fine-tune, name its --base."
        )
    stored = [site for site in model.sites if site != model.head or model.tied_to is None]
    return config, {site: weight_of(model, site) for site in stored}


def fine_tune(tuned: Pretrained, base: Pretrained, name: str, rank: int) -> Changes:
    """Changes of at most `rank` are kept as factors."""
    if tuned.sites != base.sites or not _same_function(tuned, base):
        raise InputError(
            f"{name} differs from the base in its shapes or configuration, and not only in its "
            "weights. Name the base that it was tuned from, or leave out --base."
        )
    changes: Changes = {}
    for site in base.sites:
        start = weight_of(base, site)
        if site == base.head and base.tied_to is not None and base.tied_to in changes:
            # In a message a tied head inherits the embedding's change, so it holds only the rest.
            start = weight_of(tuned, base.tied_to)
        change = _difference(weight_of(tuned, site), start)
        if change is not None and not change.abs().max() <= _ROUNDING * start.abs().max():
            changes[site] = _factored(change, start, rank) if rank and change.ndim == 2 else change
    return changes


def _factored(change: Tensor, start: Tensor, rank: int) -> Tensor | LowRank:
    """As factors, if all but rounding is of at most that rank. Else as it is.

    Each singular value is shared evenly between the factors. Rounding errors then weigh alike in
    both, and weak directions round to zero and cost little.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        left, values, right = torch.svd_lowrank(change.double(), min(rank + 4, *change.shape))
    noise = _ROUNDING * float(start.abs().max() + change.abs().max())
    kept = int((values > noise * sum(change.shape) ** 0.5).sum().clamp(1, rank))
    roots = values[:kept].sqrt()
    factors = LowRank(
        (left[:, :kept] * roots).float(), (right[:, :kept] * roots).T.float().contiguous()
    )
    return factors if (dense(factors) - change).square().mean().sqrt() <= 4 * noise else change


def in_one_form(changes: Changes) -> tuple[Parameterisation, Changes]:
    """A rung has one structure and one rank: factors are padded, or else multiplied out."""
    roles = tuple(role for role in ROLES if any(role in site.roles for site in changes))
    factors = {site: change for site, change in changes.items() if isinstance(change, LowRank)}
    rank = max((len(change.down) for change in factors.values()), default=0)
    if not 0 < rank <= _MAX_RANK or any(len(x.shape) == 2 for x in changes.keys() - factors):
        form = Parameterisation(rank=1, roles=roles, dimension=0)
        return form, {site: dense(changes[site]) for site in changes}
    for site, (up, down) in factors.items():
        spare = rank - len(down)
        factors[site] = LowRank(pad(up, (0, spare)), pad(down, (0, 0, 0, spare)))
    form = Parameterisation(structure="factors", rank=rank, roles=roles, dimension=0)
    return form, {**changes, **factors}
