"""The reasons for a user-based list: the user's own item that adds most to each score.

The cosine of two users is a sum with a term for each shared item. Weighting those terms by each
neighbor's strength for a listed item splits that item's score among the user's own items.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.arrays import CsrMatrix
from nearkin.kernels.decorators import inlined, kernel
from nearkin.kernels.signatures import Bool1D, Float64_1D, Int32_1D, Int32_2D, Int64_1D


class ReasonBatch(NamedTuple):
    """A request for the reasons for `top_items`. In `users`, each row's items are sorted."""

    queries: CsrMatrix  # Unit vectors over the items.
    graph: CsrMatrix  # For each row of `queries`, cosines with `users`, padded with zeros.
    users: CsrMatrix  # Unit vectors over the items.
    strengths: Float64_1D  # One for each entry of `users`.
    query_indices: Int64_1D  # (query_count,)
    top_items: Int32_2D  # (query_count, n)
    reasons: Int32_2D  # (query_count, n), written. Arbitrary for an item with a score of 0.


class ReasonWorkspace(NamedTuple):
    """One thread's scratch space. An *offset* is an item's index within the query's row."""

    offsets_by_item: Int32_1D  # -1 for other items, and between queries.
    terms: CsrMatrix  # The terms of the cosines: a row for each neighbor, a column for each offset.
    sums: Float64_1D  # By offset.

    @classmethod
    def allocate(
        cls, item_count: int, max_history_length: int, k: int, max_term_count: int
    ) -> ReasonWorkspace:
        """Allocate the space for `k` neighbors that share `max_term_count` items in all."""
        terms = CsrMatrix(
            np.zeros(k + 1, np.int64), np.empty(max_term_count, np.int32), np.empty(max_term_count)
        )
        return cls(np.full(item_count, -1, np.int32), terms, np.empty(max_history_length))


@inlined
def _collect_terms(batch: ReasonBatch, row: int, workspace: ReasonWorkspace) -> None:
    """Write `workspace.terms` for one row of `batch.queries`."""
    queries, graph, users = batch.queries, batch.graph, batch.users
    offsets_by_item, terms = workspace.offsets_by_item, workspace.terms
    start, end, count = queries.indptr[row], queries.indptr[row + 1], 0
    for i in range(start, end):
        offsets_by_item[queries.indices[i]] = i - start
    for edge in range(graph.indptr[row], graph.indptr[row + 1]):
        if graph.data[edge] > 0:
            neighbor = graph.indices[edge]
            for i in range(users.indptr[neighbor], users.indptr[neighbor + 1]):
                offset = offsets_by_item[users.indices[i]]
                if offset >= 0:
                    terms.indices[count] = offset
                    terms.data[count] = queries.data[start + offset] * users.data[i]
                    count += 1
        terms.indptr[edge - graph.indptr[row] + 1] = count
    for i in range(start, end):
        offsets_by_item[queries.indices[i]] = -1


@inlined
def _find_strength(batch: ReasonBatch, user: int, item: int) -> float:
    """Return the user's strength for `item`, or 0, by binary search. No row is empty."""
    items, low = batch.users.indices, batch.users.indptr[user]
    length = batch.users.indptr[user + 1] - low
    while length > 1:
        half = length >> 1
        low += half * (items[low + half] <= item)
        length -= half
    return batch.strengths[low] if items[low] == item else 0.0


@inlined
def _find_reason(batch: ReasonBatch, row: int, item: int, workspace: ReasonWorkspace) -> int:
    """Return the query's item that adds most to the score of `item`; in a tie, the first."""
    graph, terms, sums = batch.graph, workspace.terms, workspace.sums
    start = batch.queries.indptr[row]
    length = batch.queries.indptr[row + 1] - start
    for offset in range(length):
        sums[offset] = 0.0
    for rank in range(graph.indptr[row + 1] - graph.indptr[row]):
        strength = _find_strength(batch, graph.indices[graph.indptr[row] + rank], item)
        if strength > 0:
            for i in range(terms.indptr[rank], terms.indptr[rank + 1]):
                sums[terms.indices[i]] += strength * terms.data[i]
    best_offset, best_sum = 0, 0.0
    for offset in range(length):
        if sums[offset] > best_sum:
            best_offset, best_sum = offset, sums[offset]
    return batch.queries.indices[start + best_offset]


@kernel
def find_reasons(
    batch: ReasonBatch, first: int, step: int, workspace: ReasonWorkspace, stop_flag: Bool1D
) -> None:
    """Write `batch.reasons` for the queries `range(first, query_count, step)`.

    Returns early when `stop_flag` (1,) is set.
    """
    for query in range(first, len(batch.query_indices), step):
        if stop_flag[0]:
            return
        row = batch.query_indices[query]
        _collect_terms(batch, row, workspace)
        for rank in range(batch.top_items.shape[1]):
            item = batch.top_items[query, rank]
            batch.reasons[query, rank] = _find_reason(batch, row, item, workspace)
