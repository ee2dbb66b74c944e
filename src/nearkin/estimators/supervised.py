"""The base class of the local classifiers and regressors."""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import MetadataRequest

from nearkin.estimators.base import LocalNeighborsBase
from nearkin.estimators.features import FeaturesLike
from nearkin.estimators.outputs import check_knn_votes
from nearkin.estimators.targets import TargetSpec, check_target_shape
from nearkin.estimators.training_set import TrainingSet, create_training_set
from nearkin.voting import VoteParameters, VoteResult


class SupervisedBase(LocalNeighborsBase):
    """Fits targets, and computes the neighbors' votes on them."""

    _training_set: TrainingSet
    _get_target_spec: Callable[[], TargetSpec]  # From a class in `mixins`.

    # From 1.10, scikit-learn's classes request weights in each method that takes them. Theirs take
    # none in `fit`, so inheriting that would silently give a script weighted votes.
    _auto_request_sample_weight = False

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the requests for metadata, in which only `score` takes weights automatically.

        Examples
        --------
        >>> from nearkin import KNeighborsClassifier
        >>> KNeighborsClassifier().get_metadata_routing().fit.requests
        {'sample_weight': False}
        """
        requests = super().get_metadata_routing()
        if getattr(super(), "_auto_request_sample_weight", False):
            requests.score.add_auto_request("sample_weight")
        return requests

    def _get_vote_parameters(self, query_count: int, exclude_self: bool) -> VoteParameters:
        """Return the validated k or radius, weighting and tie handling of a prediction."""
        raise NotImplementedError

    @property
    def _y(self) -> np.ndarray:
        """The targets or class indices, under scikit-learn's name, which other libraries read."""
        targets = self._training_set.targets.reshape(-1, *self._training_set.target_shape)
        return targets if self._training_set.classes is None else targets.astype(np.intp)

    def _build_training_set(
        self, X: FeaturesLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> TrainingSet:
        """Discard the previous fit, and return a training set of `X` and `y` alone."""
        train_data, index_spec = self._start_fit(X)
        target_spec = self._get_target_spec()
        return create_training_set(
            train_data, y, sample_weight, index_spec, target_spec, self.n_jobs
        )

    def _extend_training_set(
        self, X: FeaturesLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> TrainingSet:
        """Return the training set with `X` and `y` appended. An error leaves the fit unchanged."""
        if not self.__sklearn_is_fitted__():
            return self._build_training_set(X, y, sample_weight)
        new_rows, target_spec = self._validate_features(X, reset=False), self._get_target_spec()
        targets = target_spec.validate_targets(y, new_rows.shape[0])
        check_target_shape(targets.shape[1:], self._training_set.target_shape)
        batch = target_spec.create_batch(targets, sample_weight)
        index = self._extend_index(new_rows, batch.valid_mask)
        return self._training_set.append_batch(index, batch)

    def _set_training_set(self, training_set: TrainingSet) -> None:
        self._training_set = training_set
        self._set_index(training_set.index)

    def fit(self, X: FeaturesLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Store a copy of the training rows and their targets.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. A large memory map is not copied.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's vote. A row of weight 0 is never a neighbor.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from nearkin import KNeighborsRegressor
        >>> model = KNeighborsRegressor(2).fit([[0], [1]], [0, 8], sample_weight=[1, 3])
        >>> model.predict([[0]])
        array([6.])
        """
        training_set = self._build_training_set(X, y, sample_weight)
        self._get_target_spec().check_complete_fit(
            training_set.index.valid_row_count, training_set.classes
        )
        self._set_training_set(training_set)
        return self

    def _compute_votes(self, X: FeaturesLike | None, keep_votes: bool = False) -> list[VoteResult]:
        """Return the votes on `X`, or the leave-one-out votes if `X` is None.

        There is one result for each classification output, or one for all regression outputs.
        `keep_votes` adds the vote total of each class.
        """
        queries = self._resolve_queries(X)
        parameters = self._get_vote_parameters(queries.shape[0], X is None)
        voter, executor = self._training_set.voter, self._create_executor()
        if X is None:
            results = voter.compute_loo_votes(parameters, keep_votes=keep_votes, executor=executor)
        else:
            results = voter.compute_votes(
                queries, parameters, keep_votes=keep_votes, executor=executor
            )
        check_knn_votes(results[0], parameters, self._training_set.classes is None)
        return results
