"""A few bytes can describe networks that fill any machine. Those are refused unbuilt."""

import math
import os
from collections.abc import Sequence

from boundlm.predictors.network.layout import factor_sizes
from boundlm.predictors.network.specs import MAX_WEIGHTS, NetworkSpec
from boundlm.predictors.network.transformer import scratch_sites
from boundlm.support.errors import InputError


def machine_bytes() -> float:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):  # Windows does not say.
        return math.inf


def check_scratch_networks_fit(specs: Sequence[NetworkSpec], vocabulary: int) -> None:
    if sum(spec.start == "checkpoint" for spec in specs) > 1:
        raise InputError("A model file holds one whole checkpoint at most.")
    weights = least_bytes = 0
    for spec in specs:
        if spec.architecture is None:
            continue
        form, own = spec.parameterisation, spec.architecture.weights(vocabulary, spec.context)
        weights += own
        if weights > MAX_WEIGHTS:
            raise InputError(f"The model's networks would have more than {MAX_WEIGHTS:,} weights.")
        changed = sum(
            factor_sizes(scratch_sites(spec.architecture, vocabulary, spec.context), form)
        )
        # Weights and changes are float32. A projection also sorts a 64-bit word per change.
        least_bytes += 4 * own + (16 if form.dimension else 4) * changed
    if least_bytes > machine_bytes():
        raise InputError(
            f"The model needs at least {least_bytes / 2**30:.1f} GiB of memory, which is more "
            "than this machine has. Use a larger machine."
        )
