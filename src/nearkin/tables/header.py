"""Header detection.

New rows have a header if a row holds the training columns' names. Otherwise the header is the row
that does not resemble the rows below it: it has text above numbers, or its cells do not recur in
categorical columns.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

from nearkin.tables.strings import MISSING_PATTERN, looks_like_value

type Row = Sequence[str | None]
type Cells = dict[int, str]  # The non-empty cells of a row, by column index.
type CellType = Literal["missing", "number", "temporal", "text"]

HEAD_ROW_COUNT = 200
MAX_PROFILED_COLUMNS = 100
_MAX_CANDIDATE_ROWS = 25
_MAX_DETAIL_CELLS = 5  # With more cells, the rows below a header are a table, not export details.
_TEMPORAL = re.compile(r"\d[-/:]\d|\d\.\d\d?\.\d")
_GENERATED_NAME = re.compile(r"(?i)([a-z]|var|col|column|field) ?_?\d+")
_UNIT = re.compile(
    r"(?i)[(\[].+[)\]]|\D{0,8}[%°µ²³/^$€£¥₽].{0,8}|[kcdmnu]?(?:[mgslwvajn]|pa|hz|wh|mol)[23]?"
    r"|h|k|c|f|t|hpa|m?bar|psi|db|kcal|rpm|bpm|mph|pp[mb]|mmhg|pct|percent|ratio|count|usd|eur|gbp"
    r"|rub|(?:unit|year|yr|month|week|day|hour|hr|min|sec|deg|degree|lb|mile|second|minute"
    r"|dollar|euro|(?:kilo|centi|milli)?(?:gram|met(?:er|re)|lit(?:er|re)))s?|celsius|fahrenheit"
    r"|in|ft|oz|y+-m+-d+|h+:mm(?::ss)?|años|кг|см|мм|км|шт\.?|руб\.?|лет"  # noqa: RUF001
)


class Head(NamedTuple):
    """The start of a file, from which the header is detected.

    Attributes
    ----------
    rows : the first `HEAD_ROW_COUNT` rows. In a text file they are not padded to one width.
    comments : the leading ``#`` lines, which are blank in `rows`.
    delimiter : the delimiter of a text file.
    is_quoted : whether the first cell is in quotes.
    """

    rows: Sequence[Row]
    comments: Sequence[str] = ()
    delimiter: str = ""
    is_quoted: bool = False


@dataclass(frozen=True)
class Header:
    """The column names and the position of the data.

    Attributes
    ----------
    names : the column names; empty if the file has no header.
    data_start : the index of the first row that may be data.
    numeric_columns : the indices of the columns that hold numbers, dates or times.
    title_count : the number of non-empty rows above the table.
    has_units : whether the row before `data_start` holds units.
    note : a message for the user, if the header could also be data or the reverse.
    """

    names: list[str]
    data_start: int
    numeric_columns: Collection[int] = ()
    title_count: int = 0
    has_units: bool = False
    note: str = ""


def detect_header(head: Head, training_columns: Sequence[str] = ()) -> Header:
    """Find the column names, and the first row of data."""
    rows = {index: cells for index, row in enumerate(head.rows) if (cells := get_cells(row))}
    if not rows:
        return Header([], len(head.rows))
    profile = _Profile(list(rows.values()))
    table_rows = [index for index, row in rows.items() if profile.spans_table(row)]
    commented_names = _find_commented_names(head, len(head.rows[table_rows[0]]))
    is_numbered = list(training_columns) == number_columns(len(training_columns))
    index = None if is_numbered else _match_training_columns(rows, training_columns)
    note = ""
    if index is None:
        needs_evidence = bool(commented_names or (is_numbered and training_columns))
        index = _choose_header_row(rows, table_rows, profile, needs_evidence)
        note = _describe_numeric_row(rows[index or table_rows[0]], is_header=index is not None)
    if index is None:
        # A data row with many missing values is as narrow as a title, but holds a number or a
        # category.
        start = next(
            i
            for i, row in rows.items()
            if i == table_rows[0]
            or profile.count_types(row)[0]
            or profile.count_recurrences(row)[0]
        )
        if not (head.is_quoted and profile.width == 2 and start == min(rows) + 1):
            names = commented_names
            title_count = sum(i < start for i in rows) + len(head.comments) - bool(names)
            if training_columns and start == min(rows):
                start = 0  # Leading lines of only delimiters are new rows too.
            return Header(names, start, profile.types, title_count, note=note)
        index = start - 1  # R's write.table, for one column and its row names.
    has_units = _is_units_row(rows.get(index + 1, {}), profile)
    data_start = index + 1 + has_units
    names = _align_names([_normalize_name(cell) for cell in head.rows[index]], head, data_start)
    if len(row_above := rows.get(index - 1, {})) > 1:
        # A cell that is merged across two header rows has its text in the upper one.
        names = [name or row_above.get(column, "") for column, name in enumerate(names)]
    # numpy.savetxt(comments="#"), unless "#" means "number of" in other names too.
    is_comment = re.fullmatch(r"#\w[^#]*", " ".join(names)) and len(profile.types) == profile.width
    if is_comment and names[0] not in training_columns:
        names[0] = names[0][1:]
    title_count = sum(i < index for i in rows) + len(head.comments)
    return Header(names, data_start, profile.types, title_count, has_units, note)


def deduplicate_names(names: Iterable[object]) -> list[str]:
    """Number the repeats of a name, and name an unnamed column by its position."""
    counts: dict[str, int] = {}
    for position, cell in enumerate(names, 1):
        name = base_name = str(cell) or f"column {position}"
        while name in counts:
            counts[base_name] += 1
            name = f"{base_name}_{counts[base_name]}"
        counts[name] = 1
    return list(counts)


def number_columns(column_count: int) -> list[str]:
    """Return the column names of a table that has no header."""
    return [str(position) for position in range(1, column_count + 1)]


def get_cells(row: Row) -> Cells:
    """Return the non-empty cells among the first `MAX_PROFILED_COLUMNS`, stripped."""
    cells = enumerate(row[:MAX_PROFILED_COLUMNS])
    return {column: text for column, cell in cells if cell and (text := cell.strip())}


def classify_cell(cell: str) -> CellType:
    """Classify one cell by its appearance."""
    if cell.replace(".", "", 1).isdecimal():
        return "number"
    if looks_like_value(cell):
        return "temporal" if _TEMPORAL.search(cell) else "number"
    if cell.lstrip("+-").lower() == "inf":
        return "number"
    return "missing" if MISSING_PATTERN.match(cell) else "text"


class _Profile:
    """What the data rows look like.

    Attributes
    ----------
    rows : a sample of rows that lie below any titles.
    width : the median number of non-empty cells.
    types : the type of each column that holds numbers, dates or times.
    """

    def __init__(self, rows: list[Cells]) -> None:
        widths = [len(row) for row in rows]
        full_width = min(sorted(widths)[-2:])
        rows = rows[next(index for index, width in enumerate(widths) if 2 * width > full_width) :]
        self._table_rows = rows
        self.rows = rows[min(len(rows) // 2, 3) :]
        body = rows[len(rows) // 2 :]
        self.width = sorted(map(len, body))[(len(body) - 1) // 2]
        self._columns = sorted(set().union(*body))
        counts = {
            column: Counter(classify_cell(row[column]) for row in body[:30] if column in row)
            for column in self._columns
        }
        self.types: dict[int, CellType] = {
            column: "temporal" if count["temporal"] else "number"
            for column, count in counts.items()
            if 2 * (count["number"] + count["temporal"]) > count["text"]
        }

    def spans_table(self, row: Cells) -> bool:
        """Test whether `row` is wider than a title. pandas leaves its index columns unnamed."""
        return 2 * len(row) > self.width or list(row) == self._columns[-len(row) :]

    def count_types(self, row: Cells) -> tuple[int, int]:
        """Count the cells in numeric columns that do, and that do not, have the column's type."""
        match_count = mismatch_count = 0
        for column in row.keys() & self.types.keys():
            if (cell_type := classify_cell(row[column])) in ("number", self.types[column]):
                match_count += 1
            elif cell_type != "missing":
                mismatch_count += 1
        return match_count, mismatch_count

    def count_recurrences(self, row: Cells) -> tuple[int, int]:
        """Count the cells in text columns that recur, and the unique ones among categories."""
        others = [shapes for other, shapes in self._shapes if other != row]
        # Concatenated files repeat their header, so only many equal rows count as recurrences.
        if len(self._shapes) - len(others) > max(len(self._shapes) // 5, 2):
            others = [shapes for _, shapes in self._shapes]
        recurring_count = unique_count = 0
        for column in row.keys() - self.types.keys():
            shapes = [other[column] for other in others if column in other]
            if _mask_digits(row[column]) in shapes:
                recurring_count += 1
            elif shapes and 2 * len(set(shapes)) <= len(shapes):
                unique_count += 1
        return recurring_count, unique_count

    @cached_property
    def _shapes(self) -> list[tuple[Cells, Cells]]:
        return [
            (row, {column: _mask_digits(row[column]) for column in row.keys() - self.types.keys()})
            for row in self._table_rows
        ]


def _mask_digits(cell: str) -> str:
    """Make "80 kg" equal to "75 kg", and "id7" to "id12"."""
    return re.sub(r"\d[\d.,]*", "0", cell[:40])


def _normalize_name(cell: str | None) -> str:
    return " ".join(unicodedata.normalize("NFC", cell or "").split())


def _match_training_columns(rows: dict[int, Cells], training_columns: Sequence[str]) -> int | None:
    """Return the index of the row that holds the most names of training columns, if any does."""
    names = {name.casefold() for name in training_columns}
    best_index, best_count = None, 0
    for index, row in rows.items():
        matches = {name for cell in row.values() if (name := cell.casefold()) in names}
        # Names such as 0, 1, 2 also occur as data, so they count only as a complete row.
        is_complete = len(matches) == len(row) >= min(len(names) - 1, MAX_PROFILED_COLUMNS)
        has_names = 2 * len(matches) > len(row) and not all(map(looks_like_value, matches))
        if (is_complete or has_names) and len(matches) > best_count:
            best_index, best_count = index, len(matches)
            if len(matches) == len(row) > 1:
                break
    return best_index


def _choose_header_row(
    rows: dict[int, Cells], table_rows: list[int], profile: _Profile, needs_evidence: bool
) -> int | None:
    """Return the index of the header among `table_rows`, or None if they are all data.

    Without evidence either way the first row is the header, unless `needs_evidence` is true.
    """
    is_first_header = _is_header(rows[table_rows[0]], profile)
    if is_first_header is None:
        is_first_header = not needs_evidence
    candidates = table_rows[:1] if is_first_header else []
    has_data_above = not is_first_header and len(rows[table_rows[0]]) >= profile.width
    data_cell_count = 0
    for index in table_rows[1:_MAX_CANDIDATE_ROWS]:
        row = rows[index]
        # Export details such as "Rows,150" resemble data, but a blank line ends them.
        starts_section = index - 1 not in rows and index + 1 in rows
        may_be_header = not has_data_above or (starts_section and profile.types)
        if may_be_header and _has_only_names(row, profile):
            if any(row == rows[other] for other in candidates):
                break  # Concatenated files repeat their header.
            candidates = [index] if starts_section else [*candidates, index]
            has_data_above, data_cell_count = False, 0
        elif len(row) >= profile.width:
            has_data_above = True
            data_cell_count += len(row) * bool(candidates and profile.count_types(row)[0])
            if data_cell_count > _MAX_DETAIL_CELLS:
                break
    return max(candidates, key=lambda index: _rank_names(rows[index]), default=None)


def _is_header(row: Cells, profile: _Profile) -> bool | None:
    """Decide whether the table's first row is a header; None if there is no evidence."""
    match_count, mismatch_count = profile.count_types(row)
    if match_count != mismatch_count:
        return mismatch_count > match_count or _has_numeric_names(row, profile)
    recurring_count, unique_count = profile.count_recurrences(row)
    if recurring_count or unique_count:
        return recurring_count < unique_count
    return None if any(classify_cell(cell) != "missing" for cell in row.values()) else False


def _has_only_names(row: Cells, profile: _Profile) -> bool:
    """Test a row below the first, which is a header only if no cell of it resembles data."""
    match_count, mismatch_count = profile.count_types(row)
    if match_count:
        return len(row) > match_count and _has_numeric_names(row, profile)
    if _is_units_row(row, profile) or any(re.match(r"\d[\d.,]* \w", c) for c in row.values()):
        return False
    recurring_count, unique_count = profile.count_recurrences(row)
    return not recurring_count and bool(mismatch_count if profile.types else unique_count)


def _has_numeric_names(row: Cells, profile: _Profile) -> bool:
    """Test whether the numbers in `row` name the columns: years, wavelengths, or 0, 1, 2.

    Such names are sorted, but so is many a data row. They must also be unlike the rows below.
    """
    numbers = _parse_floats(row)
    values, steps = list(numbers.values()), _get_steps(numbers)
    if not steps or min(steps) <= 0 <= max(steps):
        return False
    others = [_parse_floats(other) for other in profile.rows if other != row]
    columns = [[other[column] for other in others if column in other] for column in numbers]
    data = [value for column in columns for value in column]
    recurring_count, unique_count = profile.count_recurrences(row)
    if not data or recurring_count:
        return False
    if all(map(_is_year, values)) and 10 * sum(map(_is_year, data)) < len(data):
        return True
    is_sequence = len(steps) == 1 and (len(values) > 2 or values == [0, 1])
    if is_sequence and any(_get_steps(other) != steps for other in others):
        # A unique text after the numbers may be a rare class; before them, it names the row labels.
        has_name = unique_count and (min(row) not in numbers or values[0] == 0)
        has_other_type = all(map(float.is_integer, values)) and (
            2 * sum(map(float.is_integer, data)) < len(data)
        )
        if has_name or has_other_type or len(values) > 5:
            return True
    outlier_count = sum(
        len(column) > 7 and abs(value - sum(column) / len(column)) > 2 * (max(column) - min(column))
        for value, column in zip(values, columns, strict=True)
    )
    return 2 * outlier_count > len(values) > 2


def _describe_numeric_row(row: Cells, is_header: bool) -> str:
    """Return a note if the header has only numbers, or if the first data row is 0, 1, 2."""
    cells = list(row.values())
    if is_header and len(_parse_floats(row)) == len(row):
        return "has only numbers in its header. If that row is data, add a header above it."
    if not is_header and len(cells) > 1 and cells == list(map(str, range(len(cells)))):
        return "starts with the row 0, 1, ..., read as data. If it is a header, use text as names."
    return ""


def _parse_floats(row: Cells) -> dict[int, float]:
    pattern = r"-?\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?"
    return {i: float(c.replace(",", ".")) for i, c in row.items() if re.fullmatch(pattern, c)}


def _is_year(value: float) -> bool:
    return value.is_integer() and 1900 <= value <= 2100


def _get_steps(numbers: dict[int, float]) -> set[float]:
    return {round(after - before, 9) for before, after in pairwise(numbers.values())}


def _rank_names(row: Cells) -> tuple[int, bool]:
    """Rank real names above group names, which repeat, and above codes such as X1, X2."""
    generated_count = sum(bool(_GENERATED_NAME.fullmatch(cell)) for cell in row.values())
    return len(set(row.values())), 2 * generated_count < len(row)


def _is_units_row(row: Cells, profile: _Profile) -> bool:
    """Test whether `row` is dashes, or has units above the numbers and no cell that is data."""
    if row and all(re.fullmatch(r":?[-=]{3}[-=+:]*", cell) for cell in row.values()):
        return True
    if 1 < len(row) < profile.width and row == dict.fromkeys(profile.types, "-"):
        return True  # "-" is the unit of a dimensionless number, and the text columns have none.
    match_count, mismatch_count = profile.count_types(row)
    if match_count or not mismatch_count or profile.count_recurrences(row)[0]:
        return False
    texts = {column: cell for column, cell in row.items() if classify_cell(cell) != "missing"}
    unit_count = sum(bool(_UNIT.fullmatch(texts[c])) for c in texts.keys() & profile.types.keys())
    # A text in a text column suggests a data row, so it takes more units to outweigh it.
    if texts.keys() - profile.types.keys():
        return unit_count == mismatch_count > 1
    return 2 * unit_count >= mismatch_count


def _find_commented_names(head: Head, width: int) -> list[str]:
    """Return the names in the last comment that has `width` of them, as numpy.savetxt writes."""
    candidates = []
    for comment in reversed(head.comments):
        # The comment is free text, so its delimiter need not be that of the data.
        for delimiter in (head.delimiter.strip(" ") or ",", ",", None):
            candidates.append([_normalize_name(n).strip('"') for n in comment[1:].split(delimiter)])
    candidates = [names for names in candidates if len(names) == width]
    # A second line of the header often holds units.
    return min(candidates, key=lambda n: all(map(_UNIT.fullmatch, n)), default=[])


def _align_names(names: list[str], head: Head, data_start: int) -> list[str]:
    """Correct a header that has one cell more, or one fewer, than every data row."""
    body = [row for row in head.rows[data_start:] if any(row)]
    widths = set(map(len, body))
    if widths == {len(names) - 1} and re.fullmatch(r"[^\w\s]+", names[0]):
        return names[1:]  # A comment marker, such as "%".
    if widths != {len(names) + 1} or not any(row[-1] for row in body):
        return names
    # R writes unique row names under no name. Unquoted commas in every row would look the same.
    row_names = [row[0] for row in body]
    is_plausible = head.is_quoted or head.delimiter != "," or row_names[:3] == ["1", "2", "3"]
    return ["", *names] if is_plausible and len(set(row_names)) == len(body) else names
