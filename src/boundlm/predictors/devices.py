"""Devices, their precision, and the group of processes that `torchrun` starts."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

from boundlm.support.errors import InputError
from boundlm.support.processes import Processes

_PATIENCE = timedelta(days=7)
"""Others wait while the leader alone fits tables, and NCCL's default gives up after ten minutes."""
_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


def pick_device(name: torch.device | str | None) -> torch.device:
    """The named device, or else the accelerator if there is one."""
    present = torch.accelerator.current_accelerator(check_available=True)
    usable = present.type if present is not None and present.type in ("cuda", "mps") else "cpu"
    try:
        device = torch.device(usable if name in (None, "auto") else str(name).lower())
    except RuntimeError:
        raise InputError(f"Unknown --device {name!r}. Use cpu, cuda, cuda:N or mps.") from None
    if device.type not in ("cpu", usable):
        raise InputError(f"This machine has no usable {device.type} device. Use --device {usable}.")
    if device.type == "cuda":
        index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
        if index >= torch.cuda.device_count():
            raise InputError(f"This machine has no cuda:{index}. Choose another --device.")
        device = torch.device("cuda", index)
    return device


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    # The public `get_capabilities` is too new for the oldest torch that we accept to be sure of it.
    return torch.cpu._is_avx512_bf16_supported()


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # Apple's GPUs raise a plain RuntimeError.
        if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
            raise
        raise InputError(
            "The GPU ran out of memory. Free it, or use --device cpu; in training, a recipe with a "
            "shorter network.context needs less."
        ) from None


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """From pinned memory, a copy does not wait for the work that a GPU still has queued."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@contextmanager
def exact_float32(device: torch.device) -> Iterator[None]:
    """No gradients, autocast, TF32 or bfloat16, whatever the calling program has turned on."""
    backends: Any = torch.backends
    switches = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    switches += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    before = [switch.fp32_precision for switch in switches]
    try:
        for switch in switches:
            switch.fp32_precision = "ieee"
        with within_memory(), torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision


def cores(device: torch.device) -> int:
    return torch.get_num_threads() if device.type == "cpu" else 1


def on_all_cores(
    device: torch.device, work: Callable[[_Task], _Result], tasks: Sequence[_Task]
) -> list[_Result]:
    """In exact float32, each task on one core: a kernel that is split rounds by where it is cut."""

    def quietly(task: _Task) -> _Result:
        with torch.no_grad():
            return work(task)

    threads, workers = torch.get_num_threads(), min(cores(device), len(tasks))
    torch.set_num_threads(1)
    try:
        with exact_float32(device):
            if workers <= 1:
                return list(map(work, tasks))
            with ThreadPoolExecutor(workers, "boundlm", torch.set_num_threads, (1,)) as pool:
                return list(pool.map(quietly, tasks))
    finally:
        torch.set_num_threads(threads)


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
