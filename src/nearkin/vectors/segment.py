"""Vectors that were indexed together, and which of them have not been removed."""

from typing import NamedTuple

import numpy as np

from nearkin.backends.brute_force import ROW_OVERHEAD
from nearkin.container import MappedFile
from nearkin.parallel import Executor
from nearkin.search import Index, resolve_metric
from nearkin.vectors.direct_search import MAX_K, DirectSearch
from nearkin.vectors.ids import IdTable
from nearkin.vectors.inner_product import InnerProductSearch, augment_vectors
from nearkin.vectors.validation import INNER_PRODUCT

# Up to this many values in all queries' distances, even a built index takes longer to set up.
_MAX_UNINDEXED_VALUES = 1 << 17
MIN_LIVE_FRACTION = 0.25  # With fewer live rows, a segment is due to be rewritten.
_SMALL_FRACTION = 0.02  # Of wide rows. Up to it, the planner would only add its own time.


class VectorSegment:
    """One or more vectors with their IDs and search index. Only `remove_rows` changes it.

    Parameters
    ----------
    matrix : ndarray of shape (row_count, column_count)
        The vectors in its first `feature_count` columns; inner product augments them. Not copied.
    mapped_file : MappedFile or None
        The file that `matrix` and `ids` are views of.
    """

    def __init__(
        self,
        matrix: np.ndarray,
        ids: np.ndarray,
        metric: str,
        feature_count: int,
        device: str,
        executor: Executor,
        mapped_file: MappedFile | None = None,
    ) -> None:
        self.matrix, self.vectors, self.mapped_file = matrix, matrix[:, :feature_count], mapped_file
        self.ids, self.id_table = ids, IdTable(ids)
        searched_metric = resolve_metric("euclidean" if metric == INNER_PRODUCT else metric)
        self.index = Index(
            matrix,
            searched_metric,
            device=device,
            copy=False,
            check_magnitude=False,
            executor=executor,
        )
        self.inner_product_search = (
            InnerProductSearch(self.index, matrix) if metric == INNER_PRODUCT else None
        )
        self.direct_search = DirectSearch(matrix, feature_count, metric)
        self.live_count = len(ids)
        # The last element stays False: it is the row -1 of an unknown ID.
        self._is_live = np.append(np.ones(len(ids), np.bool_), False)
        self._live_mask: np.ndarray | None = None

    @classmethod
    def from_vectors(
        cls, vectors: np.ndarray, ids: np.ndarray, metric: str, device: str, executor: Executor
    ) -> VectorSegment:
        """Return a segment that takes ownership of both arrays."""
        matrix = augment_vectors(vectors) if metric == INNER_PRODUCT else vectors
        return cls(matrix, ids, metric, vectors.shape[1], device, executor)

    def check_file(self) -> None:
        """Raise if the segment is a view of a file that has changed."""
        if self.mapped_file is not None:
            self.mapped_file.check_unchanged()

    def find_live_rows(self, ids: np.ndarray) -> np.ndarray:
        """Return the live rows that have one of `ids`."""
        rows = self.id_table.find_rows(ids)
        live_rows: np.ndarray = rows[self._is_live[rows]]
        return live_rows

    def get_live_rows(self, excluded_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the vectors and IDs of the live rows but `excluded_rows`; views if all are."""
        if self.live_count - len(excluded_rows) == len(self.ids):
            return self.vectors, self.ids
        mask = self._is_live[:-1].copy()
        mask[excluded_rows] = False
        rows = mask.nonzero()[0]
        return self.vectors[rows], self.ids[rows]

    def remove_rows(self, rows: np.ndarray) -> None:
        """Remove distinct live `rows`. Earlier snapshots keep them."""
        if len(rows):
            self._is_live[rows], self._live_mask = False, None
            self.live_count -= len(rows)

    def take_snapshot(self) -> SegmentSnapshot:
        """Return the live rows. It must not run at the same time as `remove_rows`."""
        if self._live_mask is None and self.live_count < len(self.ids):
            self._live_mask = self._is_live[:-1].copy()
        return SegmentSnapshot(self, self._live_mask, self.live_count)


class SegmentSnapshot(NamedTuple):
    """The rows of a segment that a search may return, of which there are at most `row_count`."""

    segment: VectorSegment
    row_mask: np.ndarray | None  # Of the live rows. None stands for all.
    row_count: int
    allowed_rows: np.ndarray | None = None  # The live rows that a filter allows. They may repeat.

    def find_rows(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of the `ids` that are live here, and their rows."""
        rows = self.segment.id_table.find_rows(ids)
        is_found = rows >= 0
        if self.row_mask is not None:
            is_found &= self.row_mask[rows]
        return is_found, rows[is_found]

    def search_knn(
        self, queries: np.ndarray, k: int, executor: Executor, recall: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and IDs of each query's `k` nearest rows, or of all if fewer."""
        segment, row_mask, row_count, allowed_rows = self
        if self._is_direct_search_cheapest(len(queries), k := min(k, row_count), executor, recall):
            if recall is not None:
                segment.index.measured_recall = 1.0
            if allowed_rows is None:
                allowed_rows = np.arange(row_count) if row_mask is None else row_mask.nonzero()[0]
            distances, rows = segment.direct_search.search_knn(queries, k, executor, allowed_rows)
            return distances, segment.ids[rows]
        if allowed_rows is not None:
            row_mask = np.zeros(len(segment.ids), np.bool_)
            row_mask[allowed_rows] = True
            k = min(k, int(np.count_nonzero(row_mask)))
        searcher = segment.inner_product_search or segment.index
        distances, rows = searcher.search_knn(queries, k, executor, row_mask, recall)
        return distances, segment.ids[rows]

    def _is_direct_search_cheapest(
        self, query_count: int, k: int, executor: Executor, recall: float | None
    ) -> bool:
        if k > MAX_K or not query_count:
            return False
        width = self.segment.matrix.shape[1]
        if query_count * self.row_count * (width + ROW_OVERHEAD) <= _MAX_UNINDEXED_VALUES:
            return True
        if recall is not None:  # Its result must not depend on whether an index is built.
            return False
        if self.allowed_rows is None and self.row_count >= MIN_LIVE_FRACTION * len(
            self.segment.ids
        ):
            return False
        index, speedup = self.segment.index, self.segment.direct_search.speedup
        if speedup > 1 and query_count * self.row_count <= _SMALL_FRACTION * len(self.segment.ids):
            return True
        return index.prefers_brute_force(self.row_count, query_count, k, speedup, executor)


def filter_snapshots(snapshots: list[SegmentSnapshot], ids: np.ndarray) -> list[SegmentSnapshot]:
    """Return `snapshots` restricted to `ids`. An ID is looked up only until it is found."""
    filtered = []
    for snapshot in snapshots:
        is_found, rows = snapshot.find_rows(ids)
        filtered.append(SegmentSnapshot(snapshot.segment, snapshot.row_mask, len(rows), rows))
        if snapshot is not snapshots[-1]:
            ids = ids[~is_found]
    return filtered
