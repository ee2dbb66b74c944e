"""Raising an error for a result that cannot fit in memory, before the process is killed for it."""

lazy import psutil

from nearkin.cgroups import read_memory_limit
from nearkin.errors import InputError

_MAX_UNCHECKED_BYTES = 1 << 28
_USABLE_FRACTION = 0.9


class TooLargeError(InputError, MemoryError):
    """A result would exceed the memory of the machine or container."""


def check_memory(byte_count: int, description: str) -> None:
    """Raise `TooLargeError` if `byte_count` exceeds the memory of this machine or container."""
    if byte_count <= _MAX_UNCHECKED_BYTES:
        return
    total = psutil.virtual_memory().total
    capacity = _USABLE_FRACTION * min(read_memory_limit() or total, total)
    if byte_count > capacity:
        raise TooLargeError(
            f"{description} would take {byte_count / 1e9:,.1f} GB or more, and the memory limit "
            f"is {capacity / 1e9:,.1f} GB. Request fewer neighbors, or fewer rows per call."
        )
