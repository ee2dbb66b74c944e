"""Timers, BLAS configuration and output shared by the benchmarks.

`python -m benchmarks.timing` prints the BLAS libraries of an environment.
"""

import os
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from importlib import import_module
from multiprocessing import get_context

from threadpoolctl import threadpool_info

RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024  # The unit of ru_maxrss.


def set_blas_environment() -> None:
    """Restart this program, unless its environment selects the CPU's best OpenBLAS kernel.

    faiss's wheel bundles an OpenBLAS that selects an SSE kernel on CPUs newer than itself.
    """
    # The baselines' environment imports this module, and has no llvmlite.
    features = import_module("llvmlite.binding").get_host_cpu_features()
    core = "SkylakeX" if features.get("avx512f") else "Haswell" if features.get("avx2") else None
    if core and (os.environ.get("OPENBLAS_CORETYPE") != core or "OPENBLAS_L2_SIZE" in os.environ):
        os.environ.pop("OPENBLAS_L2_SIZE", None)
        os.environ["OPENBLAS_CORETYPE"] = core
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def print_blas_libraries() -> None:
    import_module("numpy")
    with suppress(ModuleNotFoundError):
        import_module("faiss")  # Loads its own OpenBLAS.
    for pool in threadpool_info():
        if pool["user_api"] == "blas":
            kernel = f"{pool.get('architecture')} kernel, {pool['num_threads']} threads"
            print(f"{pool['prefix']} {pool['version']}: {kernel}")


def configure_blas() -> None:
    """Select the best OpenBLAS kernel for the baselines in this process, and print it."""
    set_blas_environment()
    print_blas_libraries()


def measure_best_time(function: Callable[[], object], min_seconds: float = 1.0) -> float:
    """Return the fastest of at least two calls. Those after the first total `min_seconds`."""
    time.sleep(0.15)  # The previous library's threads spin for a while before they sleep.
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < min_seconds:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def get_peak_memory() -> int:
    """Return the peak resident size of this process in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT_BYTES


def print_comparison(case: str, seconds: float, baseline_seconds: dict[str, float]) -> None:
    """Print a table row: nearkin's and the fastest baseline's milliseconds, and the speedup."""
    name, fastest = min(baseline_seconds.items(), key=lambda item: item[1])
    print(
        f"| {case} | {seconds * 1e3:,.4g} | {name} {fastest * 1e3:,.4g} "
        f"| **{fastest / seconds:.1f}x** |",
        flush=True,
    )


def format_target_status(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def run_in_subprocess(function, *arguments):
    """Return the result of calling `function` in a new process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    print_blas_libraries()
