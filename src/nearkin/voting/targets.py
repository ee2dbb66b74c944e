"""What each training row votes for."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from nearkin.backends.duplicate_groups import DuplicateGroups
from nearkin.errors import InputError
from nearkin.kernels.voting import VoteAccumulator, WeightedTargets, pool_duplicates
from nearkin.metrics.validation import MAX_MAGNITUDE

_NO_INDPTR, _NO_CLASSES, _NO_VALUES = np.empty(0, np.int64), np.empty(0, np.int32), np.empty((0, 1))
NO_RECORDS = WeightedTargets(_NO_INDPTR, _NO_CLASSES, _NO_VALUES)


class OutputTargets:
    """The targets of one output, one record for each row, as `kernels.voting.WeightedTargets`.

    `class_count` is None for numeric targets.
    """

    def __init__(self, classes: np.ndarray, values: np.ndarray, class_count: int | None) -> None:
        self.is_numeric, self.class_count = class_count is None, class_count or 1
        self.value_count: int = values.shape[1]
        self.row_count = max(len(classes), len(values))
        classes = np.ascontiguousarray(classes, np.int32)
        self._records = WeightedTargets(_NO_INDPTR, classes, np.ascontiguousarray(values))
        self._pooled: WeakKeyDictionary[DuplicateGroups, WeightedTargets] = WeakKeyDictionary()

    @classmethod
    def from_targets(
        cls, targets: np.ndarray, class_count: int | None, sample_weights: np.ndarray | None
    ) -> OutputTargets:
        """`targets` has a class index for each row or, without `class_count`, numeric columns."""
        if class_count is None:
            classes, values = _NO_CLASSES, np.ones((len(targets), 1 + targets.shape[1]))
            values[:, 1:] = targets
            if sample_weights is not None:
                values *= sample_weights[:, None]
        elif sample_weights is None:
            classes, values = targets, _NO_VALUES
        else:
            classes, values = targets, sample_weights[:, None].astype(np.float64)
        if not max(values.max(initial=0), -values.min(initial=0)) <= MAX_MAGNITUDE:
            raise InputError(f"targets and weights must be finite and within ±{MAX_MAGNITUDE:g}")
        return cls(classes, values, class_count)

    def __reduce__(self) -> tuple[object, ...]:
        class_count = None if self.is_numeric else self.class_count
        return OutputTargets, (self._records.classes, self._records.values, class_count)

    @property
    def cell_count(self) -> int:
        """The number of totals that a query's votes have."""
        return self.class_count * self.value_count

    @cached_property
    def totals(self) -> WeightedTargets:
        """The records of all rows, pooled into those of row 0."""
        return self._pool_records(DuplicateGroups(np.zeros(self.row_count, np.int64)))

    def create_accumulator(self) -> VoteAccumulator:
        return VoteAccumulator.allocate(self.class_count, self.value_count)

    def get_records(self, duplicates: DuplicateGroups | None) -> WeightedTargets:
        """Return the records by row. With `duplicates`, a representative has its whole group's."""
        if duplicates is None:
            return self._records
        if duplicates not in self._pooled:
            self._pooled[duplicates] = self._pool_records(duplicates)
        return self._pooled[duplicates]

    def _pool_records(self, duplicates: DuplicateGroups) -> WeightedTargets:
        row_count = len(duplicates.representatives)  # An exact sum has no more parts than terms.
        indptr, classes = np.zeros(row_count + 1, np.int64), np.empty(row_count, np.int32)
        pooled = WeightedTargets(indptr, classes, np.zeros((row_count, self.value_count)))
        groups = duplicates.representatives, duplicates.next_rows
        pool_duplicates(self._records, *groups, self.create_accumulator(), pooled)
        pooled.classes.resize(indptr[-1], refcheck=False)  # In place, to save memory.
        pooled.values.resize((indptr[-1], self.value_count), refcheck=False)
        return pooled
