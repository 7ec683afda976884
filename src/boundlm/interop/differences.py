"""A model that was trained elsewhere, as the real numbers of a message."""

import torch
from torch import Tensor
from torch.nn import functional

from boundlm.predictors.network.backbone import Backbone, Changes, LowRank, Site, dense
from boundlm.predictors.network.specs import ROLES, Parameterisation
from boundlm.predictors.pretrained.backbone import Pretrained
from boundlm.predictors.pretrained.checkpoint import describe_checkpoint, empty_checkpoint
from boundlm.support.errors import InputError

_MAX_RANK = 1024
_NEGLIGIBLE = 1e-5
"""As a share of the largest weight: what float32 arithmetic leaves of an exact cancellation."""


def weight_of(backbone: Backbone, site: Site) -> Tensor:
    """In the message's layout."""
    weight = backbone.parameter(site).detach()
    return weight.T if site.transposed else weight.view(site.shape)


def difference(tuned: Tensor, base: Tensor) -> Tensor | None:
    """None for an untouched tensor, even if it was saved in half precision."""
    tuned = tuned.float()
    precisions = (torch.float32, torch.bfloat16, torch.float16)
    if any(torch.equal(base.to(precision).float(), tuned) for precision in precisions):
        return None
    return tuned - base


def without_inherited(changes: Changes, base: Backbone) -> Changes:
    """In a message a tied head inherits the embedding's change, so it holds only the rest."""
    if base.tied_to not in changes:
        return changes
    rest = {site: change for site, change in changes.items() if site != base.head}
    inherited, own = changes[base.tied_to], changes.get(base.head)
    left = -dense(inherited) if own is None else dense(own) - dense(inherited)
    if left.abs().max() <= _NEGLIGIBLE * dense(inherited).abs().max():
        return rest
    if isinstance(inherited, LowRank) and own is None:
        return {**rest, base.head: LowRank(-inherited.up, inherited.down)}
    if isinstance(inherited, LowRank) and isinstance(own, LowRank):
        up, down = torch.cat([own.up, -inherited.up], 1), torch.cat([own.down, inherited.down])
        return {**rest, base.head: LowRank(up, down)}
    return {**rest, base.head: left}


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


def full_fine_tune(tuned: Pretrained, base: Pretrained, name: str) -> Changes:
    if tuned.sites != base.sites or not _same_function(tuned, base):
        raise InputError(
            f"{name} differs from the base in its shapes or configuration, and not only in its "
            "weights. Name the base that it was tuned from, or leave out --base."
        )
    found = {site: difference(weight_of(tuned, site), weight_of(base, site)) for site in base.sites}
    changes: Changes = {site: change for site, change in found.items() if change is not None}
    return without_inherited(changes, base)


def _balanced(change: LowRank) -> LowRank:
    """The same product, with each singular value shared evenly between the factors.

    Rounding errors then weigh alike in both, and weak directions round to zero and cost little.
    """
    left, left_core = torch.linalg.qr(change.up.double())
    right, right_core = torch.linalg.qr(change.down.T.double())
    u, values, vh = torch.linalg.svd(left_core @ right_core.T, full_matrices=False)
    roots = values.sqrt()
    return LowRank((left @ u * roots).float(), (roots[:, None] * vh @ right.T).float())


def in_one_form(changes: Changes) -> tuple[Parameterisation, Changes]:
    """A rung has one structure and one rank: factors are padded, or else multiplied out."""
    roles = tuple(role for role in ROLES if any(role in site.roles for site in changes))
    matrices = [change for site, change in changes.items() if len(site.shape) == 2]
    ranks = [len(change.down) for change in matrices if isinstance(change, LowRank)]
    if not ranks or len(ranks) < len(matrices) or max(ranks) > _MAX_RANK:
        form = Parameterisation(rank=1, roles=roles, dimension=0)
        return form, {site: dense(changes[site]) for site in changes}
    padded = dict(changes)
    for site, change in changes.items():
        if isinstance(change, LowRank):
            up, down = _balanced(change)
            spare = max(ranks) - len(down)
            padded[site] = LowRank(
                functional.pad(up, (0, spare)), functional.pad(down, (0, 0, 0, spare))
            )
    return Parameterisation(structure="factors", rank=max(ranks), roles=roles, dimension=0), padded
