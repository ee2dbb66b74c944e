"""Read-only access to a fitted classifier or regressor, for other nearkin packages."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nearkin.estimators.supervised import SupervisedBase
from nearkin.metrics.validation import Matrix
from nearkin.voting import NeighborVoter, VoteParameters


@dataclass(frozen=True, eq=False)
class VotingState:
    """The fitted state from which an estimator predicts.

    Attributes
    ----------
    voter : NeighborVoter
        The index and the targets.
    parameters : VoteParameters
        The k or radius, weighting and tie handling that `predict` uses.
    targets : ndarray of shape (n_samples, n_outputs)
        Numeric targets, or indices into `classes`.
    classes : list of ndarray, or None
        The labels of each output; None for a regressor.
    validate_queries : callable
        Validates `X` as `predict` does, and returns it as an array or a sparse matrix.
    """

    voter: NeighborVoter
    parameters: VoteParameters
    targets: np.ndarray
    classes: list[np.ndarray] | None
    validate_queries: Callable[[ArrayLike], Matrix]


def get_voting_state(estimator: object) -> VotingState | None:
    """Return the state of a fitted local classifier or regressor, and None for other objects."""
    if not isinstance(estimator, SupervisedBase) or not estimator.__sklearn_is_fitted__():
        return None
    training_set = estimator._training_set
    return VotingState(
        training_set.voter,
        estimator._get_vote_parameters(query_count=1, exclude_self=False),
        training_set.targets.reshape(len(training_set.index), -1),
        training_set.classes,
        estimator._validate_queries,
    )
