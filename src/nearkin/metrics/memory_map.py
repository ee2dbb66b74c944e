"""Detecting a change to training rows that are searched in their memory map, without a copy.

A checksum of the rows decides. It costs a pass over the file, so it is skipped while the file's
metadata proves that nothing has been written.
"""

import mmap
import os
import time
from pathlib import Path
from typing import cast

import numpy as np
lazy import psutil
lazy import xxhash

from nearkin.errors import InputError
from nearkin.parallel import Executor

_CHUNK_BYTES = 1 << 22
# The coarsest resolution of file timestamps. A second write within it can leave them unchanged.
_TIMESTAMP_RESOLUTION_NS = 2_000_000_000

type _FileVersion = tuple[int, int, int, int]


def find_memory_map(array: object) -> np.memmap | None:
    """Return the file-backed `numpy.memmap` that `array` is a view of, if there is one."""
    while isinstance(array, np.ndarray):
        base: object = array.base
        if isinstance(base, mmap.mmap) and isinstance(array, np.memmap) and array.filename:
            return array
        array = base
    return None


def _get_version(status: os.stat_result) -> _FileVersion:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_in_memory_file_system(status: os.stat_result) -> bool:
    """Whether the file is on tmpfs or the like, where a write through a map sets no timestamp."""
    return any(
        partition.fstype in ("tmpfs", "ramfs")
        and os.path.isdir(partition.mountpoint)  # noqa: PTH112  False without permission, too.
        and Path(partition.mountpoint).stat().st_dev == status.st_dev
        for partition in psutil.disk_partitions(all=True)
    )


class MemoryMapGuard:
    """The state of C-contiguous, memory-mapped `rows` at the time of construction."""

    def __init__(self, rows: np.ndarray, executor: Executor) -> None:
        memory_map = find_memory_map(rows)
        assert memory_map is not None
        self.rows, self._mapping = rows, cast(mmap.mmap, memory_map.base)
        self._path, self._file_size = Path(str(memory_map.filename)), self._mapping.size()
        self._inode = self._find_trackable_inode()
        self._version = self._synchronize_version()
        self._checksums = self._compute_checksums(executor)

    def check_unchanged(self, executor: Executor) -> None:
        """Raise `InputError` if the rows differ from those at construction."""
        if self._version is not None and self._version == self._read_version():
            return
        version = self._synchronize_version()
        # The size comes first, because reading a truncated map kills the process with SIGBUS.
        is_truncated = self._mapping.size() < self._file_size
        if is_truncated or self._compute_checksums(executor) != self._checksums:
            raise InputError(
                f"The memory-mapped training data in {self._path} has changed since fit, which "
                "does not copy a large memory map. Call fit again, or fit on np.array(X)."
            )
        self._version = version

    def _find_trackable_inode(self) -> int | None:
        """Return the file's inode if every write to the rows would change its timestamps."""
        with memoryview(self._mapping) as view:
            if not view.readonly:  # Writes in mode "c" never reach the file.
                return None
        try:
            status = self._path.stat()
        except OSError:
            return None
        return None if _is_in_memory_file_system(status) else status.st_ino

    def _read_version(self) -> _FileVersion | None:
        try:
            return _get_version(self._path.stat())
        except OSError:
            return None

    def _synchronize_version(self) -> _FileVersion | None:
        """Return metadata that any later write changes, or None if there is no such guarantee."""
        if self._inode is None:
            return None
        try:
            with self._path.open("rb") as file:
                # A write through another map sets the timestamps only if its page was clean.
                os.fsync(file)
                status = os.fstat(file.fileno())
        except OSError:
            return None
        is_recent = time.time_ns() - status.st_ctime_ns < _TIMESTAMP_RESOLUTION_NS
        return None if is_recent or status.st_ino != self._inode else _get_version(status)

    def _compute_checksums(self, executor: Executor) -> dict[int, int]:
        """Return the checksum of each chunk of the rows, by its offset."""
        data, checksums = np.asarray(self.rows).reshape(-1).view(np.uint8), {}

        def add_checksum(offset: int) -> None:
            checksums[offset] = xxhash.xxh3_64_intdigest(data[offset : offset + _CHUNK_BYTES].data)

        executor.run_tasks(add_checksum, range(0, len(data), _CHUNK_BYTES))
        return checksums
