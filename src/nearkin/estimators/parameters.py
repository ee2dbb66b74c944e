"""The types and constraints of estimator parameters, and the index that they specify."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, csr_matrix, spmatrix
from sklearn.metrics import DistanceMetric
from sklearn.neighbors import VALID_METRICS

from nearkin.errors import InputError
from nearkin.estimators.sklearn_internals import Interval, StrOptions, unpack_distance_metric
from nearkin.metrics.registry import METRIC_NAMES, NAMED_POWERS
from nearkin.metrics.validation import Matrix
from nearkin.parallel import Executor
from nearkin.search import Index, resolve_metric
from nearkin.voting import WEIGHTINGS

type MetricLike = str | Callable[..., float] | DistanceMetric
type MetricParameters = dict[str, Any]  # A metric function can take any arguments.
type ClassWeight = str | dict[Any, float] | list[dict[Any, float]] | None  # Keyed by label.

# For `skip_file_prefixes`, so that a warning points at the user's call.
PACKAGE_PREFIXES = (str(Path(__file__).parents[1]),)

_POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")
_CONSTRAINTS: dict[str, list[object]] = {
    "n_neighbors": [_POSITIVE_INTEGER, None],
    "recall": [Interval(Real, 0, 1, closed="right"), None],
    "radius": [Interval(Real, 0, None, closed="both"), None],
    "weights": [StrOptions(set(WEIGHTINGS)), callable, None],
    "algorithm": [StrOptions({"auto", "kd_tree", "ball_tree", "brute"})],
    "leaf_size": [_POSITIVE_INTEGER],
    "metric": [StrOptions(set(METRIC_NAMES)), callable, DistanceMetric],
    "p": [Interval(Real, 0, None, closed="right"), None],
    "metric_params": [dict, None],
    "n_jobs": [Integral, None],
    "ties": [StrOptions({"share", "first"})],
    "split_vote": [StrOptions({"first", "nearest"})],
    "class_weight": [dict, list, StrOptions({"balanced"}), None],
    "outlier_label": [Integral, str, "array-like", None],
    "mode": [StrOptions({"distance", "connectivity"})],
    "include_self": ["boolean", StrOptions({"auto"})],
    "contamination": [StrOptions({"auto"}), Interval(Real, 0, 0.5, closed="right")],
    "novelty": ["boolean"],
    "cv": ["cv_object"],
    "scoring": [str, callable, None],
    "verbose": ["verbose"],
    "device": [StrOptions({"cpu", "cuda"})],
}


def select_constraints(function: Callable[..., object]) -> dict[str, list[object]]:
    """Return scikit-learn's `_parameter_constraints` for the parameters of `function`."""
    names = inspect.signature(function).parameters
    return {name: _CONSTRAINTS[name] for name in names if name in _CONSTRAINTS}


def _check_tree_metric(algorithm: str, metric: MetricLike, parameters: MetricParameters) -> None:
    """Apply scikit-learn's limits, so that the same programs are valid with either library."""
    if metric == "minkowski" and parameters["p"] is not None and parameters["p"] < 1:
        raise InputError(
            f'algorithm="{algorithm}" does not support 0 < p < 1 for the Minkowski metric. To '
            'resolve this problem either set p >= 1 or algorithm="brute".'
        )
    is_unknown = isinstance(metric, str) and metric not in VALID_METRICS[algorithm]
    needs_ball_tree = callable(metric) or parameters.get("w") is not None
    if is_unknown or (algorithm == "kd_tree" and needs_ball_tree):
        raise InputError(
            f"Metric {metric!r} not valid for algorithm={algorithm!r}. Use algorithm='auto'."
        )


def resolve_effective_metric(
    metric: MetricLike, p: float | None, metric_params: Mapping[str, object] | None, algorithm: str
) -> tuple[MetricLike, MetricParameters]:
    """Return scikit-learn's `effective_metric_` and `effective_metric_params_`."""
    parameters: MetricParameters = dict(metric_params or {})
    if "p" in parameters and p is not None:
        warnings.warn(
            "Parameter p is found in metric_params. The corresponding parameter from __init__ is "
            "ignored.",
            SyntaxWarning,
            skip_file_prefixes=PACKAGE_PREFIXES,
        )
    if metric in ("minkowski", "p"):
        power, feature_weights = parameters.pop("p", p), parameters.pop("w", None)
        if power in NAMED_POWERS and feature_weights is None:
            metric = NAMED_POWERS[power]
        else:
            metric, parameters = "minkowski", parameters | {"p": power, "w": feature_weights}
    if algorithm.endswith("tree"):
        _check_tree_metric(algorithm, metric, parameters)
    return metric, parameters


def _call_with_sparse_matrices(
    function: Callable[..., float], a: csr_array, b: csr_array, /, **parameters: object
) -> float:
    """Convert the index's sparse arrays to the user's sparse matrices, whose `*` differs."""
    return function(csr_matrix(a), csr_matrix(b), **parameters)


class IndexSpec(NamedTuple):
    """The estimator parameters from which an index is built."""

    metric: MetricLike
    metric_params: MetricParameters
    p: float | None
    algorithm: str
    leaf_size: int
    device: str

    def create_index(
        self,
        train_data: Matrix,
        valid_mask: np.ndarray | None,
        n_jobs: int | None,
        is_shard: bool = False,
    ) -> Index:
        """Return an index of `train_data`, in which only the rows in `valid_mask` are neighbors.

        A shard is not copied, and its caller checks the magnitude of all the shards together.
        """
        metric, parameters = self.metric, self.metric_params
        if isinstance(metric, DistanceMetric):
            metric, parameters = unpack_distance_metric(metric)
        if callable(metric) and isinstance(train_data, spmatrix):
            metric = partial(_call_with_sparse_matrices, metric)
        return Index(
            train_data,
            resolve_metric(metric, self.p, parameters),
            algorithm=self.algorithm,
            device=self.device,
            leaf_size=self.leaf_size,
            valid_mask=valid_mask,
            copy=not is_shard,
            check_magnitude=not is_shard,
            executor=Executor(n_jobs),
        )
