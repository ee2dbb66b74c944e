"""The classifiers."""

import warnings
from collections.abc import Iterable, Sequence
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors
from sklearn.base import ClassifierMixin, MultiOutputMixin

from nearkin.errors import InputError
from nearkin.estimators.base import validate_radius
from nearkin.estimators.features import FeaturesLike
from nearkin.estimators.mixins import ClassTargetMixin
from nearkin.estimators.outputs import decode_labels, extract_probabilities
from nearkin.estimators.parameters import (
    PACKAGE_PREFIXES,
    ClassWeight,
    MetricLike,
    MetricParameters,
    select_constraints,
)
from nearkin.estimators.queries import KNeighborsMixin, RadiusNeighborsMixin
from nearkin.estimators.supervised import SupervisedBase
from nearkin.estimators.targets import encode_declared_classes
from nearkin.estimators.training_set import TrainingSet
from nearkin.search.calibration import check_recall
from nearkin.voting import VoteParameters, VoteResult
from nearkin.voting.weights import Weighting


# This order puts nearkin's methods before those of scikit-learn's class, and its mixins after.
class ClassifierBase(SupervisedBase, ClassTargetMixin, ClassifierMixin, MultiOutputMixin):
    """Adds `predict` and `predict_proba` to a local classifier."""

    def _set_training_set(self, training_set: TrainingSet) -> None:
        self._classes = training_set.classes or []
        self._set_class_attributes(self._classes, training_set.target_shape)
        super()._set_training_set(training_set)

    def _append_rows(
        self,
        X: FeaturesLike,
        y: ArrayLike,
        classes: Iterable[object] | None,
        sample_weight: ArrayLike | None,
    ) -> Self:
        training_set = self._extend_training_set(X, y, sample_weight)
        declared_classes = encode_declared_classes(classes, bool(training_set.target_shape))
        self._set_training_set(training_set.add_classes(declared_classes))
        return self

    def _decode_labels(self, results: list[VoteResult]) -> np.ndarray:
        return decode_labels(results, self._classes, self.outputs_2d_)

    def _extract_probabilities(self, results: list[VoteResult]) -> np.ndarray | list[np.ndarray]:
        return extract_probabilities(results, self.outputs_2d_)

    def predict(self, X: FeaturesLike | None) -> np.ndarray:
        """Predict the class label of each query.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), or None
            The queries. With None, each training row is predicted from the others.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The labels.

        Examples
        --------
        >>> model = KNeighborsClassifier(1).fit([[0], [1], [9]], ["a", "a", "b"])
        >>> model.predict([[8]]).tolist(), model.predict(None).tolist()
        (['b'], ['a', 'a', 'a'])
        """
        return self._decode_labels(self._compute_votes(X))

    def predict_proba(self, X: FeaturesLike | None) -> np.ndarray | list[np.ndarray]:
        """Predict class probabilities: each class's fraction of the weighted vote.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), or None
            The queries. With None, each training row is predicted from the others.

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list of them for several outputs
            The probabilities, in the order of `classes_`.

        Examples
        --------
        >>> KNeighborsClassifier(4).fit([[0], [1], [2], [9]], list("aaab")).predict_proba([[1]])
        array([[0.75, 0.25]])
        """
        return self._extract_probabilities(self._compute_votes(X, keep_votes=True))


class KNeighborsClassifier(KNeighborsMixin, ClassifierBase, neighbors.KNeighborsClassifier):
    """Classifier that predicts by a vote of the k nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbors, k.
    weights : {"uniform", "distance", "distance_squared", "gaussian"} or callable, default="uniform"
        The weight of a vote at distance d: 1, 1 / d, 1 / d**2, or exp(-2 * (d / r)**2) where r is
        the distance of the farthest voter. With 1 / d and 1 / d**2, neighbors at distance 0 take
        all the weight. A callable maps an array of distances to weights of the same shape.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        The k-d tree (either tree name) or the scan; "auto" chooses from the data. It affects speed,
        never results.
    leaf_size : int, default=30
        Scales the size of the tree's leaves. It affects speed, never results.
    p : float, default=2
        The Minkowski power: 1 is Manhattan, 2 Euclidean and infinity Chebyshev.
    metric : str, callable or DistanceMetric, default="minkowski"
        A scikit-learn metric, "precomputed", or a function of two rows.
    metric_params : dict, optional
        Keyword arguments of the metric, such as "w", "V" or "VI".
    n_jobs : int, optional
        The number of threads. None and -1 use every core available to the process.
    ties : {"share", "first"}, default="share"
        Whether rows tied at the k-th distance share the remaining votes, or the rows with the
        lowest indices take them.
    split_vote : {"first", "nearest"}, default="first"
        Which class wins among equal vote totals: the first in sorted order, or the one whose
        neighbors are nearer on average.
    class_weight : dict, list of dict or "balanced", optional
        Multiplies the votes of each class. A list has one dict for each output; "balanced" gives
        every class the same total weight.
    verbose : bool, default=False
        Whether to report the progress of searches on standard error.
    device : {"cpu", "cuda"}, default="cpu"
        "cuda" searches dense rows by Euclidean or cosine distance on an NVIDIA GPU, with the same
        results. It needs the extra `gpu`, and overrides `algorithm`.
    recall : float, optional
        Allows a faster k-neighbors search that finds at least this share of the true neighbors, on
        average; see `measured_recall_`. Distances stay exact. By default the search is exact.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or a list of them for several outputs
        The sorted class labels.
    outputs_2d_ : bool
        Whether `y` has several columns.
    effective_metric_ : str or callable
        The metric in use, such as "euclidean" for "minkowski" with p=2.
    effective_metric_params_ : dict
        Its keyword arguments.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of `X`, if it has names and all are strings.
    n_samples_fit_ : int
        The number of training rows.

    Examples
    --------
    >>> model = KNeighborsClassifier(3).fit([[0], [1], [2], [9]], ["a", "a", "b", "b"])
    >>> model.predict([[1.4]]).tolist()
    ['a']
    """

    # scikit-learn's class takes no weights in `fit`, so metadata routing sends none by default.
    __metadata_request__fit: ClassVar = {"sample_weight": False}

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weighting | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        metric_params: MetricParameters | None = None,
        n_jobs: int | None = None,
        ties: str = "share",
        split_vote: str = "first",
        class_weight: ClassWeight = None,
        verbose: bool = False,
        device: str = "cpu",
        recall: float | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.ties = ties
        self.split_vote = split_vote
        self.class_weight = class_weight
        self.verbose = verbose
        self.device = device
        self.recall = recall

    _parameter_constraints = select_constraints(__init__)

    def _get_vote_parameters(self, query_count: int, exclude_self: bool) -> VoteParameters:
        k = self._validate_k(self.n_neighbors, query_count, exclude_self)
        return VoteParameters(
            (k,),
            (self.weights or "uniform",),
            self.ties,
            self.split_vote,
            recall=check_recall(self.recall),
        )

    def partial_fit(
        self,
        X: FeaturesLike,
        y: ArrayLike,
        classes: Iterable[object] | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Append training rows. Results equal those of one `fit` on all the rows so far.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to append.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        classes : array-like, or a list of them for several outputs, optional
            Labels to include in `classes_` before any row has them. New labels are accepted at any
            time.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's vote. A row of weight 0 is never a neighbor.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> model = KNeighborsClassifier(1).partial_fit([[0]], ["a"]).partial_fit([[9]], ["b"])
        >>> model.predict([[8]]).tolist()
        ['b']
        """
        return self._append_rows(X, y, classes, sample_weight)


class RadiusNeighborsClassifier(
    RadiusNeighborsMixin, ClassifierBase, neighbors.RadiusNeighborsClassifier
):
    """Classifier that predicts by a vote of the training rows within a radius.

    Parameters
    ----------
    radius : float, default=1.0
        The largest distance of a neighbor, inclusive.
    weights : {"uniform", "distance", "distance_squared", "gaussian"} or callable, default="uniform"
        The weight of a vote at distance d: 1, 1 / d, 1 / d**2, or exp(-2 * (d / r)**2) where r is
        the distance of the farthest voter. With 1 / d and 1 / d**2, neighbors at distance 0 take
        all the weight. A callable maps an array of distances to weights of the same shape.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        The k-d tree (either tree name) or the scan; "auto" chooses from the data. It affects speed,
        never results.
    leaf_size : int, default=30
        Scales the size of the tree's leaves. It affects speed, never results.
    p : float, default=2
        The Minkowski power: 1 is Manhattan, 2 Euclidean and infinity Chebyshev.
    metric : str, callable or DistanceMetric, default="minkowski"
        A scikit-learn metric, "precomputed", or a function of two rows.
    outlier_label : label, list of labels or "most_frequent", optional
        The prediction for a query without neighbors. By default such a query raises an error.
    metric_params : dict, optional
        Keyword arguments of the metric, such as "w", "V" or "VI".
    n_jobs : int, optional
        The number of threads. None and -1 use every core available to the process.
    split_vote : {"first", "nearest"}, default="first"
        Which class wins among equal vote totals: the first in sorted order, or the one whose
        neighbors are nearer on average.
    verbose : bool, default=False
        Whether to report the progress of searches on standard error.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or a list of them for several outputs
        The sorted class labels.
    outputs_2d_ : bool
        Whether `y` has several columns.
    outlier_label_ : sequence or None
        The label of a query without neighbors, for each output.
    effective_metric_ : str or callable
        The metric in use, such as "euclidean" for "minkowski" with p=2.
    effective_metric_params_ : dict
        Its keyword arguments.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of `X`, if it has names and all are strings.
    n_samples_fit_ : int
        The number of training rows.

    Examples
    --------
    >>> model = RadiusNeighborsClassifier(1.5, outlier_label=7).fit([[0], [2], [3]], [7, 8, 8])
    >>> model.predict([[2], [50]]).tolist()
    [8, 7]
    """

    # scikit-learn's class takes no weights in `fit`, so metadata routing sends none by default.
    __metadata_request__fit: ClassVar = {"sample_weight": False}

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weighting | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        outlier_label: int | str | Sequence[object] | None = None,
        metric_params: MetricParameters | None = None,
        n_jobs: int | None = None,
        split_vote: str = "first",
        verbose: bool = False,
    ) -> None:
        self.radius = radius
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.outlier_label = outlier_label
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.split_vote = split_vote
        self.verbose = verbose

    _parameter_constraints = select_constraints(__init__)

    def _get_vote_parameters(self, query_count: int, exclude_self: bool) -> VoteParameters:
        radius = validate_radius(self.radius, query_count)
        return VoteParameters(
            weightings=(self.weights or "uniform",), split_vote=self.split_vote, radius=radius
        )

    def partial_fit(
        self,
        X: FeaturesLike,
        y: ArrayLike,
        classes: Iterable[object] | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Append training rows. Results equal those of one `fit` on all the rows so far.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to append.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        classes : array-like, or a list of them for several outputs, optional
            Labels to include in `classes_` before any row has them. New labels are accepted at any
            time.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's vote. A row of weight 0 is never a neighbor.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> model = RadiusNeighborsClassifier(2).partial_fit([[0]], ["a"]).partial_fit([[9]], ["b"])
        >>> model.predict([[8]]).tolist()
        ['b']
        """
        return self._append_rows(X, y, classes, sample_weight)

    def _set_training_set(self, training_set: TrainingSet) -> None:
        self.outlier_label_ = _resolve_outlier_labels(self.outlier_label, training_set)
        super()._set_training_set(training_set)

    def _get_outlier_label(self, output_index: int, outlier_mask: np.ndarray) -> object:
        """Return the label for queries without neighbors, or raise if there is none."""
        if self.outlier_label_ is None:
            raise InputError(
                f"No neighbors found for test samples {np.flatnonzero(outlier_mask)!r}, you can "
                "try using larger radius, giving a label for outliers, or considering removing "
                "them from your dataset. Without neighbors they have no class."
            )
        label = self.outlier_label_[output_index]
        if not (self._classes[output_index] == label).any():
            warnings.warn(
                f"Outlier label {label} is not in training classes. All class probabilities of "
                "outliers will be assigned with 0.",
                skip_file_prefixes=PACKAGE_PREFIXES,
            )
        return label

    def _decode_labels(self, results: list[VoteResult]) -> np.ndarray:
        classes = list(self._classes)
        for output_index, result in enumerate(results):
            if result.has_missing_votes:
                label = self._get_outlier_label(output_index, result.winners[0, 0] < 0)
                classes[output_index] = np.append(classes[output_index], np.asarray(label))
        return decode_labels(results, classes, self.outputs_2d_)

    def _extract_probabilities(self, results: list[VoteResult]) -> np.ndarray | list[np.ndarray]:
        outputs = []
        for output_index, result in enumerate(results):
            probabilities = result.probabilities[0, 0]
            if result.has_missing_votes:
                outlier_mask = result.winners[0, 0] < 0
                label = self._get_outlier_label(output_index, outlier_mask)
                probabilities[outlier_mask] = self._classes[output_index] == label
            outputs.append(probabilities)
        return outputs if self.outputs_2d_ else outputs[0]


def _resolve_outlier_labels(
    outlier_label: int | str | Sequence[object] | None, training_set: TrainingSet
) -> Sequence[object] | None:
    """Return the validated outlier label of each output."""
    if outlier_label is None:
        return None
    outputs = training_set.classes or []
    if isinstance(outlier_label, str) and outlier_label == "most_frequent":
        pairs = zip(outputs, training_set.count_classes(), strict=True)
        return [classes[counts.argmax()] for classes, counts in pairs]
    labels = [outlier_label] * len(outputs) if np.isscalar(outlier_label) else outlier_label
    if len(labels) != len(outputs):
        raise InputError(
            f"The length of outlier_label: {outlier_label} is inconsistent with the output length: "
            f"{len(outputs)}"
        )
    for classes, label in zip(outputs, labels, strict=True):
        if not np.isscalar(label):
            raise TypeError(
                f"The outlier_label of classes {classes} must be a scalar, got {label!r}."
            )
        if isinstance(label, str) != isinstance(classes[0], str):
            raise TypeError(
                f"The dtype of outlier_label {label!r} is inconsistent with classes {classes}."
            )
    return labels
