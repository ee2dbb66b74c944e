"""`train` as scikit-learn estimators, for tables with mixed types."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from nearkin.errors import InputError
from nearkin.model import Model, train
from nearkin.model.training import Names
from nearkin.tables import Table, open_table

type Frame = Any  # A pandas, Polars or Arrow table, or an array.


class BaseTabularEstimator(BaseEstimator):
    """Converts `X` and `y` to one table. The constructor's parameters are keywords of `train`."""

    model_: Model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _open_features(self, X: Frame, reset: bool) -> Table:
        """Return `X` as a table, and set or check `n_features_in_` and `feature_names_in_`."""
        if not reset:
            check_is_fitted(self)
        if not hasattr(X, "columns"):
            # NumPy would turn the numbers of a list with strings into strings.
            is_mixed = isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U"
            X = check_array(
                X, dtype=object if is_mixed else None, ensure_all_finite=False, estimator=self
            )
        validate_data(self, X, reset=reset, skip_check_array=True)
        table = open_table(X)
        if reset:
            return table
        # Columns are matched by position, as in scikit-learn, once their names have been checked.
        return replace(table, has_header=False).assign_names(self._column_names, "")

    def _check_targets(self, y: ArrayLike, table: Table) -> np.ndarray:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        targets: np.ndarray = column_or_1d(y, warn=True)
        check_consistent_length(table.row_numbers, targets)
        if len(targets) < 2:
            raise InputError(f"X has {len(targets)} sample, and training needs at least 2")
        return targets

    def _train_model(self, table: Table, y: object, targets: pl.Series, **options: Any) -> None:
        name = str(getattr(y, "name", None) or "target")
        while name.strip().casefold() in {each.strip().casefold() for each in table.columns}:
            name += "_"
        self._column_names = table.columns
        labeled = replace(table, cells=table.cells.hstack([targets.alias(name)]), has_header=True)
        self.model_ = train(labeled, name, **self.get_params() | options)
        self.model_.notes += table.notes


class TabularClassifier(ClassifierMixin, BaseTabularEstimator):
    """`nearkin.train` as a classifier of data frames with numbers, categories, dates and text.

    Every `fit` selects the columns, encodes them and tunes the unspecified parameters on its own
    rows, so cross-validating this estimator does not overestimate its score.

    Parameters
    ----------
    k, metric, weights, scale, ignore, use, categorical, text, balance, positive, threshold, \
group, time, n_jobs
        As in `train`. `group` and `time` name columns of `X`; the columns of an array are named
        "1", "2" and so on.

    Attributes
    ----------
    model_ : Model
        The trained model, with its `notes`, `choices` and `explain`.
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Defined only if `X` has column names.

    Examples
    --------
    >>> flats = pl.DataFrame({"rooms": [1, 1, 2, 5, 6, 6], "lift": list("yyynnn")})
    >>> classifier = TabularClassifier(k=3).fit(flats, ["flat"] * 3 + ["house"] * 3)
    >>> classifier.predict(pl.DataFrame({"rooms": [7], "lift": ["n"]})).tolist()
    ['house']
    """

    def __init__(
        self,
        k: int | None = None,
        *,
        metric: str | None = None,
        weights: str | None = None,
        scale: str | None = None,
        ignore: Names = None,
        use: Names = None,
        categorical: Names = None,
        text: Names = None,
        balance: bool = False,
        positive: object = None,
        threshold: float | None = None,
        group: str | None = None,
        time: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.k, self.metric, self.weights, self.scale = k, metric, weights, scale
        self.ignore, self.use, self.categorical, self.text = ignore, use, categorical, text
        self.balance, self.positive, self.threshold = balance, positive, threshold
        self.group, self.time, self.n_jobs = group, time, n_jobs

    def fit(self, X: Frame, y: ArrayLike) -> Self:
        """Train on the rows of `X`.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            The class labels. Each distinct value is a class.

        Returns
        -------
        self
        """
        table = self._open_features(X, reset=True)
        targets = self._check_targets(y, table)
        if targets.dtype == object and any(map(_is_missing_label, targets)):
            raise InputError("y has missing values: remove those rows")
        check_classification_targets(targets)
        classes, codes = np.unique(targets, return_inverse=True)
        if len(classes) == 1:
            raise InputError("y has one class, and classification needs at least 2")
        labels, positive = _spell_labels(classes), None
        if self.positive is not None:
            if self.positive not in classes.tolist():
                raise InputError(f"positive={self.positive!r} is not one of the labels in y")
            positive = labels[classes.tolist().index(self.positive)]
        cells = pl.Series(labels, dtype=pl.Enum(labels)).gather(codes)
        self._train_model(table, y, cells, task="classify", positive=positive)
        self.classes_ = classes
        self._class_indices = {label: index for index, label in enumerate(labels)}
        return self

    def predict(self, X: Frame) -> np.ndarray:
        """Predict each row's class.

        Parameters
        ----------
        X : data frame or array-like of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries,)
        """
        table = self._open_features(X, reset=False)
        labels = self.model_.predict(table)
        table.log_notes()
        return np.asarray(self.classes_[self._find_class_indices(labels)])

    def predict_proba(self, X: Frame) -> np.ndarray:
        """Predict each row's class probabilities.

        Parameters
        ----------
        X : data frame or array-like of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            With a column for each of `classes_`.
        """
        table = self._open_features(X, reset=False)
        # A class whose rows all lack their `time` is not among the model's.
        probabilities = np.zeros((len(table), len(self.classes_)))
        indices = self._find_class_indices(np.asarray(self.model_.classes))
        probabilities[:, indices] = self.model_.predict_proba(table)
        table.log_notes()
        return probabilities

    def _find_class_indices(self, labels: np.ndarray) -> np.ndarray:
        """Return the index in `classes_` of each of the model's labels."""
        return np.array([self._class_indices[str(label)] for label in labels.tolist()], np.intp)


class TabularRegressor(RegressorMixin, BaseTabularEstimator):
    """`nearkin.train` as a regressor of data frames with numbers, categories, dates and text.

    Parameters
    ----------
    k, metric, weights, scale, ignore, use, categorical, text, group, time, n_jobs
        As in `TabularClassifier`.

    Attributes
    ----------
    model_ : Model
        The trained model, with its `notes`, `choices` and `explain`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Defined only if `X` has column names.

    Examples
    --------
    >>> flats = pl.DataFrame({"rooms": [1, 1, 2, 5, 6, 6], "lift": list("yyynnn")})
    >>> regressor = TabularRegressor(k=2, weights="uniform").fit(flats, [1, 2, 3, 7, 8, 9])
    >>> regressor.predict(pl.DataFrame({"rooms": [7], "lift": ["n"]})).tolist()
    [8.5]
    """

    def __init__(
        self,
        k: int | None = None,
        *,
        metric: str | None = None,
        weights: str | None = None,
        scale: str | None = None,
        ignore: Names = None,
        use: Names = None,
        categorical: Names = None,
        text: Names = None,
        group: str | None = None,
        time: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.k, self.metric, self.weights, self.scale = k, metric, weights, scale
        self.ignore, self.use, self.categorical, self.text = ignore, use, categorical, text
        self.group, self.time, self.n_jobs = group, time, n_jobs

    def fit(self, X: Frame, y: ArrayLike) -> Self:
        """Train on the rows of `X`.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Finite numbers.

        Returns
        -------
        self
        """
        table = self._open_features(X, reset=True)
        targets = self._check_targets(y, table)
        targets = check_array(targets, ensure_2d=False, dtype=np.float64, input_name="y")
        self._train_model(table, y, pl.Series(targets), task="regress")
        return self

    def predict(self, X: Frame) -> np.ndarray:
        """Predict each row's target.

        Parameters
        ----------
        X : data frame or array-like of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries,)
        """
        table = self._open_features(X, reset=False)
        predictions = self.model_.predict(table)
        table.log_notes()
        return predictions


def _is_missing_label(label: object) -> bool:
    """Return whether `label` is None, NaN or pandas' NA, whose comparisons are NA."""
    return label is None or str(label == label) != "True"


def _spell_labels(classes: np.ndarray) -> list[str]:
    """Return a distinct text for each class that a table keeps as it is, unlike "NA" or " a"."""
    labels = [str(label) for label in classes.tolist()]
    if open_table({"label": labels}).get_labels("label").to_list() == labels:
        return labels
    return [f"class {index}: {label!a}" for index, label in enumerate(labels)]
