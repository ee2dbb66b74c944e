"""From neighbors to predictions."""

from nearkin.voting.aggregation import WEIGHTINGS, VoteParameters, VoteResult
from nearkin.voting.voter import NeighborVoter
from nearkin.voting.weights import GaussianWeighting

__all__ = ["WEIGHTINGS", "GaussianWeighting", "NeighborVoter", "VoteParameters", "VoteResult"]
