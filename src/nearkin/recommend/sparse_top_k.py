"""The k largest entries in each row of a sparse matrix product, which is never materialized."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.kernels import similarity
from nearkin.kernels.arrays import CsrMatrix
from nearkin.memory import check_memory
from nearkin.parallel import Executor

MAX_TASKS_PER_CALL = 1024
MIN_PARALLEL_TASKS = 4
_NO_MASK = np.empty(0, np.bool_)


class SparseTopK(NamedTuple):
    """The largest positive entries of some rows, in arrays of the shape (query, k).

    Attributes
    ----------
    indices, scores
        Columns and values, by decreasing value. Scores are padded with zeros.
    contributors
        The column of the query that added most to each score, if requested.
    """

    indices: np.ndarray
    scores: np.ndarray
    contributors: np.ndarray | None = None


def compute_top_k_products(
    left: CsrMatrix,
    right: CsrMatrix,
    *,
    excluded: CsrMatrix,
    row_indices: np.ndarray,
    column_count: int,
    k: int,
    executor: Executor,
    column_mask: np.ndarray | None = None,
    with_contributors: bool = False,
) -> SparseTopK:
    """Return the top `k` of the rows `row_indices` of `left @ right`, which has `column_count`.

    Entries at the positions that `excluded` stores are skipped, and so are the columns where
    `column_mask` is false.
    """
    query_count = len(row_indices)
    check_memory(query_count * k * 16, f"{k:,} results for each of {query_count:,} queries")
    indices, scores = np.zeros((query_count, k), np.int32), np.zeros((query_count, k))
    contributors = np.zeros((query_count if with_contributors else 0, k), np.int32)
    column_mask = _NO_MASK if column_mask is None else column_mask
    batch = similarity.TopProductsBatch(
        left, right, excluded, column_mask, row_indices, indices, scores, contributors
    )

    def run_kernel(start: int, stride: int) -> None:
        workspace = similarity.TopKWorkspace.allocate(column_count, k)
        similarity.find_top_products(batch, start, stride, workspace, executor.stop_flag)

    run_strided(run_kernel, query_count, executor)
    return SparseTopK(indices, scores, contributors if with_contributors else None)


def run_strided(function: Callable[[int, int], None], task_count: int, executor: Executor) -> None:
    """Call `function(start, stride)` in parallel for each start below a stride.

    A call does the tasks `range(start, task_count, stride)`. Items are sorted by popularity, so
    contiguous ranges would have very different costs.
    """
    stride = len(executor.split_range(task_count, MAX_TASKS_PER_CALL, MIN_PARALLEL_TASKS))
    is_serial = task_count < MIN_PARALLEL_TASKS
    executor.run_tasks(lambda start: function(start, stride), range(stride), serial=is_serial)
