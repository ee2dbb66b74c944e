"""An error in place of the deadlock that Polars causes in a forked process.

A child inherits Polars' thread pools without their threads, and waits forever for the first task
that it submits. A pool that the parent never started is unaffected.

The package imports this module eagerly, so that it sees every later fork. A process that imports
the package only after it was forked inspects its parent's threads instead.
"""

import os
import sys
lazy import re
lazy from contextlib import suppress
lazy from pathlib import Path

# Importing Polars starts another thread, whose loss is harmless.
_POOL_THREAD_NAME = r"polars-\d|async-executor|tokio-"
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC in Linux's process flags.
_pool_owner_pid: int | None = None


def check_polars_usable() -> None:
    """Raise `RuntimeError` if this process was forked after Polars had started threads."""
    if _pool_owner_pid is not None and _pool_owner_pid != os.getpid():
        raise RuntimeError(
            "this process was forked after Polars had started its threads, so processing a table "
            'would deadlock. Use threads, or the start method "spawn" or "forkserver": '
            'multiprocessing.get_context("spawn")'
        )


def _read_stat(directory: Path) -> tuple[str, int, int]:
    """Return the name, the flags and the start time of a process or thread in /proc."""
    head, _, tail = (directory / "stat").read_text(errors="replace").rpartition(")")
    fields = tail.split()
    return head.partition("(")[2], int(fields[6]), int(fields[19])


def _list_polars_start_times(pid: int) -> list[int]:
    """Return the start time, in clock ticks, of each Polars thread of the process `pid`."""
    start_times = []
    for directory in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):  # The thread has exited.
            name, _, start_time = _read_stat(directory)
            if re.match(_POOL_THREAD_NAME, name):
                start_times.append(start_time)
    return start_times


def _record_pool_owner() -> None:
    """Before a fork, record whether this process has Polars threads."""
    global _pool_owner_pid
    if _pool_owner_pid is None and "polars" in sys.modules:
        with suppress(OSError):  # Without /proc, assume that it has.
            if not _list_polars_start_times(os.getpid()):
                return
        _pool_owner_pid = os.getpid()


def _find_inherited_pool_owner() -> int | None:
    """Return the parent's pid if it had Polars threads when it forked this process."""
    if "polars" in sys.modules:
        with suppress(OSError):
            _, flags, fork_time = _read_stat(Path("/proc/self"))
            start_times = _list_polars_start_times(os.getppid())
            if flags & _FORKED_WITHOUT_EXEC and any(time <= fork_time for time in start_times):
                return os.getppid()
    return None


if hasattr(os, "register_at_fork"):
    _pool_owner_pid = _find_inherited_pool_owner()
    os.register_at_fork(before=_record_pool_owner)
