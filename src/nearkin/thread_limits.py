"""The default number of threads: the least of the limits that the environment sets."""

import os
import sys
import threading
from functools import cache
lazy import multiprocessing

import threadpoolctl
lazy import psutil

lazy from nearkin.cgroups import read_cpu_limit

_VARIABLE = "OMP_NUM_THREADS"
_thread_state = threading.local()


def _has_dask_worker_variables() -> bool:
    """Whether Dask has set its workers' variables in this process, which is not a worker.

    A local cluster does so before it spawns them, and does not restore the environment.
    """
    if "distributed.nanny" not in sys.modules or multiprocessing.parent_process() is not None:
        return False
    variables = sys.modules["dask"].config.get("distributed.nanny.pre-spawn-environ")
    names = {name for name, value in variables.items() if value is not None}
    return _VARIABLE in names and all(name in os.environ for name in names)


# Dask keeps a value that the user has set, so its own can be told apart only by the earlier state.
_is_set_by_user = _VARIABLE in (
    psutil.Process().environ() if _has_dask_worker_variables() else os.environ
)


def _read_environment_limit() -> int | None:
    """Return OMP_NUM_THREADS, which joblib and Dask set to a worker's share of the machine."""
    value = os.environ.get(_VARIABLE, "").partition(",")[0].strip()  # One value per nesting level.
    if not value.isdecimal():
        return None
    if value == "1" and not _is_set_by_user and _has_dask_worker_variables():
        return None
    return int(value)


@cache
def _get_cpu_quota() -> int | None:
    """Read the quota once, because that takes longer than a small search."""
    return read_cpu_limit()


def _get_process_limit() -> int:
    limits = os.process_cpu_count() or 1, _get_cpu_quota(), _read_environment_limit()
    return min(filter(None, limits))


def get_default_thread_count() -> int:
    """Return the number of threads that `n_jobs=None` stands for in the calling thread."""
    return getattr(_thread_state, "limit", None) or _get_process_limit()


class _Controller(threadpoolctl.LibController):
    """Lets `threadpool_limits` limit nearkin like an OpenMP runtime: for the calling thread.

    threadpoolctl finds a thread pool through a loaded shared library, and nearkin has none of its
    own. The C library stands in on Linux, and NumPy's extension module elsewhere.
    """

    user_api = "openmp"
    internal_api = "nearkin"
    filename_prefixes = ("libc.so" if sys.platform == "linux" else "_multiarray_umath",)

    def get_num_threads(self) -> int:
        return get_default_thread_count()

    def set_num_threads(self, num_threads: int) -> None:
        # Leaving a `with` block sets the original count, which must not remain as a limit.
        _thread_state.limit = num_threads if 0 < num_threads < _get_process_limit() else None

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)
