"""Prediction intervals for a numeric target, by split conformal prediction."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nearkin.model.voters import NumericVotes

COVERAGE = 0.9


@dataclass(frozen=True)
class ConformalIntervals:
    """Quantiles of held-out residuals, in units of the neighbors' deviation plus `floor`.

    An interval is therefore wider where the neighbors disagree. It is clipped to the range of the
    training targets.
    """

    floor: float
    lower_quantile: float
    upper_quantile: float
    min_target: float
    max_target: float

    @classmethod
    def fit(cls, votes: NumericVotes, y_true: np.ndarray, targets: np.ndarray) -> Self:
        """Calibrate on the `votes` for held-out rows. `targets` are those of all training rows."""
        residuals = y_true - votes.means
        floor = float(np.abs(residuals).mean() / 2) or 1.0
        scores = np.sort(residuals / (votes.deviations + floor))
        tail_count = max(int((len(scores) + 1) * (1 - COVERAGE) / 2), 1)
        lower, upper = min(scores[tail_count - 1], 0), max(scores[-tail_count], 0)
        return cls(floor, float(lower), float(upper), float(targets.min()), float(targets.max()))

    @classmethod
    def from_range(cls, targets: np.ndarray) -> Self:
        """Return intervals that span all `targets`, for when no row can be held out."""
        return cls(float(np.ptp(targets)), -1.0, 1.0, float(targets.min()), float(targets.max()))

    def compute_bounds(self, votes: NumericVotes) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and the upper bound around each mean."""
        means, scales = votes.means, votes.deviations + self.floor
        lower = np.maximum(means + scales * self.lower_quantile, np.minimum(means, self.min_target))
        upper = np.minimum(means + scales * self.upper_quantile, np.maximum(means, self.max_target))
        return lower, upper
