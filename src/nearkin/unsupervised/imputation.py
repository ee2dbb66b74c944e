"""Filling the missing cells of a table from its most similar rows."""

import logging
from dataclasses import replace
from typing import Literal, NamedTuple, Unpack, overload

import numpy as np
import polars as pl

from nearkin.errors import format_option
from nearkin.formatting import format_count, format_names, format_value
from nearkin.model.options import Progress, check_n_jobs, ignore_progress
from nearkin.parallel import limit_threads
from nearkin.preprocessing.row_hashing import compute_content_order
from nearkin.preprocessing.schema import Column, FeatureType
from nearkin.tables import ReadOptions, Source, Table, open_editable_table
from nearkin.tables.csv_editor import CellCopies
from nearkin.tables.strings import to_strings
from nearkin.unsupervised.column_predictor import ColumnPredictor, compute_errors
from nearkin.unsupervised.columns import (
    ColumnRoles,
    Names,
    convert_text_cells,
    find_missing_values,
    log_notes,
    select_columns,
)

_REPORT_SCHEMA = {
    "column": pl.String,
    "filled": pl.Int64,
    "hidden": pl.Int64,
    "measure": pl.String,
    "error": pl.Float64,
    "baseline_error": pl.Float64,
}


class ImputationOptions(ReadOptions, total=False):
    """The keywords of `impute_missing`, for its overloads."""

    ignore: Names
    use: Names
    categorical: Names
    text: Names
    n_jobs: int | None


class Imputation(NamedTuple):
    """The cells to copy into the missing ones.

    A filled cell is a copy of the column's cell that is nearest to the prediction. So it has the
    column's type, precision, unit and number format, whatever those are.

    Attributes
    ----------
    source_rows : for each filled column, the row whose cell each row gets; its own if unchanged.
    columns : the features, with their values filled.
    report : one row for each filled column, as `impute_missing` returns it.
    """

    source_rows: dict[str, np.ndarray]
    columns: list[Column]
    report: pl.DataFrame

    def fill_table(self, table: Table) -> Table:
        """Return `table` with its missing cells filled."""
        columns = [
            cells.gather(self.source_rows[cells.name]) if cells.name in self.source_rows else cells
            for cells in table.cells
        ]
        return replace(table, cells=pl.DataFrame(columns))

    def list_copies(self, table: Table) -> CellCopies:
        """Return, by column index, the row numbers of the filled cells and of their sources."""
        copies = {}
        for name, row_indices in self.source_rows.items():
            is_filled = row_indices != np.arange(len(table))
            row_numbers = table.row_numbers[is_filled], table.row_numbers[row_indices[is_filled]]
            copies[table.columns.index(name)] = row_numbers
        return copies

    def describe(self) -> list[str]:
        """Return a note on each filled column and its error."""
        notes = []
        for name, filled_count, hidden_count, measure, error, baseline in self.report.rows():
            note = f'Filled {format_count(filled_count, "cell")} of "{name}".'
            hidden = f" On {format_count(hidden_count, 'hidden cell')}, "
            if not hidden_count:
                note += " It has too few values to measure the error."
            elif measure == "rmse":
                note += f"{hidden}the RMSE is {format_value(error, 3)}"
                note += f" (the median's is {format_value(baseline, 3)})."
            else:
                note += f"{hidden}the error rate is {error:.1%}"
                note += f" (the most frequent value's is {baseline:.1%})."
            notes.append(note)
        return notes or ["No cell was filled."]


@overload
def impute_missing(
    table: Source, *, return_report: Literal[False] = False, **options: Unpack[ImputationOptions]
) -> pl.DataFrame: ...
@overload
def impute_missing(
    table: Source, *, return_report: Literal[True], **options: Unpack[ImputationOptions]
) -> tuple[pl.DataFrame, pl.DataFrame]: ...
def impute_missing(
    table: Source,
    *,
    return_report: bool = False,
    ignore: Names = None,
    use: Names = None,
    categorical: Names = None,
    text: Names = None,
    n_jobs: int | None = None,
    **read_options: Unpack[ReadOptions],
) -> pl.DataFrame | tuple[pl.DataFrame, pl.DataFrame]:
    """Fill the missing numbers and categories of a table from its most similar rows.

    Each column is predicted from the others, with column weights and a k that are tuned for it.
    A filled value is always one that occurs in its column, and no other cell changes. The columns
    that were left out are logged as warnings of the logger ``"nearkin"``.

    Parameters
    ----------
    table : path, or a pandas, Polars or Arrow table
    return_report : bool
        Whether to also return the error on known cells that were hidden.
    ignore, use : str or list of str, optional
        Columns that are neither compared nor filled, or the only ones that are.
    categorical, text, n_jobs, **read_options
        As in `find_neighbors`.

    Returns
    -------
    table : polars.DataFrame
        The same rows and columns. A text file's numbers become Float64, unless that would lose a
        leading zero, a unit or a digit; its other columns stay as written.
    report : polars.DataFrame
        Only with `return_report`. For each filled `column`: the counts of `filled` and `hidden`
        cells; the `measure`, "rmse" or "error_rate"; the `error`; and the `baseline_error` of the
        median or the most frequent value.

    Examples
    --------
    >>> flats = {"area": [30, 32, 31, 90, 95, 92], "rooms": [1, 1, None, 4, 4, None]}
    >>> impute_missing(flats)["rooms"].to_list()
    [1, 1, 1, 4, 4, 4]
    """
    check_n_jobs(n_jobs)
    notes: list[str] = []
    with limit_threads(n_jobs), open_editable_table(table, **read_options) as source:
        roles = ColumnRoles.resolve(source, None, ignore, use, categorical, text)
        imputation = compute_imputation(source, roles, notes)
    log_notes([*source.notes, *notes])
    log_notes(imputation.describe(), logging.INFO)
    frame = convert_text_cells(imputation.fill_table(source), imputation.columns)
    return (frame, imputation.report) if return_report else frame


def compute_imputation(
    table: Table, roles: ColumnRoles, notes: list[str], progress: Progress = ignore_progress
) -> Imputation:
    """Choose a cell for each missing number and category. Append what was left out to `notes`."""
    columns = select_columns(table, roles.list_candidates(table), roles, notes, include_text=False)
    fillable_masks, unfilled_names, optional_names = {}, [], []
    for index, column in enumerate(columns):
        is_missing = find_missing_values(column, column.values)
        if not is_missing.any():
            continue
        if not _can_fill(column, is_missing):
            unfilled_names.append(column.name)
            continue
        if column.name not in roles.required and _is_optional(column, is_missing):
            optional_names.append(column.name)
            continue
        # An unparsable cell, such as "about 40", has no value, but overwriting it would lose data.
        is_fillable = is_missing & table.get_labels(column.name).is_null().to_numpy()
        if table.sheet is not None:
            is_fillable &= ~table.sheet.find_protected_cells(
                table.columns.index(column.name), table.row_numbers
            )
        if kept_count := int(np.sum(is_missing & ~is_fillable)):
            notes.append(
                f'Left {format_count(kept_count, "cell")} of "{column.name}" unchanged: '
                "an unparsable value, a formula or a merged cell is never overwritten."
            )
        if is_fillable.any():
            fillable_masks[index] = is_fillable
    if unfilled_names:
        notes.append(
            f"Did not fill {format_names(unfilled_names)}: "
            "only numbers, and categories whose values repeat, are filled."
        )
    if optional_names:
        notes.append(
            f"Did not fill {format_names(optional_names)}: in a column with a single value, or a "
            "category that most rows lack, an empty cell usually means none. To fill such a "
            f"column, name it in the {format_option('categorical')} option."
        )
    source_rows, report = {}, []
    if fillable_masks:
        order = compute_content_order([column.values for column in columns])
        predictor = ColumnPredictor([column.take(order) for column in columns])
    for done_count, (index, is_fillable) in enumerate(fillable_masks.items()):
        column, offsets = columns[index], np.flatnonzero(is_fillable[order])
        progress(f'Filling "{column.name}"', done_count, len(fillable_masks))
        predictions, finder = predictor.predict(index, offsets), _CellFinder(table, column)
        source_rows[column.name] = row_indices = np.arange(len(table))
        row_indices[order[offsets]] = finder.find_rows(predictions.values)
        hidden_values = column.values[finder.find_rows(predictions.hidden_values)]
        errors = _measure_errors(column, order[predictions.hidden_rows], hidden_values)
        report.append((column.name, len(offsets), len(hidden_values), *errors))
        columns[index] = column.take(row_indices)
    return Imputation(source_rows, columns, pl.DataFrame(report, _REPORT_SCHEMA, orient="row"))


class _CellFinder:
    """Finds a cell for a value: that of the nearest value, in its most frequent spelling."""

    def __init__(self, table: Table, column: Column) -> None:
        cells = pl.DataFrame(
            {"value": column.values, "text": to_strings(table.cells.get_column(column.name))}
        )
        spellings = (
            cells.with_row_index()
            .filter(~find_missing_values(column, column.values))
            .group_by("value", "text")
            .agg(pl.col("index").min(), pl.len())
            .sort("value", "len", "text", descending=[False, True, False])
            .unique("value", keep="first", maintain_order=True)
        )
        values, self._row_indices = spellings["value"].to_numpy(), spellings["index"].to_numpy()
        self._midpoints = (values[:-1] + values[1:]) / 2

    def find_rows(self, values: np.ndarray) -> np.ndarray:
        """Return the row index of the cell for each of `values`."""
        return np.asarray(self._row_indices[np.searchsorted(self._midpoints, values)])


def _can_fill(column: Column, is_missing: np.ndarray) -> bool:
    """Return whether a column has numbers, or categories that are not one for each row."""
    present = column.values[~is_missing]
    if column.feature_type == FeatureType.CATEGORY:
        return len(np.unique(present)) < len(present) or 0 < len(present) <= 2
    return column.feature_type == FeatureType.NUMBER and len(present) > 0


def _is_optional(column: Column, is_missing: np.ndarray) -> bool:
    """Return whether a column is a flag ("x" or empty) or a remark, and so is empty on purpose."""
    if column.feature_type == FeatureType.CATEGORY and is_missing.mean() > 0.5:
        return True
    return len(np.unique(column.values[~is_missing])) == 1


def _measure_errors(
    column: Column, hidden_rows: np.ndarray, predictions: np.ndarray
) -> tuple[str, float | None, float | None]:
    """Return the measure, the error of `predictions`, and the error of the best constant."""
    is_category = column.feature_type == FeatureType.CATEGORY
    measure = "error_rate" if is_category else "rmse"
    if not len(hidden_rows):
        return measure, None, None
    is_visible = ~find_missing_values(column, column.values)
    is_visible[hidden_rows] = False
    visible, truth = column.values[is_visible], column.values[hidden_rows]
    constant = np.asarray(np.bincount(visible).argmax() if is_category else np.median(visible))
    error, baseline = (compute_errors(column, each, truth) for each in (predictions, constant))
    return measure, float(error), float(baseline)
