"""The back end decides only the time, but a wrong one costs a multiple."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from nearkin.backends.kd_tree_cost import select_split_features
from nearkin.backends.workload import Workload
from nearkin.parallel import Executor
from nearkin.search import Index, resolve_metric
from nearkin.search.planner import BACKENDS, create_plan


def create_workload(train_data, queries=None, metric="euclidean"):
    return Workload(train_data, np.arange(train_data.shape[0]), resolve_metric(metric), 5, queries)


def choose_backend(workload, algorithm="auto"):
    return type(create_plan(workload, algorithm, Executor(2)).backend)


def test_rows_near_a_plane_get_the_tree_unless_the_queries_are_far_from_it():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(43_000, 2)) @ rng.normal(size=(2, 14))
    near, far = rows[:3000], 3 * rng.normal(size=(3000, 14))
    assert choose_backend(create_workload(rows[3000:], near)) is BACKENDS["kd_tree"]
    assert choose_backend(create_workload(rows[3000:], far)) is BACKENDS["quantized_scan"]


def test_tree_splits_features_with_rare_large_values_but_not_small_ones():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(40_000, 40)) * np.repeat([1, 1e-3], [4, 36])
    rows[:, 20] = 2 * (rng.random(len(rows)) < 0.003)
    assert select_split_features(create_workload(rows)).tolist() == [0, 1, 2, 3, 20]


@pytest.mark.parametrize(
    ("convert", "metric", "algorithm", "expected"),
    [
        (np.asarray, "euclidean", "kd_tree", "kd_tree"),
        (np.asarray, "euclidean", "brute", "quantized_scan"),
        (np.asarray, "chebyshev", "brute", "brute_force"),
        (np.asarray, "braycurtis", "kd_tree", "brute_force"),
        (np.asarray, "jaccard", "ball_tree", "pairwise"),
        (np.asarray, "precomputed", "auto", "precomputed"),
        (np.asarray, np.dot, "auto", "pairwise"),
        (np.asarray, np.dot, "ball_tree", "pivot_table"),
        (csr_array, "cosine", "kd_tree", "inverted_index"),
    ],
)
def test_algorithm_selects_a_back_end_that_supports_the_metric(
    convert, metric, algorithm, expected
):
    workload = create_workload(convert(np.random.default_rng(0).random((60, 60))), metric=metric)
    assert choose_backend(workload, algorithm) is BACKENDS[expected]


@pytest.mark.parametrize("leaf_size", [np.uint8(255), 2**62, 2**63 - 1])
def test_leaf_size_above_the_row_count_gives_one_leaf(leaf_size):
    rows = np.arange(100.0)[:, None]
    index = Index(rows, resolve_metric("euclidean"), algorithm="kd_tree", leaf_size=leaf_size)
    assert index.search_knn([[7.2], [99]], 2)[1].tolist() == [[7, 8], [99, 98]]
