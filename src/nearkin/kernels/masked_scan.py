"""A float32 scan that prunes rows for `nan_euclidean`, a panel of rows at a time.

Values are centered, scaled, clipped to ±MAX_VALUE and rounded to float32. A row x shares c of the
d features with a query q. Let s be their scaled distance over those features, so that the reduced
distance is `s² d / (c scale²)`, and let s' be the same between the float32 values.

Clipping moves no two values apart, and rounding moves each by at most e = 2^-23 of itself. With
`|x| <= |q| + s` over the shared features, `s' <= s (1 + e) + 2 e |q|`. For any h > 0,
`(a + b)² <= a² (1 + h) + b² (1 + 1 / h)`. So a row within the threshold t has

    s'² <= c t scale² / d (1 + e)² (1 + h) + 4 e² |q|² (1 + 1 / h) = c slope + offset.

Both terms are enlarged for the rounding errors of float32 sums, and the offset for underflow.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.arrays import DenseMatrix, ScratchArena
from nearkin.kernels.decorators import inlined, kernel, subroutine
from nearkin.kernels.distance import compute_row_rdist
from nearkin.kernels.metric_spec import SQUARE_WITH_NANS
from nearkin.kernels.points import load_row
from nearkin.kernels.rerank import compact_candidates, finalize_query
from nearkin.kernels.signatures import (
    Float32_2D,
    Float32_3D,
    Float64_1D,
    Float64_2D,
    Int32_2D,
    Int64_1D,
)
from nearkin.kernels.topk import (
    CandidateBuffers,
    QueryBatch,
    get_threshold,
    push_candidate,
    reset_slot,
)
lazy from nearkin.kernels import simd

PANEL_ROWS = 64
MAX_VALUE = 2.0**50
MAX_FEATURES = 1 << 16  # The bound's margins hold up to here.

_HAS_EXACT_BOUNDS = True
_ROUNDING_ERROR = 2.0**-23
_SLOPE_MARGIN = 2.0**-10  # h.
_MIN_OFFSET = 2.0**-100
_MAX_SLOPE = 2.0**110  # Above any squared difference, and finite in float32.


class Panels(NamedTuple):
    """The training rows in float32, by column within each panel. Missing values are NaN."""

    # (panel_count, feature_count + 1, PANEL_ROWS). The extra column counts a row's present values.
    values: Float32_3D
    row_ids: Int64_1D  # (row_count,). The last panel is padded with rows that have no value.
    centers: Float64_1D  # (feature_count,)
    scale: float  # A power of two.


class PackedQueries(NamedTuple):
    """Scratch space for a batch of queries."""

    points: Float64_2D  # (query_count, padded_width), initially zeros.
    features: Int32_2D  # (query_count, feature_count): those present, then those missing.
    values: Float32_2D  # (query_count, feature_count): the values of the present `features`.
    present_counts: Int64_1D  # (query_count,)
    offsets: Float64_1D  # (query_count,): the constant term of the bound.

    @classmethod
    def allocate(
        cls, query_count: int, feature_count: int, padded_width: int, arena: ScratchArena
    ) -> PackedQueries:
        return cls(
            arena.zeros((query_count, padded_width)),
            arena.empty((query_count, feature_count), np.int32),
            arena.empty((query_count, feature_count), np.float32),
            np.empty(query_count, np.int64),
            np.empty(query_count),
        )


@subroutine
def _pack_query(panels: Panels, queries: PackedQueries, query: int, margin: float) -> None:
    """Fill the other fields of `queries` from `queries.points[query]`."""
    simd.disable_unrolling()
    feature_count, present_count, squared_norm = len(panels.centers), 0, 0.0
    for feature in range(feature_count):
        value = (queries.points[query, feature] - panels.centers[feature]) * panels.scale
        if value == value:
            value = min(max(value, -MAX_VALUE), MAX_VALUE)
            queries.features[query, present_count] = feature
            queries.values[query, present_count] = value
            present_count += 1
            squared_norm += value * value
        else:
            queries.features[query, feature_count - 1 - (feature - present_count)] = feature
    queries.present_counts[query] = present_count
    squared_error = 4 * _ROUNDING_ERROR * _ROUNDING_ERROR * squared_norm
    queries.offsets[query] = (squared_error * (1 + 1 / _SLOPE_MARGIN) + _MIN_OFFSET) * margin


@inlined
def _filter_panel(
    panels: Panels, panel: int, queries: PackedQueries, query: int, slope: float
) -> int:
    """Return the bitmask of the panel's rows that share a feature and are within the bound."""
    simd.disable_unrolling()
    feature_count, present_count = len(panels.centers), simd.get_item(queries.present_counts, query)
    start, query_start = panel * (feature_count + 1) * PANEL_ROWS, query * feature_count
    zeros = sums = simd.splat(np.float32(0), PANEL_ROWS)
    for i in range(query_start, query_start + present_count):
        feature = simd.get_int(queries.features, i)
        values = simd.load(panels.values, start + feature * PANEL_ROWS, PANEL_ROWS)
        differences = simd.splat(simd.get_item(queries.values, i), PANEL_ROWS) - values
        # A missing value makes the new sum NaN, and `maximum` then keeps the old one.
        sums = simd.maximum(simd.multiply_add(differences, differences, sums), sums)
    counts = simd.load(panels.values, start + feature_count * PANEL_ROWS, PANEL_ROWS)
    for i in range(query_start + present_count, query_start + feature_count):
        feature = simd.get_int(queries.features, i)
        values = simd.load(panels.values, start + feature * PANEL_ROWS, PANEL_ROWS)
        counts = simd.where(values == values, counts - np.float32(1), counts)
    offset = np.float32(simd.get_item(queries.offsets, query))
    limits = simd.multiply_add(counts, np.float32(slope), offset)
    return simd.to_bitmask((sums <= limits) & (zeros < counts))


@subroutine
def _push_rows(
    batch: QueryBatch,
    buffers: CandidateBuffers,
    panels: Panels,
    panel: int,
    bitmask: int,
    points: np.ndarray,
    query: int,
) -> None:
    """Push the panel's rows in `bitmask`, with their exact reduced distances."""
    simd.disable_unrolling()
    while bitmask:
        row = simd.get_item(panels.row_ids, panel * PANEL_ROWS + simd.find_lowest_bit(bitmask))
        bitmask &= bitmask - 1
        rdist = compute_row_rdist(
            SQUARE_WITH_NANS, batch.metric.p, points, query, batch.train_data, row
        )
        if rdist <= get_threshold(buffers, query) and push_candidate(
            SQUARE_WITH_NANS, batch, buffers, query, row, rdist, rdist
        ):
            compact_candidates(SQUARE_WITH_NANS, _HAS_EXACT_BOUNDS, batch, buffers, query, query)


@kernel
def search_masked_scan(
    batch: QueryBatch[DenseMatrix],
    buffers: CandidateBuffers,
    panels: Panels,
    queries: PackedQueries,
) -> None:
    """Compare every query with every panel, and write the results in `batch`.

    The scratch space is `buffers`, with one slot for each query, and `queries`.
    """
    simd.disable_unrolling()
    query_count, feature_count = len(batch.query_indices), len(panels.centers)
    margin = 1 + (feature_count + 16) * _ROUNDING_ERROR
    slope_factor = panels.scale * panels.scale / feature_count * (1 + _SLOPE_MARGIN) * margin
    for query in range(query_count):
        load_row(batch.queries, batch.query_indices[query], queries.points, query)
        _pack_query(panels, queries, query, margin)
        reset_slot(SQUARE_WITH_NANS, batch, buffers, query, query)
    for panel in range(len(panels.values)):
        if batch.stop_flag[0]:
            return
        for query in range(query_count):
            slope = min(get_threshold(buffers, query) * slope_factor, _MAX_SLOPE)
            bitmask = _filter_panel(panels, panel, queries, query, slope)
            if bitmask:
                _push_rows(batch, buffers, panels, panel, bitmask, queries.points, query)
    offset = 0
    for query in range(query_count):
        offset = finalize_query(
            SQUARE_WITH_NANS, _HAS_EXACT_BOUNDS, batch, buffers, query, query, offset
        )
