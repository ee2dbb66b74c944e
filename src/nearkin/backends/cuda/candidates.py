"""The candidates that the GPU returns to the host."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearkin.backends.results import SearchParameters, SearchResult, compute_indptr


class Candidates(NamedTuple):
    """A superset of some queries' neighbors, with exact distances, in CSR layout but unordered."""

    query_indices: np.ndarray
    indptr: np.ndarray
    distances: np.ndarray
    row_indices: np.ndarray

    def select_neighbors(self, part: slice, parameters: SearchParameters) -> SearchResult:
        """Return the ordered neighbors of the queries `query_indices[part]`."""
        indptr = self.indptr[part.start : part.stop + 1]
        entries = slice(indptr[0], indptr[-1])
        return SearchResult.from_candidates(
            self.query_indices[part],
            np.repeat(np.arange(len(indptr) - 1), np.diff(indptr)),
            self.distances[entries],
            self.row_indices[entries],
            parameters,
        )


def merge_candidates(parts: list[Candidates], limits: np.ndarray) -> Candidates:
    """Return the entries of all `parts` that are within the `limits` of their queries."""
    queries = np.concatenate(
        [np.repeat(part.query_indices, np.diff(part.indptr)) for part in parts]
    )
    distances = np.concatenate([part.distances for part in parts])
    row_indices = np.concatenate([part.row_indices for part in parts])
    entries = np.flatnonzero(distances <= limits[queries])
    entries = entries[np.argsort(queries[entries], kind="stable")]
    indptr = compute_indptr(np.bincount(queries[entries], minlength=len(limits)))
    return Candidates(np.arange(len(limits)), indptr, distances[entries], row_indices[entries])


def split_by_total(indptr: np.ndarray, max_total: int) -> Iterator[slice]:
    """Yield consecutive slices of the lists. Only a single list can exceed `max_total` entries."""
    start = 0
    while start < len(indptr) - 1:
        stop = max(int(indptr.searchsorted(indptr[start] + max_total, "right")) - 1, start + 1)
        yield slice(start, stop)
        start = stop
