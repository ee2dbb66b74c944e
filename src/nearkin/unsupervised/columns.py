"""Selection of the feature columns of a table that has no target."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import polars as pl

from nearkin.errors import InputError, format_option
from nearkin.formatting import format_names
from nearkin.model.labels import has_leading_zeros
from nearkin.preprocessing.column_names import find_coordinate_names, find_index_names
from nearkin.preprocessing.column_selection import (
    Exclusion,
    find_exclusion,
    find_sentinel,
    infer_feature_type,
)
from nearkin.preprocessing.coordinates import order_coordinates
from nearkin.preprocessing.identifiers import could_count_rows, is_identifier
from nearkin.preprocessing.row_hashing import hash_rows
from nearkin.preprocessing.schema import Column, FeatureType
from nearkin.tables import Table
from nearkin.tables.xlsx_writer import convert_numeric_column

type Names = str | Sequence[str] | None

# With fewer rows, a measurement can count from 1 by chance.
MIN_COUNTER_ROWS = 20
MAX_PHRASE_CATEGORIES = 3
# Rows that repeat more often are observations of a few categories, not copies of records.
MAX_MEAN_COPY_COUNT = 3
_CODE_PATTERN = r"^[^\s@]*\d[^\s@]*$"
_TEXT_EXCLUSIONS = (Exclusion.FREE_TEXT, Exclusion.MOSTLY_DISTINCT)


@dataclass(frozen=True)
class ColumnRoles:
    """The columns that the parameters name, as the table spells them."""

    id: str | None
    ignore: list[str]
    use: list[str]
    categorical: list[str]
    text: list[str]

    @classmethod
    def resolve(
        cls,
        table: Table,
        id: str | None = None,
        ignore: Names = None,
        use: Names = None,
        categorical: Names = None,
        text: Names = None,
    ) -> Self:
        """Match the names to `table`. Raise `InputError` if a column has contradictory roles."""
        values = {"id": id, "ignore": ignore, "use": use, "categorical": categorical, "text": text}
        names = {option: resolve_names(table, value) for option, value in values.items()}
        conflicts = [*product(("id", "ignore"), ("use", "categorical", "text"))]
        for first, second in [*conflicts, ("categorical", "text")]:
            if both := sorted(set(names[first]) & set(names[second])):
                options = f"{format_option(first)} and {format_option(second)}"
                raise InputError(f"{format_names(both)} cannot be in both {options}")
        if len(id_names := names.pop("id")) > 1:
            raise InputError(f"{format_option('id')} takes one column, not {len(id_names)}")
        return cls(id_names[0] if id_names else None, **names)

    @property
    def required(self) -> set[str]:
        """The columns that are features whatever their values."""
        return {*self.use, *self.categorical, *self.text}

    def list_candidates(self, table: Table) -> list[str]:
        """Return the columns that the roles allow as features."""
        if not len(table):
            raise InputError(f"{table.name} has no rows")
        required, excluded = self.required, {self.id, *self.ignore, *table.metadata_columns}
        return [
            name for name in table.columns if name in required or not (self.use or name in excluded)
        ]


def resolve_names(table: Table, names: Names) -> list[str]:
    """Return the table's spellings of one or several column names, without repeats."""
    return list(dict.fromkeys(map(table.resolve_name, list_names(names))))


def list_names(names: Names) -> list[str]:
    """Return no, one or several column names as a list."""
    if names is None:
        return []
    return [str(names)] if np.isscalar(names) else list(map(str, names))


def select_columns(
    table: Table, names: list[str], roles: ColumnRoles, notes: list[str], include_text: bool
) -> list[Column]:
    """Return those of the columns `names` that enter the distance, and note the others.

    Strings that seldom repeat are compared by their words if there is no other feature or, with
    `include_text`, if there is no vector, which usually is their embedding.
    """
    if not names:
        raise InputError(f"{table.name} has no column left to compare rows by")
    table.infer_types(names)
    columns = [Column.from_table(table, name, _choose_type(table, name, roles)) for name in names]
    # An identifier is still distinct in each row once the duplicate rows are set aside.
    unique_rows = np.unique(hash_rows([each.values for each in columns]), return_index=True)[1]
    if len(table) > MAX_MEAN_COPY_COUNT * len(unique_rows):
        unique_rows = np.arange(len(table))
    index_names, required = find_index_names(table.columns, ""), roles.required
    exclusions = {}
    for column in columns:
        if exclusion := _find_exclusion(column, unique_rows, index_names):
            exclusions[column.name] = exclusion
        elif column.name not in required and could_count_rows(column, unique_rows):
            # No target can confirm a row counter. Its position does, unless it is a variable, as x.
            is_leading = column.name == table.columns[0] and len(column.name) > 2
            if is_leading and len(unique_rows) >= MIN_COUNTER_ROWS:
                exclusions[column.name] = Exclusion.ROW_NUMBER
            elif len(columns) > 1:
                option = format_option("ignore", column.name)
                notes.append(f'"{column.name}" is a feature. If it numbers the rows, add {option}.')
    if len(columns) == 1 and Exclusion.ROW_NUMBER in exclusions.values():
        exclusions = {}  # The only candidate is meant as a feature, even if it counts from 1.
    feature_types = {each.feature_type for each in columns if each.name not in exclusions}
    include_text = not feature_types or (include_text and FeatureType.VECTOR not in feature_types)
    features = []
    for column in columns:
        name, exclusion = column.name, exclusions.get(column.name)
        is_text = exclusion in _TEXT_EXCLUSIONS and name not in roles.categorical
        if is_text and (include_text or name in required):
            features.append(Column.from_table(table, name, FeatureType.TEXT))
        elif name in required:
            features.append(column)
        elif exclusion is None:
            is_code = is_identifier(column, unique_rows)  # It has few values, as a store ID does.
            features.append(
                Column.from_table(table, name, FeatureType.CATEGORY) if is_code else column
            )
        else:
            continue
        exclusions.pop(name, None)
    summary = "; ".join(
        f"{format_names([name for name in exclusions if exclusions[name] == reason])} ({reason})"
        for reason in dict.fromkeys(exclusions.values())
    )
    if not features:
        raise InputError(
            f"{table.name} has no usable column: {summary}. "
            f"Name one in the {format_option('use')} option"
        )
    if exclusions:
        notes.append(f"Left out {summary}.")
    sentinels = {column.name: find_sentinel(column) for column in features}
    notes += [
        f"{value} in {format_names([name for name in sentinels if sentinels[name] == value])} "
        f"looks like a code for a missing value. If so, add {format_option('missing', value)}."
        for value in dict.fromkeys(filter(None, sentinels.values()))
    ]
    return features


def select_columns_for_metric(
    table: Table,
    names: list[str],
    roles: ColumnRoles,
    metric: str | None,
    notes: list[str],
    include_text: bool,
) -> tuple[list[Column], str]:
    """Like `select_columns`, and also return `metric` or else the default for those columns."""
    coordinates = find_coordinate_names(names) if metric in (None, "haversine") else []
    may_be_geographic = coordinates and roles.required <= set(coordinates)
    if may_be_geographic and (metric or _are_only_numbers(table, coordinates, names, roles)):
        if others := [name for name in names if name not in coordinates]:
            notes.append(f"Left out {format_names(others)} (not a coordinate).")
        columns = [Column.from_table(table, name, FeatureType.NUMBER) for name in coordinates]
        return columns, "haversine"
    columns = select_columns(table, names, roles, notes, include_text and metric != "haversine")
    if metric == "haversine":
        return order_coordinates(columns, notes), metric
    feature_types = {column.feature_type for column in columns}
    is_angular = feature_types in ({FeatureType.TEXT}, {FeatureType.VECTOR})
    return columns, metric or ("cosine" if is_angular else "euclidean")


def find_missing_values(column: Column, values: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the missing entries of `values`, parsed as `column` is."""
    if column.feature_type == FeatureType.CATEGORY:
        return np.asarray((values == 0) & (column.levels[0] == ""))
    if column.feature_type == FeatureType.TEXT:
        return np.asarray(values == "")
    return np.isnan(values) if values.ndim == 1 else np.asarray(np.isnan(values).all(axis=1))


def convert_text_cells(table: Table, columns: Iterable[Column]) -> pl.DataFrame:
    """Return the cells, with the untyped numeric `columns` as numbers if that loses nothing."""
    converted = dict(zip(table.columns, table.cells, strict=True))
    for column in columns:
        is_untyped = table.delimiter or column.name in table.numeric_cells
        if is_untyped and column.feature_type == FeatureType.NUMBER:
            converted[column.name] = convert_numeric_column(converted[column.name], column.values)
    return pl.DataFrame(list(converted.values()))


def list_plain_numbers(table: Table, columns: Iterable[Column]) -> set[int]:
    """Return the indices of a text file's numeric `columns` that Python would parse alike.

    That excludes a column in which 1.234 is over a thousand.
    """
    indices = set()
    for column in columns:
        if table.delimiter and column.feature_type == FeatureType.NUMBER:
            literals = table.cells.get_column(column.name).cast(pl.Float64, strict=False)
            if not (np.abs(literals.to_numpy() - column.values) > 0).any():
                indices.add(table.columns.index(column.name))
    return indices


def log_notes(notes: Iterable[str], level: int = logging.WARNING) -> None:
    """Log each distinct note, for results that cannot carry them."""
    for note in dict.fromkeys(notes):
        logging.getLogger("nearkin").log(level, note)


def _choose_type(table: Table, name: str, roles: ColumnRoles) -> FeatureType:
    if name in roles.text:
        return FeatureType.TEXT
    feature_type = infer_feature_type(table, name)
    is_code = feature_type == FeatureType.NUMBER and has_leading_zeros(table, name)
    return FeatureType.CATEGORY if is_code or name in roles.categorical else feature_type


def _find_exclusion(
    column: Column, row_indices: np.ndarray, index_names: list[str]
) -> Exclusion | None:
    """Return why a column is not a feature. A constant one is: a query can differ in it."""
    if column.name in index_names:
        return Exclusion.INDEX
    constant_target = Column("", FeatureType.NUMBER, np.zeros(len(column.values)))
    exclusion = find_exclusion(column, constant_target, row_indices)
    if exclusion in _TEXT_EXCLUSIONS:
        are_codes = np.mean(pl.Series(column.levels).str.contains(_CODE_PATTERN).to_numpy()) > 0.5
        is_key = are_codes or is_identifier(column, row_indices)
        return Exclusion.IDENTIFIER if is_key else exclusion
    if exclusion is None and _holds_phrases(column, row_indices):
        return Exclusion.MOSTLY_DISTINCT
    return None if exclusion == Exclusion.CONSTANT else exclusion


def _holds_phrases(column: Column, row_indices: np.ndarray) -> bool:
    """Return whether most rows have their own category of several words, even in a small table."""
    phrase_count = sum(" " in level for level in column.levels)
    return phrase_count > max(len(row_indices) / 2, MAX_PHRASE_CATEGORIES)


def _are_only_numbers(
    table: Table, coordinates: list[str], names: list[str], roles: ColumnRoles
) -> bool:
    """Return whether `coordinates` are numeric, and no other number or vector is a feature."""
    numeric_types = FeatureType.NUMBER, FeatureType.VECTOR
    numeric_names = [name for name in names if _choose_type(table, name, roles) in numeric_types]
    if len(numeric_names) <= len(coordinates):
        return set(numeric_names) == set(coordinates)
    features = select_columns(table, numeric_names, roles, [], include_text=False)
    return {each.name for each in features if each.feature_type in numeric_types} == {*coordinates}
