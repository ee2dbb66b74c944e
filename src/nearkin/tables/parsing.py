"""The one path from a column's cells to values: infer a format, then parse by a format."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from nearkin.errors import InputError, format_option
from nearkin.tables import dates, durations, strings, vectors
from nearkin.tables.ambiguity import (
    ParseContext,
    choose_convention,
    create_ambiguity_error,
    get_known_decimal_mark,
)
from nearkin.tables.formats import (
    DURATION_UNIT,
    HOURS_MINUTES,
    MINUTES_SECONDS,
    TWO_FIELDS,
    YEAR_FIRST,
    ColumnFormat,
    ColumnType,
    format_choices,
)
from nearkin.tables.numbers import (
    OTHER_MARK,
    NumberCells,
    describe_unit_mismatch,
    find_unit_mismatches,
    infer_unit_format,
)
from nearkin.tables.strings import LARGE_CELL_COUNT, map_distinct, set_null
from nearkin.tables.type_inference import ColumnCells

_TYPE_NAMES = {
    ColumnType.NUMBER: "a number",
    ColumnType.DATE: "a date",
    ColumnType.BOOLEAN: "yes or no",
    ColumnType.VECTOR: "a list of numbers",
}


@dataclass(frozen=True, eq=False)
class ColumnParser:
    """A column's cells, with what parsing needs from their table.

    Attributes
    ----------
    describe_cell
        Maps a row index to the start of a message about that cell.
    get_table_evidence
        Returns the conventions that the table's columns of a type prove.
    """

    column: ColumnCells
    name: str
    index: int
    delimiter: str
    context: ParseContext
    notes: list[str]
    describe_cell: Callable[[int], str]
    get_table_evidence: Callable[[ColumnType], set[str]]

    def infer_format(self, column_type: ColumnType) -> ColumnFormat:
        """Infer from all cells how the column writes values of `column_type`."""
        column = self.column
        match column_type:
            case ColumnType.NUMBER:
                column_format, values = self._infer_number_format(), column.number_values
            case ColumnType.DATE:
                column_format, values = self._infer_date_format()
            case ColumnType.VECTOR:
                column_format, values = ColumnFormat(), self._split_vectors()
            case _:
                is_text = column.dtype == pl.String and column_type == ColumnType.TEXT
                is_na_a_value = is_text and strings.has_two_letter_codes(column.distinct)
                return ColumnFormat(is_na_a_value=is_na_a_value)
        if column.column_type != column_type:  # The caller forces the type: outliers are errors.
            return replace(column_format, outlier_units=[])
        if len(column.find_unparsable(values)):
            return replace(column_format, has_unparsable_cells=True)
        return column_format

    def parse(self, column_type: ColumnType, column_format: ColumnFormat) -> pl.Series:
        """Parse every cell as `column_type`, by `column_format`."""
        match column_type:
            case ColumnType.NUMBER:
                return self._parse_numbers(column_format)
            case ColumnType.DATE:
                return self._parse_dates(column_format)
            case ColumnType.VECTOR:
                return self._parse_vectors(column_format)
            case ColumnType.TEXT:
                return self._parse_text(column_format)
        if self.column.dtype == pl.Boolean and not self.column.missing_values:
            return self.column.cells
        values = strings.parse_booleans(self.column.text)
        self._check_unparsable(values, ColumnType.BOOLEAN, is_allowed=True)
        return values

    def parse_inferred(self) -> pl.Series:
        """Parse every cell by the column's own type and format."""
        column, column_type = self.column, self.column.column_type
        # Float literals between commas are parsed alike by every format that they can show.
        is_plain = (
            column_type == ColumnType.NUMBER
            and self.delimiter == ","
            and not (column.missing_values or self.context.options.decimal)
            and column.numbers is not None
            and column.number_values.null_count() == column.cells.null_count()
            and column.numbers.is_plain
        )
        if is_plain:
            return column.number_values
        return self.parse(column_type, self.infer_format(column_type))

    def get_labels(self) -> pl.Series:
        """Return the cells as written, trimmed, with null for a missing value."""
        column = self.column
        if column.dtype != pl.String:
            return set_null(column.cells, self._parse_text(ColumnFormat()).is_null())
        if column.column_type in (ColumnType.NUMBER, ColumnType.DATE):
            text = map_distinct(column.text, partial(strings.trim_strings, form="NFC"))
            return set_null(text, strings.is_missing(text))
        if not strings.needs_cleaning(column.distinct):
            return column.text
        text_format = self.infer_format(ColumnType.TEXT)
        return map_distinct(
            column.text, partial(_clean_text, column_format=text_format, form="NFC")
        )

    def _infer_number_format(self) -> ColumnFormat:
        column, numbers = self.column, self.column.numbers
        values, units = column.number_values, column.units
        if column.is_typed_duration:
            units = pl.repeat(DURATION_UNIT, len(values), eager=True)
            column_format = infer_unit_format(values, set_null(units, values.is_null()))
            return replace(column_format, duration_format=HOURS_MINUTES)
        column_format = column.unit_format
        if numbers is None:
            return column_format
        if column_format.unit == DURATION_UNIT:
            duration_format = self.context.options.durations or durations.infer_duration_format(
                self._get_duration_cells(numbers)
            )
            if duration_format == MINUTES_SECONDS:
                values = self._apply_minutes_seconds(numbers, values)
                column_format = infer_unit_format(values, units)
            column_format = replace(column_format, duration_format=duration_format)
        outlier_units = []
        if units is not None:
            mismatches = find_unit_mismatches(values, units, column_format)
            if mismatches is not None:
                outlier_units = sorted(units.filter(mismatches).fill_null("").unique())
        decimal_mark = self._infer_decimal_mark(numbers)
        other_mark = OTHER_MARK.get(decimal_mark, "")
        can_have_thousands = bool(decimal_mark) and not (numbers.is_plain and decimal_mark == ".")
        has_thousands = can_have_thousands and (
            other_mark in numbers.thousands_marks or other_mark in numbers.ambiguous
        )
        return replace(
            column_format,
            decimal_mark=decimal_mark,
            thousands_mark=other_mark if has_thousands else "",
            outlier_units=outlier_units,
        )

    def _infer_decimal_mark(self, numbers: NumberCells) -> str:
        if self.context.options.decimal:
            return self.context.options.decimal
        if numbers.is_plain and self.delimiter == ",":  # The common case needs no pass over text.
            # The first cells usually decide, which saves a pass over a long column.
            values = numbers.values
            parts = (values.head(100), values) if len(values) > LARGE_CELL_COUNT else (values,)
            arrays = (part.to_numpy() for part in parts)
            return "." if any((array > np.floor(array)).any() for array in arrays) else ""
        if len(evidence := self._collect_evidence(ColumnType.NUMBER)) == 1:
            return min(evidence)
        mark = min(numbers.ambiguous, default="")
        return mark and self._resolve_decimal_mark(numbers, mark, ColumnFormat())

    def _infer_date_format(self) -> tuple[ColumnFormat, pl.Series]:
        """Return the format, and the values that are null for unparsable cells."""
        column = self.column
        if column.dtype in (pl.Date, pl.Datetime):
            values = self._get_typed_dates()
            return ColumnFormat(max_year=dates.infer_max_year(values, self.name)), values
        date_order = self.context.options.dates or ""
        if not date_order and column.dates.is_year_first:
            date_order = YEAR_FIRST
        if not date_order and len(evidence := self._collect_evidence(ColumnType.DATE)) == 1:
            date_order = min(evidence)
        date_order = self._resolve_date_order(date_order)
        if not self.context.options.dates and date_order != YEAR_FIRST:
            self._check_year_first(date_order)
        values = column.dates.get_values(date_order)
        max_year = dates.infer_max_year(values, self.name)
        if uncertain := dates.find_uncertain_year(values, max_year, self.name):
            self._add_note(
                f"{self.describe_cell(uncertain[0])} is read as a date in {uncertain[1]}. "
                "If that is the wrong century, write the years with four digits."
            )
        column_format = ColumnFormat(date_order=date_order, max_year=max_year)
        return column_format, self._fill_serial_dates(values)

    def _check_year_first(self, date_order: str) -> None:
        """Raise if cells such as 24-01-31 probably start with the year; add a note if they may."""
        if (found := self.column.dates.find_year_first_cell(date_order)) is None:
            return
        index, is_likely = found
        problem = f"{self.describe_cell(index)} could have its year first or last"
        if is_likely:
            raise InputError(f"{problem}: specify {format_choices('dates')}")
        option = format_option("dates", YEAR_FIRST)
        self._add_note(f"{problem}. It is read with the year last; otherwise specify {option}.")

    def _add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _parse_numbers(self, column_format: ColumnFormat) -> pl.Series:
        column, numbers = self.column, self.column.numbers
        parsed = values = column.number_values
        if numbers is not None:
            is_invalid = not (values.count() or column_format.has_unparsable_cells)
            if is_invalid and column.column_type == ColumnType.DATE:
                raise InputError(
                    f"{self.describe_cell(column.text.is_not_null().arg_true()[0])} is a date, not "
                    "a number. If training had a spreadsheet's day counts, format those as dates"
                )
            values = self._apply_decimal_mark(numbers, values, column_format)
            values = self._apply_duration_format(numbers, values, column_format)
        if column.missing_values:
            values = set_null(values, values.is_in(column.missing_numbers))
        self._check_unparsable(parsed, ColumnType.NUMBER, column_format.has_unparsable_cells)
        return values if column.is_typed_duration else self._check_units(values, column_format)

    def _apply_decimal_mark(
        self, numbers: NumberCells, values: pl.Series, column_format: ColumnFormat
    ) -> pl.Series:
        option = self.context.options.decimal
        if numbers.is_plain and not (self.context.is_batched and self.delimiter != ","):
            # Float literals contradict no decimal point, so they need no pass over the cells.
            known_mark = option or get_known_decimal_mark(".", column_format, self.delimiter)
            if known_mark == ".":
                return values
        for mark in numbers.ambiguous:
            if mark != (option or self._resolve_decimal_mark(numbers, mark, column_format)):
                values = numbers.apply_thousands_mark(values, mark)
        if numbers.ambiguous or self.context.is_batched:
            self._check_evidence(ColumnType.NUMBER)
        return values

    def _resolve_decimal_mark(
        self, numbers: NumberCells, mark: str, column_format: ColumnFormat
    ) -> str:
        """Return the decimal mark for the ambiguous cells that have `mark`."""
        known_mark = get_known_decimal_mark(mark, column_format, self.delimiter)
        if mark == known_mark == "." and self.delimiter == "," and numbers.evidence != {","}:
            return known_mark
        default = "." if mark == "." and self.delimiter != ";" else ""
        return self._resolve(ColumnType.NUMBER, numbers.ambiguous[mark], known_mark, default)

    def _resolve_date_order(self, known_order: str) -> str:
        ambiguous = self.column.dates.ambiguous
        if self.context.options.dates or ambiguous is None or known_order == YEAR_FIRST:
            return self.context.options.dates or known_order
        return self._resolve(ColumnType.DATE, ambiguous, known_order)

    def _resolve(
        self, column_type: ColumnType, ambiguous: pl.Series, known: str, default: str = ""
    ) -> str:
        """Return the convention for the cells in the mask `ambiguous`, and record its use."""
        cell = self.describe_cell(ambiguous.arg_true()[0])
        convention = known or choose_convention(
            self._collect_evidence(column_type),
            partial(self.get_table_evidence, column_type),
            default,
        )
        if not convention:
            raise create_ambiguity_error(cell, column_type)
        self.context.assumptions.setdefault(((self.index, column_type), convention), cell)
        return convention

    def _collect_evidence(self, column_type: ColumnType) -> set[str]:
        evidence = self.context.evidence[self.index, column_type]
        evidence |= self.column.get_evidence(column_type)
        return evidence

    def _check_evidence(self, column_type: ColumnType) -> None:
        self._collect_evidence(column_type)
        self.context.check_assumptions((self.index, column_type))

    def _get_duration_cells(self, numbers: NumberCells) -> pl.Series:
        assert numbers.units is not None
        return set_null(numbers.text, numbers.units.ne_missing(DURATION_UNIT))

    def _apply_minutes_seconds(self, numbers: NumberCells, values: pl.Series) -> pl.Series:
        parse = partial(durations.parse_durations, duration_format=MINUTES_SECONDS)
        return map_distinct(self._get_duration_cells(numbers), parse).fill_null(values)

    def _apply_duration_format(
        self, numbers: NumberCells, values: pl.Series, column_format: ColumnFormat
    ) -> pl.Series:
        stored, option = column_format.duration_format, self.context.options.durations
        if numbers.units is None or not stored:
            return values
        if (stored, option) == (TWO_FIELDS, MINUTES_SECONDS):
            raise InputError(
                f'column "{self.name}" was read as h:mm in training: '
                f"train with {format_option('durations', MINUTES_SECONDS)}"
            )
        duration_format = option or stored
        conflicts = durations.find_format_conflicts(
            self._get_duration_cells(numbers), duration_format
        )
        if len(conflicts):
            raise InputError(
                f"{self.describe_cell(conflicts[0])} has another number of fields than the rest of "
                f"the column, so its scale is ambiguous: specify {format_choices('durations')}"
            )
        if duration_format == MINUTES_SECONDS:
            return self._apply_minutes_seconds(numbers, values)
        return values

    def _check_units(self, values: pl.Series, column_format: ColumnFormat) -> pl.Series:
        """Raise for a cell on another scale, or set it to null if training had the same outlier."""
        units = self.column.units
        mismatches = find_unit_mismatches(values, units, column_format)
        if mismatches is None:
            return values
        indices = mismatches.arg_true()
        cell_units = [None] * len(indices) if units is None else units.gather(indices).to_list()
        for index, unit in zip(indices, cell_units, strict=True):
            if (unit or "") not in column_format.outlier_units:
                problem = describe_unit_mismatch(unit or "", column_format.unit)
                raise InputError(f"{self.describe_cell(index)} {problem}")
        self._note_missing(indices, "does not have the column's unit")
        return set_null(values, mismatches)

    def _get_typed_dates(self) -> pl.Series:
        column = self.column
        values = column.cells.dt.epoch("us").cast(pl.Datetime("us"))
        return set_null(values, column.text.is_null()) if column.missing_values else values

    def _fill_serial_dates(self, values: pl.Series) -> pl.Series:
        if values.null_count() == self.column.text.null_count():
            return values
        numbers = set_null(self.column.number_values, self.column.text.is_null())
        if self.column.units is not None:
            numbers = set_null(numbers, self.column.units.is_not_null())
        return values.fill_null(dates.convert_numbers_to_dates(numbers))

    def _parse_dates(self, column_format: ColumnFormat) -> pl.Series:
        if self.column.dtype in (pl.Date, pl.Datetime):
            return self._get_typed_dates()
        date_order = self._resolve_date_order(column_format.date_order)
        self._check_evidence(ColumnType.DATE)
        max_year = column_format.max_year or dates.get_current_year()
        values = self._fill_serial_dates(self.column.dates.resolve_values(date_order, max_year))
        self._check_unparsable(values, ColumnType.DATE, column_format.has_unparsable_cells)
        return values

    def _parse_text(self, column_format: ColumnFormat) -> pl.Series:
        def clean(text: pl.Series) -> pl.Series:
            # An integer is the same category whether or not a program appended ".0".
            return _clean_text(text, column_format, "NFKC").str.replace(r"^(-?\d+)\.00?$", "$1")

        column = self.column
        if not strings.needs_cleaning(column.distinct):
            return column.text
        return map_distinct(column.text, clean)

    def _split_vectors(self) -> pl.Series:
        column = self.column
        is_typed = vectors.is_vector_dtype(column.dtype)
        return column.cells if is_typed else vectors.split_vectors(column.text)

    def _parse_vectors(self, column_format: ColumnFormat) -> pl.Series:
        lists = self._split_vectors()
        self._check_unparsable(lists, ColumnType.VECTOR, column_format.has_unparsable_cells)
        lists = vectors.to_float_lists(lists)
        dimension, invalid = vectors.find_invalid_vectors(lists)
        if len(invalid):
            raise InputError(
                f"{self.describe_cell(invalid[0])} is not a list of {dimension} finite numbers, "
                "as the other cells are"
            )
        return lists.list.to_array(dimension)

    def _check_unparsable(
        self, values: pl.Series, column_type: ColumnType, is_allowed: bool
    ) -> None:
        """Raise for a cell that has no value, or with `is_allowed` note that it is missing."""
        indices = self.column.find_unparsable(values)
        if not len(indices):
            return
        problem = f"is not {_TYPE_NAMES[column_type]}"
        if not is_allowed:
            raise InputError(
                f"{self.describe_cell(indices[0])} {problem}. "
                "Correct it, or declare it a missing value with the option "
                f"{format_option('missing')}"
            )
        self._note_missing(indices, problem)

    def _note_missing(self, indices: pl.Series, problem: str) -> None:
        # Later batches of the column would only repeat the note.
        if any(f'column "{self.name}": ' in note and problem in note for note in self.notes):
            return
        others = f", as are at least {len(indices) - 1:,} more" if len(indices) > 1 else ""
        self.notes.append(
            f"{self.describe_cell(indices[0])} {problem}, so it is a missing value{others}."
        )


def _clean_text(
    text: pl.Series, column_format: ColumnFormat, form: strings.NormalForm
) -> pl.Series:
    """Trim and normalize strings, and set the missing-value markers of text to null."""
    text = strings.trim_strings(text, form)
    is_missing = text.is_in(strings.TEXT_MISSING_MARKERS)
    return set_null(
        text, is_missing & (text != "NA") if column_format.is_na_a_value else is_missing
    )
