"""Devices, their precision, and their fastest float32 product."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from boundlm.support.errors import InputError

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


def has_onednn(device: torch.device) -> bool:
    """`torch.mm` calls MKL, which on AMD's processors runs at under half of oneDNN's speed."""
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return device.type == "cpu" and on_x86 and torch.backends.mkldnn.is_available()


def product(
    x: Tensor, matrix: Tensor, bias: Tensor | None = None, gelu: str | None = None
) -> Tensor:
    """`x @ matrix.T + bias`, with no gradient. `gelu` applies one, of that `approximate` kind."""
    if has_onednn(x.device):
        after = "gelu" if gelu else "none"
        return torch.ops.mkldnn._linear_pointwise(x, matrix, bias, after, [], gelu or "")
    result = functional.linear(x, matrix, bias)
    return functional.gelu(result, approximate=gelu) if gelu else result
