"""Tables that list items by ID or title: a history, or the allowed or excluded items."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from math import fsum
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nearkin.errors import InputError
from nearkin.formatting import format_count, format_names
from nearkin.recommend.loading import find_column_by_name, matches_role, read_ratings
from nearkin.recommend.state import FittedState
from nearkin.recommend.titles import index_ids_by_text, normalize_text
from nearkin.storage import expand_path
from nearkin.tables import ColumnType, Table, open_table
from nearkin.tables.formula_escaping import unescape_formulas
from nearkin.tables.source_file import materialize_file
from nearkin.tables.text_file import TextFile

_DELIMITER = "[,;|\t]"


class ItemTableReader:
    """Matches the cells of such tables with a recommender's items, and reports in `table.notes`."""

    def __init__(self, state: FittedState) -> None:
        self._columns, self._has_ratings = state.metadata.columns, bool(state.interactions.feedback)
        self._id_by_text = index_ids_by_text(state.interactions.items.ids)
        self._ids_by_key: dict[str, set[Hashable]] = defaultdict(set)
        self._ids_by_title: dict[str, set[Hashable]] = defaultdict(set)
        for text, item in self._id_by_text.items():
            self._ids_by_key[_create_id_key(text)].add(item)
            if title := state.metadata.titles.get(text):
                self._ids_by_title[_create_key(title)].add(item)

    def open_file(self, path: str, options: Mapping[str, Any]) -> Table:
        """Open a text file with an item on each line, or else a table.

        The table reader would split a bare list of titles at their commas or spaces.
        """
        name, source = ("standard input", None) if path == "-" else (path, expand_path(path))
        with materialize_file(source, name) as plain_path:
            notes: list[str] = []
            lines = _read_lines(plain_path, name, options.get("encoding"), notes)
            if lines is None or not self._is_item_list(lines):
                is_pipe = source is None or not source.is_file()
                return replace(open_table(plain_path if is_pipe else path, **options), name=name)
        cells = pl.DataFrame({"item": lines}, {"item": pl.String})
        if lines and self._is_item_header(lines[0]):
            cells = cells.slice(1)
        return Table(name, cells, np.arange(len(cells)) + 1, notes=notes)

    def read_items(self, table: Table) -> list[Hashable]:
        """Return the known items in `table`. A title stands for every item that has it."""
        texts = self._read_item_cells(table, self._select_item_column(table))
        return [item for matches in self._match_items(table, texts) for item in matches]

    def read_history(self, table: Table) -> dict[Hashable, float] | list[Hashable]:
        """Return one user's known items: with their mean ratings, if the table has ratings."""
        item_column = self._select_item_column(table)
        others = [name for name in table.columns if name != item_column]
        user_column = self._find_column(table, "user", others)
        if user_column and table.parse_column(user_column, ColumnType.TEXT).n_unique() > 1:
            raise InputError(
                f'{table.name} has several users in "{user_column}", but a history has one'
            )
        rating_column = self._select_rating_column(table, [c for c in others if c != user_column])
        texts = self._read_item_cells(table, item_column)
        all_matches = self._match_items(table, texts)
        for text, matches in zip(texts, all_matches, strict=True):
            if len(matches) > 1:
                raise InputError(
                    f'{table.name}: several items are called "{text}". '
                    f"Use one of the IDs {format_names(sorted(map(str, matches)))}"
                )
        if rating_column is None:
            if not texts:
                table.notes.append(f"{table.name} has no items.")
            elif self._has_ratings:
                table.notes.append(f"{table.name} has no ratings, so every item counts as liked.")
            return [item for matches in all_matches for item in matches]
        values = read_ratings(table, rating_column).to_list()
        ratings: dict[Hashable, list[float]] = {}
        for matches, value in zip(all_matches, values, strict=True):
            for item in matches:
                ratings.setdefault(item, []).extend([] if value is None else [value])
        if unrated_count := sum(not each for each in ratings.values()):
            count = format_count(unrated_count, "item")
            table.notes.append(f"In {table.name}, took {count} with no rating as only seen.")
        return {item: fsum(each) / max(len(each), 1) for item, each in ratings.items()}

    def _is_item_list(self, lines: list[str]) -> bool:
        """Return whether any items are whole lines, and never fields of a line."""
        first_fields = re.split(_DELIMITER, lines[0]) if lines else []
        if len(first_fields) > 1 and any(map(self._is_item_header, first_fields)):
            return bool(self._match_item(lines[0]))
        other_lines = [line for line in lines if not self._match_item(line)]
        if len(other_lines) == len(lines):
            return not lines or (len(lines) == 1 and self._is_item_header(lines[0]))
        fields = (field.strip('" ') for line in other_lines for field in re.split(_DELIMITER, line))
        return not any(map(self._match_item, fields))

    def _is_item_header(self, text: str) -> bool:
        """Return whether `text` names a column of items. "book" does, unless it is an item."""
        if text == self._columns.get("item"):
            return True
        return not self._match_item(text) and (
            text.casefold() == "id" or matches_role(text, "item")
        )

    def _find_column(self, table: Table, role: str, candidates: list[str]) -> str | None:
        """Return the column that is named as in the ratings, or else like `role`."""
        if not table.has_header:
            return None
        name = table.find_name(self._columns[role]) if role in self._columns else None
        return name if name in candidates else find_column_by_name(table, role, candidates)

    def _select_item_column(self, table: Table) -> str:
        name = self._find_column(table, "item", table.columns) or table.find_name("id")
        if name is None and len(table.columns) > 2:
            raise InputError(
                f'cannot tell which column of {table.name} holds the items: name it "item"'
            )
        return name or table.columns[0]

    def _select_rating_column(self, table: Table, candidates: list[str]) -> str | None:
        """Return the column that is named like ratings, or else the only numeric one."""
        if not self._has_ratings:
            return None
        if name := self._find_column(table, "rating", candidates):
            return name
        numeric_types = ColumnType.NUMBER, ColumnType.BOOLEAN
        numeric_columns = [name for name in candidates if table.infer_type(name) in numeric_types]
        if not numeric_columns:
            return None
        if len(table.columns) > 2 or find_column_by_name(table, "time", numeric_columns):
            raise InputError(
                f'cannot tell whether "{numeric_columns[0]}" in {table.name} holds the ratings: '
                'name their column "rating", or keep only the items'
            )
        table.notes.append(f'In {table.name}, took "{numeric_columns[0]}" as the ratings.')
        return numeric_columns[0]

    def _read_item_cells(self, table: Table, column: str) -> list[str | None]:
        """Return a column as text. In a sheet with only names, the first was read as a header."""
        texts: list[str | None] = (
            table.parse_column(column, ColumnType.TEXT).cast(pl.String).to_list()
        )
        if table.has_header and table.path is not None and self._match_item(column):
            if len(table.columns) == 1:
                return [column, *texts]
            if not matches_role(column, "item") and column != self._columns.get("item"):
                raise InputError(
                    f'the first row of {table.name} has the item "{column}", but was read as the '
                    'header: add a header, with "item" for the items'
                )
        return texts

    def _match_id(self, text: str) -> set[Hashable]:
        if text in self._id_by_text:
            return {self._id_by_text[text]}
        return self._ids_by_key.get(_create_id_key(text), set())

    def _match_title(self, text: str) -> set[Hashable]:
        return self._ids_by_title.get(_create_key(text), set())

    def _match_item(self, text: str) -> set[Hashable]:
        return self._match_id(text) or self._match_title(text)

    def _match_column(self, table: Table, texts: list[str]) -> list[set[Hashable]]:
        """Match each text. "1984" can be an ID and a title: it is what most of `texts` are."""
        preferred, other = list(map(self._match_id, texts)), list(map(self._match_title, texts))
        kinds = "an ID, not as a title"
        if sum(map(bool, other)) > sum(map(bool, preferred)):
            preferred, other, kinds = other, preferred, "a title, not as an ID"
        rows = list(zip(texts, preferred, other, strict=True))
        if ambiguous := [text for text, first, second in rows if first and second - first]:
            table.notes.append(f"In {table.name}, took {format_names(ambiguous)} as {kinds}.")
        return [first or second for _, first, second in rows]

    def _match_items(self, table: Table, texts: list[str | None]) -> list[set[Hashable]]:
        """Return the items that each text names. Raise if there are texts and none names any."""
        all_matches = self._match_column(table, [text or "" for text in texts])
        pairs = zip(texts, all_matches, strict=True)
        unknown = list(dict.fromkeys(text for text, matches in pairs if text and not matches))
        if unknown and not any(all_matches):
            raise InputError(
                f"{table.name} has none of the rated items; it has {format_names(unknown)}"
            )
        if unknown:
            table.notes.append(
                f"In {table.name}, ignored {format_count(len(unknown), 'item')} that no user has: "
                f"{format_names(unknown)}."
            )
        return all_matches


def _read_lines(path: Path, name: str, encoding: str | None, notes: list[str]) -> list[str] | None:
    """Return the lines that are not blank, without CSV's escaping; None unless the file is text."""
    try:
        with TextFile(path, name, encoding, None, notes).open() as file:
            lines = [text for line in file if (text := line.strip().rstrip(",;"))]
    except InputError:
        return None  # The table reader reads the file, or reports the error.
    texts = [
        line[1:-1].replace('""', '"') if re.fullmatch('"([^"]|"")*"', line) else line
        for line in lines
    ]
    unescaped: list[str] = unescape_formulas(pl.Series(texts, dtype=pl.String)).to_list()
    return unescaped


def _create_key(name: str) -> str:
    """Return what the spellings of one ID or title share."""
    return normalize_text(name).removesuffix(".")


def _create_id_key(text: str) -> str:
    """Return the key of an ID. Excel saves "007" as 7, and pandas may save 7 as 7.0."""
    match = re.fullmatch(r"([0-9]+)(\.0+)?", key := _create_key(text))
    return (match[1].lstrip("0") or "0") if match else key
