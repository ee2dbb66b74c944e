"""The base classes of the estimators: validation, and the index of a local estimator."""

from typing import overload

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from nearkin.errors import InputError
from nearkin.estimators.features import FeaturesLike, convert_features, is_numeric_array
from nearkin.estimators.parameters import (
    IndexSpec,
    MetricLike,
    MetricParameters,
    resolve_effective_metric,
)
from nearkin.estimators.progress import ProgressLogger
from nearkin.estimators.sklearn_internals import (
    extract_train_data,
    unpack_distance_metric,
    validate_estimator_parameters,
)
from nearkin.metrics.validation import Matrix, is_sparse
from nearkin.parallel import Executor
from nearkin.search import Index


class NeighborsBase(MultiOutputMixin, BaseEstimator):
    """Validation of parameters and input, shared by the local and the Dask estimators."""

    algorithm: str
    leaf_size: int
    metric: MetricLike
    p: float | None
    metric_params: MetricParameters | None
    n_jobs: int | None
    verbose: bool
    device = "cpu"  # For the estimators that have no such parameter.

    def __sklearn_is_fitted__(self) -> bool:
        return "_valid_row_count" in self.__dict__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags

    def _check_fitted(self) -> None:
        if "_valid_row_count" not in self.__dict__:
            check_is_fitted(self)

    def _mark_fitted(self, row_count: int, valid_row_count: int, sparse: bool) -> None:
        """Record the size of the training set. Valid rows are those whose weight is above 0."""
        self.n_samples_fit_ = row_count
        self._valid_row_count = valid_row_count
        self._is_sparse = sparse

    def _mark_unfitted(self) -> None:
        self.__dict__.pop("_valid_row_count", None)

    def _start_fit(self, X: FeaturesLike) -> tuple[Matrix, IndexSpec]:
        """Discard the previous fit, and return the validated training rows and index parameters.

        `X` may also be a fitted estimator or a scikit-learn tree.
        """
        validate_estimator_parameters(self)
        X, tree_metric = extract_train_data(X)
        self._mark_unfitted()
        self.effective_metric_, self.effective_metric_params_ = resolve_effective_metric(
            self.metric, self.p, self.metric_params, self.algorithm
        )
        if tree_metric is not None:  # As in scikit-learn, it overrides the `metric` parameter.
            self.effective_metric_, self.effective_metric_params_ = unpack_distance_metric(
                tree_metric
            )
        train_data = self._validate_features(X, reset=True)
        if self.metric == "precomputed" and train_data.shape[0] != train_data.shape[1]:
            raise InputError(
                "Precomputed matrix must be square. "
                f"Input is a {train_data.shape[0]}x{train_data.shape[1]} matrix."
            )
        return train_data, IndexSpec(
            self.effective_metric_,
            self.effective_metric_params_,
            self.p,
            self.algorithm,
            self.leaf_size,
            self.device,
        )

    def _validate_features(self, X: FeaturesLike, reset: bool) -> Matrix:
        """Convert `X`, and record (with `reset`) or check its feature names and count."""
        # scikit-learn's validation takes longer than a small search, so arrays skip it.
        if is_numeric_array(X) and "feature_names_in_" not in self.__dict__:
            matrix = X
        else:
            if self.metric == "precomputed" and is_sparse(X) and X.format in ("bsr", "dia", "dok"):
                raise TypeError(
                    f"Sparse matrix in {X.format!r} format is not supported due to its handling of "
                    "explicit zeros"
                )
            validate_data(self, X, reset=reset, skip_check_array=True, ensure_2d=False)  # Names.
            matrix = convert_features(X, type(self).__name__, allow_chunks=not reset)
        if reset:
            self.n_features_in_: int = matrix.shape[1]
            self._is_float32 = matrix.dtype == np.float32
        elif matrix.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {matrix.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return matrix

    def _validate_queries(self, X: FeaturesLike) -> Matrix:
        """Check that the estimator is fitted, and return `X` ready for a search."""
        self._check_fitted()
        if self.algorithm.endswith("tree") and is_sparse(X) and not self._is_sparse:
            raise InputError(
                f"{self.algorithm} does not work with sparse matrices. Use algorithm='auto'."
            )
        return self._validate_features(X, reset=False)

    def _validate_k(self, k: object, query_count: float, exclude_self: bool) -> int:
        """Return `k` as an int, if each query has that many valid training rows to choose from."""
        if not isinstance(k, int | np.integer):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        if k <= 0:
            raise InputError(f"Expected n_neighbors > 0. Got {k}")
        if k + exclude_self > (valid_count := self._valid_row_count):
            raise InputError(
                f"Expected n_neighbors {'<' if exclude_self else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {valid_count}, n_samples = {query_count}"
                + (" (rows of weight 0 do not count)" if valid_count < self.n_samples_fit_ else "")
            )
        return int(k)

    def _create_executor(self) -> Executor:
        return Executor(self.n_jobs, ProgressLogger() if self.verbose else None)


@overload
def validate_radius(radius: float, query_count: float) -> float: ...
@overload
def validate_radius(radius: ArrayLike, query_count: float) -> float | np.ndarray: ...
def validate_radius(radius: ArrayLike, query_count: float) -> float | np.ndarray:
    """Return `radius` as a float, or as a float64 array with one value for each query."""
    radii = np.array(radius, np.float64)
    if radii.shape not in ((), (query_count,)) or not (radii >= 0).all():
        raise InputError("radius must be a number of at least 0, or one for each row of X")
    return radii if radii.ndim else float(radii)


class LocalNeighborsBase(NeighborsBase):
    """An estimator whose training rows are in one `Index` in this process."""

    _index: Index
    # scikit-learn's estimators read these, with `_fit_X`, when `fit` is given a fitted estimator.
    _fit_method, _tree = "brute", None

    @property
    def _fit_X(self) -> Matrix:
        """The training rows, under scikit-learn's name, which other libraries read."""
        rows = self._index.train_data
        # The index holds small integers in float32, which `Isomap` would take for its precision.
        return rows if self._is_float32 else rows.astype(np.float64, copy=False)

    def _set_index(self, index: Index) -> None:
        self._index = index
        self._mark_fitted(len(index), index.valid_row_count, index.is_sparse)

    def _mark_unfitted(self) -> None:
        super()._mark_unfitted()
        self.__dict__.pop("_index", None)

    def _fit_index(self, X: FeaturesLike) -> None:
        """Fit on `X` without targets."""
        train_data, index_spec = self._start_fit(X)
        self._set_index(index_spec.create_index(train_data, None, self.n_jobs))

    def _extend_index(self, new_rows: Matrix, valid_mask: np.ndarray | None = None) -> Index:
        """Return a new index with `new_rows` appended. The estimator is not changed."""
        if self.metric == "precomputed":
            raise InputError("partial_fit cannot add rows with metric='precomputed'. Call fit.")
        return self._index.append_rows(new_rows, valid_mask, Executor(self.n_jobs))

    def _resolve_queries(self, X: FeaturesLike | None) -> Matrix:
        """Return the validated `X`, or the training rows if `X` is None."""
        if X is not None:
            return self._validate_queries(X)
        self._check_fitted()
        return self._index.train_data
