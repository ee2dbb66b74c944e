"""The GPU back end gives the oracle's neighbors, bit for bit."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal

from nearkin.backends.cuda import backend, segment
from nearkin.backends.cuda import index as cuda_index
from nearkin.search import Index, SearchParameters, resolve_metric

METRICS = ["euclidean", "cosine"]
exhaustive = pytest.mark.exhaustive


def list_cases(values, quick_cases):
    """Return each (value, metric), marked as exhaustive unless it is in `quick_cases`."""
    return [
        pytest.param(value, metric, marks=[] if (value, metric) in quick_cases else [exhaustive])
        for value in values
        for metric in METRICS
    ]


def create_index(rows, metric, **options):
    return Index(rows, resolve_metric(metric), device="cuda", check_magnitude=False, **options)


def compute_distance_matrix(queries, rows, metric):
    rows = np.asfortranarray(rows, np.float64)  # The oracle sums a column at a time.
    return np.array([oracle.compute_distances(query, rows, metric) for query in queries])


def select_expected(distances, query, parameters):
    """Return the rows that a search with `parameters` must find, given one query's distances."""
    is_allowed = distances <= parameters.get_radii(np.array([query]))
    if parameters.row_mask is not None:
        is_allowed &= parameters.row_mask
    if parameters.row_groups is not None:
        is_allowed &= parameters.row_groups != parameters.query_groups[query]
    rows = np.flatnonzero(is_allowed)
    rows = rows[np.argsort(distances[rows], kind="stable")]
    if parameters.include_ties and len(rows) > parameters.k:
        return rows[distances[rows] <= distances[rows[parameters.k - 1]]]
    return rows[: parameters.k]


def assert_conforms(index, queries, distance_matrix, parameters):
    results = []
    index.search(queries, parameters, results.append)
    found_queries = np.concatenate([result.query_indices for result in results])
    assert_array_equal(np.sort(found_queries), np.arange(len(queries)))
    for result in results:
        result = result.expand_duplicates().truncate(parameters.k, parameters.include_ties)
        for offset, query in enumerate(result.query_indices):
            entries = slice(*result.indptr[offset : offset + 2])
            expected = select_expected(distance_matrix[query], query, parameters)
            assert_array_equal(result.row_indices[entries], expected)
            assert result.distances[entries].tobytes() == distance_matrix[query, expected].tobytes()


def assert_exact(queries, rows, k, metric):
    """Check a k-nearest search, and one of exactly the k-th distance.

    The second tests the bound at its edge, where the first has a generous estimated radius.
    """
    index, distances = create_index(rows, metric), compute_distance_matrix(queries, rows, metric)
    assert_conforms(index, queries, distances, SearchParameters(k))
    radii = np.partition(distances, k - 1)[:, k - 1]
    assert_conforms(index, queries, distances, SearchParameters(radius=radii))


@pytest.mark.parametrize(
    ("kind", "metric"),
    list_cases(
        oracle.DATA_GENERATORS,
        [
            ("float32", "cosine"),
            ("offset", "euclidean"),
            ("outlier", "euclidean"),
            ("row_scales", "cosine"),
            ("far_clusters", "euclidean"),
            ("mostly_zero", "cosine"),
        ],
    ),
)
def test_search_is_exact_on_hard_data(kind, metric, choose_size):
    # Each size is (row_count, feature_count, query_count, k).
    compiled_sizes = [(9001, 1, 131, 5), (30_011, 3, 131, 10), (10_007, 37, 131, 100)]
    compiled_sizes += [(10_003, 128, 35, 10), (2003, 771, 21, 7)]
    for *size, k in choose_size([(601, 11, 3, 3)], compiled_sizes):
        assert_exact(*oracle.generate_dataset(kind, 0, *size), k, metric)


@pytest.mark.parametrize(
    ("size", "metric"),
    list_cases(
        [
            (1, 1, 1, 1),
            (130, 1, 2, 130),
            (300, 131, 2, 9),
            (70, 2000, 2, 2),
            (2200, 3, 131, 1),
            (300, 16, 2, 200),
        ],
        [((1, 1, 1, 1), "cosine"), ((300, 131, 2, 9), "euclidean")],
    ),
    ids=str,
)
def test_search_is_exact_across_block_boundaries(size, metric):
    assert_exact(*oracle.generate_dataset("float32", 0, *size[:3]), size[3], metric)


@exhaustive
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("dtype", "scale"), [(np.float32, 1e-40), (np.float64, 1e-160)])
def test_subnormal_values_and_squares_are_exact(metric, dtype, scale, choose_size):
    dataset = oracle.generate_dataset("normal", 0, choose_size(300, 20_000), 11, 3)
    assert_exact(*((part * scale).astype(dtype) for part in dataset), 3, metric)


@exhaustive
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shift", [5, 1e6, 1e100])
def test_queries_far_from_the_rows_are_exact(metric, shift, choose_size):
    queries, rows = oracle.generate_dataset("clusters", 1, choose_size(500, 20_000), 20, 3)
    assert_exact(queries * 3 + shift, rows, 5, metric)


@exhaustive
def test_extreme_codes_at_the_maximum_width_overflow_no_sum(choose_size):
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (20, choose_size(1000, 1 << 16)))
    assert_exact(signs[:2] * 1.01, np.vstack([signs, -signs]), 3, "euclidean")


@exhaustive
@pytest.mark.parametrize("metric", METRICS)
def test_search_of_many_tiles_is_exact(metric, choose_size):
    """The radius is then estimated from the coarse minima, and a mask has several blocks."""
    size = choose_size((33_000, 5, 2), (400_007, 16, 67))
    assert_exact(*oracle.generate_dataset("float32", 0, *size), 1, metric)


@pytest.mark.parametrize("metric", METRICS)
def test_filter_prunes_most_rows(metric, monkeypatch):
    pair_counts, compute_distances = [], segment.compute_distances

    def count_pairs(*arguments):
        pair_counts.append(len(arguments[2]))
        return compute_distances(*arguments)

    monkeypatch.setattr(segment, "compute_distances", count_pairs)
    queries, rows = oracle.generate_dataset("float32", 0, 1000, 16, 3)
    create_index(rows, metric).search_knn(queries, 3)
    assert 3 * len(queries) <= sum(pair_counts) < 0.1 * len(queries) * len(rows)


@pytest.mark.parametrize("include_ties", [False, True])
def test_a_large_tie_is_returned_in_full_or_in_row_order(include_ties, choose_size):
    grid = np.random.default_rng(0).choice([-1.0, 1.0], (choose_size(300, 40_000), 40))
    queries = np.vstack([np.zeros(40), grid[5], grid[7] / 2])
    grid[-2:] /= [[2], [3]]
    distances = compute_distance_matrix(queries, grid, "euclidean")
    parameters = SearchParameters(4, include_ties=include_ties)
    assert_conforms(create_index(grid, "euclidean"), queries, distances, parameters)


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[exhaustive] if seed > 3 else []) for seed in range(48)]
)
def test_any_combination_of_parameters_conforms(seed, choose_size, limit_memory, monkeypatch):
    """Every seed has a mask, groups or both, and every fourth is searched in segments."""
    rng, metric = np.random.default_rng(seed), METRICS[seed // 2 % 2]
    kind = ["grid", "clusters", "duplicates", "one_decimal", "heavy_tails"][seed % 5]
    row_count, query_count = choose_size((300, 4), (int(rng.integers(20_000)) + 50, 150))
    queries, rows = oracle.generate_dataset(kind, seed, row_count, 6, query_count)
    distances = compute_distance_matrix(queries, rows, metric)
    valid_mask = rng.random(row_count) < rng.choice([0.7, 1])
    distances[:, ~valid_mask] = np.nan
    options = {"include_ties": bool(rng.integers(2))}
    if seed % 3 != 0:
        options["row_mask"] = rng.random(row_count) < rng.choice([0.01, 0.5, 0.95])
    if seed % 3 != 1:  # The nearest rows are mostly in the query's own group.
        options["row_groups"] = (rows[:, :2] > 0) @ [1, 2]
        options["query_groups"] = (queries[:, :2] > 0) @ [1, 2]
    if rng.random() < 0.3:
        options["radius"] = np.nanquantile(distances, 0.05, axis=1) * rng.random(len(queries))
    if seed % 4 == 3:
        limit_memory(row_count * 250)
    monkeypatch.setattr(backend, "_ENTRIES_PER_TASK", choose_size(10, 1000))
    index = create_index(rows, metric, valid_mask=valid_mask)
    parameters = SearchParameters(int(rng.choice([1, 5, 40])), **options)
    assert_conforms(index, queries, distances, parameters)


def test_a_search_that_allows_no_row_finds_none():
    queries, rows = oracle.generate_dataset("normal", 0, 100, 3, 1)
    distances = compute_distance_matrix(queries, rows, "euclidean")
    parameters = SearchParameters(2, row_mask=np.zeros(100, bool))
    assert_conforms(create_index(rows, "euclidean"), queries, distances, parameters)


@pytest.mark.parametrize(
    ("kind", "metric"), list_cases(["float32", "far_clusters"], [("float32", "euclidean")])
)
def test_rows_beyond_the_free_memory_are_searched_in_segments(
    kind, metric, choose_size, limit_memory, monkeypatch
):
    row_count, query_count = choose_size((250, 2), (50_003, 300))
    queries, rows = oracle.generate_dataset(kind, 0, row_count, 5, query_count)
    sizes, upload_rows = [], cuda_index.upload_rows

    def record_upload(array, row_ids, *arguments):
        if len(array) == row_count:
            sizes.append(len(row_ids))
        return upload_rows(array, row_ids, *arguments)

    monkeypatch.setattr(cuda_index, "upload_rows", record_upload)
    limit_memory(row_count * 250)
    actual = create_index(rows, metric).search_knn(queries, 4)
    assert_array_equal(actual, oracle.search_knn(queries, rows, 4, metric))
    assert max(sizes) < row_count / 2


@exhaustive
def test_segments_take_fewer_queries_when_the_host_would_hold_too_many_entries(
    limit_memory, monkeypatch
):
    queries, rows = oracle.generate_dataset("normal", 0, 200, 3, 1)
    monkeypatch.setattr(cuda_index, "_MAX_MERGED_ENTRIES", 100)
    limit_memory(70_000)
    results = []
    create_index(rows, "euclidean").search(queries, SearchParameters(), results.append)
    assert [result.counts.tolist() for result in results] == [[200]] * len(queries)


@exhaustive
def test_many_queries_are_searched_in_chunks_batches_and_slices(choose_size, monkeypatch):
    monkeypatch.setattr(cuda_index, "_MAX_WORKSPACE_BYTES", 30_000)
    queries, rows = oracle.generate_dataset("normal", 0, 400, 2, choose_size(200, 2000))
    actual = create_index(rows, "euclidean").search_knn(queries, 3)
    assert_array_equal(actual, oracle.search_knn(queries, rows, 3))


@exhaustive
def test_appended_rows_are_found(choose_size):
    queries, rows = oracle.generate_dataset("grid", 0, *choose_size((300, 9, 3), (30_000, 9, 300)))
    first, *appended = np.split(rows, [len(rows) * 5 // 6, len(rows) - 3])
    index = create_index(first, "euclidean")
    for chunk in appended:
        index = index.append_rows(chunk)
    assert_array_equal(index.search_knn(queries, 90), oracle.search_knn(queries, rows, 90))
