"""Brute-force search: every reduced distance, in float64."""

from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.decorators import specialized_kernel
from nearkin.kernels.distance import compute_rdist
from nearkin.kernels.metric_spec import ALL_TERMS, COSINE, POWER, ZERO_QUERY_COLUMN, ZERO_ROW_COLUMN
from nearkin.kernels.points import load_point
from nearkin.kernels.rerank import compact_candidates, finalize_query
from nearkin.kernels.signatures import Float64_2D, Int64_1D
from nearkin.kernels.topk import (
    CandidateBuffers,
    QueryBatch,
    get_threshold,
    is_tracking_bounds,
    push_candidate,
    reset_slot,
)
lazy from nearkin.kernels import simd

_HAS_EXACT_BOUNDS = True


@specialized_kernel(ALL_TERMS)
def search_brute_force(
    term: int,
    batch: QueryBatch[DenseMatrix],
    buffers: CandidateBuffers,
    row_ids: Int64_1D,
    query_points: Float64_2D,
    chunk: Float64_2D,
) -> None:
    """Compare every query with the ascending rows `row_ids` (n,), a cache-sized chunk at a time.

    Writes the results in `batch`. The scratch space is `buffers`, with one slot for each query,
    `query_points` (query_count, padded_width) and `chunk` (chunk_size, padded_width).
    """
    simd.disable_unrolling()
    metric, query_count = batch.metric, len(batch.query_indices)
    # A row that ties with the k-th so far comes after it, so it loses. That needs a distance that
    # is a function of the reduced distance.
    skips_ties = is_tracking_bounds(buffers) and not batch.include_ties
    skips_ties &= term != POWER and metric.final_step != COSINE
    for query in range(query_count):
        query_row = batch.query_indices[query]
        load_point(batch.queries, query_row, metric, ZERO_QUERY_COLUMN, query_points, query)
        reset_slot(term, batch, buffers, query, query)
    for start in range(0, len(row_ids), len(chunk)):
        if batch.stop_flag[0]:
            return
        chunk_size = min(len(chunk), len(row_ids) - start)
        for i in range(chunk_size):
            load_point(batch.train_data, row_ids[start + i], metric, ZERO_ROW_COLUMN, chunk, i)
        for query in range(query_count):
            for i in range(chunk_size):
                rdist = compute_rdist(term, metric.p, query_points, query, chunk, i)
                if not rdist <= get_threshold(buffers, query):
                    continue
                if skips_ties and rdist >= buffers.best_bounds[query, -1]:
                    continue
                if push_candidate(term, batch, buffers, query, row_ids[start + i], rdist, rdist):
                    compact_candidates(term, _HAS_EXACT_BOUNDS, batch, buffers, query, query)
    offset = 0
    for query in range(query_count):
        offset = finalize_query(term, _HAS_EXACT_BOUNDS, batch, buffers, query, query, offset)
