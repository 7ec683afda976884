"""The group of processes that `torchrun` starts."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist

from boundlm.support.processes import Processes

_PATIENCE = timedelta(days=7)
"""Others wait while the leader alone fits tables, and NCCL's default gives up after ten minutes."""


class TorchProcesses(Processes):
    """This process among those of `torchrun`, if it was started so."""

    def __init__(self, device: torch.device) -> None:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
            if device.type == "cuda":
                torch.cuda.set_device(device)
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
        if dist.is_available() and dist.is_initialized():
            self.rank, self.count = dist.get_rank(), dist.get_world_size()
        self._wire = device if device.type == "cuda" else torch.device("cpu")

    def total(self, values: torch.Tensor) -> torch.Tensor:
        if self.count == 1:
            return values
        total = values.to(self._wire, copy=True)
        dist.all_reduce(total)
        return total.to(values.device)

    def gather(self, content: bytes) -> list[bytes]:
        """Every process's bytes, by rank. Plain tensors carry them: nothing is unpickled."""
        if self.count == 1:
            return [content]
        sizes = torch.zeros(self.count, dtype=torch.int64)
        sizes[self.rank] = len(content)
        gathered = []
        for rank, size in enumerate(self.total(sizes).tolist()):
            own = bytearray(content if rank == self.rank else size) + b"\0"
            buffer = torch.frombuffer(own, dtype=torch.uint8).to(self._wire)
            dist.broadcast(buffer, rank)
            gathered.append(buffer.cpu().numpy().tobytes()[:-1])
        return gathered


def leave_processes() -> None:
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()
