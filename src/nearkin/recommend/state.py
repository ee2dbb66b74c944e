"""What a fitted recommender holds."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from nearkin.recommend.feedback import Feedback
from nearkin.recommend.interactions import Interactions
from nearkin.recommend.ranking import Ranker
from nearkin.recommend.rating_prediction import RatingPredictor


class Parameters(NamedTuple):
    """The validated parameters of a `Recommender`. A `feedback` of None is inferred."""

    k: int
    user_based: bool
    shrinkage: float
    feedback: Feedback | None


@dataclass(frozen=True)
class TableMetadata:
    """What the command line knows from its tables. It is empty after `Recommender.fit`.

    Attributes
    ----------
    columns
        The name of the column for each role: "user", "item" and "rating".
    titles
        The title for each item ID, as text.
    """

    columns: dict[str, str] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)


@dataclass(eq=False)
class FittedState:
    """The fitted data. The ranker and the predictor are built on first use, and not pickled."""

    interactions: Interactions
    parameters: Parameters
    metadata: TableMetadata = field(default_factory=TableMetadata)

    def __reduce__(self) -> tuple[object, ...]:
        return FittedState, (self.interactions, self.parameters, self.metadata)

    @cached_property
    def ranker(self) -> Ranker:
        """Computes top-n lists."""
        return Ranker(self.interactions, self.parameters.user_based, self.parameters.k)

    @cached_property
    def predictor(self) -> RatingPredictor | None:
        """Predicts ratings; None for events."""
        if self.interactions.feedback is None:
            return None
        k, user_based, shrinkage, _ = self.parameters
        return RatingPredictor(self.interactions, user_based, k, shrinkage)
