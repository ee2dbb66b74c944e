"""Groups of equal training rows. A back end searches only one representative of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nearkin.kernels.deduplicate import link_duplicates, list_group_members

_NO_INDICES = np.empty(0, np.int64)


@dataclass(eq=False)
class DuplicateGroups:
    """`representatives[row]` is the first row that equals `row`, and identifies its group."""

    representatives: np.ndarray

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of rows that each row represents."""
        return np.bincount(self.representatives, minlength=len(self.representatives))

    @cached_property
    def next_rows(self) -> np.ndarray:
        """The next row of each row's group, or -1."""
        next_rows = np.full(len(self.representatives), -1)
        link_duplicates(self.representatives, next_rows)
        return next_rows

    def list_members(
        self,
        representatives: np.ndarray,
        counts: np.ndarray,
        subgroups: DuplicateGroups | None,
        excluded_subgroups: np.ndarray | None,
    ) -> np.ndarray:
        """Return the first `counts[i]` rows of each group outside `excluded_subgroups[i]`."""
        exclusions = _NO_INDICES, _NO_INDICES
        if subgroups is not None and excluded_subgroups is not None:
            exclusions = subgroups.representatives, excluded_subgroups
        members = np.empty(counts.sum(), np.int64)
        list_group_members(representatives, counts, self.next_rows, *exclusions, members)
        return members


def concatenate_groups(
    parts: Sequence[DuplicateGroups | None], row_counts: Sequence[int]
) -> DuplicateGroups | None:
    """Return the groups of consecutive ranges of rows. None stands for no duplicate rows."""
    if len(parts) == 1 or not any(parts):
        return parts[0]
    representatives, offset = np.arange(sum(row_counts)), 0
    for groups, row_count in zip(parts, row_counts, strict=True):
        if groups is not None:
            representatives[offset : offset + row_count] = groups.representatives + offset
        offset += row_count
    return DuplicateGroups(representatives)
