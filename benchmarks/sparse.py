"""Cosine neighbors of sparse TF-IDF documents, indexing included, against sparse_dot_topn.

Run as `python -m benchmarks.sparse`.
"""

import argparse
import timeit

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn.feature_extraction.text import TfidfTransformer
lazy from sparse_dot_topn import sp_matmul_topn

from benchmarks.libraries import CPU_COUNT
from benchmarks.timing import format_target_status, run_in_subprocess
from nearkin import NearestNeighbors

ROW_COUNT, VOCABULARY_SIZE, MEAN_DOCUMENT_LENGTH, STOP_WORD_COUNT = 50_000, 100_000, 100, 100
K, RUN_COUNT, MIN_SPEEDUP = 10, 3, 2


def generate_documents(count):
    """Return unit TF-IDF rows. Word frequencies follow Zipf's law, without the stop words."""
    rng = np.random.default_rng(0)
    frequencies = rng.permutation(1 / (np.arange(VOCABULARY_SIZE) + 1 + STOP_WORD_COUNT))
    rows = np.repeat(np.arange(count, dtype=np.int32), rng.poisson(MEAN_DOCUMENT_LENGTH, count))
    words = rng.choice(VOCABULARY_SIZE, len(rows), p=frequencies / frequencies.sum())
    coordinates = rows, words.astype(np.int32)
    counts = csr_array((np.ones(len(rows)), coordinates), (count, VOCABULARY_SIZE))
    return csr_matrix(TfidfTransformer().fit_transform(counts))


def search_nearkin(train_data, queries):
    return NearestNeighbors(metric="cosine").fit(train_data).kneighbors(queries, K)[0]


def search_sparse_dot_topn(train_data, queries):
    similarities = sp_matmul_topn(queries, train_data.T.tocsr(), K, sort=True, n_threads=CPU_COUNT)
    return 1 - similarities.data.reshape(-1, K)


def measure_search(search, query_count, dtype):
    """Return the seconds of the fastest run, and the distances."""
    documents = generate_documents(ROW_COUNT + query_count).astype(dtype)
    train_data, queries = documents[:ROW_COUNT], documents[ROW_COUNT:]
    results = []
    times = timeit.repeat(
        lambda: results.append(search(train_data, queries)), number=1, repeat=RUN_COUNT
    )
    return min(times), results[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, nargs="+", default=[1_000, 10_000])
    for query_count in parser.parse_args().queries:
        for dtype in ("float64", "float32"):
            (seconds, distances), (baseline_seconds, baseline_distances) = (
                run_in_subprocess(measure_search, search, query_count, dtype)
                for search in (search_nearkin, search_sparse_dot_topn)
            )
            speedup = baseline_seconds / seconds
            print(
                f"{query_count:>7,} queries, {dtype}: nearkin {seconds:.3f} s, sparse_dot_topn "
                f"{baseline_seconds:.3f} s, {speedup:.1f}x; distances differ by at most "
                f"{np.abs(distances - baseline_distances).max():.0e}. Target {MIN_SPEEDUP}x: "
                f"{format_target_status(speedup >= MIN_SPEEDUP)}"
            )


if __name__ == "__main__":
    main()
