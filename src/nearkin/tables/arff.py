"""Weka's ARFF format, dense or sparse, parsed by liac-arff."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import polars as pl
lazy import arff

from nearkin.errors import InputError
from nearkin.tables import limits
from nearkin.tables.header import deduplicate_names
from nearkin.tables.text_file import TextFile

_START = re.compile(r"(?i)\s*+(?:%.*\n\s*+)*+@relation\s")
_ATTRIBUTE = re.compile(r"""(?i)@attribute\s+('(?:[^'\\]|\\.)*'|"[^"]*"|[^\s{]+)\s*(.+)""")
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|%.*|[^\s,]+""")
# Java's SimpleDateFormat fields, and their strptime equivalents.
_DATE_FIELDS = {"yyyy": "%Y", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S", "'": ""}


def is_arff(sample: str) -> bool:
    """Test whether a text starts like an ARFF file."""
    return _START.match(sample) is not None


def read_arff(file: TextFile) -> pl.DataFrame:
    """Read numeric attributes as Float64, nominal ones as Categorical and dates as Datetime."""
    with file.open() as stream:
        lines = [line.strip() for line in stream]
    names: list[str] = []
    types: list[str] = []
    lines = list(_normalize_declarations(lines, names, types))
    limits.check_dense_shape(file.name, len(lines) - len(names), len(names))
    try:
        rows = arff.load(lines)["data"]
    except (arff.ArffException, ValueError, IndexError) as error:
        raise InputError(f"{file.name} is not valid ARFF: {_describe_error(error)}") from None
    if not rows:
        raise InputError(f"{file.name} has a header but no rows")
    columns = map(_build_column, zip(*rows, strict=True), types, strict=True)
    return pl.DataFrame(dict(zip(deduplicate_names(names), columns, strict=True)))


def _normalize_declarations(lines: list[str], names: list[str], types: list[str]) -> Iterator[str]:
    """Yield `lines` in the subset that liac-arff accepts, collecting `names` and `types`.

    liac-arff rejects dates and some spellings of names, and truncates ``integer`` values.
    """
    for index, line in enumerate(lines):
        if line.lower().startswith("@data"):
            yield from map(_normalize_row, lines[index:])
            return
        if line.lower().startswith("@relation"):
            line = "@relation table"
        elif match := _ATTRIBUTE.fullmatch(line):
            name, declared_type = match.groups()
            names.append(re.sub(r"\\(.)", r"\1", name[1:-1]) if name[0] in "'\"" else name)
            types.append(declared_type)
            if _is_numeric(declared_type):
                declared_type = "numeric"
            elif declared_type.lower().startswith(("date", "string")):
                declared_type = "string"
            elif "}" in declared_type:
                declared_type = declared_type[: declared_type.rindex("}") + 1]
            line = f"@attribute a{index} {declared_type}"
        yield line


def _normalize_row(line: str) -> str:
    """Delimit a dense row by single commas. Weka also accepts whitespace and a trailing comment."""
    if line.startswith("{") or not re.search(r"\s|,$", line):
        return line
    return ",".join(token for token in _TOKEN.findall(line) if not token.startswith("%"))


def _is_numeric(declared_type: str) -> bool:
    return declared_type.lower().startswith(("numeric", "real", "integer"))


def _build_column(values: Sequence[str | float | None], declared_type: str) -> pl.Series:
    if _is_numeric(declared_type):
        return pl.Series(values, dtype=pl.Float64, strict=False)
    text = pl.Series(values, dtype=pl.String, strict=False)
    if declared_type.lower().startswith("date"):
        pattern = declared_type[4:].strip().strip('"') or "yyyy-MM-dd'T'HH:mm:ss"
        pattern = re.sub("|".join(_DATE_FIELDS), lambda field: _DATE_FIELDS[field[0]], pattern)
        with suppress(pl.exceptions.PolarsError):  # Type inference handles any other pattern.
            return text.str.to_datetime(pattern, time_unit="us")
    return text.cast(pl.Categorical) if declared_type.startswith("{") else text


def _describe_error(error: Exception) -> str:
    # liac-arff formats its message, the offending value included, with the % operator.
    message = str(getattr(error, "message", None) or error)
    return message.replace("%d", str(getattr(error, "line", ""))).replace("%%", "%")[:300]
