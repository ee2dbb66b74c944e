"""From search and vote results to what estimator methods return, locally and on Dask workers."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config

from nearkin.backends.results import UNLIMITED, compute_indptr, split_entries
from nearkin.errors import InputError
from nearkin.estimators.parameters import PACKAGE_PREFIXES
from nearkin.search import SearchResult
from nearkin.voting import VoteParameters, VoteResult

type Graph = csr_matrix | csr_array


def drop_self_neighbors(
    distances: np.ndarray, indices: np.ndarray, valid_mask: np.ndarray, first_index: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Reduce the k + 1 neighbors of each training row to the k that are not the row itself.

    The queries are the training rows from `first_index`, and `valid_mask` marks those of them that
    can be neighbors. `distances` and `indices` are overwritten.
    """
    own_indices = np.arange(len(indices)) + first_index
    irregular = np.flatnonzero(indices[:, 0] != own_indices)  # Most rows are their own nearest.
    keep = indices[irregular] != own_indices[irregular, None]
    absent = np.flatnonzero(keep.all(axis=1))
    # Where duplicate rows displace the row itself, scikit-learn drops the first of them.
    is_displaced = (distances[irregular[absent], -1] == 0) & valid_mask[irregular[absent]]
    keep[absent, np.where(is_displaced, 0, -1)] = False
    for values in (distances, indices):
        values[irregular, 1:] = values[irregular][keep].reshape(-1, indices.shape[1] - 1)
    return distances[:, 1:].copy(), indices[:, 1:].copy()


def drop_self_radius_neighbors(result: SearchResult, first_index: int = 0) -> SearchResult:
    """Remove each query from its own neighbors; queries are training rows from `first_index`."""
    query_indices = result.query_offsets
    keep = result.row_indices != query_indices + first_index
    indptr = compute_indptr(np.bincount(query_indices[keep], minlength=len(result.query_indices)))
    return SearchResult(
        result.query_indices, indptr, result.distances[keep], result.row_indices[keep]
    )


def check_radius_options(return_distance: bool, sort_results: bool) -> None:
    """Reject the combination of `radius_neighbors` arguments that scikit-learn rejects."""
    if sort_results and not return_distance:
        raise InputError("return_distance must be True if sort_results is True.")


def split_by_query(
    result: SearchResult, return_distance: bool
) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
    """Return the output of `radius_neighbors`: object arrays that hold an array for each query."""
    indices = split_entries(result.row_indices, result.indptr)
    return (split_entries(result.distances, result.indptr), indices) if return_distance else indices


def check_graph_mode(mode: str) -> None:
    if mode not in ("connectivity", "distance"):
        raise InputError(
            f'Unsupported mode, must be one of "connectivity", or "distance" '
            f'but got "{mode}" instead'
        )


def build_graph(
    distances: np.ndarray, indices: np.ndarray, indptr: np.ndarray, mode: str, column_count: int
) -> Graph:
    """Return a CSR graph of distances or of ones, in the class that scikit-learn is set to use."""
    values = distances if mode == "distance" else np.ones(len(indices))
    graph_class = csr_array if get_config()["sparse_interface"] == "sparray" else csr_matrix
    return graph_class((values, indices, indptr), shape=(len(indptr) - 1, column_count))


def build_knn_graph(
    distances: np.ndarray, indices: np.ndarray, mode: str, column_count: int
) -> Graph:
    """Return the CSR graph of `distances` and `indices`, both of shape (query_count, k)."""
    indptr = np.arange(0, indices.size + 1, indices.shape[1])
    return build_graph(distances.ravel(), indices.ravel(), indptr, mode, column_count)


def check_knn_votes(result: VoteResult, parameters: VoteParameters, is_regression: bool) -> None:
    """Raise if a query of a k-neighbors vote got no vote. An empty radius is not an error."""
    if not result.has_missing_votes or parameters.ks == (UNLIMITED,):
        return
    query_index = result.winners.argmin()
    if not callable(parameters.weightings[0]):
        raise InputError(f"no training row is at a finite distance from row {query_index} of X")
    # In regression, a function's weights may sum to less than 0, or to 0, which predicts NaN.
    if not is_regression:
        raise InputError(
            "All neighbors of some sample is getting zero weights. Please modify 'weights' "
            "to avoid this case if you are using a user-defined function. No class has a "
            f"vote above 0 for row {query_index}."
        )


def decode_labels(
    results: Sequence[VoteResult], classes: Sequence[np.ndarray], is_multioutput: bool
) -> np.ndarray:
    """Return the winning label of each query, with a column for each output if there are several.

    A query without a vote has class index -1, and so gets the last label of `classes`.
    """
    if not is_multioutput:
        labels: np.ndarray = classes[0][results[0].winners[0, 0]]
        return labels
    pairs = zip(classes, results, strict=True)
    return np.stack([names[result.winners[0, 0]] for names, result in pairs], axis=1)


def extract_probabilities(
    results: Sequence[VoteResult], is_multioutput: bool
) -> np.ndarray | list[np.ndarray]:
    """Return the class probabilities, in a list if there are several outputs."""
    probabilities = [result.probabilities[0, 0] for result in results]
    return probabilities if is_multioutput else probabilities[0]


def extract_means(
    result: VoteResult, target_shape: tuple[int, ...], is_radius: bool = False
) -> np.ndarray:
    """Return the weighted mean target of each query, with a warning if one is NaN."""
    if result.has_missing_votes and np.isnan(result.means).any():
        condition = "within specified radius" if is_radius else "with a weight"
        warnings.warn(
            f"One or more samples have no neighbors {condition}; predicting NaN.",
            skip_file_prefixes=PACKAGE_PREFIXES,
        )
    means: np.ndarray = result.means[0, 0]
    return means.reshape(-1, *target_shape)
