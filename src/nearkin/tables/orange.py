"""The header of Orange's data files, which declares each column's type and role.

It has three rows (names, types, roles) or one row of prefixed names such as ``cD#species``.
"""

import re
from dataclasses import dataclass
from itertools import zip_longest

import polars as pl

from nearkin.tables.header import Head, Header, classify_cell, deduplicate_names, get_cells

_CONTINUOUS_TYPES = {"c", "continuous", "numeric"}
_DISCRETE_TYPES = {"d", "discrete", "categorical"}
_TYPES = _CONTINUOUS_TYPES | _DISCRETE_TYPES | {"s", "string", "text", "t", "time"}
_ROLE = re.compile(r"c|class|m|meta|i|ignore|w|weight|\S+=.*")
_PREFIXED_NAME = re.compile(r"(?=[^#])([cmiw]?)([CDST]?)#(\S.*)")


@dataclass(frozen=True)
class OrangeHeader:
    """The declarations of an Orange file.

    Attributes
    ----------
    header : the column names and the start of the data.
    discrete_columns : the categorical columns.
    target : the first class column.
    metadata_columns : the columns that are not features: meta, ignored, weight and further class.
    """

    header: Header
    discrete_columns: tuple[str, ...]
    target: str | None
    metadata_columns: tuple[str, ...]

    def apply_types(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Replace Orange's missing-value markers with null, and type the discrete columns."""
        columns = []
        for column in cells:
            values = column.alias("").str.strip_chars().replace(["?", "~", ""], None)
            is_discrete = column.name in self.discrete_columns
            columns.append(values.cast(pl.Categorical) if is_discrete else values)
        return pl.DataFrame(dict(zip(cells.columns, columns, strict=True)))


def parse_orange_header(head: Head) -> OrangeHeader | None:
    """Return the declarations at the start of a file, or None if it has no Orange header."""
    rows = [[(cell or "").strip() for cell in row] for row in head.rows[:3]]
    if not rows:
        return None
    names = rows[0]
    matches = [_PREFIXED_NAME.fullmatch(name) for name in names]
    note = ""
    if len(rows) == 3 and any(names) and _are_declarations(rows[1], rows[2]):
        types, roles, data_start = rows[1], rows[2], 3
        if "class" not in roles and not {"continuous", "discrete"} & set(types):
            if not _match_body(types, roles, head):
                return None
            note = "has Orange's types and roles in the two rows below its header, not data."
    elif 2 * sum(map(bool, matches)) > len(names):
        names = [match[3] if match else name for match, name in zip(matches, names, strict=True)]
        types = [match[2].lower() if match else "" for match in matches]
        roles, data_start = [match[1] if match else "" for match in matches], 1
    else:
        return None
    discrete_columns, class_columns, metadata_columns = [], [], []
    for name, column_type, role in zip_longest(
        deduplicate_names(names), types, roles, fillvalue=""
    ):
        flags = {flag[0] for flag in role.split() if "=" not in flag and _ROLE.fullmatch(flag)}
        # In place of a type, a discrete column may list its values.
        if column_type in _DISCRETE_TYPES or " " in column_type:
            discrete_columns.append(name)
        if "c" in flags:
            class_columns.append(name)
        elif flags:
            metadata_columns.append(name)
    return OrangeHeader(
        Header(names, data_start, note=note),
        tuple(discrete_columns),
        class_columns[0] if class_columns else None,
        (*metadata_columns, *class_columns[1:]),
    )


def _are_declarations(types: list[str], roles: list[str]) -> bool:
    """Test whether two rows have the syntax of Orange's types and roles."""
    if not all(not cell or cell in _TYPES or " " in cell for cell in types):
        return False
    if not all(not cell or _ROLE.fullmatch(cell.split()[0]) for cell in roles):
        return False
    # One-letter codes are also common as data, but not with an empty or spelled-out role.
    has_keyword = any(cell in _TYPES for cell in types) or "class" in roles
    is_distinctive = sum(map(bool, roles)) < len(types) or any(len(role) > 1 for role in roles)
    return has_keyword and len(types) > 1 and is_distinctive


def _match_body(types: list[str], roles: list[str], head: Head) -> bool:
    """Test whether the data rows confirm declarations that could also be one-letter codes."""
    body = list(map(get_cells, head.rows[3:]))
    columns = [{row[index] for row in body if index in row} for index in range(len(types))]
    continuous = [c for c, name in zip(columns, types, strict=True) if name in _CONTINUOUS_TYPES]
    if continuous:
        cell_types = {classify_cell(cell) for cell in set().union(*continuous) - {"~"}}
        return cell_types - {"missing"} == {"number"}
    is_recurring = any(name in column for column, name in zip(columns, types, strict=True))
    return head.delimiter == "\t" and any(roles) and not is_recurring
