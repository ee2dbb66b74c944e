"""The base class of the Dask classifier and regressor."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from dask.base import is_dask_collection

from nearkin.dask.base import ShardedBase
from nearkin.dask.outputs import VoteFinalizer
from nearkin.dask.partitions import Collection, Output, persist_together
from nearkin.estimators.targets import (
    Classes,
    TargetSpec,
    check_target_shape,
    encode_declared_classes,
    merge_classes,
)
from nearkin.voting import VoteParameters
from nearkin.voting.weights import Weighting


class ShardedSupervisedBase(ShardedBase):
    """Fits targets on the shards, and predicts from their merged votes."""

    weights: Weighting | None
    ties: str
    split_vote = "first"
    _classes: Classes | None

    def _get_target_spec(self) -> TargetSpec:
        raise NotImplementedError

    def _fit_shards(
        self,
        X: Collection,
        y: Collection,
        sample_weight: Collection | None,
        is_partial: bool,
        declared_classes: Iterable[object] | None = None,
    ) -> Self:
        """Fit or, if `is_partial`, append. An error in appending leaves the fit unchanged."""
        target_spec = self._get_target_spec()
        classes = self._classes if is_partial and self.__sklearn_is_fitted__() else None
        shards = self._build_shards(X, y, sample_weight, target_spec, is_partial)
        target_shape = shards.summaries[0].target_shape
        check_target_shape(shards.summaries[-1].target_shape, target_shape)
        for summary in shards.summaries:
            classes = merge_classes(classes, summary.classes)
        declared = encode_declared_classes(declared_classes, bool(target_shape))
        classes = merge_classes(classes, declared)
        if not is_partial:
            target_spec.check_complete_fit(shards.valid_row_count, classes)
        self._targets = shards.build_targets(classes)
        self._classes, self._target_shape = classes, target_shape
        self._set_shards(shards)
        return self

    def _create_finalizer(self, X: Collection | None) -> VoteFinalizer:
        """Validate `X` and k, and return the object that turns merged votes into predictions."""
        k = self._validate_k(self.n_neighbors, self._count_queries(X), X is None)
        parameters = VoteParameters((k,), (self.weights or "uniform",), self.ties, self.split_vote)
        return VoteFinalizer(parameters, self._targets.formats, self._classes, self._target_shape)

    def fit(self, X: Collection, y: Collection, sample_weight: Collection | None = None) -> Self:
        """Index each partition of `X` on a worker, and return when all are built.

        Parameters
        ----------
        X : Dask array, Dask data frame or array-like of shape (n_samples, n_features)
            The training rows. Each chunk or partition becomes a shard.
        y : Dask collection or array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets, in any partitioning.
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
        >>> from nearkin.dask import KNeighborsRegressor
        >>> client = Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None)
        >>> X = da.from_array([[0], [3], [4]], chunks=2)
        >>> KNeighborsRegressor().fit(X, [10, 20, 30]).n_samples_fit_
        3
        >>> client.close()
        """
        return self._fit_shards(X, y, sample_weight, is_partial=False)

    def predict(self, X: Collection | None) -> Output:
        """Predict the class label, or the weighted mean target, of each query.

        Parameters
        ----------
        X : Dask collection or array-like of shape (n_queries, n_features), or None
            The queries. With None, each training row is predicted from the others. The result is
            lazy unless `X` is local.

        Returns
        -------
        ndarray or Dask array of shape (n_queries,) or (n_queries, n_outputs)
            The predictions.

        Examples
        --------
        >>> import dask.array as da
        >>> from distributed import Client
        >>> from nearkin.dask import KNeighborsRegressor
        >>> client = Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None)
        >>> X = da.from_array([[0], [3], [4]], chunks=2)
        >>> KNeighborsRegressor(1).fit(X, [10, 20, 30]).predict(X + 1).compute()
        array([10., 30., 30.])
        >>> client.close()
        """
        finalizer = self._create_finalizer(X)
        dtype = np.float64 if self._classes is None else np.result_type(*self._classes)
        meta = np.empty((0, *self._target_shape), dtype)
        parameters = finalizer.parameters.to_search_parameters()
        return self._run_query(X, parameters, finalizer.finalize_predictions, meta, self._targets)

    def _gather_predictions(
        self, X: Collection, y: Collection, sample_weight: Collection | None
    ) -> list[Collection]:
        """Return `y`, the predictions for `X` and `sample_weight`, computed on the client."""
        self._check_fitted()
        client = self._shards.client
        X, y, sample_weight = persist_together([X, y, sample_weight], client)
        return [
            client.compute(values, sync=True) if is_dask_collection(values) else values
            for values in (y, self.predict(X), sample_weight)
        ]
