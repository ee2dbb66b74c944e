"""Exact search of a 2 GB memory-mapped training set, with the heap limited to 1 GB.

Run as `python -m benchmarks.memory_map [--rows N] [CASE ...]`. It needs Linux, whose RLIMIT_DATA
counts a process's private memory but not a read-only file mapping.
"""

import argparse
import re
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.timing import run_in_subprocess
from nearkin import KNeighborsClassifier

FEATURE_COUNT, QUERY_COUNT, K = 128, 1000, 10
CHECKED_QUERY_COUNT = 20  # Their neighbors are compared with SciPy's.
HEAP_LIMIT_BYTES = 10**9
CHUNK_ROWS = 50_000
CASES = {  # The rank of the data, the fraction of duplicate rows, and the metric.
    "normal": (FEATURE_COUNT, 0, "euclidean"),
    "cosine": (FEATURE_COUNT, 0, "cosine"),
    "low-rank": (3, 0, "euclidean"),
    "duplicates": (FEATURE_COUNT, 0.05, "euclidean"),
}


def write_train_data(
    path: Path, row_count: int, rank: int, duplicate_fraction: float
) -> np.ndarray:
    """Write a .npy file, and return queries from the same distribution."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(FEATURE_COUNT, rank)))[0].T.astype(np.float32)
    train_data = np.lib.format.open_memmap(path, "w+", np.float32, (row_count, FEATURE_COUNT))
    for start in range(0, row_count, CHUNK_ROWS):
        chunk = train_data[start : start + CHUNK_ROWS]
        chunk[:] = rng.standard_normal((len(chunk), rank), np.float32) @ axes
        chunk[: int(len(chunk) * duplicate_fraction)] = train_data[0]
    return rng.standard_normal((QUERY_COUNT, rank), np.float32) @ axes


def get_heap_bytes() -> int:
    return 1024 * int(re.findall(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def search_with_heap_limit(
    path: Path, queries: np.ndarray, metric: str
) -> tuple[float, int, np.ndarray]:
    """Return the seconds of fit plus predict, the heap's growth, and the neighbors to check."""
    initial_bytes = get_heap_bytes()
    limit = initial_bytes + HEAP_LIMIT_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    train_data = np.load(path, mmap_mode="r")
    start = time.perf_counter()
    classifier = KNeighborsClassifier(K, metric=metric)
    classifier.fit(train_data, np.arange(len(train_data)) % 10).predict(queries)
    seconds, heap_growth = time.perf_counter() - start, get_heap_bytes() - initial_bytes
    neighbors = classifier.kneighbors(queries[:CHECKED_QUERY_COUNT], return_distance=False)
    return seconds, heap_growth, neighbors


def search_brute_force(path: Path, queries: np.ndarray, metric: str) -> np.ndarray:
    """Return the neighbor indices by SciPy's distances, with ties in row order."""
    train_data = np.load(path, mmap_mode="r")
    starts = range(0, len(train_data), CHUNK_ROWS)
    chunks = (train_data[start : start + CHUNK_ROWS] for start in starts)
    neighbors = []
    for distances in np.hstack([cdist(queries, chunk, metric) for chunk in chunks]):
        candidates = np.flatnonzero(distances <= np.partition(distances, K)[K])
        neighbors.append(candidates[np.argsort(distances[candidates], kind="stable")[:K]])
    return np.array(neighbors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("cases", nargs="*", choices=CASES, help="by default, all")
    options = parser.parse_args()
    for case in options.cases or CASES:
        rank, duplicate_fraction, metric = CASES[case]
        with TemporaryDirectory() as directory:
            path = Path(directory, "train_data.npy")
            queries = write_train_data(path, options.rows, rank, duplicate_fraction)
            seconds, heap_growth, actual = run_in_subprocess(
                search_with_heap_limit, path, queries, metric
            )
            expected = search_brute_force(path, queries[:CHECKED_QUERY_COUNT], metric)
            print(
                f"{case:10} {path.stat().st_size / 1e9:.2f} GB file, "
                f"heap +{heap_growth / 1e9:.2f} GB of {HEAP_LIMIT_BYTES / 1e9:g}, {seconds:.1f} s, "
                f"{'exact' if np.array_equal(actual, expected) else 'INCORRECT'}",
                flush=True,
            )


if __name__ == "__main__":
    main()
