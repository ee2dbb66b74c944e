"""Time and memory at ten times the rows, queries, classes, k and features.

Run as `python -m benchmarks.scaling`. No measurement should grow much more than tenfold.

With `--serial`, it prints the share of each headline workload that no second thread can speed up.
"""

import argparse
import time
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.timing import measure_best_time
from benchmarks.workloads import FASHION_DIRECTORY, Workload, build_suites, generate_clusters
from nearkin import KNeighborsClassifier
from nearkin.parallel import Executor

BASE_SIZES = {"row_count": 100_000, "query_count": 10_000, "class_count": 200, "k": 10}
PLANNED_THREAD_COUNT = 16


def measure_fit_predict(row_count, query_count, feature_count, class_count, k) -> np.ndarray:
    """Return the seconds and the peak of allocated bytes."""
    rng = np.random.default_rng(0)
    workload = generate_clusters(rng, row_count, feature_count, query_count, center_std=0.5)
    labels = rng.integers(class_count, size=row_count)

    def fit_predict():
        KNeighborsClassifier(k).fit(workload.train_data, labels).predict(workload.queries)

    seconds = measure_best_time(fit_predict, 0.3)
    tracemalloc.start()
    fit_predict()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak_bytes])


def measure_serial_time(workload: Workload) -> tuple[float, float]:
    """Return the CPU seconds of fit plus predict outside parallel regions, and in all.

    The work is divided for PLANNED_THREAD_COUNT threads, and then runs on one. A region is parallel
    if it has more than one task.
    """
    run_tasks, parallel_seconds = Executor.run_tasks, 0.0

    def run_on_one_thread(executor, function, tasks, serial=False, short_tasks=True):
        nonlocal parallel_seconds
        is_parallel = not serial and len(tasks) > 1 and executor.thread_count > 1
        start = time.thread_time()
        run_tasks(Executor(1), function, tasks, not is_parallel)
        parallel_seconds += is_parallel * (time.thread_time() - start)

    classifier = KNeighborsClassifier(
        workload.k, metric=workload.metric, n_jobs=PLANNED_THREAD_COUNT
    )
    with mock.patch.object(Executor, "run_tasks", run_on_one_thread):
        start = time.thread_time()
        classifier.fit(workload.train_data, workload.labels).predict(workload.queries)
        seconds = time.thread_time() - start
    return seconds - parallel_seconds, seconds


def print_serial_shares(fashion_directory: Path) -> None:
    print("| Workload | Serial, ms | In all, ms | Share |\n|---|--:|--:|--:|")
    for name, create_workload in build_suites(0, 1, Path(), fashion_directory)["headline"].items():
        workload = create_workload()
        serial, total = min(measure_serial_time(workload) for _ in range(2))
        print(f"| {name} | {serial * 1e3:.1f} | {total * 1e3:.0f} | {serial / total:.1%} |")


def print_growth() -> None:
    for feature_count in (3, 32):
        sizes = BASE_SIZES | {"feature_count": feature_count}
        base = measure_fit_predict(**sizes)
        print(f"{feature_count} features: {base[0] * 1e3:.0f} ms, {base[1] / 1e6:.0f} MB")
        for name, size in sizes.items():
            time_ratio, memory_ratio = measure_fit_predict(**sizes | {name: 10 * size}) / base
            print(f"  10x {name}: time {time_ratio:.1f}x, memory {memory_ratio:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serial", action="store_true", help="measure the serial shares")
    parser.add_argument(
        "--fashion", type=Path, default=FASHION_DIRECTORY, help="the directory of Fashion-MNIST"
    )
    options = parser.parse_args()
    if options.serial:
        print_serial_shares(options.fashion)
    else:
        print_growth()


if __name__ == "__main__":
    main()
