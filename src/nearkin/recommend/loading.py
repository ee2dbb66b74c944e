"""Detection and parsing of the user, item, rating and time columns of a table."""

import re
from collections.abc import Sequence

import polars as pl

from nearkin.errors import InputError, format_option
from nearkin.preprocessing.column_names import is_time_name
from nearkin.tables import ColumnType, Table

_USER_WORDS = (
    "user|customer|client|member|person|visitor|reader|viewer|listener|reviewer|buyer|player|u"
    "|usuario|cliente|socio|пользовател[ья]|покупател[ья]|клиента?"
)
_ITEM_WORDS = (
    "item|product|movie|film|book|isbn|asin|sku|stock|article|song|track|game|anime|recipe|i"
    "|producto|art[ií]culo|pel[ií]cula|libro|canci[oó]n|товара?|фильма?|книг[аи]|артикул"
)
_ID_TEMPLATE = "({0})(id|no|number|code|key)|(id|c[oó]digo|код|номер)(del?)?({0})"
# For each role, in order of priority: patterns for a lowercase name without separators.
_NAME_PATTERNS = {
    "user": [_ID_TEMPLATE.format(_USER_WORDS), f"({_USER_WORDS})s?", f"({_USER_WORDS})name"],
    "item": [
        _ID_TEMPLATE.format(_ITEM_WORDS),
        f"({_ITEM_WORDS})s?",
        f"({_ITEM_WORDS})?title|({_ITEM_WORDS})name",
    ],
    "rating": [
        "ratings?|(valora|puntua|califica)ci[oó]n|оценка",
        "stars?|score|liked?|overall|estrellas|nota|рейтинг",
        "(?!av|mean).*(rating|stars|score)",
    ],
    "time": [
        "timestamps?|ts|(unix|date)time|(rat|review|purchas|order|watch|view|play)ed(at|on)",
        "(unix)?(rating|review|event|order|invoice|purchase|transaction)(date|time|timestamp)",
        "date|fecha|дата",
    ],
    "title": [".*title|t[ií]tulo|название", f"({_ITEM_WORDS})name", "name|nombre", "description"],
}
# If more IDs than this have a lowercase letter before a capital, they are case-sensitive codes.
MAX_MIXED_CASE_FRACTION = 0.1
MAX_UNNAMED_RATING = 100  # A larger value is more likely a timestamp or a price.
MAX_MISSING_ID_FRACTION = 0.25
UNIX_TIME_RANGE = 5e8, 4e12  # From 1985 in seconds to 2096 in milliseconds.


def find_column_by_name(table: Table, role: str, candidates: Sequence[str]) -> str | None:
    """Return the candidate whose name best matches `role`, or None. Two equal matches raise."""
    for pattern in _NAME_PATTERNS[role]:
        matches = [name for name in candidates if _matches_pattern(name, pattern)]
        if len(matches) > 1:
            raise InputError(
                f'{table.name} has both "{matches[0]}" and "{matches[1]}": '
                f"set {format_option(f'{role}_column')} to the one that holds the {role}s"
            )
        if matches:
            return matches[0]
    return None


def matches_role(name: str, role: str) -> bool:
    """Return whether `name` is a usual name for the column of `role`."""
    return any(_matches_pattern(name, pattern) for pattern in _NAME_PATTERNS[role])


def select_columns(table: Table, specified: dict[str, str | None]) -> dict[str, str]:
    """Return the column for each role in `specified`: "user", "item" and, if found, "rating".

    A role that is specified as None is matched by the columns' names, and else by their order.
    """
    columns = {
        role: table.resolve_name(name) for role, name in specified.items() if name is not None
    }
    if len(set(columns.values())) < len(columns):
        options = ", ".join(format_option(f"{role}_column") for role in columns)
        raise InputError(f"{options} must name different columns")
    for role in specified:
        unused = [name for name in table.columns if name not in columns.values()]
        if role not in columns and (name := find_column_by_name(table, role, unused)):
            columns[role] = name
    if not (table.has_header and "user" in columns and "item" in columns):
        columns |= _select_columns_by_order(table, columns)
    return {role: columns[role] for role in specified if role in columns}


def select_time_column(table: Table, columns: dict[str, str], specified: str | None) -> str | None:
    """Return the column with each row's time, if there is one besides `columns`."""
    unused = [name for name in table.columns if name not in columns.values()]
    if specified is not None:
        if (name := table.resolve_name(specified)) not in unused:
            raise InputError(f'{format_option("time_column")} cannot be "{name}", which is in use')
        return name
    if named_column := find_column_by_name(table, "time", unused):
        return named_column
    matches = [name for name in unused if _has_event_times(table, name, columns)]
    if len(matches) > 1:
        raise InputError(
            f'{table.name} has times in both "{matches[0]}" and "{matches[1]}": '
            f"set {format_option('time_column')} to the time of each rating or event"
        )
    return matches[0] if matches else None


def read_ratings(table: Table, name: str) -> pl.Series:
    """Return a column of numbers or booleans as Float64."""
    is_boolean = table.infer_type(name) == ColumnType.BOOLEAN
    column_type = ColumnType.BOOLEAN if is_boolean else ColumnType.NUMBER
    return table.parse_column(name, column_type).cast(pl.Float64)


def read_interactions(table: Table, columns: dict[str, str]) -> pl.DataFrame:
    """Return the complete rows, with a column for each role, and add a summary to `table.notes`."""
    rows = pl.DataFrame({role: _read_ids(table, columns[role]) for role in ("user", "item")})
    if name := columns.get("rating"):
        rows = rows.with_columns(rating=read_ratings(table, name))
    if "time" in columns:
        rows = rows.with_columns(time=_read_times(table, columns["time"]))
    complete = rows.drop_nulls()
    summary = ", ".join(f'{role}s in "{column}"' for role, column in columns.items())
    if complete.is_empty():
        raise InputError(f"{table.name} has no complete row of {summary}")
    table.notes.append(f"Read {len(complete):,} {'ratings' if name else 'events'}: {summary}.")
    if dropped_count := len(rows) - len(complete):
        table.notes.append(
            f"Left out {dropped_count:,} of {len(rows):,} rows with a missing value in those "
            "columns."
        )
    return complete


def _matches_pattern(name: str, pattern: str) -> bool:
    return re.fullmatch(pattern, re.sub(r"[\W_]", "", name.lower())) is not None


def _select_columns_by_order(table: Table, assigned: dict[str, str]) -> dict[str, str]:
    """Return columns for the roles that `assigned` lacks, in the order user, item, rating."""
    roles = [role for role in ("user", "item") if role not in assigned]
    candidates = [
        name
        for name in table.columns
        if name not in assigned.values() and _is_candidate_column(table, name)
    ]
    id_columns, remaining = candidates[: len(roles)], candidates[len(roles) :]
    columns = dict(zip(roles, id_columns, strict=False))
    if remaining and "rating" not in assigned and _has_rating_values(table, remaining[0]):
        columns["rating"] = remaining.pop(0)
    # A wide table, with a column for each item, has extra columns or many missing values.
    is_ambiguous = remaining or any(_has_many_missing_values(table, name) for name in id_columns)
    if len(id_columns) < len(roles) or (table.has_header and is_ambiguous):
        raise InputError(
            f"cannot tell which column of {table.name} holds the {roles[0]}s: set "
            f"{format_option(f'{roles[0]}_column')}. "
            "The table must have one row for each rating or event."
        )
    return columns


def _is_candidate_column(table: Table, name: str) -> bool:
    """Return whether a column has repeated values that are not dates, unlike a row number."""
    return table.cells[name].n_unique() < len(table) and table.infer_type(name) != ColumnType.DATE


def _has_many_missing_values(table: Table, name: str) -> bool:
    missing_count = table.parse_column(name, ColumnType.TEXT).null_count()
    return missing_count > MAX_MISSING_ID_FRACTION * len(table)


def _has_rating_values(table: Table, name: str) -> bool:
    """Return whether a column has booleans, or numbers within ±MAX_UNNAMED_RATING."""
    if table.infer_type(name) != ColumnType.NUMBER:
        return table.infer_type(name) == ColumnType.BOOLEAN
    return bool((table.parse_column(name).abs() <= MAX_UNNAMED_RATING).all())


def _has_event_times(table: Table, name: str, columns: dict[str, str]) -> bool:
    """Return whether a column has dates or Unix times that are no attribute of a user or an item.

    A number counts only if the column's name does not say that it is something else.
    """
    column_type = table.infer_type(name)
    if column_type == ColumnType.NUMBER and (
        not table.has_header or is_time_name(name) or re.search("time|date", name, re.IGNORECASE)
    ):
        if not table.parse_column(name).is_between(*UNIX_TIME_RANGE).all():
            return False
    elif column_type != ColumnType.DATE:
        return False
    return all(
        table.cells.select(pl.nth(table.columns.index(each)) for each in (owner, name)).n_unique()
        > table.cells[owner].n_unique()
        for owner in (columns["user"], columns["item"])
    )


def _read_times(table: Table, name: str) -> pl.Series:
    is_number = table.infer_type(name) == ColumnType.NUMBER
    return table.parse_column(name, ColumnType.NUMBER if is_number else ColumnType.DATE)


def _read_ids(table: Table, name: str) -> pl.Series:
    """Return a column of IDs: integers if that loses nothing (007 does), and otherwise text.

    Integers sort numerically, so ties are broken as for the same IDs passed from Python.
    """
    texts = table.parse_column(name, ColumnType.TEXT)
    integers = texts.cast(pl.Int64, strict=False)
    return integers if integers.cast(pl.String).equals(texts) else _merge_spellings(table, texts)


def _merge_spellings(table: Table, ids: pl.Series) -> pl.Series:
    """Give "Ada", "ADA" and "ada." their most frequent spelling, unless IDs are codes like x7Kq."""
    counts = ids.drop_nulls().alias("spelling").value_counts().sort("count", "spelling")
    mixed_case_count = counts["spelling"].str.contains("[a-z][A-Z]").sum()
    if mixed_case_count > MAX_MIXED_CASE_FRACTION * len(counts):
        return ids
    spelling = pl.col("spelling")
    key = spelling.str.to_lowercase().str.strip_suffix(".")
    counts = counts.with_columns(canonical=spelling.last().over(key))
    variants = counts.filter(spelling != pl.col("canonical"))
    if len(variants):
        variant, _, canonical = variants.row(-1)
        table.notes.append(
            f'In "{ids.name}", took spellings such as "{variant}" for "{canonical}".'
        )
    return ids.replace(variants["spelling"], variants["canonical"])
