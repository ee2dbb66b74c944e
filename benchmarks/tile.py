"""Compare each scan's rate with the microkernel's peak, on all cores: `python -m benchmarks.tile`.

A rate is queries x rows x columns per second. It can exceed the peak if whole clusters are pruned.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import measure_best_time
from benchmarks.workloads import FASHION_DIRECTORY, build_suites
from nearkin.backends.quantized_scan import QuantizedScanBackend
from nearkin.backends.workload import Workload
from nearkin.kernels.arrays import ScratchArena
from nearkin.kernels.scan.isa import TILE_QUERIES
from nearkin.kernels.scan.microkernel import benchmark_microkernel
from nearkin.kernels.scan.workspace import ScanWorkspace
from nearkin.parallel import Executor
from nearkin.search import Index, resolve_metric

REPEAT_COUNT = 4000


def measure_peak_rate(metric: str) -> float:
    """Return the microkernel's rate on rows that fit the cache, with filters that no row passes."""
    rows, executor = np.random.default_rng(0).normal(size=(256, 1024)), Executor()
    backend = QuantizedScanBackend(Workload(rows, np.arange(256), resolve_metric(metric)), executor)
    tile, packed = backend.tile, backend.packed_codes
    workspaces = [
        ScanWorkspace.allocate(tile, packed, TILE_QUERIES, 0, ScratchArena())
        for _ in range(executor.thread_count)
    ]
    for workspace in workspaces:
        workspace.filters[:] = np.nan

    def run_microkernel(workspace: ScanWorkspace) -> None:
        benchmark_microkernel(tile, packed, workspace, REPEAT_COUNT)

    seconds = measure_best_time(partial(executor.run_tasks, run_microkernel, workspaces))
    return len(workspaces) * REPEAT_COUNT * TILE_QUERIES * packed.words.nbytes / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion", type=Path, default=FASHION_DIRECTORY, help="its .gz files")
    fashion_directory = parser.parse_args().fashion
    peak_rates = {metric: measure_peak_rate(metric) for metric in ("euclidean", "manhattan")}
    print(", ".join(f"{name} peak: {rate / 1e9:,.0f} G/s" for name, rate in peak_rates.items()))
    suites = build_suites(0, 1, Path(), fashion_directory)
    for name, create_workload in suites["headline"].items():
        workload = create_workload()
        if workload.train_data.shape[1] > 8:
            metric = resolve_metric(workload.metric)
            index = Index(workload.train_data, metric, algorithm="quantized_scan")
            seconds = measure_best_time(partial(index.search_knn, workload.queries, workload.k))
            rate = workload.train_data.size * len(workload.queries) / seconds
            fraction = rate / peak_rates.get(workload.metric, peak_rates["euclidean"])
            print(f"| {name} | {rate / 1e9:,.0f} | {fraction:.0%} |")


if __name__ == "__main__":
    main()
