"""The metric registry: what each name means to the back ends."""

import difflib
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nearkin.errors import InputError
from nearkin.kernels import metric_spec
from nearkin.kernels.metric_spec import MetricSpec
from nearkin.metrics import mahalanobis, pairwise, transforms
from nearkin.metrics.validation import MIN_MAGNITUDE, Domain, Matrix

BLOCK_SIZE = 1 << 16  # The distances that `pairwise` computes at a time, which stay in the cache.
_create_spec = lru_cache(64)(MetricSpec.create)


@dataclass(frozen=True)
class Metric:
    """A distance: `transform`, then either the kernels' `term` and `final_step`, or `pairwise`."""

    name: str
    term: int | None = None
    final_step: int = metric_spec.IDENTITY
    p: float = 2.0
    transform: Callable[[Matrix], Matrix] | None = None
    pairwise: Callable[[Matrix, Matrix], np.ndarray] | None = None
    block_size: int = BLOCK_SIZE
    supports_sparse: bool = False
    # Raises if the metric's parameters do not suit the training data.
    check_train_data: Callable[[np.ndarray], None] | None = None

    @property
    def copies_rows(self) -> bool:
        """Whether the transform returns a new array. Cosine's does only for extreme values."""
        return self.transform not in (None, transforms.rescale_exponents)

    @property
    def is_precomputed(self) -> bool:
        """Whether rows are themselves distances to the training rows."""
        return self.name == "precomputed"

    @property
    def domain(self) -> Domain:
        if self.term == metric_spec.SQUARE_WITH_NANS:
            return Domain.FINITE_OR_NAN
        return Domain.NON_NEGATIVE if self.is_precomputed else Domain.FINITE

    def check_magnitude(self, max_abs: float) -> None:
        """Raise if training values of at most `max_abs` are too small for this metric."""
        has_squares = (
            self.term in (metric_spec.SQUARE, metric_spec.SQUARE_WITH_NANS)
            and self.final_step != metric_spec.COSINE
        )
        if has_squares and 0 < max_abs < MIN_MAGNITUDE:
            raise InputError(
                f"max(abs(X)) = {max_abs:g} is below {MIN_MAGNITUDE:g}, so squared distances "
                "underflow. Rescale X."
            )

    def transform_rows(self, rows: Matrix) -> Matrix:
        return rows if self.transform is None else self.transform(rows)

    def get_spec(self, feature_count: int) -> MetricSpec:
        """Return the kernels' description of this metric, for transformed rows."""
        if self.term == metric_spec.POWER and math.log2(feature_count) / self.p > 500:
            raise InputError(
                f"p is {self.p}, so small that distances over {feature_count} columns overflow"
            )
        return _create_spec(self.term, self.final_step, self.p, feature_count)


_METRICS = {
    metric.name: metric
    for metric in [
        Metric("euclidean", metric_spec.SQUARE, metric_spec.SQUARE_ROOT, supports_sparse=True),
        Metric("sqeuclidean", metric_spec.SQUARE, supports_sparse=True),
        Metric("manhattan", metric_spec.ABSOLUTE, supports_sparse=True),
        Metric("chebyshev", metric_spec.MAXIMUM),
        Metric("minkowski", metric_spec.POWER, metric_spec.POWER_ROOT),
        Metric(
            "cosine",
            metric_spec.SQUARE,
            metric_spec.COSINE,
            transform=transforms.rescale_exponents,
            supports_sparse=True,
        ),
        Metric(
            "correlation", metric_spec.SQUARE, metric_spec.COSINE, transform=transforms.center_rows
        ),
        Metric(
            "haversine",
            metric_spec.SQUARE,
            metric_spec.ARC_LENGTH,
            transform=transforms.map_to_sphere,
        ),
        Metric("seuclidean", metric_spec.SQUARE, metric_spec.SQUARE_ROOT),
        Metric("mahalanobis", metric_spec.SQUARE, metric_spec.SQUARE_ROOT),
        Metric("hamming", metric_spec.MISMATCH, metric_spec.MEAN),
        Metric("canberra", metric_spec.CANBERRA),
        Metric("braycurtis", metric_spec.BRAY_CURTIS),
        Metric("nan_euclidean", metric_spec.SQUARE_WITH_NANS, metric_spec.SQUARE_ROOT),
        Metric("precomputed", supports_sparse=True),
        *(
            Metric(
                name,
                transform=transforms.binarize_rows,
                pairwise=partial(pairwise.compute_boolean_distances, name),
            )
            for name in pairwise.BOOLEAN_METRICS
        ),
    ]
}
_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
}
NAMED_POWERS: dict[float, str] = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
METRIC_NAMES = sorted([*_METRICS, *_ALIASES, "pyfunc"])


def _resolve_minkowski(p: float | None, weights: ArrayLike | None) -> Metric:
    if p is None or not p > 0:
        raise InputError(f"p must be greater than 0 for the Minkowski metric, but it is {p}")
    metric = _METRICS[NAMED_POWERS[p]] if p in NAMED_POWERS else replace(_METRICS["minkowski"], p=p)
    if weights is None:
        return metric
    weights = np.asarray(weights, np.float64)
    if weights.ndim != 1 or not (weights >= 0).all():
        raise InputError(
            "w must be one weight for each column, and cannot contain negative weights"
        )
    factors = np.sign(weights) if p == np.inf else np.float_power(weights, 1 / p)
    transform = partial(transforms.scale_features, "w", factors)
    return replace(metric, name="minkowski", transform=transform, supports_sparse=False)


def _create_standardizer(variances: ArrayLike | None) -> Callable[[Matrix], Matrix]:
    variances = np.asarray(variances, np.float64)
    if variances.ndim != 1 or not (variances > 0).all():
        raise InputError(
            "seuclidean needs metric_params={'V': a positive variance for each column}"
        )
    return partial(transforms.scale_features, "V", 1 / np.sqrt(variances))


def _resolve_mahalanobis(inverse: ArrayLike | None, covariance: ArrayLike | None) -> Metric:
    if inverse is None:
        matrix = mahalanobis.invert_covariance(covariance)
        check = partial(mahalanobis.check_shape, "V", matrix)
    else:
        matrix = mahalanobis.check_matrix("VI", inverse)
        check = partial(mahalanobis.check_inverse, matrix)
    if (factor := mahalanobis.factorize_precision(matrix)) is None:
        function = partial(pairwise.compute_scipy_distances, "mahalanobis", {"VI": matrix})
        return Metric("mahalanobis", pairwise=function, check_train_data=check)
    transform = partial(transforms.project_rows, factor)
    return replace(_METRICS["mahalanobis"], transform=transform, check_train_data=check)


def suggest_metric(metric: object, names: Collection[str]) -> str:
    """Return a hint for an unknown `metric`: the most similar of `names`, or else all of them."""
    if close_matches := difflib.get_close_matches(str(metric).lower(), names, 1):
        return f"did you mean {close_matches[0]!r}?"
    return f"choose from {', '.join(names)}"


def resolve_metric(
    metric: str | Callable[..., float], p: float | None = 2, options: dict[str, Any] | None = None
) -> Metric:
    """Return the metric with this name or function; `p` and `options` are as in scikit-learn."""
    options = dict(options or {})
    if metric == "pyfunc":
        metric = options.pop("func", metric)
    if callable(metric):
        function = partial(pairwise.compute_callable_distances, metric, options)
        return Metric("callable", pairwise=function, block_size=2048, supports_sparse=True)
    name = _ALIASES.get(metric, metric)
    if name not in _METRICS:
        raise InputError(f"there is no metric {metric!r} ({suggest_metric(metric, _METRICS)})")
    options = {key: value for key, value in options.items() if value is not None}
    p = options.pop("p", p)
    if name == "minkowski":
        resolved = _resolve_minkowski(p, options.pop("w", None))
    elif name == "seuclidean":
        resolved = replace(_METRICS[name], transform=_create_standardizer(options.pop("V", None)))
    elif name == "mahalanobis":
        resolved = _resolve_mahalanobis(options.pop("VI", None), options.pop("V", None))
    elif name == "nan_euclidean":
        final_step = (
            metric_spec.IDENTITY if options.pop("squared", False) else metric_spec.SQUARE_ROOT
        )
        missing_value = options.pop("missing_values", np.nan)
        transform = (
            None if np.isnan(missing_value) else partial(transforms.replace_with_nan, missing_value)
        )
        resolved = replace(_METRICS[name], final_step=final_step, transform=transform)
    elif "w" in options and name not in ("haversine", "precomputed"):
        scipy_name = "cityblock" if name == "manhattan" else name
        function = partial(
            pairwise.compute_scipy_distances, scipy_name, {"w": np.array(options.pop("w"))}
        )
        resolved = Metric(name, pairwise=function)
    else:
        resolved = _METRICS[name]
    if options:
        raise InputError(f"the metric {metric!r} has no parameter {next(iter(options))!r}")
    return resolved
