"""The conditions under which transformers, peft and the quantisers are called."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch

from boundlm.support.errors import BoundlmError, InputError
from boundlm.support.progress import unlogged


def _refuse_kernel(name: str, *_: Any, **__: Any) -> None:
    raise ImportError(f"it needs the kernel {name} from the Hub, and boundlm runs no remote code")


@contextmanager
def guarded(failure: str) -> Iterator[None]:
    """No code from the Hub and no chatter. Whatever goes wrong is told after `failure`."""
    try:
        with (
            unlogged(),
            warnings.catch_warnings(action="ignore"),
            patch.dict(os.environ, USE_HUB_KERNELS="NO"),
            # Some layers ignore that switch, and bitsandbytes fetches a kernel as it is imported.
            patch("kernels.get_kernel", _refuse_kernel),
            patch("transformers.integrations.hub_kernels.get_kernel", _refuse_kernel),
            patch("transformers.integrations.hub_kernels.get_kernel_hub", _refuse_kernel),
            patch("transformers.utils.logging._tqdm_active", False),
            torch.random.fork_rng(devices=[]),
        ):
            yield
    except BoundlmError:
        raise
    except Exception as error:  # These libraries raise many types.
        cause = " ".join(str(error).split())[:400] or type(error).__name__
        raise InputError(f"{failure}: {cause}") from error
