"""A peft adapter, merged into its base."""

from torch import nn

from boundlm.predictors.devices import exact_float32
from boundlm.predictors.pretrained.adapter import adapted
from boundlm.predictors.pretrained.backbone import Pretrained
from boundlm.predictors.pretrained.library import guarded
from boundlm.predictors.pretrained.saved import SavedModel
from boundlm.support.errors import InputError

_UNMERGEABLE = "Only an adapter that peft can merge into its base's weights will do."


def _untie(model: nn.Module) -> None:
    """Otherwise merging a change into the head would also change a tied embedding."""
    seen: set[int] = set()
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Embedding):
            if id(layer.weight) in seen:
                layer.weight = nn.Parameter(layer.weight.clone(), requires_grad=False)
            seen.add(id(layer.weight))


def _layout(model: nn.Module) -> dict[str, type]:
    return {path: type(layer) for path, layer in model.named_modules(remove_duplicate=False)}


def merge_adapter(adapter: SavedModel, base: Pretrained, mends_patterns: bool = True) -> Pretrained:
    """It uses up `base`."""
    name, ids = adapter.name, base.probe()
    with exact_float32(base.device), guarded(f"peft cannot load {name} on this base and merge it"):
        wrapped = adapted(adapter, base.model, mends_patterns).eval()
        apart = wrapped(input_ids=ids).logits
        if not all(x.isfinite().all() for x in (apart, *wrapped.parameters())):
            raise InputError(f"{name} has a weight that is not finite, or a new token without one.")
        _untie(wrapped)
        model = wrapped.merge_and_unload()
        if _layout(model) != _layout(base.model):
            raise InputError(f"{name} adds or replaces layers of its base. {_UNMERGEABLE}")
        gaps = model(input_ids=ids).logits.softmax(-1) - apart.softmax(-1)
        if not gaps.abs().sum(-1).max() < 0.05:
            raise InputError(f"{name} predicts otherwise once it is merged. {_UNMERGEABLE}")
    merged = Pretrained(model)
    merged.check(name)
    merged.own_opening = base.own_opening
    return merged
