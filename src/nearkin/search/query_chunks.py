"""How many queries to convert at a time, so that a conversion's memory stays bounded."""

import math

from nearkin.metrics.registry import Metric
from nearkin.metrics.validation import Matrix, has_kernel_layout, is_sparse

_MAX_CONVERTED_VALUES = 1 << 22  # 32 MB in float64.
_SPARSE_CONVERSION_OVERHEAD = 4  # SciPy's temporary arrays, as a multiple of dense float64.


def choose_chunk_size(queries: Matrix, metric: Metric, is_sparse_index: bool) -> int | None:
    """Return the number of queries in a chunk, or None to take them all at once."""
    if queries.ndim != 2 or 0 in queries.shape:
        return None
    max_values = _MAX_CONVERTED_VALUES
    if is_sparse(queries):
        if is_sparse_index or metric.is_precomputed:
            return None
    elif is_sparse_index and not metric.is_precomputed:
        max_values //= _SPARSE_CONVERSION_OVERHEAD
    elif has_kernel_layout(queries) and not metric.copies_rows:
        return None
    query_count, feature_count = queries.shape
    chunk_count = math.ceil(query_count / max(max_values // feature_count, 1))
    return math.ceil(query_count / chunk_count) if chunk_count > 1 else None
