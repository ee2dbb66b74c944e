"""Filtered search, removal and loading of a VectorIndex, against faiss's flat index.

Run as `python -m benchmarks.vectors [filter] [remove] [load]`. Times are milliseconds for one call,
and include turning the array of IDs into the library's filter.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
lazy import faiss

from benchmarks.timing import (
    configure_blas,
    format_target_status,
    print_comparison,
    run_in_subprocess,
)
from nearkin import VectorIndex

K, FRACTIONS, MAX_LOAD_SECONDS = 10, (0.01, 0.1, 0.5), 0.5
REMOVED_FRACTIONS = 0.01, 0.1, 0.5, 0.9, 0.99
CASE_SECONDS = 0.4  # Each case repeats until its calls have taken this long.
WITHOUT_INDEX = "copy + faiss.knn"  # What a user could do instead of filtering the index.
LOAD_SCRIPT = """
import sys, time, numpy, nearkin
start = time.perf_counter()
index = nearkin.VectorIndex.load(sys.argv[1])
index.search(numpy.ones(index.feature_count, "float32"))
print(time.perf_counter() - start)
"""


def generate_vectors(row_count, feature_count, seed=0):
    """Return Gaussian unit vectors, on which no cluster can be pruned."""
    vectors = np.random.default_rng(seed).standard_normal((row_count, feature_count), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class NearkinIndex:
    def __init__(self, vectors, metric):
        self.index = VectorIndex(metric)
        self.index.add(vectors, np.arange(len(vectors)))
        self.index.build()
        self.filters = {"nearkin": lambda queries, ids: self.index.search(queries, K, ids)[1]}

    def remove_and_search(self, queries, ids):
        self.index.remove(ids)
        return self.index.search(queries, K)[1]


class FaissIndex:
    """Its IDs are row numbers, which allows the fastest selectors."""

    def __init__(self, vectors, metric):
        self.vectors = vectors
        self.metric = faiss.METRIC_L2 if metric == "euclidean" else faiss.METRIC_INNER_PRODUCT
        self.index = faiss.IndexIDMap(faiss.IndexFlat(vectors.shape[1], self.metric))
        self.index.add_with_ids(vectors, np.arange(len(vectors)))
        self.filters = {
            "IDSelectorBitmap": self.search_bitmap,
            "IDSelectorArray": lambda queries, ids: self.search(
                queries, faiss.IDSelectorArray(ids)
            ),
            WITHOUT_INDEX: self.search_copy,
        }

    def search(self, queries, selector):
        return self.index.index.search(queries, K, params=faiss.SearchParameters(sel=selector))[1]

    def search_bitmap(self, queries, ids):
        mask = np.zeros(len(self.vectors), bool)
        mask[ids] = True
        return self.search(queries, faiss.IDSelectorBitmap(np.packbits(mask, bitorder="little")))

    def search_copy(self, queries, ids):
        return ids[faiss.knn(queries, self.vectors.take(ids, axis=0), K, self.metric)[1]]

    def remove_and_search(self, queries, ids):
        self.index.remove_ids(ids)
        return self.index.search(queries, K)[1]


def measure_calls(prepare_call, row_count, id_count, queries):
    """Return the median seconds of a call, each with other IDs, and the first call's neighbors."""
    rng, times, results = np.random.default_rng(0), [], []
    deadline = time.perf_counter() + CASE_SECONDS
    while len(times) < 2 or time.perf_counter() < deadline:
        ids, call = np.sort(rng.choice(row_count, id_count, replace=False)), prepare_call()
        start = time.perf_counter()
        results.append(call(queries, ids))
        times.append(time.perf_counter() - start)
    return float(np.quantile(times, 0.5, method="lower")), results[0]


def measure_library(library, suite, arguments):
    """Return the seconds and the neighbors of each method, by case."""
    row_count, cases = arguments.rows, {}
    vectors = generate_vectors(row_count, arguments.features)
    index = library(vectors, arguments.metric)
    for query_count in arguments.queries:
        queries = generate_vectors(query_count, arguments.features, seed=1)
        for fraction in FRACTIONS if suite == "filter" else REMOVED_FRACTIONS:
            measure = partial(measure_calls, row_count=row_count, queries=queries)
            measure = partial(measure, id_count=int(fraction * row_count))
            if suite == "filter":
                cases[f"{fraction:.0%} allowed, {query_count:,} queries"] = {
                    name: measure(lambda search=search: search)
                    for name, search in index.filters.items()
                }
            else:
                cases[f"{fraction:.0%} removed, {query_count:,} queries"] = {
                    "remove_ids": measure(
                        lambda: library(vectors, arguments.metric).remove_and_search
                    )
                }
    return cases


def compare_libraries(suite, arguments):
    actual, baselines = (
        run_in_subprocess(measure_library, library, suite, arguments)
        for library in (NearkinIndex, FaissIndex)
    )
    for case, methods in baselines.items():
        ((seconds, neighbors),) = actual[case].values()
        index_seconds = {name: each[0] for name, each in methods.items() if name != WITHOUT_INDEX}
        print_comparison(case, seconds, index_seconds)
        for name, (baseline_seconds, baseline_neighbors) in methods.items():
            agreement = (neighbors == baseline_neighbors).mean()
            print(f"    {name}: {baseline_seconds * 1e3:,.4g} ms, {agreement:.2%} same neighbors")


def measure_load(arguments):
    """Print the time from `load` to the first result, in new processes."""
    index = VectorIndex(arguments.metric)
    ids = np.random.default_rng(0).permutation(arguments.saved_rows) * 1000
    index.add(generate_vectors(arguments.saved_rows, 128), ids)
    with tempfile.TemporaryDirectory() as directory:
        index.save(path := Path(directory) / "index")
        command = [sys.executable, "-c", LOAD_SCRIPT, path]
        times = [float(subprocess.check_output(command)) for _ in range(3)]
        print(
            f"{len(index):,} x 128, {path.stat().st_size / 1e6:,.0f} MB: first result "
            f"{', '.join(f'{each:.3f}' for each in times)} s after load, imports included. "
            f"Target {MAX_LOAD_SECONDS} s: {format_target_status(max(times) <= MAX_LOAD_SECONDS)}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", choices=["filter", "remove", "load"])
    parser.add_argument(
        "--metric", choices=["euclidean", "cosine", "inner_product"], default="cosine"
    )
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--features", type=int, default=384)
    parser.add_argument("--queries", type=int, nargs="+", default=[1, 200])
    parser.add_argument("--saved-rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    configure_blas()
    for suite in arguments.suites or ["filter", "remove", "load"]:
        if suite == "load":
            measure_load(arguments)
        else:
            compare_libraries(suite, arguments)


if __name__ == "__main__":
    main()
