"""Every use of scikit-learn's private API. The upper bound in pyproject.toml protects these."""

import inspect
import re
from collections.abc import Callable, Mapping

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import DistanceMetric
from sklearn.neighbors._ball_tree import BallTree  # `patch_sklearn` rebinds the public names.
from sklearn.neighbors._kd_tree import KDTree
from sklearn.utils._mask import _get_mask
from sklearn.utils._missing import is_scalar_nan
from sklearn.utils._param_validation import Interval, StrOptions, validate_parameter_constraints
from sklearn.utils.validation import (
    FLOAT_DTYPES,
    _check_sample_weight,
    check_is_fitted,
    validate_data,
)

__all__ = [
    "Interval",
    "StrOptions",
    "accepts_sample_weight",
    "check_sample_weight",
    "extract_train_data",
    "get_imputer_rows",
    "get_tree_metric",
    "unpack_distance_metric",
    "validate_estimator_parameters",
    "validate_imputer_queries",
    "validate_parameter_constraints",
]

_HASHABLE_TYPES = {int, float, str, bool, type(None)}
_MAX_CACHED_SETTINGS = 10_000
_valid_settings: set[tuple[object, ...]] = set()


def validate_estimator_parameters(estimator: BaseEstimator) -> None:
    """Check the parameters against `_parameter_constraints`.

    That takes longer than a small fit, so each combination of scalar values is checked once.
    """
    values = [getattr(estimator, name, None) for name in estimator._parameter_constraints]
    types = [type(value) for value in values]
    settings = (type(estimator), *values, *types) if _HASHABLE_TYPES.issuperset(types) else None
    if settings not in _valid_settings:
        estimator._validate_params()
        if settings is not None and len(_valid_settings) < _MAX_CACHED_SETTINGS:
            _valid_settings.add(settings)


def check_sample_weight(sample_weight: object, row_count: int) -> np.ndarray | None:
    """Return a float64 copy of `sample_weight`, checked to be finite and non-negative."""
    if sample_weight is None:
        return None
    weights: np.ndarray = _check_sample_weight(
        sample_weight,
        np.empty((row_count, 0)),  # Only the length is read.
        dtype=np.float64,
        copy=True,
        ensure_non_negative=True,
        allow_all_zero_weights=True,
    )
    return weights


def accepts_sample_weight(scorer: Callable[..., float]) -> bool:
    """Return whether `scorer` can be called with `sample_weight`."""
    if hasattr(scorer, "_accept_sample_weight"):
        return bool(scorer._accept_sample_weight())
    return "sample_weight" in inspect.signature(scorer).parameters


def extract_train_data(X: object) -> tuple[object, DistanceMetric | None]:
    """Return the rows of a fitted estimator, `KDTree` or `BallTree`, and its tree's metric.

    Any other `X` is returned unchanged, with None.
    """
    if isinstance(X, BaseEstimator):
        check_is_fitted(X)
        train_data, tree = X._fit_X, getattr(X, "_tree", None)
    elif isinstance(X, KDTree | BallTree):
        train_data, tree = np.asarray(X.data), X
    else:
        return X, None
    return train_data, None if tree is None else get_tree_metric(tree)


def get_tree_metric(tree: KDTree | BallTree) -> DistanceMetric:
    """Return the metric of a tree, which scikit-learn exposes only in the pickled state."""
    state = tree.__getstate__()
    items = state.values() if isinstance(state, dict) else state  # nearkin's trees have a dict.
    (metric,) = (item for item in items if isinstance(item, DistanceMetric))
    return metric


def get_imputer_rows(imputer: BaseEstimator) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that scikit-learn's `KNNImputer.fit` stored, and their missing mask."""
    return imputer._fit_X, imputer._mask_fit_X


def validate_imputer_queries(imputer: BaseEstimator, X: object) -> tuple[np.ndarray, np.ndarray]:
    """Return `X` as `KNNImputer.transform` accepts it, writable, and its missing mask."""
    rows = validate_data(
        imputer,
        X,
        reset=False,
        dtype=FLOAT_DTYPES,
        copy=imputer.copy,
        force_writeable=True,
        ensure_all_finite="allow-nan" if is_scalar_nan(imputer.missing_values) else True,
    )
    return rows, _get_mask(rows, imputer.missing_values)


def unpack_distance_metric(
    metric: DistanceMetric,
) -> tuple[str | Callable[..., float], dict[str, object]]:
    """Return the name (or function) and the parameters of a `DistanceMetric`."""
    name = re.sub(r"Distance\d*$", "", type(metric).__name__).lower()
    p, vector, matrix, *function_state = metric.__getstate__()
    if function_state:
        return function_state[0], function_state[1]
    parameters: Mapping[str, dict[str, object]] = {
        "minkowski": {"p": p, "w": vector if len(vector) else None},
        "seuclidean": {"V": vector},
        "mahalanobis": {"VI": matrix},
    }
    return name, parameters.get(name, {})
