"""Access to the device: its lock, its free memory, and transfers to it."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
import triton
from torch import Tensor

from nearkin.errors import DeviceError, format_option
from nearkin.parallel import Executor

_STAGING_BYTES = 1 << 23
_INTERPRETER_BYTES = 1 << 30
_lock = threading.Lock()


def get_current_device() -> torch.device:
    """Return PyTorch's current GPU, or the CPU if Triton interprets the kernels."""
    if triton.knobs.runtime.interpret:
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


def get_free_bytes(device: torch.device) -> int:
    """Return the memory that PyTorch can allocate on `device`, including what it has cached."""
    if device.type == "cpu":
        return _INTERPRETER_BYTES
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + cached_bytes)


@contextmanager
def lock_device(device: torch.device) -> Iterator[None]:
    """Give this thread sole use of `device`, whatever stream or mode the caller has selected."""
    with _lock, torch.inference_mode(False), ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(torch.cuda.stream(torch.cuda.default_stream(device)))
        else:  # The interpreter computes with NumPy, and the kernels overflow by design.
            stack.enter_context(np.errstate(all="ignore"))
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise DeviceError(
                "The GPU ran out of memory during a search. Free some of it, or use "
                f"{format_option('device', 'cpu')}."
            ) from error


def upload_rows(
    array: np.ndarray, row_ids: np.ndarray, device: torch.device, executor: Executor
) -> Tensor:
    """Return `array[row_ids]` on `device`. Threads fill pinned buffers during each other's DMA."""
    dtype = getattr(torch, array.dtype.name)
    tensor = torch.empty((len(row_ids), *array.shape[1:]), dtype=dtype, device=device)

    def copy_rows(start: int) -> None:
        target = tensor[start : start + step]
        with torch.cuda.device_of(tensor):
            staging = torch.empty_like(target, device="cpu", pin_memory=tensor.is_cuda)
            # The default mode would buffer the output.
            np.take(array, row_ids[start : start + step], 0, staging.numpy(), "clip")
            target.copy_(staging)

    step = max(_STAGING_BYTES // array[:1].nbytes, 1)
    executor.run_tasks(copy_rows, range(0, len(row_ids), step), len(row_ids) <= step)
    return tensor
