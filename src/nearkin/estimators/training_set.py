"""An index together with the targets of its rows."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from nearkin.estimators.parameters import IndexSpec
from nearkin.estimators.targets import (
    Classes,
    TargetBatch,
    TargetSpec,
    concatenate_batches,
    merge_classes,
)
from nearkin.metrics.validation import Matrix
from nearkin.search import Index
from nearkin.voting import NeighborVoter
from nearkin.voting.weights import compute_balanced_weights

# Batches are merged until each is this many times as long as the next, so their count is O(log n).
_MIN_BATCH_RATIO = 2


@dataclass(frozen=True)
class TrainingSet:
    """An index and the targets of its rows. The batches are concatenated at the first vote.

    If the rows are one shard of a larger set, `global_class_counts` has that set's class counts.
    """

    index: Index
    batches: tuple[TargetBatch, ...]
    classes: Classes | None
    target_shape: tuple[int, ...]  # `y.shape[1:]`.
    is_balanced: bool
    global_class_counts: list[np.ndarray] | None = None

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # No caches.

    def add_classes(self, added: Classes | None) -> TrainingSet:
        """Return a training set whose classes include `added`."""
        classes = merge_classes(self.classes, added)
        return self if classes is self.classes else replace(self, classes=classes)

    def append_batch(self, index: Index, batch: TargetBatch) -> TrainingSet:
        """Return a training set with `batch` appended; `index` already includes its rows."""
        classes = merge_classes(self.classes, batch.classes)
        older, newest = list(self.batches), concatenate_batches([batch], classes)
        while older and len(older[-1].values) < _MIN_BATCH_RATIO * len(newest.values):
            newest = concatenate_batches([older.pop(), newest], classes)
        return replace(self, index=index, batches=(*older, newest), classes=classes)

    @cached_property
    def _concatenated(self) -> TargetBatch:
        return concatenate_batches(self.batches, self.classes)

    @property
    def targets(self) -> np.ndarray:
        """The numeric targets, or a column of class indices for each output."""
        return self._concatenated.values

    def count_classes(self) -> list[np.ndarray]:
        """Return the number of valid rows in each class, for each output."""
        outputs = zip(self.targets.T, self.classes or [], strict=False)
        return [np.bincount(codes, self.index.valid_mask, len(labels)) for codes, labels in outputs]

    @cached_property
    def vote_weights(self) -> np.ndarray | None:
        """The sample weights times the class weights; None if all are 1."""
        weights = self._concatenated.weights
        if self.is_balanced:
            class_counts = self.global_class_counts or self.count_classes()
            for codes, counts in zip(self.targets.T, class_counts, strict=True):
                balancing = compute_balanced_weights(counts)[codes]
                weights = balancing if weights is None else weights * balancing
        return weights

    @cached_property
    def voter(self) -> NeighborVoter:
        class_counts = None if self.classes is None else [len(labels) for labels in self.classes]
        return NeighborVoter(self.index, self.targets, class_counts, self.vote_weights)


def create_training_set(
    train_data: Matrix,
    y: ArrayLike | None,
    sample_weight: ArrayLike | None,
    index_spec: IndexSpec,
    target_spec: TargetSpec,
    n_jobs: int | None,
    is_shard: bool = False,
) -> TrainingSet:
    """Validate and encode the targets of `train_data`, and index the rows of positive weight."""
    targets = target_spec.validate_targets(y, train_data.shape[0])
    batch = target_spec.create_batch(targets, sample_weight)
    index = index_spec.create_index(train_data, batch.valid_mask, n_jobs, is_shard)
    is_balanced = target_spec.class_weight == "balanced"
    return TrainingSet(index, (batch,), batch.classes, targets.shape[1:], is_balanced)
