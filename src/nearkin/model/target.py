"""The column to predict: classes with their labels, or numbers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import polars as pl

from nearkin.errors import InputError, format_option
from nearkin.formatting import format_count
from nearkin.model.labels import (
    Label,
    count_spellings,
    describe_case_variants,
    describe_merged_spellings,
    encode_numeric_labels,
    encode_text_labels,
    format_level,
    group_case_variants,
    has_leading_zeros,
    select_labels,
)
from nearkin.preprocessing.levels import UNSEEN
from nearkin.preprocessing.schema import Column, FeatureType
from nearkin.tables import ColumnType, Table, open_table
from nearkin.tables.numbers import parse_numbers
from nearkin.tables.strings import to_strings
from nearkin.voting.weights import compute_balanced_weights

MAX_INTEGER_CLASSES = 12
MAX_CONSECUTIVE_CLASSES = 100


@dataclass(frozen=True, eq=False)
class NumericTarget:
    """The target of a regression: a numeric column."""

    task: ClassVar[str] = "regress"
    class_count: ClassVar[int] = 0
    column: Column

    @property
    def labels(self) -> list[Label]:
        """No labels."""
        return []

    def take(self, row_indices: np.ndarray) -> Self:
        """Return the target of some rows."""
        return replace(self, column=self.column.take(row_indices))

    def compute_baseline(self) -> float:
        """Return the best constant prediction, the mean."""
        return float(self.column.values.mean())

    def decode_value(self, value: float | np.ndarray) -> float:
        """Return one prediction as a Python number."""
        return float(value)

    def decode_values(self, values: np.ndarray) -> np.ndarray:
        """Return predictions as `Model.predict` does."""
        return values

    def to_series(self, values: np.ndarray) -> pl.Series:
        """Return predictions as an output column."""
        return pl.Series(values)

    def read_test(self, table: Table, notes: list[str]) -> tuple[Table, np.ndarray, list[Label]]:
        """Return a test table's rows that have a target, their targets, and no labels."""
        values = self.column.parse_values(table)
        is_present = ~np.isnan(values)
        table = _filter_rows(table, table.resolve_name(self.column.name), is_present, notes)
        return table, values[is_present], []


@dataclass(frozen=True, eq=False)
class ClassTarget:
    """The target of a classification: a categorical column, whose values are class indices.

    Attributes
    ----------
    labels
        Each class as the user wrote it.
    is_numeric
        Whether labels are compared as numbers, so that 1 and 1.0 are one class.
    """

    task: ClassVar[str] = "classify"
    column: Column
    labels: list[Label]
    is_numeric: bool

    @property
    def class_count(self) -> int:
        """The number of classes."""
        return len(self.labels)

    @cached_property
    def classes(self) -> np.ndarray:
        """The labels as an array."""
        return np.array(self.labels, object if isinstance(self.labels[0], str) else None)

    def take(self, row_indices: np.ndarray) -> Self:
        """Return the target of some rows."""
        return replace(self, column=self.column.take(row_indices))

    def compute_baseline(self) -> int:
        """Return the best constant prediction, the index of the majority class."""
        return int(np.bincount(self.column.values).argmax())

    def decode_value(self, code: int | np.ndarray) -> Label:
        """Return the label of one class index."""
        return self.labels[int(code)]

    def decode_values(self, codes: np.ndarray) -> np.ndarray:
        """Return the labels of class indices, as `Model.predict` does."""
        return np.take(self.classes, codes)

    def to_series(self, codes: np.ndarray) -> pl.Series:
        """Return the labels of class indices as an output column."""
        return pl.Series(self.labels).gather(codes)

    def find_positive_class(self, label: object) -> int:
        """Return the index of the class that `positive` names, or raise `InputError`."""
        (code,) = self._match_spellings([str(label).strip()]).values()
        if code == UNSEEN:
            labels = ", ".join(map(str, self.labels[:10])) + ", ..." * (self.class_count > 10)
            raise InputError(
                f'{format_option("positive")}: "{self.column.name}" has no label "{label}"; '
                f"its labels are {labels}"
            )
        return code

    def read_test(self, table: Table, notes: list[str]) -> tuple[Table, np.ndarray, list[Label]]:
        """Return a test table's labeled rows, their class indices, and the labels.

        Labels that training never saw are appended to the labels.
        """
        name = table.resolve_name(self.column.name)
        table = drop_missing_rows(table, name, notes, keep_text=True)
        spellings = to_strings(table.get_labels(name))
        matches = self._match_spellings(sorted(spellings.unique()))
        new_labels = [text for text, code in matches.items() if code == UNSEEN]
        matches |= {text: code for code, text in enumerate(new_labels, self.class_count)}
        codes = spellings.replace_strict(matches, return_dtype=pl.Int64).to_numpy()
        notes += describe_merged_spellings(name, count_spellings(spellings, codes))
        return table, codes, [*self.labels, *new_labels]

    def _match_spellings(self, texts: list[str]) -> dict[str, int]:
        """Return the index of the class that each text spells, or UNSEEN."""
        matches = {text: self._exact_codes.get(text, UNSEEN) for text in texts}
        variants = [text for text, code in matches.items() if code == UNSEEN]
        if not (variants and self._accepts_variants):
            return matches
        if self.is_numeric:
            numbers = parse_numbers(pl.Series(variants), self.column.format.decimal_mark)
            codes = [self.column.find_code(format_level(each)) for each in numbers.to_numpy()]
        else:
            codes = self.column.parse_values(open_table({self.column.name: variants})).tolist()
        return matches | dict(zip(variants, codes, strict=True))

    @cached_property
    def _exact_codes(self) -> dict[str, int]:
        return {str(label): code for code, label in enumerate(self.labels)}

    @cached_property
    def _accepts_variants(self) -> bool:
        """Whether a new spelling can match a label: not if spelling alone separates two labels."""
        return self.is_numeric or not group_case_variants(
            [each.strip("0") for each in self._exact_codes]
        )


Target = ClassTarget | NumericTarget  # Not a `type` alias: model files are decoded by annotation.


def compute_class_weights(classes: np.ndarray, totals: np.ndarray | None = None) -> np.ndarray:
    """Return row weights that sum to each class's entry in `totals`, by default 1 (balanced)."""
    weights = compute_balanced_weights(np.bincount(classes), 1 if totals is None else totals)
    return np.asarray(weights[classes])


def read_target(
    table: Table, name: str, task: str | None, is_categorical: bool, notes: list[str]
) -> tuple[Table, Target]:
    """Return the rows of a training table that have a target, and that target.

    `task` is "classify", "regress", or None to infer it. `is_categorical` says that the column was
    declared to hold categories, so that each of its spellings is a class.
    """
    column_type = table.infer_type(name)
    if column_type == ColumnType.VECTOR:
        raise InputError(f'{table.name}: "{name}" holds lists, so it cannot be the target')
    is_specified = task is not None or is_categorical
    holds_quantities = column_type == ColumnType.NUMBER and not has_leading_zeros(table, name)
    if is_categorical or not holds_quantities:
        task = task or "classify"
    table = drop_missing_rows(table, name, notes, keep_text=task == "classify")
    if task != "classify":
        column = Column.from_table(table, name, FeatureType.NUMBER)
        if task == "regress" or not _are_class_numbers(column.values):
            return table, NumericTarget(column)
    numeric_column = encode_numeric_labels(table, name)
    # Where numbers would merge two labels, as with 250.1 and 250.10, every digit counts.
    is_exact = is_categorical or column_type == ColumnType.NUMBER
    column = numeric_column or encode_text_labels(table, name, is_exact)
    if len(column.levels) == 1:
        raise InputError(f'{table.name}: "{name}" is the same in every row: nothing to predict')
    if not is_specified and len(column.levels) > max(0.9 * len(table), 20):
        raise InputError(
            f'{table.name}: nearly every row has its own "{name}", so these are not classes. '
            f"Set {format_option('target')} to the column to predict, "
            f"or set {format_option('task')}"
        )
    spellings = count_spellings(table.get_labels(name), column.values)
    labels = select_labels(spellings, table.is_categorical(name) and name in table.numeric_cells)
    advice = f" To separate them, add {format_option('categorical', name)}."
    for note in describe_merged_spellings(name, spellings):
        notes.append(note if numeric_column else note + advice)
    notes += describe_case_variants(name, [str(label) for label in labels])
    return table, ClassTarget(column, labels, numeric_column is not None)


def drop_missing_rows(table: Table, name: str, notes: list[str], keep_text: bool = False) -> Table:
    """Return the rows that have a value in one column, and count the others in `notes`.

    With `keep_text`, text among numbers or dates is a value, as the label V30 is among 389 and 410.
    """
    is_text = keep_text and table.cells.get_column(name).dtype == pl.String
    is_text = is_text and table.infer_type(name) != ColumnType.BOOLEAN
    values = table.get_labels(name) if is_text else table.parse_column(name)
    return _filter_rows(table, name, values.is_not_null().to_numpy(), notes)


def _filter_rows(table: Table, name: str, is_present: np.ndarray, notes: list[str]) -> Table:
    if not is_present.any():
        raise InputError(f'{table.name}: no row has a value in "{name}"')
    if is_present.all():
        return table
    notes.append(f'Left out {format_count(np.sum(~is_present), "row")} with no "{name}".')
    return table.take(np.flatnonzero(is_present))


def _are_class_numbers(numbers: np.ndarray) -> bool:
    """Return whether numbers are a few repeated codes, or balanced classes from 0 or 1."""
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) <= 2 or (distinct % 1).any():
        return len(distinct) <= 2
    if len(distinct) <= MAX_INTEGER_CLASSES:
        return len(distinct) <= len(numbers) / 2
    are_consecutive = distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
    are_balanced = counts.min() >= max(5, counts.mean() / 2)
    return bool(are_consecutive and are_balanced) and len(distinct) <= MAX_CONSECUTIVE_CLASSES
