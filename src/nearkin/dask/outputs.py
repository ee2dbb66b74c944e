"""From the merged result of a query partition to the return value of an estimator method."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.dask.partial_results import MergedResult, NeighborFormat, VoteFormat
from nearkin.estimators.outputs import (
    Graph,
    build_graph,
    build_knn_graph,
    check_knn_votes,
    decode_labels,
    drop_self_neighbors,
    drop_self_radius_neighbors,
    extract_means,
    extract_probabilities,
    split_by_query,
)
from nearkin.estimators.targets import Classes
from nearkin.search import SearchResult
from nearkin.voting import VoteParameters, VoteResult


def _decode_knn(merged: MergedResult, k: int) -> tuple[np.ndarray, np.ndarray]:
    result = NeighborFormat().decode_neighbors(merged.entries[0], merged.query_count)
    if merged.first_index is None or merged.valid_mask is None:
        return result.to_arrays(k)
    return drop_self_neighbors(*result.to_arrays(k + 1), merged.valid_mask, merged.first_index)


def _decode_radius(merged: MergedResult, sort_results: bool) -> SearchResult:
    result = NeighborFormat().decode_neighbors(merged.entries[0], merged.query_count)
    if not sort_results:
        result = result.sort_by_row()
    if merged.first_index is None:
        return result
    return drop_self_radius_neighbors(result, merged.first_index)


def finalize_kneighbors(
    merged: MergedResult, k: int, return_distance: bool
) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
    """Return the output of `kneighbors` for one partition."""
    distances, indices = _decode_knn(merged, k)
    return (distances, indices) if return_distance else indices


def finalize_kneighbors_graph(merged: MergedResult, k: int, mode: str, column_count: int) -> Graph:
    """Return the output of `kneighbors_graph` for one partition."""
    return build_knn_graph(*_decode_knn(merged, k), mode, column_count)


def finalize_radius_neighbors(
    merged: MergedResult, sort_results: bool, return_distance: bool
) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
    """Return the output of `radius_neighbors` for one partition."""
    return split_by_query(_decode_radius(merged, sort_results), return_distance)


def finalize_radius_graph(
    merged: MergedResult, sort_results: bool, mode: str, column_count: int
) -> Graph:
    """Return the output of `radius_neighbors_graph` for one partition."""
    result = _decode_radius(merged, sort_results)
    return build_graph(result.distances, result.row_indices, result.indptr, mode, column_count)


class VoteFinalizer(NamedTuple):
    """Aggregates the merged votes of one partition into predictions."""

    parameters: VoteParameters
    formats: Sequence[VoteFormat]
    classes: Classes | None
    target_shape: tuple[int, ...]

    def _aggregate_votes(self, merged: MergedResult, keep_votes: bool) -> list[VoteResult]:
        """Return a result for each output. Raises if a query gets no vote."""
        results = [
            vote_format.aggregate_entries(entries, merged.query_count, self.parameters, keep_votes)
            for vote_format, entries in zip(self.formats, merged.entries, strict=True)
        ]
        check_knn_votes(results[0], self.parameters, self.classes is None)
        return results

    def finalize_predictions(self, merged: MergedResult) -> np.ndarray:
        """Return the output of `predict`: labels or weighted means."""
        results = self._aggregate_votes(merged, keep_votes=False)
        if self.classes is None:
            return extract_means(results[0], self.target_shape)
        return decode_labels(results, self.classes, bool(self.target_shape))

    def finalize_probabilities(self, merged: MergedResult) -> np.ndarray | list[np.ndarray]:
        """Return the output of `predict_proba`."""
        results = self._aggregate_votes(merged, keep_votes=True)
        return extract_probabilities(results, bool(self.target_shape))
