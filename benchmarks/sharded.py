"""Two one-thread Dask workers, against the local estimator and baselines run on each shard.

Run as `python -m benchmarks.sharded [--rows N] [--shards N ...] [--baselines NAME ...]`. Each time
is fit plus search, on rows that are already in memory and distributed evenly over the workers.
"""

import argparse
from functools import partial
from itertools import cycle

import dask.array as da
import numpy as np
from dask import delayed
from distributed import Client, wait
from sklearn import neighbors

import nearkin
import nearkin.dask
from benchmarks.timing import configure_blas, format_target_status, measure_best_time

FEATURE_COUNT, QUERY_COUNT, K = 64, 5000, 10
# Each chunk has its own seed, so the data is the same for any number of shards.
CHUNK_COUNT = 40
MAX_RATIO_TO_LOCAL, MIN_SPEEDUP = 1.3, 3


def generate_chunks(seeds: np.ndarray, chunk_rows: int) -> np.ndarray:
    """Return `chunk_rows` standard normal rows for each seed, concatenated."""
    chunks = np.empty((len(seeds), chunk_rows, FEATURE_COUNT), np.float32)
    for seed, chunk in zip(seeds, chunks, strict=True):
        np.random.default_rng(seed).standard_normal(dtype=np.float32, out=chunk)
    return chunks.reshape(-1, FEATURE_COUNT)


def persist_shards(client: Client, shard_count: int, chunk_rows: int) -> da.Array:
    """Generate the training data on the workers, with the shards assigned round-robin."""
    shards = []
    seed_groups = np.array_split(np.arange(CHUNK_COUNT), shard_count)
    for seeds, worker in zip(seed_groups, cycle(client.nthreads())):
        shape = len(seeds) * chunk_rows, FEATURE_COUNT
        shard = da.from_delayed(delayed(generate_chunks)(seeds, chunk_rows), shape, "f4")
        shards.append(client.persist(shard, workers=[worker]))
    train_data = da.concatenate(shards)
    wait(train_data)
    return train_data


def search_faiss(train_data: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    import faiss  # Dask pickles this function with its globals, and cannot pickle a lazy import.

    return faiss.knn(queries, train_data, K)


def search_sklearn(train_data: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return neighbors.NearestNeighbors(n_neighbors=K).fit(train_data).kneighbors(queries)


BASELINES = {"faiss": search_faiss, "scikit-learn": search_sklearn}


def search_each_shard(
    baseline: str, client: Client, train_data: da.Array, queries: np.ndarray
) -> np.ndarray:
    """Run a baseline on every shard, and return the merged neighbor indices."""
    shared_queries = delayed(queries)
    offsets = np.cumsum([0, *train_data.chunks[0][:-1]])
    search = delayed(BASELINES[baseline])
    tasks = [search(shard, shared_queries) for shard in train_data.to_delayed().ravel()]
    distances, indices = zip(*client.compute(tasks, sync=True), strict=True)
    indices = np.hstack([local + offset for local, offset in zip(indices, offsets, strict=True)])
    return np.take_along_axis(indices, np.argsort(np.hstack(distances))[:, :K], axis=1)


def search_nearkin(module, train_data, queries: np.ndarray, **options: int) -> np.ndarray:
    return module.NearestNeighbors(n_neighbors=K, **options).fit(train_data).kneighbors(queries)[1]


def measure_search(
    name: str, search: partial, expected: np.ndarray | None
) -> tuple[float, np.ndarray]:
    """Print and return the seconds of the fastest run, and return the neighbor indices."""
    results = []
    seconds = measure_best_time(lambda: results.append(search()), 6)
    line = f"{name:28}{seconds:6.2f} s"
    if expected is not None:
        line += f"{(results[-1] == expected).all(axis=1).mean():8.2%} correct"
    print(line, flush=True)
    return seconds, results[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument(
        "--shards", type=int, nargs="+", default=[4, 40], help=f"at most {CHUNK_COUNT}"
    )
    parser.add_argument("--baselines", nargs="*", default=list(BASELINES), choices=BASELINES)
    options = parser.parse_args()
    configure_blas()
    chunk_rows = options.rows // CHUNK_COUNT
    queries = generate_chunks(np.array([CHUNK_COUNT]), QUERY_COUNT)
    train_data = generate_chunks(np.arange(CHUNK_COUNT), chunk_rows)
    search = partial(search_nearkin, nearkin, train_data, queries, n_jobs=2)
    local_seconds, expected = measure_search("local, two threads", search, None)

    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as client:
        for shard_count in options.shards:
            train_data = persist_shards(client, shard_count, chunk_rows)
            search = partial(search_nearkin, nearkin.dask, train_data, queries)
            seconds, _ = measure_search(f"nearkin, {shard_count} shards", search, expected)
            ratio = seconds / local_seconds
            status = format_target_status(ratio <= MAX_RATIO_TO_LOCAL)
            print(f"  {ratio:.2f}x the local time. Target {MAX_RATIO_TO_LOCAL}x: {status}")
            for baseline in options.baselines:
                search = partial(search_each_shard, baseline, client, train_data, queries)
                name = f"{baseline}, {shard_count} shards"
                speedup = measure_search(name, search, expected)[0] / seconds
                status = format_target_status(speedup >= MIN_SPEEDUP)
                print(f"  nearkin is {speedup:.1f}x as fast. Target {MIN_SPEEDUP}x: {status}")


if __name__ == "__main__":
    main()
