"""Counting the rows within a radius from a k-d tree's boxes, without listing them."""

import numpy as np

from nearkin.backends.kd_tree import KDTreeBackend
from nearkin.kernels.kd_tree_count import (
    COUNTED_TERMS,
    CountedTree,
    count_kd_tree,
    fill_child_counts,
)
from nearkin.kernels.metric_spec import COSINE, LANES
from nearkin.parallel import Executor
from nearkin.search.planner import SearchPlan

_MAX_ROWS_PER_QUERY = 1000  # With fewer queries, summing the duplicate groups would not pay.
_MAX_TASK_PAIRS = 1 << 26  # Queries times rows, which bounds the time that Ctrl-C waits.
_MIN_TASK_QUERIES = 128
_NO_SIZES = np.empty(0, np.int64)


def count_in_tree(
    plan: SearchPlan, queries: np.ndarray, radii: np.ndarray, executor: Executor
) -> np.ndarray | None:
    """Return each transformed query's count, or None unless the plan has a narrow tree."""
    backend, duplicates = plan.backend, plan.duplicates
    if not isinstance(backend, KDTreeBackend):
        return None
    spec, (tree, depth) = backend.spec, backend.state
    if spec.term not in COUNTED_TERMS or spec.final_step == COSINE or spec.feature_count > LANES:
        return None
    if duplicates is not None and backend.row_count > _MAX_ROWS_PER_QUERY * len(queries):
        return None
    sizes = _NO_SIZES if duplicates is None else duplicates.sizes
    counted = CountedTree(tree, sizes, np.empty((len(tree.nodes), LANES), np.int64))
    fill_child_counts(counted)
    matrix, counts = backend.wrap_matrix(queries), np.empty(len(queries), np.int64)
    order = backend.order_queries(matrix, len(queries), executor)

    def count_part(part: slice) -> None:
        scratch = np.zeros((1, LANES)), np.empty(LANES * depth, np.int64)
        count_kd_tree(spec.term, spec, counted, matrix, order[part], radii, counts, *scratch)

    max_size = max(_MAX_TASK_PAIRS // backend.row_count, _MIN_TASK_QUERIES)
    parts = executor.split_range(len(queries), max_size, _MIN_TASK_QUERIES)
    executor.run_tasks(count_part, parts, serial=len(parts) == 1)
    return counts
