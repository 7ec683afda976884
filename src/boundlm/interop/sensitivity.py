"""How much a rounding error in each tensor would cost, measured without any corpus."""

import torch
from torch import Tensor

from boundlm.models.backbone import Changes, LowRank, Site
from boundlm.models.pretrained import Pretrained

_TEXTS, _TOKENS = 8, 64


def _own_text(model: Pretrained, vocabulary: int, end_of_text: int) -> Tensor:
    """[texts, tokens + 1] ids, sampled from the model itself."""
    generator = torch.Generator().manual_seed(0)
    ids, cache = torch.full((_TEXTS, 1), end_of_text), None
    for _ in range(min(_TOKENS, model.longest_context)):
        unread = ids if cache is None else ids[:, -1:]
        output = model.model(input_ids=unread, past_key_values=cache, use_cache=True)
        cache = getattr(output, "past_key_values", None)
        probabilities = output.logits[:, -1, :vocabulary].softmax(1)
        ids = torch.cat([ids, torch.multinomial(probabilities, 1, generator=generator)], 1)
    return ids


def sensitivities(
    model: Pretrained, changes: Changes, vocabulary: int, end_of_text: int
) -> dict[Site, list[float]]:
    """The mean Fisher information of each tensor's numbers: for factors, down and then up.

    On the model's own samples, the square of the gradient estimates it.
    """
    with torch.no_grad():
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
