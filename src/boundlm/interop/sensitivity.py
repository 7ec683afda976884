"""How much a rounding error in each tensor would cost, measured without any corpus."""

import torch
from torch import Tensor

from boundlm.predictors.network.backbone import Changes, LowRank, Site
from boundlm.predictors.pretrained.backbone import Pretrained
from boundlm.predictors.pretrained.library import guarded

_TEXTS, _TOKENS = 8, 64


def _own_text(model: Pretrained, vocabulary: int, end_of_text: int) -> Tensor:
    """[texts, tokens + 1] ids, sampled from the model itself."""
    from transformers import GenerationConfig

    # In place of the published settings, which may sharpen the samples or stop them early.
    model.model.generation_config = GenerationConfig(
        do_sample=True,
        top_k=0,
        max_new_tokens=min(_TOKENS, model.longest_context),
        suppress_tokens=list(range(vocabulary, model.head.shape[0])) or None,
    )
    ids = torch.full((_TEXTS, 1), end_of_text)
    with guarded("Cannot sample from the model"):
        torch.default_generator.manual_seed(0)
        return model.model.generate(ids, attention_mask=torch.ones_like(ids), use_cache=True)


def sensitivities(
    model: Pretrained, changes: Changes, vocabulary: int, end_of_text: int
) -> dict[Site, list[float]]:
    """The mean Fisher information of each tensor's numbers: for factors, down and then up.

    On the model's own samples, the square of the gradient estimates it.
    """
    ids = _own_text(model, vocabulary, end_of_text)
    weights = [model.parameter(site).requires_grad_() for site in changes]
    with torch.enable_grad():
        logits = model.model(input_ids=ids[:, :-1], use_cache=False).logits[..., :vocabulary]
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    model.requires_grad_(False)
    found = {}
    for (site, change), gradient in zip(changes.items(), gradients, strict=True):
        parts = [gradient.T if site.transposed else gradient]
        if isinstance(change, LowRank):
            parts = [change.up.T @ parts[0], parts[0] @ change.down.T]
        found[site] = [float(part.norm()) ** 2 / part.numel() for part in parts]
    return found
