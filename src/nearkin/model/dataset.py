"""The training rows, their order, and the splits that hold some of them out."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import polars as pl
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from nearkin.errors import InputError, format_option
from nearkin.formatting import format_count
from nearkin.model.target import Target, compute_class_weights
from nearkin.preprocessing.column_selection import ColumnOptions, infer_feature_type
from nearkin.preprocessing.duplicates import find_duplicates
from nearkin.preprocessing.row_hashing import (
    compute_content_order,
    count_earlier_occurrences,
    find_first_occurrences,
    hash_rows,
    strip_punctuation,
)
from nearkin.preprocessing.schema import Column, FeatureType
from nearkin.tables import Table


@dataclass(frozen=True, eq=False)
class Split:
    """The indices of the rows to train on, and of the rows to score."""

    train_indices: np.ndarray
    test_indices: np.ndarray

    @classmethod
    def from_masks(cls, is_train: np.ndarray, is_test: np.ndarray) -> Self:
        """Create a split from two boolean masks over the rows."""
        return cls(np.flatnonzero(is_train), np.flatnonzero(is_test))


def limit_splits(splits: list[Split], row_count: int) -> list[Split]:
    """Return the first splits that together score `row_count` rows, or all of them."""
    totals = np.cumsum([len(split.test_indices) for split in splits])
    return splits[: np.searchsorted(totals, row_count) + 1]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training rows in content order.

    That order is pseudo-random and the same however the file is sorted, so no sum, sample or fold
    taken from it depends on the file's order.

    Attributes
    ----------
    columns
        The features.
    groups
        Equal for rows that are held out together: duplicates, or the user's groups.
    times
        The rank of each row's time, or None.
    row_numbers
        Each row's number in the user's table, from 1 below the header.
    """

    columns: list[Column]
    target: Target
    groups: np.ndarray
    times: np.ndarray | None
    row_numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def values(self) -> list[np.ndarray]:
        """The values of each feature column."""
        return [column.values for column in self.columns]

    @property
    def targets(self) -> np.ndarray:
        """Each row's class index or number."""
        return self.target.column.values

    @cached_property
    def has_text(self) -> bool:
        """Whether a feature is compared by its words."""
        return any(column.feature_type == FeatureType.TEXT for column in self.columns)

    @cached_property
    def max_loo_k(self) -> int:
        """The largest k for leave-one-out: the number of rows outside the largest group."""
        return len(self) - int(np.bincount(self.groups).max())

    def take(self, row_indices: np.ndarray) -> Self:
        """Return the dataset of some rows."""
        return replace(
            self,
            columns=[column.take(row_indices) for column in self.columns],
            target=self.target.take(row_indices),
            groups=find_first_occurrences(self.groups[row_indices]),
            times=None if self.times is None else self.times[row_indices],
            row_numbers=self.row_numbers[row_indices],
        )

    def take_values(self, row_indices: np.ndarray) -> list[np.ndarray]:
        """Return the values of each feature column in some rows."""
        return [column.values[row_indices] for column in self.columns]

    def parse_features(self, table: Table) -> list[np.ndarray]:
        """Return another table's features, in the form and order of `values`."""
        return [column.parse_values(table) for column in self.columns]

    def contains_rows(self, columns: list[np.ndarray]) -> np.ndarray:
        """Return whether each row of `columns`, given as `values` is, also occurs here."""
        hashes, own_hashes = hash_rows(strip_punctuation(columns)), self._sorted_hashes
        indices = np.searchsorted(own_hashes, hashes) % len(own_hashes)
        return np.asarray(own_hashes[indices] == hashes)

    def create_splits(self, fold_count: int) -> list[Split]:
        """Return about `fold_count` splits that divide no group and score no row twice.

        The folds are stratified by class. With times, they are consecutive periods of the later
        half instead, the latest first, and each is scored from the rows before it.
        """
        if self.times is None:
            splits = self._split_stratified(fold_count)
        else:
            splits = self._split_by_time(self.times, fold_count)
        return [each for each in splits if len(each.train_indices) and len(each.test_indices)]

    def assign_folds(self, fold_count: int) -> np.ndarray:
        """Return each row's fold. Folds keep groups whole, stratify classes, and ignore time."""
        _, first, group_indices = np.unique(self.groups, return_index=True, return_inverse=True)
        strata = self.targets[first] if self.target.class_count else np.zeros(len(first))
        ranks = np.empty(len(first), np.int64)
        ranks[np.lexsort((first, strata))] = np.arange(len(first))
        return np.asarray(ranks[group_indices] % fold_count)

    def sample_rows(
        self, row_indices: np.ndarray, size: int, balance: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return at most `size` of `row_indices`, and their sample weights.

        Classes are drawn in proportion to the square root of their size, so that a rare one is
        still represented. The weights undo that, or with `balance` make the classes equal.
        """
        if not self.target.class_count:
            return row_indices[:size], np.ones(len(row_indices[:size]))
        classes = self.targets[row_indices]
        class_counts = np.bincount(classes)
        if len(row_indices) > size:
            priorities = (count_earlier_occurrences(classes) + 0.5) / np.sqrt(class_counts[classes])
            row_indices = row_indices[np.sort(np.argsort(priorities, kind="stable")[:size])]
            classes = self.targets[row_indices]
        return row_indices, compute_class_weights(classes, None if balance else class_counts)

    @cached_property
    def _sorted_hashes(self) -> np.ndarray:
        return np.sort(hash_rows(strip_punctuation(self.values)))

    def _split_stratified(self, fold_count: int) -> list[Split]:
        folds = self.assign_folds(fold_count)
        return [Split.from_masks(folds != fold, folds == fold) for fold in range(fold_count)]

    def _split_by_time(self, times: np.ndarray, fold_count: int) -> list[Split]:
        ranks = np.arange(fold_count, 2 * fold_count) * len(self) // (2 * fold_count)
        starts = np.maximum(np.sort(times)[ranks], times.min() + 1)
        splits = []
        for start, end in pairwise([*starts, np.inf]):
            splits += self._separate_groups(times < start, (start <= times) & (times < end))
        return splits[::-1]

    def _separate_groups(self, is_earlier: np.ndarray, is_test: np.ndarray) -> list[Split]:
        """Return splits that test these rows against the earlier rows of other groups.

        If the test rows' groups own most of the earlier rows, as when a table was exported twice,
        half of those groups are tested at a time, so that there are rows left to train on.
        """
        test_groups = np.unique(self.groups[is_test])
        shared_count = np.isin(self.groups[is_earlier], test_groups).sum()
        part_count = 2 if 2 * shared_count > is_earlier.sum() else 1
        masks = (np.isin(self.groups, test_groups[i::part_count]) for i in range(part_count))
        return [Split.from_masks(is_earlier & ~mask, is_test & mask) for mask in masks]


def build_dataset(
    table: Table, features: list[Column], target: Target, options: ColumnOptions, notes: list[str]
) -> Dataset:
    """Put the rows in content order, and group those that must be held out together."""
    times = _read_time_ranks(table, options.time) if options.time else None
    groups = read_group_codes(table, options.group) if options.group else None
    keys = [*(column.values for column in features), times, target.column.values, groups]
    order = compute_content_order([values for values in keys if values is not None])
    data = Dataset(features, target, np.zeros(len(table), int), times, table.row_numbers)
    data = data.take(order)
    time_columns = [] if data.times is None else [Column("", FeatureType.DATE, data.times)]
    first_indices = find_duplicates([*data.columns, *time_columns], data.targets)
    if groups is not None:
        # A row with no group is a group by itself.
        groups = np.where(groups < 0, -1 - np.arange(len(groups)), groups)
        return _merge_groups(data, find_first_occurrences(groups[order]), first_indices, notes)
    if duplicate_count := np.sum(first_indices != np.arange(len(data))):
        notes.append(
            f"Found {format_count(duplicate_count, 'duplicate row')}; "
            "a row and its duplicates are held out together."
        )
    return replace(data, groups=first_indices)


def read_group_codes(table: Table, name: str) -> np.ndarray:
    """Return an integer for each row's group, or -1 where it is missing."""
    column = Column.from_table(table, name, FeatureType.CATEGORY)
    return column.values - 1 if column.levels[0] == "" else column.values


def _merge_groups(
    data: Dataset, groups: np.ndarray, first_indices: np.ndarray, notes: list[str]
) -> Dataset:
    """Merge the groups that share a duplicate or, if too few would remain, drop the duplicates."""
    is_foreign = groups != groups[first_indices]
    if not is_foreign.any():
        return replace(data, groups=groups)
    edges = coo_array((np.ones(len(data)), (groups, groups[first_indices])), (len(data), len(data)))
    merged = find_first_occurrences(connected_components(edges, directed=False)[1][groups])
    duplicates = f"{format_count(is_foreign.sum(), 'duplicate')} of rows of other groups"
    if np.bincount(merged).max() <= max(len(data) / 2, int(np.bincount(groups).max())):
        notes.append(f"Found {duplicates}; groups that share a row are held out together.")
        return replace(data, groups=merged)
    notes.append(f"Left out {duplicates}: with them, too few groups could be held out.")
    return replace(data, groups=groups).take(np.flatnonzero(~is_foreign))


def _read_time_ranks(table: Table, name: str) -> np.ndarray:
    if table.is_categorical(name):  # Years and months are often stored as categories.
        times = table.cells.get_column(name).cast(pl.String)
        table = replace(table, cells=table.cells.with_columns(times))
    feature_type = infer_feature_type(table, name)
    if feature_type not in (FeatureType.NUMBER, FeatureType.DATE):
        raise InputError(
            f"{table.name}: {format_option('time')} needs dates or numbers, "
            f'and "{name}" holds neither'
        )
    return np.unique(Column.from_table(table, name, feature_type).values, return_inverse=True)[1]
