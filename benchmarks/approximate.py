"""Search at a recall of 0.95, against other libraries: `python -m benchmarks.approximate`.

Each library runs in its own process, on all cores. A baseline gets the lowest effort that reaches
the recall on the very queries that check it, at no cost. nearkin's times include its calibration.
A baseline is stopped once its build alone takes longer than the best baseline's build plus search.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path

import numpy as np

import nearkin
from benchmarks.approximate_libraries import (
    LIBRARIES,
    TARGET_RECALL,
    TUNING_QUERY_COUNT,
    Case,
    K,
    save_case,
)
from benchmarks.timing import format_target_status, set_blas_environment
from benchmarks.workloads import FASHION_DIRECTORY, load_embeddings_workload, read_fashion_images

PATCH_SIDE, MIN_NONZERO_PIXELS = 12, 36
MIN_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS = 15, 600  # For a build.


def extract_patches(images: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` patches from distinct random positions, leaving out the nearly blank ones."""
    windows = np.lib.stride_tricks.sliding_window_view(images, (PATCH_SIDE, PATCH_SIDE), (1, 2))
    positions = rng.choice(np.prod(windows.shape[:3]), count * 5 // 4, replace=False)
    patches = windows[np.unravel_index(positions, windows.shape[:3])].reshape(len(positions), -1)
    return patches[np.count_nonzero(patches, axis=1) >= MIN_NONZERO_PIXELS][:count].astype("f")


def create_case(train_data: np.ndarray, queries: np.ndarray | None, metric: str) -> Case:
    """Find the true neighbors. Without `queries`, the case is a graph."""
    is_graph = queries is None
    queries = train_data if is_graph else queries
    exact = nearkin.NearestNeighbors(metric=metric).fit(train_data)
    expected = exact.kneighbors(queries[:TUNING_QUERY_COUNT], K + is_graph)[1]
    return Case(train_data, queries, expected, metric, is_graph)


def load_embeddings_case(scale: float) -> Case:
    workload = load_embeddings_workload()
    train_data = workload.train_data[: int(60_000 * scale)]
    return create_case(train_data, workload.queries[: int(5000 * scale)], "cosine")


def load_patches_case(row_count: int, query_count: int, scale: float) -> Case:
    """Take patches of Fashion-MNIST's training images, and queries from its test images."""
    rng, images = np.random.default_rng(0), partial(read_fashion_images, FASHION_DIRECTORY)
    train_data = extract_patches(images("train"), int(row_count * scale), rng)
    queries = (
        extract_patches(images("t10k"), int(query_count * scale), rng) if query_count else None
    )
    return create_case(train_data, queries, "euclidean")


# Each case's loader, and its target speedup of build plus search.
CASES = {
    "embeddings": (load_embeddings_case, 4),
    "million": (partial(load_patches_case, 1_000_000, 100_000), 2),
    "graph": (partial(load_patches_case, 500_000, 0), 2),
}


def run_library(library: str, directory: Path, python: Path, timeout: float) -> dict | str:
    """Return a library's measurement, or the reason that there is none."""
    command = [python, "-m", "benchmarks.approximate_libraries", library, directory]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        timer = None
        for line in process.stdout:
            if line == "building\n":
                (timer := threading.Timer(timeout, process.kill)).start()
            elif line == "built\n":
                timer.cancel()
            else:
                return json.loads(line) or f"did not reach a recall of {TARGET_RECALL}"
    if timer and timer.finished.is_set() and process.returncode < 0:
        return f"stopped after {timeout:.1f} s of its build"
    if timer:
        timer.cancel()
    return f"failed with exit status {process.returncode}"


def compare_libraries(name: str, arguments: argparse.Namespace) -> None:
    load_case, target_speedup = CASES[name]
    case, results, timeout = load_case(arguments.scale), {}, MAX_TIMEOUT_SECONDS
    print(f"\n{name}: {case.train_data.shape}, {len(case.queries):,} queries, k={K}\n")
    print("| Library | Setting | Recall | Build + search, s | Search, s | One query, µs |")
    print("|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        save_case(case, Path(directory))
        for library in arguments.libraries:
            is_baseline = not library.startswith("nearkin")
            python = arguments.baseline_python if is_baseline else Path(sys.executable)
            result = run_library(library, Path(directory), python, timeout)
            if isinstance(result, str):
                print(f"| {library} | {result} | | | | |", flush=True)
                continue
            latency = "" if case.is_graph else f"{result['latency_seconds'] * 1e6:,.0f}"
            print(
                f"| {library} | {result['description']} | {result['recall']:.3f} "
                f"| {result['total_seconds']:.3g} | {result['search_seconds']:.3g} | {latency} |",
                flush=True,
            )
            results[library] = result
            if is_baseline and not arguments.finish_builds:
                timeout = min(timeout, max(result["total_seconds"], MIN_TIMEOUT_SECONDS))
    baselines = [result for library, result in results.items() if not library.startswith("nearkin")]
    targets = {"total_seconds": target_speedup} | ({} if case.is_graph else {"search_seconds": 1})
    for key, target in targets.items() if baselines and "nearkin" in results else ():
        speedup = min(result[key] for result in baselines) / results["nearkin"][key]
        is_met = speedup >= target and results["nearkin"]["recall"] >= TARGET_RECALL
        print(f"\n{key}: {speedup:.1f}x; the target of {target}x is {format_target_status(is_met)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="by default, all")
    defaults = [library for library in LIBRARIES if library != "nearkin-exact"]  # Too slow.
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=defaults)
    parser.add_argument("--baseline-python", type=Path, default=Path(sys.executable))
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--finish-builds", action="store_true", help="stop no slow baseline")
    arguments = parser.parse_args()
    set_blas_environment()
    for name in arguments.cases or CASES:
        compare_libraries(name, arguments)


if __name__ == "__main__":
    main()
