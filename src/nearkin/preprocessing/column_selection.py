"""Selection of the feature columns of a table, with notes on what was left out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import polars as pl

from nearkin.errors import InputError, format_option
from nearkin.formatting import format_names
from nearkin.preprocessing.column_names import find_index_names
from nearkin.preprocessing.duplicates import find_duplicates
from nearkin.preprocessing.identifiers import could_count_rows, is_identifier, is_row_number
from nearkin.preprocessing.schema import Column, FeatureType
from nearkin.tables import ColumnType, Table

MAX_IDENTIFIER_CATEGORIES = 32  # An identifier with no more values than this is a category.
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"

_FEATURE_TYPES = {
    ColumnType.NUMBER: FeatureType.NUMBER,
    ColumnType.DATE: FeatureType.DATE,
    ColumnType.VECTOR: FeatureType.VECTOR,
}
_CONFLICTING_OPTIONS = (
    ("use", "ignore"),
    ("categorical", "ignore"),
    ("text", "ignore"),
    ("categorical", "text"),
)
_SENTINEL = re.compile(r"-?9{2,}(\.9+)?|-[19]|-[1-9]0+")


class Exclusion(StrEnum):
    """Why a column is not a feature, in the words of the note."""

    EMPTY = "empty"
    NEARLY_EMPTY = "nearly empty"
    CONSTANT = "the same in every row"
    FREE_TEXT = "free text"
    MOSTLY_DISTINCT = "different in most rows, like an identifier"
    IDENTIFIER = "an identifier"
    ROW_NUMBER = "a row number"
    INDEX = "an unnamed index"


@dataclass(frozen=True)
class ColumnOptions:
    """The columns that the parameters of `train` name, as the table spells them."""

    target: str
    group: str | None
    time: str | None
    ignore: Sequence[str]
    use: Sequence[str]
    categorical: Sequence[str]
    text: Sequence[str]

    def __post_init__(self) -> None:
        columns_by_option: dict[str, set[str | None]] = {
            "group": {self.group},
            "time": {self.time},
            "ignore": set(self.ignore),
            "text": set(self.text),
        }
        for option, columns in columns_by_option.items():
            if self.target in columns:
                raise InputError(
                    f'"{self.target}" is the column to predict: '
                    f"remove it from {format_option(option)}"
                )
        for first, second in _CONFLICTING_OPTIONS:
            if both := sorted(set(getattr(self, first)) & set(getattr(self, second))):
                options = f"{format_option(first)} and {format_option(second)}"
                raise InputError(f"{format_names(both)} cannot be in both {options}")

    @property
    def required(self) -> set[str]:
        """The columns that are features whatever their values."""
        return {*self.use, *self.categorical, *self.text}


def select_features(
    table: Table, options: ColumnOptions, target: Column, notes: list[str]
) -> list[Column]:
    """Return the columns that enter the distance. Append what was left out to `notes`."""
    columns = _read_candidates(table, options)
    # An identifier is still distinct in each row once the duplicate rows are set aside.
    first_indices = find_duplicates([*columns, target], target.values)
    unique_rows = np.flatnonzero(first_indices == np.arange(len(table)))
    required, index_names = options.required, find_index_names(table.columns, options.target)
    features, exclusions = [], {}
    for column in columns:
        exclusion = find_exclusion(column, target, unique_rows)
        if column.name in required:
            is_text = exclusion == Exclusion.FREE_TEXT and column.name not in options.categorical
            features.append(
                Column.from_table(table, column.name, FeatureType.TEXT) if is_text else column
            )
        elif column.name in index_names and exclusion != Exclusion.EMPTY:
            exclusions[column.name] = Exclusion.INDEX
        elif exclusion:
            exclusions[column.name] = exclusion
        elif is_identifier(column, unique_rows):
            features.append(Column.from_table(table, column.name, FeatureType.CATEGORY))
        else:
            features.append(column)
    # A few cells that a stray delimiter pushed out of a message must not displace the messages.
    is_sparse = all(each.name not in required and _is_nearly_empty(each) for each in features)
    if is_sparse and (text_names := _find_text_names(columns, exclusions)):
        exclusions = {name: why for name, why in exclusions.items() if name not in text_names}
        exclusions |= {column.name: Exclusion.NEARLY_EMPTY for column in features}
        features = [Column.from_table(table, name, FeatureType.TEXT) for name in text_names]
    if not features and list(exclusions.values()) == [Exclusion.ROW_NUMBER]:
        # A table's only candidate is meant as a feature, even if it counts from 1.
        features, exclusions = columns, {}
    summary = "; ".join(f"{names} ({why})" for why, names in _group_names(exclusions).items())
    if not features:
        option = format_option("use")
        raise InputError(
            f"{table.name} has no usable column: {summary}. Name one in the {option} option"
        )
    if exclusions:
        notes.append(f"Left out {summary}.")
        if Exclusion.FREE_TEXT in exclusions.values():
            notes[-1] += f" To compare text by its words, use the {format_option('text')} option."
    if not options.group:
        notes += _suggest_group(columns, unique_rows)
    if len(features) > 1:
        notes += _suggest_ignore([c for c in features if c.name not in required], unique_rows)
    notes += _suggest_missing([target, *features])
    if not options.time:
        notes += _suggest_time(features)
    return features


def infer_feature_type(table: Table, name: str) -> FeatureType:
    """Return how a column is compared unless the user says otherwise."""
    return _FEATURE_TYPES.get(table.infer_type(name), FeatureType.CATEGORY)


def find_exclusion(column: Column, target: Column, row_indices: np.ndarray) -> Exclusion | None:
    """Return why a column is not a feature, judged on `row_indices`, or None if it is one."""
    if column.feature_type == FeatureType.TEXT:
        return None
    values, is_missing = column.values[row_indices], _find_missing(column)[row_indices]
    present = values[~is_missing]
    if not len(present):
        return Exclusion.EMPTY
    if not is_missing.any() and (present == present[0]).all():
        return Exclusion.CONSTANT
    if column.feature_type == FeatureType.CATEGORY:
        distinct_count = len(np.unique(present))
        is_mostly_distinct = distinct_count == len(values) > 3 or distinct_count > max(
            len(present) / 2, 12
        )
        min_word_count = 3 if is_mostly_distinct else 6
        is_varied = is_mostly_distinct or distinct_count > 50
        if is_varied and _count_mean_words(column) >= min_word_count:
            return Exclusion.FREE_TEXT
        if is_mostly_distinct:
            return Exclusion.MOSTLY_DISTINCT
    max_category_count = min(MAX_IDENTIFIER_CATEGORIES, len(present) / 2)
    if is_identifier(column, row_indices) and len(np.unique(present)) > max_category_count:
        return Exclusion.IDENTIFIER
    return Exclusion.ROW_NUMBER if is_row_number(column, target, row_indices) else None


def find_sentinel(column: Column) -> str | None:
    """Return a repeated extreme such as -200 or 9999 that may stand for a missing value."""
    if column.feature_type != FeatureType.NUMBER:
        return None
    values = column.values[~np.isnan(column.values)]
    for extreme in (values.min(), values.max()) if len(values) else ():
        text = f"{extreme:.15g}"
        rest = values[values != extreme] if _SENTINEL.fullmatch(text) else values
        if len(values) - len(rest) < 2 or len(np.unique(rest)) < 5:
            continue
        low, high = np.quantile(rest, [0.25, 0.75])
        is_outlier = extreme != -1 and np.abs(rest - extreme).min() > 2 * (high - low)
        if is_outlier or (extreme < 0 <= rest.min()):
            return text
    return None


def _read_candidates(table: Table, options: ColumnOptions) -> list[Column]:
    """Read the columns that the options allow as features."""
    required = options.required
    excluded = {*options.ignore, *table.metadata_columns, options.group, options.time} - required
    excluded.add(options.target)
    names = [
        name
        for name in table.columns
        if name not in excluded and (name in required or not options.use)
    ]
    if not names:
        raise InputError(f'{table.name} has no column to predict "{options.target}" from')
    feature_types = dict.fromkeys(options.categorical, FeatureType.CATEGORY)
    feature_types |= dict.fromkeys(options.text, FeatureType.TEXT)
    table.infer_types(names)
    return [
        Column.from_table(table, name, feature_types.get(name) or infer_feature_type(table, name))
        for name in names
    ]


def _find_text_names(columns: list[Column], exclusions: Mapping[str, Exclusion]) -> list[str]:
    """Return the excluded columns of free text or else of short phrases that seldom repeat."""
    filled = [each for each in columns if each.name in exclusions and not _is_nearly_empty(each)]
    return [each.name for each in filled if exclusions[each.name] == Exclusion.FREE_TEXT] or [
        each.name
        for each in filled
        if exclusions[each.name] == Exclusion.MOSTLY_DISTINCT and _count_mean_words(each) > 1.5
    ]


def _suggest_ignore(columns: list[Column], row_indices: np.ndarray) -> list[str]:
    return [
        f'"{column.name}" is a feature. If it only numbers the rows, '
        f"add {format_option('ignore', column.name)}."
        for column in columns
        if could_count_rows(column, row_indices)
    ]


def _suggest_missing(columns: list[Column]) -> list[str]:
    sentinels = {column.name: find_sentinel(column) for column in columns}
    return [
        f"{value} in {names} looks like a code for a missing value. "
        f"If so, add {format_option('missing', value)}."
        for value, names in _group_names(sentinels).items()
    ]


def _suggest_time(columns: list[Column]) -> list[str]:
    names = [column.name for column in columns if column.feature_type == FeatureType.DATE]
    return [
        f'"{name}" holds dates. To predict later rows from earlier ones, '
        f"score the model that way with {format_option('time', name)}."
        for name in names[:1]
    ]


def _suggest_group(columns: list[Column], row_indices: np.ndarray) -> list[str]:
    return [
        f'Rows share their "{column.name}". To score the model on unseen ones, '
        f"add {format_option('group', column.name)}."
        for column in columns
        if is_identifier(column, row_indices)
        and 1 < len(np.unique(column.values[row_indices])) <= len(row_indices) / 2
    ]


def _group_names(findings: Mapping[str, str | None]) -> dict[str, str]:
    """Invert a map from column name to finding: return each finding's formatted column names."""
    return {
        finding: format_names([name for name in findings if findings[name] == finding])
        for finding in dict.fromkeys(findings.values())
        if finding
    }


def _count_mean_words(column: Column) -> float:
    """Return the mean word count of the categories. Two unspaced characters count as a word."""
    word = rf"[{UNSPACED_SCRIPTS}]{{2}}|[^\s{UNSPACED_SCRIPTS}]+"
    return float(pl.Series(column.levels).str.count_matches(word).to_numpy().mean())


def _is_nearly_empty(column: Column) -> bool:
    return bool(_find_missing(column).mean() > 0.95)


def _find_missing(column: Column) -> np.ndarray:
    """Return a boolean mask of the rows whose value is missing."""
    if column.feature_type == FeatureType.CATEGORY:
        return np.asarray(column.values == (0 if column.levels[0] == "" else -1))
    return np.isnan(column.values).reshape(len(column.values), -1).all(axis=1)
