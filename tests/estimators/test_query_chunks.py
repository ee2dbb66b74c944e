"""Queries that need a conversion are converted in chunks, which changes no result."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array, issparse

import nearkin
from nearkin.estimators import features
from nearkin.search import query_chunks

METHODS = [
    (nearkin.KNeighborsClassifier(), "predict"),
    (nearkin.KNeighborsClassifier(weights=lambda distances: 1 / (1 + distances)), "predict_proba"),
    (nearkin.KNeighborsRegressor(metric="correlation"), "predict"),
    (nearkin.RadiusNeighborsClassifier(2, outlier_label=0), "predict"),
    (nearkin.NearestNeighbors(metric="cosine"), "kneighbors"),
    (nearkin.NearestNeighbors(radius=2), "radius_neighbors_graph"),
    (nearkin.KNeighborsTransformer(), "transform"),
]


def to_dense(result):
    return result.toarray() if issparse(result) else result


@pytest.mark.parametrize(("model", "method"), METHODS)
@pytest.mark.parametrize("layout", ["uint8", "fortran", "sparse queries"])
def test_chunks_give_result_of_whole_array(model, method, layout, monkeypatch):
    rng = np.random.default_rng(0)
    rows, queries = rng.integers(4, size=(1200, 4)), rng.integers(4, size=(101, 4), dtype=np.uint8)
    call = getattr(model.fit(rows, rng.integers(3, size=len(rows))), method)
    expected = to_dense(call(queries.astype(np.float64)))
    monkeypatch.setattr(query_chunks, "_MAX_CONVERTED_VALUES", 120)
    converted = {
        "uint8": queries,
        "fortran": np.asfortranarray(queries, np.float64),
        "sparse queries": csr_array(queries),
    }
    assert_array_equal(to_dense(call(converted[layout])), expected)


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
def test_chunks_keep_radius_of_each_query_across_segments(convert, monkeypatch):
    rng = np.random.default_rng(0)
    rows, queries = rng.integers(9, size=(60, 4)), rng.integers(9, size=(101, 4))
    model = nearkin.NearestNeighbors().fit(convert(rows[:55])).partial_fit(convert(rows[55:]))
    radii = rng.uniform(0, 9, len(queries))
    monkeypatch.setattr(query_chunks, "_MAX_CONVERTED_VALUES", 120)
    expected = np.linalg.norm(queries[:, None] - rows, axis=2) <= radii[:, None]
    assert_array_equal(model.radius_neighbors_graph(queries, radii).toarray(), expected)


def test_chunks_hold_out_own_row_among_duplicates(monkeypatch):
    rng = np.random.default_rng(0)
    rows, targets = rng.integers(4, size=(1200, 4)), rng.normal(size=1200)
    model = nearkin.KNeighborsRegressor(metric="correlation").fit(rows, targets)
    expected = model.predict(None)
    monkeypatch.setattr(query_chunks, "_MAX_CONVERTED_VALUES", 400)
    assert_array_equal(model.predict(None), expected)


def test_error_in_later_chunk_names_row_of_whole_array(monkeypatch):
    monkeypatch.setattr(query_chunks, "_MAX_CONVERTED_VALUES", 120)
    queries = np.zeros((101, 4), np.float16)
    queries[97, 2] = np.nan
    with pytest.raises(nearkin.InputError, match="NaN at row 97, column 2"):
        nearkin.NearestNeighbors().fit(np.eye(9, 4)).kneighbors(queries)


@pytest.mark.parametrize(("model", "method"), METHODS)
def test_conversion_memory_is_bounded(model, method):
    """Converting these queries at once would take 102 MB in float32."""
    queries = np.random.default_rng(0).integers(256, size=(100_000, 256), dtype=np.uint8)
    call = getattr(model.fit(queries[:20], np.arange(20) % 3), method)
    call(queries[:2000])
    tracemalloc.start()
    try:
        _result = call(queries)
        result_bytes, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes - result_bytes < 80e6


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.filterwarnings("ignore:X has feature names")
def test_large_frame_is_converted_in_chunks(frame_class, is_sparse, monkeypatch):
    rng = np.random.default_rng(0)
    dtypes = np.uint8, np.int64, np.float32, np.bool_
    columns = {f"x{dtype.__name__}": rng.uniform(0, 9, 101).astype(dtype) for dtype in dtypes}
    frame, array = frame_class(columns), np.column_stack(list(columns.values()))
    if frame_class is pd.DataFrame:
        frame.index = frame.index[::-1]
    model = nearkin.NearestNeighbors().fit(csr_array(array) if is_sparse else frame)
    monkeypatch.setattr(query_chunks, "_MAX_CONVERTED_VALUES", 120)
    monkeypatch.setattr(features, "_MIN_CHUNKED_VALUES", 120)
    monkeypatch.delattr(features.ChunkedFrame, "__array__")
    assert_array_equal(
        model.kneighbors(frame), nearkin.NearestNeighbors().fit(array).kneighbors(array)
    )
