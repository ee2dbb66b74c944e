"""Exact distances of candidate pairs, and the k-th smallest value of each query."""

import torch
from torch import Tensor
from triton import cdiv

from nearkin.backends.cuda import rerank_kernels

FLOAT32_INFINITY, FLOAT64_INFINITY = 0xFF << 23, 0x7FF << 52  # Their bits, as integers.


def compute_distances(
    queries: Tensor, rows: Tensor, query_indices: Tensor, row_indices: Tensor, is_cosine: bool
) -> Tensor:
    """Return the distance of each pair, equal to the CPU's bit for bit. `queries` is float64."""
    count = len(row_indices)
    distances = rows.new_empty(count, dtype=torch.float64)
    if count:
        rerank_kernels.compute_distances[cdiv(count, rerank_kernels.BLOCK_PAIRS.value),](
            queries, rows, query_indices, row_indices, distances, count, rows.shape[1], is_cosine,
            enable_fp_fusion=False,
        )  # fmt: skip
    return distances


def select_kth_values(values: Tensor, indptr: Tensor, k: int) -> Tensor:
    """Return the `k`-th smallest of each list of non-negative `values`, or infinity if too short.

    For int32 `values`, infinity is `FLOAT32_INFINITY`.
    """
    is_double = values.itemsize == 8
    dtype, infinity = (torch.long, FLOAT64_INFINITY) if is_double else (torch.int, FLOAT32_INFINITY)
    output = values.new_empty(len(indptr) - 1)
    rerank_kernels.select_kth_values[cdiv(len(output), rerank_kernels.BLOCK_LISTS.value),](
        values.view(dtype),
        indptr,
        output.view(dtype),
        len(output),
        k,
        infinity,
        enable_fp_fusion=False,
    )
    return output
