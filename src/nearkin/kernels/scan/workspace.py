"""The scratch space of the scan for one batch of queries."""

from typing import Annotated, NamedTuple

import numpy as np

from nearkin.kernels.arrays import ScratchArena
from nearkin.kernels.metric_spec import LANES
from nearkin.kernels.scan.isa import TILE_QUERIES, TileSpec
from nearkin.kernels.scan.quantizer import (
    STATISTIC_COUNT,
    PackedCodes,
    QuantizedVectors,
    compute_max_code,
)
from nearkin.kernels.scan.refinement import NO_REFINEMENT, Refinement
from nearkin.kernels.signatures import (
    ArrayType,
    Float32_2D,
    Float64_1D,
    Float64_2D,
    Float64_3D,
    Int64_1D,
    Int64_2D,
    UInt8_1D,
)
from nearkin.kernels.sorting import FIELD_COUNT

# The microkernel stops when this many rows have passed the filter. Pushing them in bursts keeps
# unpredictable branches out of the tile.
MAX_PENDING_ROWS = 32

# The columns of `ScanWorkspace.filters`: a query's coefficients in the inequality of `bounds`.
QUERY_TERM = 0  # SQUARE: -2 s_q. ABSOLUTE: N_q.
ERROR_FACTOR = 1  # SQUARE: -2 G.
LIMIT = 2  # The right-hand side. No row passes if it is NaN.
FILTER_COLUMNS = 3

_MAX_PANEL_ROWS = 64
_MAX_PAIRS = MAX_PENDING_ROWS + TILE_QUERIES * _MAX_PANEL_ROWS
_NO_MASK = np.empty(0, np.uint8)

# Arrays whose dtype depends on the tile.
type QueryCodes2D = Annotated[np.ndarray, ArrayType(lambda tile: tile.query_code_dtype, 2)]
type Sums1D = Annotated[np.ndarray, ArrayType(lambda tile: tile.sum_dtype, 1)]
type Sums2D = Annotated[np.ndarray, ArrayType(lambda tile: tile.sum_dtype, 2)]
type Sums3D = Annotated[np.ndarray, ArrayType(lambda tile: tile.sum_dtype, 3)]
type Sums4D = Annotated[np.ndarray, ArrayType(lambda tile: tile.sum_dtype, 4)]


class ScanWorkspace(NamedTuple):
    """The state of a batch of queries.

    The queries that need the current cluster are *active*: they are quantized for that cluster, and
    an *active index* is a position among them. Each TILE_QUERIES consecutive ones share a tile.
    """

    # For each query.
    points: Float64_2D  # (query_count + 1, padded_width)
    center_distances: Float64_2D  # (cluster_count, query_count)
    nearest_clusters: Int64_1D  # (query_count,)
    queue: Float64_3D  # The entries (see `sorting`) by which the active queries are ordered.
    residual: Float64_1D  # (padded_width,), of the query that is being quantized.

    # For each active index.
    active_queries: Int64_1D
    quantized: QuantizedVectors[QueryCodes2D, Float64_2D]
    words: Sums2D  # A view of `quantized.codes`.
    remainders: QueryCodes2D  # For wide rows, a second byte for each code.
    remainder_words: Sums2D  # A view of `remainders`.
    remainder_biases: Sums1D  # The initial value of each lane in a product with the remainders.
    streams: Sums4D  # (tile_count, stream_length, TILE_QUERIES, row_span); see `pack_query`.
    filters: Float32_2D  # (slot_count, FILTER_COLUMNS)

    # The microkernel's output. A *record* is a panel in which at least one row passed the filter.
    record_panels: Int64_1D  # (record_count,)
    bitmasks: Int64_2D  # (record_count, TILE_QUERIES): the rows that passed.
    sums: Sums3D  # (record_count, TILE_QUERIES, step_words)
    hits: Int64_1D  # The flat indices of the nonzero `bitmasks`.

    # For the initial threshold: the smallest estimated rdist in each of several disjoint row sets.
    minima: Float32_2D  # (TILE_QUERIES, set_count)
    query_minima: Float64_1D  # (set_count,): one row of `minima`.
    row_mask: UInt8_1D  # As in `QueryBatch`. The rows that it excludes are in no set.

    # For a scan of projections, which the caller writes to `points`. Otherwise they are empty.
    refinement: Refinement
    minimum_panels: Float32_2D  # The panel of each of the `minima`, from the cluster's first.
    pairs: Int64_2D  # (query, row) of each row that passed the filter.

    may_repeat_rows: bool = False  # Whether a query can meet a row twice; see `cell_scores`.

    @classmethod
    def allocate(
        cls,
        tile: TileSpec,
        packed: PackedCodes,
        query_count: int,
        k: int,
        arena: ScratchArena,
        row_mask: np.ndarray = _NO_MASK,
        refinement: Refinement = NO_REFINEMENT,
    ) -> ScanWorkspace:
        """Allocate a workspace. With a `k` of 0, the scan estimates no initial threshold."""
        cluster_count, width = packed.centers.shape
        slot_count, record_count = query_count + TILE_QUERIES, MAX_PENDING_ROWS + 1
        sum_dtype, stream_length = tile.sum_dtype, tile.get_stream_length(packed.words.shape[1])
        codes = arena.zeros((slot_count, tile.get_code_width(width)), tile.query_code_dtype)
        remainders = arena.zeros(codes.shape, codes.dtype) if tile.is_wide else codes
        statistics = np.zeros((slot_count, STATISTIC_COUNT))
        max_code = compute_max_code(width, tile.max_query_code)
        set_count = k and max(2 << (k - 1).bit_length(), _MAX_PANEL_ROWS)  # A power of two.
        is_projected = refinement is not NO_REFINEMENT
        points = arena.zeros((query_count + 1, width))
        return cls(
            points=points,
            center_distances=arena.empty((cluster_count, query_count)),
            nearest_clusters=np.empty(query_count, np.int64),
            queue=np.empty((2, FIELD_COUNT, query_count + LANES)),
            residual=points[-1],
            active_queries=np.empty(query_count, np.int64),
            quantized=QuantizedVectors(codes, statistics, max_code, tile.query_zero_point),
            words=codes.view(sum_dtype),
            remainders=remainders,
            remainder_words=remainders.view(sum_dtype),
            remainder_biases=np.zeros(slot_count, sum_dtype),
            streams=arena.zeros(
                (slot_count // TILE_QUERIES, stream_length, TILE_QUERIES, tile.row_span), sum_dtype
            ),
            filters=np.zeros((slot_count, FILTER_COLUMNS), np.float32),
            record_panels=np.empty(record_count, np.int64),
            bitmasks=np.empty((record_count, TILE_QUERIES), np.int64),
            sums=arena.empty((record_count, TILE_QUERIES, tile.step_words), sum_dtype),
            hits=np.empty(record_count * TILE_QUERIES, np.int64),
            minima=arena.empty((TILE_QUERIES, set_count), np.float32),
            query_minima=np.empty(set_count),
            row_mask=row_mask,
            refinement=refinement,
            pairs=np.empty((_MAX_PAIRS * is_projected, 2), np.int64),
            minimum_panels=np.zeros((TILE_QUERIES, set_count * is_projected), np.float32),
        )
