"""The meaning of the values in a user-item table: ratings on a scale, or counts."""

import re
from typing import Literal

import numpy as np

type Feedback = Literal["ratings", "counts"]

_RATING_NAME = re.compile("rating|stars|estrellas|(valora|puntua|califica)ci[oó]n|оценка")
_COUNT_NAME = re.compile("(?<![a-z])(plays|.*counts?|quantity|qty|purchases|views|clicks)(?![a-z])")


def find_scale_midpoint(ratings: np.ndarray) -> float:
    """Return the middle of the rating scale. A rating below it is a dislike.

    The scale starts at 1, or at 0 if it ends by 1, even where nobody has rated that low.
    """
    maximum = float(ratings.max())
    return (min(float(ratings.min()), 1 if maximum > 1 else 0) + maximum) / 2


def infer_feedback(values: np.ndarray, column_name: str = "") -> Feedback:
    """Infer the feedback type. Counts have no usual upper bound, and most of them are small."""
    maximum, name = values.max(), column_name.lower()
    if not (maximum <= 10 or maximum == 20 or 90 <= maximum <= 100) or _COUNT_NAME.search(name):
        return "counts"
    if _RATING_NAME.search(name):
        return "ratings"
    positive_count = np.count_nonzero(values > 0)
    high_count = np.count_nonzero(values >= find_scale_midpoint(values))
    ones, twos, maxima = (np.count_nonzero(values == value) for value in (1, 2, maximum))
    is_mostly_low = 3 * high_count < positive_count or (maximum > 1 and 2 * ones > positive_count)
    # Polarized ratings are mostly low too, but they peak again at the top of a usual scale.
    peaks_at_top = maximum in (5, 10) and not ones > twos >= maxima
    return "counts" if is_mostly_low and not peaks_at_top else "ratings"
