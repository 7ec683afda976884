"""A transformers causal language model as a backbone."""

import re
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from boundlm.corpus.seeded import WEIGHTS, Stream
from boundlm.predictors.devices import exact_float32
from boundlm.predictors.network.backbone import Backbone, Site
from boundlm.predictors.network.blocks import Block
from boundlm.predictors.network.specs import FAIR_CONTEXT, MAX_CONTEXT, Role
from boundlm.predictors.pretrained import families
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.predictors.pretrained.library import guarded
from boundlm.predictors.pretrained.saved import count_unused, not_causal
from boundlm.support.errors import InputError

_LINEAR_ROLES: list[tuple[str, tuple[Role, ...]]] = [
    (r"(c_attn|query_key_value|qkv_proj)$", ("query", "key", "value")),
    (r"q_proj$", ("query",)),
    (r"k_proj$", ("key",)),
    (r"v_proj$", ("value",)),
    (r"attn|attention", ("attention",)),
    (r"", ("mlp",)),
]
_PROBE_TOKENS = 12


def _compiled_keys(files: ModelFiles) -> dict[str, str] | None:
    """A model that was saved under `torch.compile` has that wrapper's name in its keys."""
    with safe_open(files.weights[-1], "pt") as file:
        keys = file.keys()
    return {r"_orig_mod\.": ""} if any("_orig_mod." in key for key in keys) else None


def load_model(files: ModelFiles, factory: Any) -> tuple[Any, dict[str, Any]]:
    """By one of transformers' auto classes. Also its report of missing and unused weights."""
    with guarded(f"Cannot load {files.name}"):
        model, loading = factory.from_pretrained(
            files.folder,
            config=files.settings,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            use_kernels=False,
            output_loading_info=True,
            key_mapping=_compiled_keys(files),
        )
    return model, loading


def load_pretrained(files: ModelFiles, is_new: bool = True) -> "Pretrained":
    """No new model is made on a base with unused weights, but one that exists still opens."""
    from transformers import AutoModelForCausalLM

    if files.is_encoder:
        raise not_causal(files.name)
    model, report = load_model(files, AutoModelForCausalLM)
    backbone = Pretrained(model)
    backbone.unused = count_unused(files.name, report, is_new)
    backbone.check(files.name)
    settings = {**files.config.get("text_config", {}), **files.config}
    if type(opening := settings.get("bos_token_id")) is int:
        backbone.own_opening = opening
    # transformers fills a missing weight at random, and no hash would pin it.
    if missing := report["missing_keys"]:
        raise InputError(f"{files.name} lacks the weight {min(missing)}.")
    return backbone


def longest_context(settings: Any) -> int:
    """Past its original length, LongRoPE depends on the window's length."""
    config = settings.get_text_config()
    stated = getattr(config, "max_position_embeddings", None) or 0
    limits = [min(stated, MAX_CONTEXT) if stated > 0 else MAX_CONTEXT]
    rotary = getattr(config, "rope_parameters", None) or {}
    for each in (rotary, *(value for value in rotary.values() if isinstance(value, dict))):
        if each.get("rope_type") == "longrope":
            limits.append(each.get("original_max_position_embeddings") or 0)
    # A base that had to be read in scraps would inflate any gain over it.
    if min(limits) < max(2, min(limits[0], FAIR_CONTEXT)):
        raise InputError(f"The model's config.json cuts its context to {min(limits)} tokens.")
    return min(limits)


class Pretrained(Backbone):
    model: Any

    def __init__(self, model: Any) -> None:
        super().__init__()
        from transformers.activations import GELUActivation, NewGELUActivation

        self.model = model
        for layer in list(model.modules()):
            for name, child in layer.named_children():
                if isinstance(child, NewGELUActivation):
                    # The same function in one kernel.
                    setattr(layer, name, nn.GELU(approximate="tanh"))
                elif type(child) is GELUActivation:
                    setattr(layer, name, nn.GELU())
        families.check_settings(model.config)
        self._list_sites()
        self.longest_context = longest_context(model.config)
        self.is_enforced = families.family_of(model.config) in families.ENFORCED
        self.requires_grad_(False).eval()

    def _list_sites(self) -> None:
        """The token embedding, the rest by name, then the head: versions rename the two ends."""
        from transformers.pytorch_utils import Conv1D

        embedding, head = self.model.get_input_embeddings(), self.model.get_output_embeddings()
        places: list[tuple[int, Site]] = []
        for path, layer in self.model.named_modules():
            for name, weight in layer.named_parameters(path, recurse=False):
                shape, transposed = tuple(weight.shape), False
                roles: tuple[Role, ...]
                if weight.ndim != 2 or not isinstance(layer, nn.Linear | Conv1D | nn.Embedding):
                    roles, shape = ("vector",), (weight.numel(),)
                elif isinstance(layer, nn.Embedding):
                    roles = ("embedding",)
                elif layer is head:
                    roles = ("head",)
                else:
                    roles = next(roles for text, roles in _LINEAR_ROLES if re.search(text, path))
                    if isinstance(layer, Conv1D):
                        shape, transposed = shape[::-1], True
                place = 0 if layer is embedding else 2 if layer is head else 1
                places.append((place, Site(name, roles, shape, transposed)))
        self.sites = [site for _, site in sorted(places, key=lambda pair: (pair[0], pair[1].name))]
        self.head = self.sites[-1]
        self.tied_to = self.sites[0] if head.weight is embedding.weight else None

    @property
    def known_tokens(self) -> int:
        """How many ids it can both read and predict."""
        return min(self.sites[0].shape[0], self.head.shape[0])

    def check_knows(self, vocabulary: int) -> None:
        if self.known_tokens < vocabulary:
            raise InputError(
                f"The tokenizer has {vocabulary:,} tokens, more than the {self.known_tokens:,} "
                "that the model knows. Name the model's own with --tokenizer."
            )

    def probe(self) -> Tensor:
        """A short window of arbitrary tokens."""
        count = min(_PROBE_TOKENS, self.longest_context)
        return torch.from_numpy(Stream(0, 0).below(self.sites[0].shape[0], count))[None]

    def check(self, name: str) -> None:
        """Refuse a model that looks ahead, and find out whether its head is a plain product."""
        ids = self.probe()
        count = ids.shape[1]
        other = torch.cat([ids[:, : count // 2], ids[:, count // 2 :].flip(1) // 2], dim=1)
        with exact_float32(self.device):
            own, changed = (self._logits(x)[0] for x in (ids, other))
            # Experts round by how many tokens they are sent, so some bits may move.
            if not (own - changed)[: count // 2].abs().max() <= 1e-5 * (1 + own.abs().max()):
                raise not_causal(name)
            hidden, head = self._hidden(ids)[0], self.model.get_output_embeddings()
            self.plain_head = hidden.shape[1] == head.in_features
            if self.plain_head:
                products = nn.functional.linear(hidden, head.weight, head.bias)
                self.plain_head = torch.allclose(products, own, 1e-6, 1e-6)
                logits = self.rescaled(products)
                if self.is_enforced and not torch.allclose(logits, own, 1e-4, 1e-4):
                    raise InputError(f"{name} changes its logits in a way that is not known here.")
        # A soft cap hides in small logits, and changed weights could make them large.
        if getattr(self.model.config.get_text_config(), "final_logit_softcapping", None):
            self.plain_head = False

    def randomise(self, seed: int) -> None:
        """Replace the pretrained weights by seeded ones."""
        for index, site in enumerate(self.sites):
            weight = self.parameter(site)
            if site.roles == ("vector",):
                weight.fill_(float(site.name.endswith("weight")))
            elif site != self.head or self.tied_to is None:
                drawn = torch.from_numpy(Stream(seed, WEIGHTS + index).normal(*site.shape)) * 0.02
                weight.copy_(drawn.T if site.transposed else drawn)

    def keep_blocks(self, depth: int) -> None:
        """Drop all blocks but the first `depth`; with 0, keep them all."""
        blocks = self.model.config.num_hidden_layers
        if depth > blocks:
            raise InputError(f"The depth is {depth}, but the base has only {blocks} blocks.")
        for layer in self.model.base_model.modules():
            if depth and isinstance(layer, nn.ModuleList) and len(layer) == blocks:
                del layer[depth:]
                break
        self._list_sites()

    def _hidden(self, ids: Tensor) -> Tensor:
        return self.model.base_model(input_ids=ids, use_cache=False, return_dict=True)[0]

    def _logits(self, ids: Tensor) -> Tensor:
        return self.model(input_ids=ids, use_cache=False, return_dict=True).logits

    def attend_in_blocks(self) -> None:
        self._attention_layers = families.attend_in_blocks(self.model)
        families.freeze_rotary(self.model)

    def rescaled(self, products: Tensor) -> Tensor:
        family = families.family_of(config := self.model.config)
        if family == "granite":
            return products.div_(config.logits_scaling)
        if family in ("gemma2", "gemma3_text") and config.final_logit_softcapping:
            cap = config.final_logit_softcapping
            return products.div_(cap).tanh_().mul_(cap)
        return products

    def forward(self, ids: Tensor, block: Block | None = None) -> Tensor:
        if block is not None:
            given = {"position_ids": block.positions, "block": block}
            features = self.model.base_model(ids, use_cache=False, return_dict=True, **given)[0]
            # A layer that attended by itself had no mask, and read the whole block.
            if not 0 < block.attentions == self._attention_layers:
                raise InputError("A layer ignores our attention. Install another transformers.")
            return features
        return self._hidden(ids) if self.plain_head else self._logits(ids)
