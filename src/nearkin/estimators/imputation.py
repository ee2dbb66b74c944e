"""The imputer."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import impute
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators.parameters import MetricLike, select_constraints
from nearkin.estimators.sklearn_internals import get_imputer_rows, validate_imputer_queries
from nearkin.parallel import Executor
from nearkin.voting.imputation import NeighborImputer
from nearkin.voting.weights import Weighting


class KNNImputer(impute.KNNImputer):
    """Transformer that fills each missing value from the nearest rows that have that feature.

    Rows tied at the k-th distance share the remaining weight, so row order changes no value.

    Parameters
    ----------
    missing_values : int or float, default=numpy.nan
        The placeholder of a missing value.
    n_neighbors : int, default=5
        The number of neighbors to average, k.
    weights : {"uniform", "distance"} or callable, default="uniform"
        The weight of a neighbor at distance d: 1 or 1 / d. A callable maps an array of distances to
        weights of the same shape.
    metric : "nan_euclidean" or callable, default="nan_euclidean"
        The distance. A callable takes two rows and `missing_values`, and runs in scikit-learn's
        implementation.
    copy : bool, default=True
        Whether to copy `X`. If False, `transform` fills it in place where it can.
    add_indicator : bool, default=False
        Whether to append a column of flags for each feature with a missing value in `fit`.
    keep_empty_features : bool, default=False
        Whether to fill a feature that has no value in `fit` with 0, instead of dropping it.
    n_jobs : int, optional
        The number of threads. None and -1 use every core available to the process.

    Attributes
    ----------
    indicator_ : sklearn.impute.MissingIndicator or None
        Computes the flags of `add_indicator`.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of `X`, if it has names and all are strings.

    Examples
    --------
    >>> KNNImputer(n_neighbors=2).fit_transform([[0, 10], [1, np.nan], [2, 30], [9, 50]])[1]
    array([ 1., 20.])
    """

    def __init__(
        self,
        *,
        missing_values: object = np.nan,
        n_neighbors: int = 5,
        weights: Weighting | None = "uniform",
        metric: MetricLike = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.missing_values = missing_values
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.copy = copy
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.n_jobs = n_jobs

    _parameter_constraints = select_constraints(__init__) | impute.KNNImputer._parameter_constraints

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Store the training rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows, which may have missing values.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> KNNImputer().fit([[0, 10], [1, np.nan]]).n_features_in_
        2
        """
        self.__dict__.pop("_imputer", None)  # A failed fit must not leave the previous one.
        super().fit(X)
        rows, mask = get_imputer_rows(self)
        self._is_empty = mask.all(axis=0)
        if not (self.copy and np.isnan(rows[mask]).all()):  # Else `rows` is already such a copy.
            rows = np.where(mask, np.nan, rows)
        self._imputer = NeighborImputer(rows, Executor(self.n_jobs))
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Fill the missing values of `X`.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to complete.

        Returns
        -------
        ndarray of shape (n_queries, n_output_features)
            The completed rows. See `keep_empty_features` and `add_indicator` for the columns.

        Examples
        --------
        >>> KNNImputer(n_neighbors=1).fit([[0, 10], [9, 50]]).transform([[8, np.nan]])
        array([[ 8., 50.]])
        """
        if callable(self.metric):
            completed: np.ndarray = super().transform(X)
            return completed
        check_is_fitted(self, "_imputer")
        rows, mask = validate_imputer_queries(self, X)
        flags = self.indicator_.transform(mask) if self.add_indicator else None
        rows[mask] = self._imputer.impute(
            np.where(mask, np.nan, rows),
            int(self.n_neighbors),
            self.weights or "uniform",
            Executor(self.n_jobs),
        )
        if self.keep_empty_features:
            rows[:, self._is_empty] = 0
        elif self._is_empty.any():
            rows = rows[:, ~self._is_empty]
        return rows if flags is None else np.hstack([rows, flags])

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the columns that `transform` returns.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of the input's columns. The default is `feature_names_in_`, or x0, x1, ...

        Returns
        -------
        ndarray of str objects
            The names. Unlike scikit-learn's, they include those that `keep_empty_features` keeps.

        Examples
        --------
        >>> KNNImputer(add_indicator=True).fit([[0, np.nan]]).get_feature_names_out().tolist()
        ['x0', 'missingindicator_x1']
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        flag_names = self.indicator_.get_feature_names_out(names) if self.add_indicator else []
        kept_names = names if self.keep_empty_features else names[~self._is_empty]
        return np.array([*kept_names, *flag_names], object)
