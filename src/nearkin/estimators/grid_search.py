"""The search over k and the weighting that the cross-validated estimators share."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import (
    BaseCrossValidator,
    GroupKFold,
    LeaveOneOut,
    StratifiedGroupKFold,
    check_cv,
)

from nearkin.errors import InputError
from nearkin.estimators.features import FeaturesLike
from nearkin.estimators.queries import KNeighborsMixin
from nearkin.estimators.scoring import (
    Fold,
    MissingVoteError,
    Scorer,
    VoteCache,
    compute_grid_scores,
    resolve_scorer,
)
from nearkin.estimators.sklearn_internals import check_sample_weight
from nearkin.estimators.supervised import SupervisedBase
from nearkin.voting import WEIGHTINGS, GaussianWeighting, VoteParameters, VoteResult
from nearkin.voting.scoring import split_grid_by_search
from nearkin.voting.weights import Weighting

type SplitterLike = int | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]] | None


class GridSearchMixin(KNeighborsMixin, SupervisedBase):
    """Adds a `fit` that selects `n_neighbors` and `weights` by cross-validation."""

    n_neighbors: int | Sequence[int]
    weights: Weighting | Sequence[Weighting]
    cv: SplitterLike
    scoring: str | Scorer | None
    ties: str
    split_vote = "first"
    best_params_: dict[str, Any]
    # Only on the copy that a scorer receives: the fold's votes, and the indices of its setting.
    _cached_setting: tuple[VoteCache, int, int] | None = None

    def fit(
        self,
        X: FeaturesLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Score every setting on held-out rows, and keep the best one with all the rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. A large memory map is not copied.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's vote, and its weight in the score.
        groups : array-like of shape (n_samples,), optional
            The rows of a group are held out together, also in leave-one-out.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from nearkin import KNeighborsClassifierCV
        >>> X, y = [[0], [1], [10], [11]], ["a", "a", "b", "b"]
        >>> KNeighborsClassifierCV([1]).fit(X, y).best_score_
        1.0
        >>> KNeighborsClassifierCV([1]).fit(X, y, groups=[0, 0, 1, 1]).best_score_
        0.0
        """
        super().fit(X, y, sample_weight)
        try:
            self._select_setting(check_sample_weight(sample_weight, self.n_samples_fit_), groups)
        except BaseException:
            self._mark_unfitted()
            raise
        return self

    def _get_default_k(self) -> int:
        return int(self.best_params_["n_neighbors"])

    def _get_vote_parameters(self, query_count: int, exclude_self: bool) -> VoteParameters:
        k = self._validate_k(self._get_default_k(), query_count, exclude_self)
        return VoteParameters((k,), (self.best_params_["weights"],), self.ties, self.split_vote)

    def _compute_votes(self, X: FeaturesLike | None, keep_votes: bool = False) -> list[VoteResult]:
        if self._cached_setting is not None:
            cache, weighting_index, k_index = self._cached_setting
            if X is cache.fold.X:
                return cache.get_votes(weighting_index, k_index, keep_votes)
            if cache.fold.is_leave_one_out:  # The index includes the held-out rows.
                raise InputError("in leave-one-out, a scorer must predict the X that it is given")
        return super()._compute_votes(X, keep_votes)

    def _validate_grid(self) -> tuple[list[int], list[Weighting]]:
        """Return `n_neighbors` and `weights` as lists."""
        ks, weights = np.ravel(self.n_neighbors), self.weights
        if ks.dtype.kind not in "iu" or ks.min() < 1:
            raise InputError(f"n_neighbors must be positive integers, not {self.n_neighbors!r}")
        if isinstance(weights, str | GaussianWeighting) or callable(weights):
            weights = [weights]
        weightings: list[Weighting] = list(weights)
        if not weightings or not all(callable(item) or item in WEIGHTINGS for item in weightings):
            raise InputError(
                f"weights must be functions or among {list(WEIGHTINGS)}, not {self.weights!r}"
            )
        return ks.tolist(), weightings

    def _decode_targets(self) -> np.ndarray:
        """Return the fitted `y` as a NumPy array of numbers or labels."""
        targets, classes = self._training_set.targets, self._training_set.classes
        if classes is not None:
            outputs = zip(classes, targets.T, strict=True)
            targets = np.column_stack([labels[codes] for labels, codes in outputs])
        return targets.reshape(-1, *self._training_set.target_shape)

    def _create_loo_fold(
        self, y: np.ndarray, sample_weight: np.ndarray | None, groups: ArrayLike | None
    ) -> Fold:
        """Return one fold of all the rows, each predicted without itself or its group."""
        training_set = self._training_set
        group_ids = np.arange(len(y)) if groups is None else _encode_groups(groups)

        def compute_votes(parameters: VoteParameters, keep_votes: bool) -> list[VoteResult]:
            return training_set.voter.compute_loo_votes(
                parameters,
                groups=group_ids,
                keep_votes=keep_votes,
                executor=self._create_executor(),
            )

        max_group_size = int(np.bincount(group_ids, self._index.valid_mask).max())
        return Fold(
            compute_votes,
            training_set.classes,
            max_k=self._valid_row_count - max_group_size,
            X=self._index.train_data,
            y=y,
            sample_weight=sample_weight,
            vote_weights=training_set.vote_weights,
            is_leave_one_out=True,
        )

    def _fit_fold(
        self, y: np.ndarray, sample_weight: np.ndarray | None, train: np.ndarray, test: np.ndarray
    ) -> tuple[Self, Fold]:
        """Return an estimator fitted on the rows `train`, and the fold of the rows `test`."""
        X = self._index.train_data
        X_train, X_test = X[train], X[test]
        if self.metric == "precomputed":
            X_train, X_test = X_train[:, train], X_test[:, train]
        estimator = type(self)(**self.get_params(deep=False))
        training_set = estimator._build_training_set(
            X_train, y[train], _take_weights(sample_weight, train)
        )
        estimator._set_training_set(training_set)
        queries = estimator._validate_queries(X_test)

        def compute_votes(parameters: VoteParameters, keep_votes: bool) -> list[VoteResult]:
            return training_set.voter.compute_votes(
                queries, parameters, keep_votes=keep_votes, executor=self._create_executor()
            )

        return estimator, Fold(
            compute_votes,
            training_set.classes,
            max_k=estimator._valid_row_count,
            X=X_test,
            y=y[test],
            sample_weight=_take_weights(sample_weight, test),
            vote_weights=_take_weights(self._training_set.vote_weights, test),
            is_leave_one_out=False,
        )

    def _iterate_folds(
        self, y: np.ndarray, sample_weight: np.ndarray | None, groups: ArrayLike | None
    ) -> Iterator[tuple[Self, Fold]]:
        """Yield each fold, with the estimator that predicts it."""
        cv, is_classification = self.cv, self._training_set.classes is not None
        if cv is None or isinstance(cv, LeaveOneOut):
            yield self, self._create_loo_fold(y, sample_weight, groups)
            return
        if groups is not None and isinstance(cv, Integral):
            cv = (StratifiedGroupKFold if is_classification and y.ndim == 1 else GroupKFold)(cv)
        splitter = check_cv(cv, y, classifier=is_classification)
        for train, test in splitter.split(self._index.train_data, y, groups):
            yield self._fit_fold(y, sample_weight, train, test)

    def _score_settings(self, fold: Fold, parameters: VoteParameters) -> np.ndarray:
        """Return the scores of the settings of one search, with shape (weightings, ks)."""
        if (scores := compute_grid_scores(fold, parameters, self.scoring)) is not None:
            return scores
        assert self.scoring is not None
        scorer = resolve_scorer(self.scoring, fold.sample_weight)
        cache, estimator = VoteCache(fold, parameters), copy.copy(self)
        scores = np.full((len(parameters.weightings), len(parameters.ks)), np.nan)
        for weighting_index, k_index in np.ndindex(scores.shape):
            estimator.best_params_ = {
                "n_neighbors": parameters.ks[k_index],
                "weights": parameters.weightings[weighting_index],
            }
            estimator._cached_setting = cache, weighting_index, k_index
            with suppress(MissingVoteError):
                scores[weighting_index, k_index] = scorer(estimator, fold.X, fold.y)
        return scores

    def _score_fold(self, fold: Fold, ks: list[int], weightings: list[Weighting]) -> np.ndarray:
        """Return scores of shape (len(ks), len(weightings)); NaN where k exceeds `fold.max_k`."""
        feasible_ks = sorted({k for k in ks if k <= fold.max_k})
        scores = np.full((len(ks), len(weightings)), np.nan)
        for columns, search_ks in split_grid_by_search(feasible_ks, weightings):
            search_weightings = tuple(weightings[index] for index in columns)
            parameters = VoteParameters(search_ks, search_weightings, self.ties, self.split_vote)
            for k, k_scores in zip(
                search_ks, self._score_settings(fold, parameters).T, strict=True
            ):
                scores[np.ix_(np.equal(ks, k), columns)] = k_scores
        return scores

    def _select_setting(self, sample_weight: np.ndarray | None, groups: ArrayLike | None) -> None:
        """Score the grid on every fold, and set `cv_results_` and the `best_` attributes."""
        ks, weightings = self._validate_grid()
        y = self._decode_targets()
        if groups is not None and np.shape(groups) != (len(y),):
            raise InputError(f"groups has shape {np.shape(groups)}, but X has {len(y)} rows")
        fold_scores = np.array(
            [
                estimator._score_fold(fold, ks, weightings).ravel()
                for estimator, fold in self._iterate_folds(y, sample_weight, groups)
            ]
        )
        mean_scores = np.average(np.ascontiguousarray(fold_scores.T), axis=1)
        if np.isnan(mean_scores).all():
            raise InputError(
                f"no setting could be scored with n_samples = {len(y)}: n_neighbors starts at "
                f"{min(ks)}, and each held-out row needs that many others"
            )
        settings = [{"n_neighbors": k, "weights": weights} for k in ks for weights in weightings]
        losses = np.nan_to_num(-mean_scores, nan=np.inf)
        self.cv_results_: dict[str, Any] = {
            "params": settings,
            "param_n_neighbors": np.repeat(ks, len(weightings)),
            "param_weights": np.array(weightings * len(ks), object),
            **{f"split{index}_test_score": scores for index, scores in enumerate(fold_scores)},
            "mean_test_score": mean_scores,
            "std_test_score": fold_scores.std(axis=0),
            "rank_test_score": np.searchsorted(np.sort(losses), losses) + 1,
        }
        self.n_splits_ = len(fold_scores)
        self.best_index_ = int(losses.argmin())
        self.best_params_ = settings[self.best_index_]
        self.best_score_ = float(mean_scores[self.best_index_])


def _encode_groups(groups: ArrayLike) -> np.ndarray:
    try:
        return np.unique(groups, return_inverse=True)[1]
    except TypeError:
        raise InputError(
            "groups has missing values, or labels of several types; use one type"
        ) from None


def _take_weights(weights: np.ndarray | None, indices: np.ndarray) -> np.ndarray | None:
    return None if weights is None else weights[indices]
