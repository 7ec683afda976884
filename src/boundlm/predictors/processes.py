"""Whether this process shares its job with others. Torch is loaded only if it may."""

import os
import sys
from typing import Any

from boundlm.support.processes import Processes


def join_processes(device: Any) -> Processes:
    """This process among those of `torchrun` or of the calling program, or else alone."""
    if "WORLD_SIZE" not in os.environ and "torch.distributed" not in sys.modules:
        return Processes()
    from boundlm.predictors.devices import pick_device
    from boundlm.predictors.torchrun import TorchProcesses

    return TorchProcesses(pick_device(device))
