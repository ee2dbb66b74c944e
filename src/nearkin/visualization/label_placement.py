"""Placement of class labels on a scatter plot that has too many classes for a legend."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.formatting import abbreviate_names
from nearkin.visualization.bounds import Bounds, normalize_coordinates
from nearkin.visualization.style import MAX_NAMED_CLASSES, MAX_TICK_LENGTH

CHARACTER_WIDTH, LINE_HEIGHT = 0.017, 0.045  # As fractions of the axes.
CANDIDATE_OFFSETS = np.array([[0, 0], [0, 1], [0, -1], [1, 0], [-1, 0]]) * (LINE_HEIGHT * 1.01)
SAMPLE_SIZE = 50_000


class PlacedLabel(NamedTuple):
    """A label's unescaped text, and its center as fractions of the axes."""

    text: str
    x: float
    y: float


def place_class_labels(
    coordinates: np.ndarray, class_indices: np.ndarray, labels: Sequence[object], bounds: Bounds
) -> list[PlacedLabel]:
    """Place a label near the median of each of the largest classes, unless it overlaps another."""
    texts = abbreviate_names(labels, MAX_TICK_LENGTH)
    stride = len(class_indices) // SAMPLE_SIZE + 1
    normalized = normalize_coordinates(bounds, coordinates[::stride])
    class_indices = class_indices[::stride]
    counts = np.bincount(class_indices)
    largest = np.argsort(-counts, kind="stable")[: min(MAX_NAMED_CLASSES, np.count_nonzero(counts))]
    half_sizes = {i: np.array([CHARACTER_WIDTH * len(texts[i]), LINE_HEIGHT]) / 2 for i in largest}
    centers: dict[int, np.ndarray] = {}
    for index, half_size in half_sizes.items():
        median = np.median(normalized[class_indices == index], axis=0)
        for center in (median + CANDIDATE_OFFSETS).clip(half_size, 1 - half_size):
            if all(
                (abs(center - other_center) >= half_size + half_sizes[other]).any()
                for other, other_center in centers.items()
            ):
                centers[index] = center
                break
    return [PlacedLabel(texts[index], *center.tolist()) for index, center in centers.items()]
