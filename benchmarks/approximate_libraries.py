"""One library's process in `benchmarks.approximate`, under the Python with that library.

Run as `python -m benchmarks.approximate_libraries LIBRARY CASE_DIRECTORY`. It prints a line before
and after the build, and then its measurement as JSON. Tuning is not timed.
"""

import json
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

K, TARGET_RECALL = 10, 0.95
MAX_TIMED_QUERIES = 20_000  # A baseline's time on more queries is extrapolated.
TUNING_QUERY_COUNT, SINGLE_QUERY_COUNT = 2000, 200
TRAINING_ROWS_PER_LIST = 40  # The fewest that faiss accepts. Its default, 256, builds more slowly.
MAX_EFFORT = 2048

# From queries, k and an *effort*, such as nprobe, to the neighbors' indices.
type Search = Callable[[np.ndarray, int, int], np.ndarray]


class Case(NamedTuple):
    """For a graph, the queries are the training rows. Cosine rows have unit norm."""

    train_data: np.ndarray
    queries: np.ndarray
    expected: np.ndarray  # The true neighbors of the first queries.
    metric: str
    is_graph: bool

    @property
    def k(self) -> int:
        return K + self.is_graph

    def compute_recall(self, neighbors: np.ndarray) -> float:
        """Return the recall on the first queries. A row that ties with the k-th counts as true."""
        count = min(len(neighbors), len(self.expected))
        queries, neighbors = self.queries[:count, None].astype(float), neighbors[:count]
        limits = np.linalg.norm(self.train_data[self.expected[:count, -1:]] - queries, axis=2)
        distances = np.linalg.norm(self.train_data[neighbors] - queries, axis=2)
        is_true = (distances <= limits * (1 + 1e-9)) & (neighbors >= 0)
        return (is_true.sum(axis=1).mean() - self.is_graph) / K


def build_faiss_hnsw(case: Case) -> dict[str, Search]:
    faiss = import_module("faiss")
    index = faiss.IndexHNSWFlat(case.train_data.shape[1], 16)
    index.add(case.train_data)

    def search(queries, k, effort):
        index.hnsw.efSearch = effort
        return index.search(queries, k)[1]

    return {"M=16, efSearch={}": search}


def build_faiss_ivf(is_refined: bool, case: Case) -> dict[str, Search]:
    faiss, (row_count, width) = import_module("faiss"), case.train_data.shape
    list_count = 2 ** math.ceil(math.log2(row_count) / 2)
    code_count = width // (4 if width > 256 else 2)
    description = f"IVF{list_count}," + (f"PQ{code_count}x4fs,RFlat" if is_refined else "Flat")
    index = faiss.index_factory(width, description)
    index.train(case.train_data[: TRAINING_ROWS_PER_LIST * list_count])  # The rows are shuffled.
    index.add(case.train_data)

    def search(k_factor, queries, k, effort):
        faiss.extract_index_ivf(index).nprobe = effort
        if is_refined:
            index.k_factor = k_factor
        return index.search(queries, k)[1]

    if not is_refined:
        return {f"{description}, nprobe={{}}": partial(search, 1)}
    return {
        f"{description}, k_factor={f}, nprobe={{}}": partial(search, f) for f in (3, 4, 6, 10, 16)
    }


def build_usearch(case: Case) -> dict[str, Search]:
    index_class = import_module("usearch.index").Index
    index = index_class(ndim=case.train_data.shape[1], metric="l2sq", dtype="f32", expansion_add=40)
    index.add(np.arange(len(case.train_data)), case.train_data)

    def search(queries, k, effort):
        index.expansion_search = effort
        return index.search(queries, k).keys.reshape(-1, k).astype(np.int64)

    return {"expansion_search={}": search}


def build_pynndescent(case: Case) -> dict[str, Search]:
    neighbor_count = 14 if case.is_graph else 30  # For a graph, about the fewest that suffice.
    index = import_module("pynndescent").NNDescent(
        case.train_data, n_neighbors=neighbor_count, parallel_batch_queries=True, n_jobs=-1
    )
    if case.is_graph:
        graph = index.neighbor_graph[0]
        return {f"n_neighbors={neighbor_count}": lambda queries, k, _: graph[: len(queries), :k]}
    index.prepare()
    return {"epsilon={}/100": lambda queries, k, effort: index.query(queries, k, effort / 100)[0]}


def build_nearkin(recall: float | None, case: Case) -> dict[str, Search]:
    """The first search builds the index, so that `measure_library` times two."""
    estimator = import_module("nearkin").NearestNeighbors(metric=case.metric, recall=recall)
    estimator.fit(case.train_data)
    return {f"recall={recall}": lambda queries, k, _: estimator.kneighbors(queries, k)[1]}


LIBRARIES = {
    "nearkin": partial(build_nearkin, TARGET_RECALL),
    "nearkin-exact": partial(build_nearkin, None),
    "faiss-ivf-pq": partial(build_faiss_ivf, True),
    "faiss-ivf": partial(build_faiss_ivf, False),
    "faiss-hnsw": build_faiss_hnsw,
    "usearch": build_usearch,
    "pynndescent": build_pynndescent,
}


def time_call(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def find_min_effort(case: Case, search: Search) -> int | None:
    """Return the lowest effort, within 3%, that reaches the target, or None if none does."""
    queries, low, high, previous_recall = case.queries[:TUNING_QUERY_COUNT], 0, 8, 0.0
    while (recall := case.compute_recall(search(queries, case.k, high))) < TARGET_RECALL:
        if high >= MAX_EFFORT or recall - previous_recall < (TARGET_RECALL - recall) / 4:
            return None
        low, high, previous_recall = high, 2 * high, recall
    while high - low > max(high // 32, 1):
        middle = (low + high) // 2
        is_enough = case.compute_recall(search(queries, case.k, middle)) >= TARGET_RECALL
        low, high = (low, middle) if is_enough else (middle, high)
    return high


def tune_search(case: Case, searches: dict[str, Search]) -> tuple[str, Search, int] | None:
    """Return the description, function and effort that reach the target fastest."""
    candidates, queries = [], case.queries[:TUNING_QUERY_COUNT]
    for name, search in searches.items():
        if effort := find_min_effort(case, search):
            seconds = time_call(search, queries, case.k, effort)[0]
            candidates.append((seconds, name.format(effort), search, effort))
    return min(candidates)[1:] if candidates else None


def warm_up(library: str, case: Case) -> None:
    """Import the library and compile its code."""
    head = case._replace(train_data=case.train_data[:12_000].copy())
    for search in LIBRARIES[library](head).values():
        search(case.queries[:1000], case.k, 8)


def measure_library(library: str, case: Case) -> dict | None:
    """Return the seconds of the build and the searches, or None if the target is out of reach."""
    print("building", flush=True)
    build_seconds, searches = time_call(LIBRARIES[library], case)
    is_nearkin = library.startswith("nearkin")
    if is_nearkin:
        ((description, search),), queries, effort = searches.items(), case.queries, 0
        total_seconds = build_seconds + time_call(search, queries, case.k, effort)[0]
    print("built", flush=True)
    if not is_nearkin:
        if (tuned := tune_search(case, searches)) is None:
            return None
        (description, search, effort), queries = tuned, case.queries[:MAX_TIMED_QUERIES]
    runs = [time_call(search, queries, case.k, effort)]
    while len(runs) < 3 and runs[0][0] < 1:
        runs.append(time_call(search, queries, case.k, effort))
    search_seconds = min(seconds for seconds, _ in runs) * len(case.queries) / len(queries)
    single_queries = case.queries[:SINGLE_QUERY_COUNT, None]
    latencies = [time_call(search, query, case.k, effort)[0] for query in single_queries]
    return {
        "description": description,
        "recall": case.compute_recall(runs[0][1]),
        "total_seconds": total_seconds if is_nearkin else build_seconds + search_seconds,
        "search_seconds": search_seconds,
        "latency_seconds": float(np.median(latencies)),
    }


def save_case(case: Case, directory: Path) -> None:
    for name, value in case._asdict().items():
        np.save(directory / name, value)


def load_case(directory: Path) -> Case:
    *arrays, metric, is_graph = (np.load(directory / f"{name}.npy") for name in Case._fields)
    return Case(*arrays, metric.item(), is_graph.item())


def main() -> None:
    library, case = sys.argv[1], load_case(Path(sys.argv[2]))
    warm_up(library, case)
    results = [measure_library(library, case)]
    while len(results) < 3 and results[0] and results[0]["total_seconds"] < 3:
        results.append(measure_library(library, case))
    print(json.dumps(results[0] and min(results, key=lambda result: result["total_seconds"])))


if __name__ == "__main__":
    main()
