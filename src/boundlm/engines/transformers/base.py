"""An engine for the base that a model file pins, if an adapter on it can be trained by replay."""

from boundlm.engines.transformers.checkpoint import open_checkpoint
from boundlm.engines.transformers.engine import TransformersEngine
from boundlm.predictors.builder import Builder
from boundlm.predictors.pretrained import families
from boundlm.predictors.pretrained.backbone import longest_context
from boundlm.support.errors import InputError

_LONGEST_OPENING = 2


def open_base(builder: Builder, is_templated: bool = False) -> TransformersEngine:
    """A gain over it is claimed, so it must be read as it was trained to be."""
    files, tokenizer = builder.base, builder.tokenizer
    files.check_causal()
    families.check_settings(settings := files.settings)
    if families.family_of(settings) not in families.ENFORCED:
        raise families.cannot_tune(files.name)
    longest_context(settings)
    base = open_checkpoint(files, tokenizer, str(builder.device), "float32")
    if not tokenizer.shares_ids(base.tokenizer, with_templates=is_templated):
        raise InputError(
            f"{tokenizer.name} gives other ids than the base's own tokenizer. Leave out "
            "--tokenizer, or use --recipe compressed."
        )
    # No hash covers it, and a long one could be a prompt that was fitted to the corpus.
    if max(len(tokenizer.opening), len(base.tokenizer.opening)) > _LONGEST_OPENING:
        raise InputError(f"The tokenizer opens a text with more than {_LONGEST_OPENING} tokens.")
    return base
