"""The public vector index."""

import operator
import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nearkin.errors import InputError
from nearkin.memory import check_memory
from nearkin.parallel import Executor
from nearkin.search.calibration import check_recall
from nearkin.storage import AnyPath, check_output
from nearkin.vectors.ids import Ids, convert_ids
from nearkin.vectors.persistence import IndexSchema, load_segments, save_segments
from nearkin.vectors.segment import (
    MIN_LIVE_FRACTION,
    SegmentSnapshot,
    VectorSegment,
    filter_snapshots,
)
from nearkin.vectors.validation import (
    check_magnitude,
    check_metric,
    check_vector_device,
    convert_vectors,
)

_SEGMENT_RATIO = 4  # Added rows merge with an older segment that is less than this much longer.
_NO_ROWS = np.empty(0, np.int64)

type _Rows = tuple[np.ndarray, np.ndarray]  # Vectors and their IDs.


class VectorIndex:
    """Vectors with IDs, for nearest-neighbor search with filters, replacement and removal.

    Any number of threads may use an index. A search sees each `add` or `remove` wholly or not at
    all.

    Parameters
    ----------
    metric : {"euclidean", "cosine", "manhattan", "inner_product"}, default="euclidean"
        The distance of "inner_product" is minus the inner product, so the largest comes first.
    n_jobs : int, default=None
        Number of threads. None is all cores.
    device : {"cpu", "cuda"}, default="cpu"
        "cuda" searches on an NVIDIA GPU, with the same results. It needs the extra `gpu`, and does
        not support "manhattan".

    Attributes
    ----------
    measured_recall : float or None
        The recall that the latest search with a `recall` reached on its calibration sample, or 1.0
        if it was exact. None before the first such search.

    Examples
    --------
    >>> index = VectorIndex()
    >>> index.add([[0, 0], [3, 4], [6, 8]], ["a", "b", "c"])
    >>> index.search([[0, 0]], k=2, allowed_ids=["b", "c"])
    (array([[ 5., 10.]]), array([['b', 'c']], dtype=object))
    """

    def __init__(
        self, metric: str = "euclidean", *, n_jobs: int | None = None, device: str = "cpu"
    ) -> None:
        check_metric(metric)
        Executor(n_jobs)  # Validates it.
        check_vector_device(device, metric)
        self.n_jobs, self._device, self._schema = n_jobs, device, IndexSchema(metric)
        self._segments: list[VectorSegment] = []  # Oldest first.
        self.measured_recall: float | None = None
        # A writer holds the first throughout, and the second only to publish its change.
        self._write_lock, self._state_lock = threading.Lock(), threading.Lock()

    @property
    def metric(self) -> str:
        """The name of the metric."""
        return self._schema.metric

    @property
    def device(self) -> str:
        """Where searches run: "cpu" or "cuda"."""
        return self._device

    @property
    def feature_count(self) -> int | None:
        """The length of a vector, or None before the first is added."""
        return self._schema.feature_count

    @property
    def ids(self) -> np.ndarray:
        """A new array of all IDs, in the order in which their vectors were added."""
        schema, snapshots = self._take_snapshot()
        parts = [
            segment.ids if mask is None else segment.ids[mask] for segment, mask, *_ in snapshots
        ]
        return np.concatenate([np.empty(0, schema.id_dtype or np.int64), *parts])

    def __len__(self) -> int:
        with self._state_lock:
            return sum(segment.live_count for segment in self._segments)

    def __contains__(self, key: object) -> bool:
        with self._state_lock:
            self._check_files()
            try:
                ids = convert_ids([key], "ids", self._schema.id_dtype)  # type: ignore[arg-type]
            except InputError:
                return False
            return any(len(segment.find_live_rows(ids)) for segment in self._segments)

    def __repr__(self) -> str:
        return f"<VectorIndex of {len(self):,} vectors, metric={self.metric!r}>"

    def __getstate__(self) -> dict[str, Any]:
        with self._write_lock:
            self._check_files()
            parts = [segment.get_live_rows(_NO_ROWS) for segment in self._segments]
            return {
                "schema": tuple(self._schema),
                "n_jobs": self.n_jobs,
                "device": self.device,
                "parts": parts,
            }

    def __setstate__(self, state: dict[str, Any]) -> None:
        schema = IndexSchema(*state["schema"])
        VectorIndex.__init__(self, schema.metric, n_jobs=state["n_jobs"], device=state["device"])
        self._schema = schema
        self._segments = [
            self._merge_rows([(np.array(vectors), np.array(ids))])
            for vectors, ids in state["parts"]
        ]

    def add(self, vectors: ArrayLike, ids: Ids) -> None:
        """Add copies of `vectors`. One whose ID is in the index replaces the earlier vector.

        If this raises, the index is unchanged.

        Parameters
        ----------
        vectors : array-like of shape (vector_count, feature_count) or (feature_count,)
        ids : int, str or iterable of them
            A distinct ID for each vector. An index's IDs are all integers or all strings.
        """
        matrix = convert_vectors(vectors, "vectors", self.metric, copy=True)
        matrix = matrix[None] if matrix.ndim == 1 and len(matrix) else matrix
        if isinstance(ids, set | frozenset):
            raise InputError("ids is a set, which has no order; pass a list")
        keys = convert_ids(ids, "ids", None).copy()  # Outside the lock: `ids` may use the index.
        with self._write_lock:
            keys = convert_ids(keys, "ids", self._schema.id_dtype)
            if len(keys) != len(matrix):
                raise InputError(f"there are {len(matrix):,} vectors, but {len(keys):,} ids")
            if len(keys):
                _check_feature_count(matrix, "vectors", self._schema)
                self._update_segments(keys, matrix)

    def remove(self, ids: Ids) -> int:
        """Remove the vectors with these IDs, and return their number. Unknown IDs are ignored.

        Parameters
        ----------
        ids : int, str or iterable of them
        """
        keys = convert_ids(ids, "ids", None)
        with self._write_lock:
            return self._update_segments(convert_ids(keys, "ids", self._schema.id_dtype), None)

    def get_vectors(self, ids: Ids) -> np.ndarray:
        """Return a copy of the vectors with these IDs, of shape (id_count, feature_count).

        Parameters
        ----------
        ids : int, str or iterable of them
            An unknown ID raises `InputError`.
        """
        schema, snapshots = self._take_snapshot()
        keys = convert_ids(ids, "ids", schema.id_dtype)
        parts = [(each.segment.vectors, *each.find_rows(keys)) for each in snapshots]
        dtype = np.result_type(np.float32, *(vectors.dtype for vectors, _, _ in parts))
        output = np.empty((len(keys), schema.feature_count or 0), dtype)
        is_found = np.zeros(len(keys), np.bool_)
        for vectors, is_here, rows in parts:
            output[is_here], is_found[is_here] = vectors[rows], True
        if not is_found.all():
            raise InputError(f"the index has no ID {keys.item(is_found.argmin())!r}")
        return output

    def search(
        self,
        queries: ArrayLike,
        k: int = 10,
        allowed_ids: Ids | None = None,
        recall: float | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the `k` nearest vectors of each query, or all that are allowed if they are fewer.

        Parameters
        ----------
        queries : array-like of shape (query_count, feature_count) or (feature_count,)
        k : int, default=10
        allowed_ids : int, str or iterable of them, default=None
            Only these can be returned. Unknown IDs are ignored. None allows all.
        recall : float, default=None
            Allows a faster search that finds at least this share of the true neighbors, on
            average: above 0 and at most 1. Distances stay exact. None searches exactly.

        Returns
        -------
        distances : ndarray of float64 of shape (query_count, neighbor_count)
            Nearest first. Equally near vectors are in the order in which they were added. Both
            arrays are one-dimensional if `queries` is.
        ids : ndarray of int64 or of str objects, of the same shape
        """
        k, recall = _check_k(k), check_recall(recall)
        array = convert_vectors(queries, "queries", self.metric, copy=False)
        matrix = array[None] if array.ndim == 1 else array
        schema, snapshots = self._take_snapshot()
        _check_feature_count(matrix, "queries", schema)
        if allowed_ids is not None:
            keys = convert_ids(allowed_ids, "allowed_ids", schema.id_dtype)
            snapshots = filter_snapshots(snapshots, keys)
        snapshots = [snapshot for snapshot in snapshots if snapshot.row_count]
        entry_count = len(matrix) * sum(min(k, snapshot.row_count) for snapshot in snapshots)
        check_memory(24 * entry_count, "the neighbors of these queries")
        executor = Executor(self.n_jobs)
        results = [snapshot.search_knn(matrix, k, executor, recall) for snapshot in snapshots]
        if recall is not None:
            recalls = (snapshot.segment.index.measured_recall or 1.0 for snapshot in snapshots)
            self.measured_recall = min(recalls, default=1.0)
        if not results:
            shape = len(matrix), 0
            results = [(np.empty(shape), np.empty(shape, schema.id_dtype or np.int64))]
        distances, ids = _merge_results(results, k)
        return (distances[0], ids[0]) if array.ndim == 1 else (distances, ids)

    def build(self) -> None:
        """Build the search structures now, instead of once enough queries have arrived."""
        self.remove([])  # Rewrites the sparse segments.
        for snapshot in self._take_snapshot()[1]:
            snapshot.segment.index.build(Executor(self.n_jobs))

    def save(self, path: AnyPath) -> None:
        """Write the index to a file, atomically. The file holds no removed or replaced vector.

        Parameters
        ----------
        path : str or path-like
        """
        check_output(path)
        with self._write_lock:
            self._check_files()
            segments = [
                segment
                if segment.live_count == len(segment.ids)
                else self._merge_rows([segment.get_live_rows(_NO_ROWS)])
                for segment in self._segments
            ]
            with self._state_lock:
                schema, self._segments = self._schema, segments
        # A later removal changes only a segment's mask, which is not saved.
        save_segments(path, schema, segments, Executor(self.n_jobs))

    @classmethod
    def load(cls, path: AnyPath, *, n_jobs: int | None = None, device: str = "cpu") -> VectorIndex:
        """Return the index that `save` wrote. A corrupt file raises `InputError`.

        Parameters
        ----------
        path : str or path-like
            A file of 16 MB or more is memory-mapped. It may be replaced or deleted, but not
            modified in place, while the index is in use.
        n_jobs : int, default=None
        device : {"cpu", "cuda"}, default="cpu"
            A file stores neither of these.
        """
        schema, segments = load_segments(path, device, Executor(n_jobs))
        index = cls(schema.metric, n_jobs=n_jobs, device=device)
        index._schema, index._segments = schema, segments
        return index

    def _check_files(self) -> None:
        for segment in self._segments:
            segment.check_file()

    def _take_snapshot(self) -> tuple[IndexSchema, list[SegmentSnapshot]]:
        with self._state_lock:
            self._check_files()
            return self._schema, [segment.take_snapshot() for segment in self._segments]

    def _merge_rows(self, parts: list[_Rows]) -> VectorSegment:
        """Return a segment of the rows of `parts`. It takes ownership of a single part."""
        vectors, ids = map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]
        vectors = np.ascontiguousarray(vectors)
        return VectorSegment.from_vectors(
            vectors, ids, self.metric, self.device, Executor(self.n_jobs)
        )

    def _update_segments(self, ids: np.ndarray, vectors: np.ndarray | None) -> int:
        """Remove `ids`, then add `vectors`, if any, under them. Return the number removed.

        The caller holds the write lock. Nothing changes until all that can fail is done.
        """
        self._check_files()
        removals = [(each, _sort_unique(each.find_live_rows(ids))) for each in self._segments]
        removed_count, schema = sum(len(rows) for _, rows in removals), self._schema
        appended = []
        if vectors is not None:
            schema = IndexSchema(self.metric, vectors.shape[1], ids.dtype)
            appended = [self._append_rows(vectors, ids, removals)]
            check_magnitude(
                self.metric, max(each.index.max_abs for each in self._segments + appended)
            )
        segments = []
        for segment, rows in removals:
            live_count = segment.live_count - len(rows)
            # The update that makes a segment sparse leaves its rewrite to the next one: a search
            # of its live rows costs less than a copy of them.
            if live_count and segment.live_count >= MIN_LIVE_FRACTION * len(segment.ids):
                segments.append(segment)
            elif live_count:
                segments.append(self._merge_rows([segment.get_live_rows(rows)]))
        with self._state_lock:
            self._schema, self._segments = schema, segments + appended
            for segment, rows in removals:
                segment.remove_rows(rows)
        return removed_count

    def _append_rows(
        self, vectors: np.ndarray, ids: np.ndarray, removals: list[tuple[VectorSegment, np.ndarray]]
    ) -> VectorSegment:
        """Return a segment of the new rows, merged with the short ones that it pops off `removals`.

        Lengths fall geometrically, so each row is copied a logarithmic number of times.
        """
        parts, row_count = [(vectors, ids)], len(ids)
        while removals and removals[-1][0].live_count < _SEGMENT_RATIO * row_count:
            segment, rows = removals.pop()
            if segment.live_count > len(rows):
                parts.insert(0, segment.get_live_rows(rows))
                row_count += segment.live_count - len(rows)
        return self._merge_rows(parts)


def _sort_unique(rows: np.ndarray) -> np.ndarray:
    """Return what `np.unique` does, whose hash table takes twenty times as long."""
    if len(rows) < 2:
        return rows
    rows = np.sort(rows)
    unique_rows: np.ndarray = rows[np.append(True, rows[1:] != rows[:-1])]
    return unique_rows


def _check_k(k: int) -> int:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a positive integer, but it is {k!r}")
    return operator.index(k)


def _check_feature_count(matrix: np.ndarray, name: str, schema: IndexSchema) -> None:
    if schema.feature_count not in (None, matrix.shape[1]):
        raise InputError(
            f"{name} have {matrix.shape[1]} features, but the index has {schema.feature_count}"
        )


def _merge_results(results: list[_Rows], k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest `k` of the segments' distances and IDs. Ties go to the older segment."""
    if len(results) == 1:
        return results[0]
    distances, ids = map(np.hstack, zip(*results, strict=True))
    order = np.arange(len(distances))[:, None], distances.argsort(axis=1, kind="stable")[:, :k]
    return distances[order], ids[order]
