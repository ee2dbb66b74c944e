"""The Dask classifier."""

from collections.abc import Iterable
from typing import ClassVar, Self

import numpy as np

from nearkin.dask.partitions import Collection, Output
from nearkin.dask.shards import ShardSet
from nearkin.dask.supervised import ShardedSupervisedBase
from nearkin.estimators.mixins import ClassTargetMixin
from nearkin.estimators.parameters import (
    ClassWeight,
    MetricLike,
    MetricParameters,
    select_constraints,
)
from nearkin.voting.weights import Weighting


class KNeighborsClassifier(ClassTargetMixin, ShardedSupervisedBase):
    """A k-neighbors classifier whose training rows stay on the workers of the current Dask client.

    Results equal those of `nearkin.KNeighborsClassifier` bit for bit.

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
        A scikit-learn metric other than "precomputed", or a function of two rows.
    metric_params : dict, optional
        Keyword arguments of the metric, such as "w", "V" or "VI".
    n_jobs : int, optional
        Threads for each task. The default is 1, since a worker runs a task on each of its threads.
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
        Whether to report the progress of searches with local queries on standard error.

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
    >>> import dask.array as da
    >>> from distributed import Client
    >>> from nearkin.dask import KNeighborsClassifier
    >>> client = Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None)
    >>> X = da.from_array([[0], [3], [4]], chunks=2)
    >>> KNeighborsClassifier(1).fit(X, ["a", "b", "b"]).predict([[1]]).tolist()
    ['a']
    >>> client.close()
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

    _parameter_constraints = select_constraints(__init__)

    def _set_shards(self, shards: ShardSet) -> None:
        self._set_class_attributes(self._classes or [], self._target_shape)
        super()._set_shards(shards)

    def partial_fit(
        self,
        X: Collection,
        y: Collection,
        classes: Iterable[object] | None = None,
        sample_weight: Collection | None = None,
    ) -> Self:
        """Append shards. Results equal those of one `fit` on all the rows so far.

        Parameters
        ----------
        X : Dask array, Dask data frame or array-like of shape (n_samples, n_features)
            The training rows. Each chunk or partition becomes a shard.
        y : Dask collection or array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets, in any partitioning.
        classes : array-like, or a list of them for several outputs, optional
            Labels to include in `classes_` before any row has them. New labels are accepted at any
            time.
        sample_weight : Dask collection or array-like of shape (n_samples,), optional
            Multiplies each row's vote. A row of weight 0 is never a neighbor.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import dask.array as da
        >>> from distributed import Client
        >>> from nearkin.dask import KNeighborsClassifier
        >>> client = Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None)
        >>> X = da.from_array([[0], [3], [4]], chunks=2)
        >>> model = KNeighborsClassifier().partial_fit(X, [0, 0, 1]).partial_fit(X + 9, [2, 2, 2])
        >>> model.classes_
        array([0, 1, 2])
        >>> client.close()
        """
        return self._fit_shards(X, y, sample_weight, is_partial=True, declared_classes=classes)

    def predict_proba(self, X: Collection | None) -> Output:
        """Predict class probabilities: each class's fraction of the weighted vote.

        Parameters
        ----------
        X : Dask collection or array-like of shape (n_queries, n_features), or None
            The queries. With None, each training row is predicted from the others. The result is
            lazy unless `X` is local.

        Returns
        -------
        ndarray or Dask array of shape (n_queries, n_classes), or a list for several outputs
            The probabilities, in the order of `classes_`.

        Examples
        --------
        >>> import dask.array as da
        >>> from distributed import Client
        >>> from nearkin.dask import KNeighborsClassifier
        >>> client = Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None)
        >>> X = da.from_array([[0], [3], [4]], chunks=2)
        >>> KNeighborsClassifier(2).fit(X, ["a", "b", "b"]).predict_proba([[1]])
        array([[0.5, 0.5]])
        >>> client.close()
        """
        finalizer = self._create_finalizer(X)
        outputs = [np.empty((0, len(labels))) for labels in self._classes or []]
        meta = outputs if self.outputs_2d_ else outputs[0]
        parameters = finalizer.parameters.to_search_parameters()
        return self._run_query(X, parameters, finalizer.finalize_probabilities, meta, self._targets)

    def score(self, X: Collection, y: Collection, sample_weight: Collection | None = None) -> float:
        """Return the accuracy of the predictions for `X`.

        The predictions and targets are gathered on the client; `X` is not.

        Parameters
        ----------
        X : Dask collection or array-like of shape (n_samples, n_features)
            The queries.
        y : Dask collection or array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets, in any partitioning.
        sample_weight : Dask collection or array-like of shape (n_samples,), optional
            The weight of each query in the score.

        Returns
        -------
        float
            The score.

        Examples
        --------
        >>> import dask.array as da
        >>> from distributed import Client
        >>> from nearkin.dask import KNeighborsClassifier
        >>> client = Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None)
        >>> X = da.from_array([[0], [3], [4]], chunks=2)
        >>> KNeighborsClassifier(1).fit(X, ["a", "b", "b"]).score(X, ["a", "b", "b"])
        1.0
        >>> client.close()
        """
        return self._score_predictions(*self._gather_predictions(X, y, sample_weight))
