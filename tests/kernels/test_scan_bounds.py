"""The scan's bounds enclose the exact distance, and its filter keeps every row that it must."""

from unittest import mock

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearkin.backends import quantized_scan
from nearkin.backends.quantized_scan import QuantizedScanBackend
from nearkin.backends.results import SearchParameters
from nearkin.backends.workload import Workload
from nearkin.kernels.arrays import ScratchArena
from nearkin.kernels.decorators import bind_arguments
from nearkin.kernels.scan.isa import MIN_WIDE_COLUMNS
from nearkin.kernels.sorting import LOWER, ROW, UPPER
from nearkin.kernels.topk import COUNT
from nearkin.parallel import Executor
from nearkin.search import resolve_metric

QUERY_COUNT = 7  # With the three that are training rows, they leave the second tile partly empty.

pytestmark = [
    pytest.mark.usefixtures("each_target"),
    # The distance under these two metrics is the reduced distance itself.
    pytest.mark.parametrize(
        ("metric", "min_features", "max_features", "max_rows", "projection"),
        [
            pytest.param("sqeuclidean", 1, 150, 600, False, id="euclidean"),
            pytest.param("sqeuclidean", 1, 150, 300, True, id="principal-axes"),
            pytest.param(
                "sqeuclidean", MIN_WIDE_COLUMNS, MIN_WIDE_COLUMNS + 70, 70, False, id="wide"
            ),
            pytest.param("manhattan", 1, 150, 600, False, id="manhattan"),
            pytest.param("manhattan", 1, 150, 300, True, id="column-sums"),
        ],
        indirect=["projection"],
    ),
]


@pytest.fixture(autouse=True)
def projection(request):
    if request.param:
        request.getfixturevalue("forced_projection")


def collect_bounds(queries, rows, metric, radii):
    """Return the scan's lower and upper bounds for each (query, row); NaN for a pruned pair."""
    executor, capacity = Executor(1), 2 * len(rows) + 8
    workload = Workload(rows, np.arange(len(rows)), resolve_metric(metric))
    backend = QuantizedScanBackend(workload, executor)
    inputs = backend.wrap_matrix(queries), np.arange(len(queries)), radii.copy()
    batch = backend.create_batch(*inputs, SearchParameters(), capacity, executor)
    # Without `counts` the kernel finalizes no query, so the buffers keep the bounds.
    batch = batch._replace(counts=batch.counts[:0])
    with mock.patch.object(quantized_scan, "bind_arguments", wraps=bind_arguments) as spy:
        backend.bind_kernel(batch, capacity, ScratchArena())()
    _, _, _, buffers, *_ = spy.call_args.args
    bounds = np.full((2, len(queries), len(rows)), np.nan)
    for query, count in enumerate(buffers.states[:, COUNT]):
        entries = buffers.entries[query, :, :count]
        bounds[:, query, entries[ROW].astype(int)] = entries[[LOWER, UPPER]]
    return bounds


def create_case(kind, seed, row_count, feature_count, metric):
    """Return queries, training rows, and the exact distance of each pair."""
    queries, rows = (
        np.ascontiguousarray(array, np.result_type(array, np.float32))
        for array in oracle.generate_dataset(kind, seed, row_count, feature_count, QUERY_COUNT)
    )
    # NumPy's summation order differs from the kernels' by far less than the bounds' margin.
    differences = (abs(query - rows.astype(np.float64)) for query in queries)
    power = 2 if metric == "sqeuclidean" else 1
    return queries, rows, np.array([(each**power).sum(axis=1) for each in differences])


def draw_cases(data, metric, min_features, max_features, max_rows):
    """Yield one case of each kind of hard data."""
    seed = data.draw(st.integers(0, 2**32))
    rng = np.random.default_rng(seed)
    for kind in oracle.DATA_GENERATORS:
        shape = rng.integers(3, max_rows), rng.integers(min_features, max_features)
        yield kind, *create_case(kind, seed, *map(int, shape), metric)


@settings(max_examples=4)
@given(data=st.data())
def test_bounds_enclose_the_exact_distance(metric, min_features, max_features, max_rows, data):
    for kind, queries, rows, exact in draw_cases(
        data, metric, min_features, max_features, max_rows
    ):
        lower, upper = collect_bounds(queries, rows, metric, np.full(len(queries), np.inf))
        assert (lower <= exact).all(), kind
        assert (exact <= upper).all(), kind


@settings(max_examples=2)
@given(data=st.data())
def test_filter_keeps_rows_within_the_radius(metric, min_features, max_features, max_rows, data):
    for kind, queries, rows, exact in draw_cases(
        data, metric, min_features, max_features, max_rows
    ):
        radii = np.quantile(exact, 0.2, axis=1, method="lower")  # One row is on the boundary.
        lower, _ = collect_bounds(queries, rows, metric, radii)
        assert (lower <= exact)[exact <= radii[:, None]].all(), kind


def test_bounds_are_tight_on_normal_data(metric, min_features, max_features, max_rows):
    queries, rows, exact = create_case("normal", 0, max_rows, max_features, metric)
    lower, upper = collect_bounds(queries, rows, metric, np.full(len(queries), np.inf))
    assert np.median(upper - lower) < 0.1 * np.median(exact)
    lower, _ = collect_bounds(queries, rows, metric, np.quantile(exact, 0.05, axis=1))
    assert np.isnan(lower).mean() > 0.5
