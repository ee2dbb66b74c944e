"""Warm fit plus predict, against the fastest baseline. Run as `python -m benchmarks.fit_predict`.

Each library runs in its own process, on all cores, and its fastest run counts. A baseline times
out once it is clearly slower than the fastest one so far. `make bench` runs the baselines on
Python 3.14, because scikit-learn-intelex has no build for 3.15.
"""

import argparse
import math
import multiprocessing
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.libraries import BASELINES, LOW_DIMENSION_BASELINES
from benchmarks.timing import set_blas_environment
from benchmarks.workloads import FASHION_DIRECTORY, Workload, build_suites

MAX_TIMEOUT_SECONDS = 600
# Up to this many features the trees run first, so that the slower baselines time out early.
MAX_LOW_DIMENSION = 12
# From this many features no tree has been the fastest baseline, and they take most of the time.
MIN_HIGH_DIMENSION = 384


@dataclass
class Measurement:
    library: str
    seconds: float
    correct_fraction: float
    peak_megabytes: float


def measure_library(
    library: str, workload_path: Path, python: Path, best_seconds: float = math.inf
) -> Measurement | None:
    """Run `benchmarks.worker`. Return None if it is unsupported or slower than `best_seconds`."""
    timeout = min(1.5 * best_seconds + 0.3, MAX_TIMEOUT_SECONDS)
    pipe, child_pipe = multiprocessing.Pipe(duplex=False)
    descriptor = child_pipe.fileno()
    command = [python, "-m", "benchmarks.worker", library, workload_path, str(descriptor)]
    process = subprocess.Popen(command, pass_fds=[descriptor])
    child_pipe.close()
    try:
        pipe.recv()
        get_memory = psutil.Process(process.pid).memory_info
        initial_rss, peak_rss = get_memory().rss, 0
        message = pipe.recv()
        while message in ("imported", "ran"):
            deadline = time.monotonic() + timeout
            # Memory is sampled in the first run only, because polling would slow the others.
            while not pipe.poll(0.002 if message == "imported" else timeout):
                peak_rss = max(peak_rss, get_memory().rss)
                if time.monotonic() > deadline:
                    return None
            message = pipe.recv()
        if message is None or message > best_seconds:
            return None
        return Measurement(library, message, pipe.recv(), max(peak_rss - initial_rss, 0) / 1e6)
    finally:
        process.kill()
        process.wait()


def benchmark_workload(
    name: str, workload: Workload, baselines: list[str], baseline_python: Path
) -> float | None:
    """Print a table row. Return the speedup over the fastest baseline, or None if none ran."""
    feature_count = workload.train_data.shape[1]
    if feature_count >= MIN_HIGH_DIMENSION:
        baselines = [each for each in baselines if each not in LOW_DIMENSION_BASELINES]
    is_low_dimension = feature_count <= MAX_LOW_DIMENSION
    order = sorted(
        baselines, key=lambda each: (each in LOW_DIMENSION_BASELINES) != is_low_dimension
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "workload.pickle")
        with path.open("wb") as file:
            pickle.dump(workload, file, protocol=5)
        result = measure_library("nearkin", path, Path(sys.executable))
        if result is None:
            sys.exit(f"nearkin did not complete the workload {name}")
        fastest = None
        for baseline in order:
            best_seconds = fastest.seconds if fastest else math.inf
            fastest = measure_library(baseline, path, baseline_python, best_seconds) or fastest
    if fastest is None:
        print(f"| {name} | skipped: no baseline completed it |")
        return None
    speedup = fastest.seconds / result.seconds
    # 1.5 float64 copies of the training data, the predictions, and 300 MB for the libraries.
    budget_megabytes = (1.5 * workload.train_data.size + len(workload.queries)) * 8 / 1e6 + 300
    print(
        f"| {name} | {workload} | {result.seconds * 1e3:,.2f} "
        f"| {fastest.library} {fastest.seconds * 1e3:,.2f} | **{speedup:.1f}x** "
        f"| {result.correct_fraction:.0%} / {fastest.correct_fraction:.0%} "
        f"| {result.peak_megabytes:,.0f} of {budget_megabytes:,.0f} |",
        flush=True,
    )
    return speedup


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--suite", choices=["headline", "wide", "stress", "small"], default="headline"
    )
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD", help="the workloads to run")
    parser.add_argument("--baselines", nargs="+", choices=BASELINES, default=list(BASELINES))
    parser.add_argument("--instructions", help="avx512vnni, avxvnni, avx2, neondot or portable")
    parser.add_argument("--data", type=Path, default="data", help="the directory of the tables")
    parser.add_argument(
        "--fashion", type=Path, default=FASHION_DIRECTORY, help="the directory of Fashion-MNIST"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the generated sizes")
    parser.add_argument(
        "--baseline-python", type=Path, default=sys.executable, help="the baselines' interpreter"
    )
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    suite = build_suites(options.seed, options.scale, options.data, options.fashion)[options.suite]
    if unknown := set(options.only or ()) - suite.keys():
        sys.exit(f"Unknown workload {min(unknown)}. This suite has: {', '.join(suite)}")
    set_blas_environment()
    subprocess.run([options.baseline_python, "-m", "benchmarks.timing"], check=True)
    if options.instructions:
        os.environ["NEARKIN_INSTRUCTIONS"] = options.instructions

    print(
        "| Workload | Size | nearkin, ms | Fastest baseline, ms | Speedup | Correct | Memory, MB |"
    )
    print("|---|---|--:|--:|--:|--:|--:|")
    speedups = []
    for name in options.only or suite:
        try:
            workload = suite[name]()
        except FileNotFoundError as error:
            print(f"| {name} | skipped: {error} |")
            continue
        speedup = benchmark_workload(name, workload, options.baselines, options.baseline_python)
        if speedup is not None:
            speedups.append(speedup)
    if not speedups:
        sys.exit("No workload was measured")
    mean = statistics.geometric_mean(speedups)
    print(f"\nGeometric mean {mean:.1f}x, minimum {min(speedups):.1f}x")


if __name__ == "__main__":
    main()
