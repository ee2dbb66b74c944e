"""From the cells of a target column to classes. No two spellings are merged without a note."""

from dataclasses import replace

import numpy as np
import polars as pl

from nearkin.errors import InputError
from nearkin.formatting import format_names
from nearkin.preprocessing.schema import Column, FeatureType
from nearkin.tables import ColumnType, Table
from nearkin.tables.strings import to_strings

Label = str | int | float | bool  # Not a `type` alias: model files are decoded by annotation.

MAX_REPORTED_GROUPS = 5


def has_leading_zeros(table: Table, name: str) -> bool:
    """Return whether a column has a cell such as 007, which is a code and not a quantity."""
    cells = table.cells.get_column(name)
    return cells.dtype == pl.String and cells.str.contains(r"^\s*0\d+\s*$").any()


def encode_numeric_labels(table: Table, name: str) -> Column | None:
    """Return a column with a class for each number, or None if parsing would lose a label.

    1, +1 and 1.0 are one label. 0389 and 389, or the sections 1.1 and 1.10, are not.
    """
    if table.infer_type(name) != ColumnType.NUMBER:
        return None
    spellings = to_strings(table.get_labels(name).unique())
    try:
        # The notes of this trial parse are discarded: an unparsable cell stays a label.
        column = Column.from_table(replace(table, notes=[]), name, FeatureType.NUMBER)
    except InputError:  # As a number, 1,250 is ambiguous. As a label it is not.
        return None
    numbers, codes = np.unique(column.values, return_inverse=True)
    label_count = spellings.str.replace_all(r"^\+|[.,]00?$", "").n_unique()
    if label_count != len(numbers) or not np.abs(numbers).max() < 2**53:
        return None
    levels = [format_level(number) for number in numbers]
    return Column(name, FeatureType.CATEGORY, codes.astype(np.int32), levels, column.format)


def encode_text_labels(table: Table, name: str, is_exact: bool) -> Column:
    """Return a column with a class for each category or, if `is_exact`, for each spelling."""
    spellings = to_strings(table.get_labels(name))
    levels = sorted(spellings.unique().drop_nulls())
    if not (is_exact or _is_case_significant(levels)):
        return Column.from_table(table, name, FeatureType.CATEGORY)
    codes = spellings.cast(pl.Enum(levels)).to_physical().to_numpy().astype(np.int32)
    return Column(
        name, FeatureType.CATEGORY, codes, levels, table.infer_format(name, ColumnType.TEXT)
    )


def format_level(number: float) -> str:
    """Return the text under which a numeric label is stored. It determines the number."""
    return f"{number + 0.0:.17g}"


def count_spellings(cells: pl.Series, codes: np.ndarray) -> pl.DataFrame:
    """Return the distinct pairs of `code` and `cell`, each code's most frequent cell first."""
    if not (cells.dtype.is_integer() or cells.dtype.is_float() or cells.dtype == pl.Boolean):
        cells = to_strings(cells)
    counts = pl.DataFrame({"code": codes, "cell": cells}).group_by("code", "cell").len()
    return counts.sort("code", "len", "cell", descending=[False, True, False])


def select_labels(spellings: pl.DataFrame, are_typed_numbers: bool) -> list[Label]:
    """Return each class's most frequent spelling, as integers if all of them print the same.

    `are_typed_numbers` says that the source held numbers, which then stay numbers.
    """
    labels = spellings.unique("code", keep="first", maintain_order=True)["cell"]
    if labels.dtype == pl.String:
        integers = labels.cast(pl.Int64, strict=False)
        if integers.cast(pl.String).equals(labels):
            return integers.to_list()
        if are_typed_numbers:
            return labels.cast(pl.Float64).to_list()
    return labels.to_list()


def describe_merged_spellings(name: str, spellings: pl.DataFrame) -> list[str]:
    """Return a note on the classes that have several spellings in `spellings`, if any do."""
    merged = spellings.filter(spellings["code"].is_duplicated())
    if merged.is_empty():
        return []
    groups = merged.group_by("code", maintain_order=True).agg("cell")["cell"].to_list()
    return [f'These spellings of "{name}" count as one label: {_format_groups(groups)}.']


def group_case_variants(labels: list[str]) -> list[list[str]]:
    """Return the groups of two or more labels that differ only in letter case."""
    groups: dict[str, list[str]] = {}
    for label in labels:
        groups.setdefault(label.casefold(), []).append(label)
    return [group for group in groups.values() if len(group) > 1]


def describe_case_variants(name: str, labels: list[str]) -> list[str]:
    """Return a note on the classes whose labels differ only in letter case, if any do."""
    if not (groups := group_case_variants(labels)):
        return []
    return [f'Letter case distinguishes these labels of "{name}": {_format_groups(groups)}.']


def _is_case_significant(spellings: list[str]) -> bool:
    """Return whether spellings differ by a case pattern that is no typing habit, as AaBb does."""
    return any(
        text not in (text.lower(), text.upper(), text.capitalize(), text.title())
        for group in group_case_variants(spellings)
        for text in group
    )


def _format_groups(groups: list[list[str]]) -> str:
    text = "; ".join(map(format_names, groups[:MAX_REPORTED_GROUPS]))
    omitted_count = len(groups) - MAX_REPORTED_GROUPS
    return f"{text}; and {omitted_count:,} more" if omitted_count > 0 else text
