"""Comparing the GPU's first results with the CPU's, since compilers and cards vary."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from nearkin.backends.brute_force import BruteForceBackend
from nearkin.backends.results import ResultHandler, SearchParameters, SearchResult
from nearkin.backends.workload import Workload
from nearkin.errors import DeviceError, format_option
from nearkin.parallel import Executor

_CHECKED_QUERY_COUNT = 4
_verified_variants: set[Hashable] = set()


@contextmanager
def verify_first_search(
    workload: Workload, queries: np.ndarray, parameters: SearchParameters, executor: Executor
) -> Iterator[ResultHandler]:
    """Yield a function that raises `DeviceError` for a result that brute force contradicts.

    It checks a few queries, until one search with the same compiled kernels has passed. A search in
    which those queries have no neighbors does not count, since a faulty scan would also pass it.
    """
    width = workload.train_data.shape[1]
    # Triton specializes on 1 and on multiples of 16, and the scan on one block of 128 columns.
    width_class = width == 1, width % 16 == 0, width <= 128
    variant = workload.metric.final_step, workload.train_data.dtype, width_class
    if variant in _verified_variants:
        yield lambda result: None
        return
    checked = np.unique(np.linspace(0, len(queries) - 1, _CHECKED_QUERY_COUNT).astype(np.int64))
    expected: dict[int, bytes] = {}

    def store_expected(result: SearchResult) -> None:
        for offset, query in enumerate(checked[result.query_indices].tolist()):
            expected[query] = _serialize_neighbors(result, offset)

    def check_result(result: SearchResult) -> None:
        for offset in np.flatnonzero(np.isin(result.query_indices, checked)).tolist():
            query = result.query_indices.item(offset)
            if _serialize_neighbors(result, offset) != expected[query]:
                raise DeviceError(
                    f"The GPU's neighbors of query {query} differ from the CPU's, so this GPU, "
                    f"driver or Triton version is not reliable. Use "
                    f"{format_option('device', 'cpu')}, and report a bug with the GPU's model and "
                    "both versions."
                )

    selected = replace(parameters.select_queries(checked), sort_by_row=False)
    reference = BruteForceBackend(workload, executor)
    reference.search(queries[checked], selected, store_expected, executor)
    yield check_result
    if any(expected.values()) and not executor.stop_flag[0]:
        _verified_variants.add(variant)


def _serialize_neighbors(result: SearchResult, offset: int) -> bytes:
    entries = slice(result.indptr[offset], result.indptr[offset + 1])
    return result.distances[entries].tobytes() + result.row_indices[entries].tobytes()
