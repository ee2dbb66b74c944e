"""The CPU and memory limits of this process's Linux control groups, version 1 or 2."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MOUNT_DIRECTORY = Path("/sys/fs/cgroup")
_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def _find_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's groups and of their ancestors, which all limit it.

    Some may not exist: a container can have its own group mounted as the root.
    """
    with suppress(OSError):
        for line in _MEMBERSHIP_FILE.read_text(errors="surrogateescape").splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                # Version 2 has one hierarchy for all controllers, and lists none.
                root = _MOUNT_DIRECTORY / controller if controllers else _MOUNT_DIRECTORY
                group = Path(name.lstrip("/"))
                yield from (root / ancestor for ancestor in (group, *group.parents))


def _read_limit(path: Path) -> list[int]:
    """Return the integers in `path`, or none if it is absent or says "max" or -1 for no limit."""
    try:
        values = [int(word) for word in path.read_text().split()]
    except OSError, ValueError:
        return []
    return [value for value in values if value > 0]


def read_cpu_limit() -> int | None:
    """Return the CPU quota in cores, rounded up, or None if there is no quota."""
    limits = []
    for directory in _find_directories("cpu"):
        match _read_limit(directory / "cpu.max") or [
            *_read_limit(directory / "cpu.cfs_quota_us"),
            *_read_limit(directory / "cpu.cfs_period_us"),
        ]:
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limits, default=None)


def read_memory_limit() -> int | None:
    """Return the memory limit in bytes, or None. Version 1 reports no limit as about 2**63."""
    paths = [
        directory / name
        for directory in _find_directories("memory")
        for name in ("memory.max", "memory.limit_in_bytes")
    ]
    return min((limit for path in paths for limit in _read_limit(path)), default=None)
