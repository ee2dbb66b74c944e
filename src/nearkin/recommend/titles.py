"""Item titles, and the lookup of an ID or a title that was typed on the command line."""

import re
import unicodedata
from collections.abc import Hashable, Iterable
from difflib import get_close_matches

import polars as pl

from nearkin.errors import InputError, format_option
from nearkin.recommend.loading import find_column_by_name
from nearkin.tables import ColumnType, Table

MAX_SUGGESTIONS = 3
MAX_LISTED_IDS = 10
MAX_WORD_CORRECTIONS = 5
MIN_SIMILARITY = 0.75  # For difflib.


def read_titles(
    table: Table, items: pl.Series, item_column: str, title_column: str | None
) -> dict[str, str]:
    """Return the title for each ID, as text, in `table`.

    The ID column is the one named `item_column`, or else the one that contains most of `items`,
    which are distinct.
    """
    rated_ids = format_ids(items)

    def count_rated_ids(name: str) -> int:
        return int(rated_ids.is_in(table.parse_column(name, ColumnType.TEXT).implode()).sum())

    id_column = table.find_name(item_column) if table.has_header else None
    id_column = id_column or max(table.columns, key=count_rated_ids)
    if not count_rated_ids(id_column):
        raise InputError(f'{table.name} has none of the rated items, such as "{items[0]}"')
    title_column = (
        table.resolve_name(title_column) if title_column else _find_title_column(table, id_column)
    )
    ids, titles = table.parse_column(id_column, ColumnType.TEXT), table.get_labels(title_column)
    pairs = pl.DataFrame({"id": ids, "title": titles}).drop_nulls().cast(pl.String)
    return dict(pairs.group_by("id").min().rows())


def index_ids_by_text(ids: pl.Series) -> dict[str, Hashable]:
    """Return each of the distinct `ids` under the text that the command line uses for it."""
    return dict(zip(format_ids(ids).to_list(), ids.to_list(), strict=True))


def format_ids(ids: pl.Series) -> pl.Series:
    """Return IDs of any type as text."""
    if ids.dtype == pl.String or ids.dtype.is_integer():
        return ids.cast(pl.String)
    texts = [None if each is None else str(each) for each in ids.to_list()]
    return pl.Series(ids.name, texts, pl.String)


def resolve_id(query: str, column: pl.Series, titles: dict[str, str], source: str) -> Hashable:
    """Return the ID in `column` whose title, or else whose own text, matches `query`.

    Letter case and spacing may differ. No match, or several, raise an `InputError` that names the
    table `source` and takes the name of `column` ("user" or "item") as its noun. The IDs are
    distinct, and the first ones are suggested first.
    """
    id_by_text = index_ids_by_text(column)
    query, role = query.strip(), column.name
    title_matches = _find_matches(query, titles.items())
    matches = [text for text in title_matches if text in id_by_text]
    matches = matches or _find_matches(query, ((text, text) for text in id_by_text))
    if len(matches) == 1:
        return id_by_text[matches[0]]
    if matches:
        ids = ", ".join(sorted(matches)[:MAX_LISTED_IDS])
        raise InputError(f'several {role}s are called "{query}": give one of the IDs {ids}')
    if title_matches or query in titles:
        raise InputError(f'no user in {source} has "{query}", so it has no similar items')
    names = [titles.get(text, text) for text in id_by_text if text in titles or not text.isdigit()]
    suggestions = " or ".join(f'"{name}"' for name in _suggest_names(query, names))
    hint = f" (did you mean {suggestions}?)" if suggestions else ""
    raise InputError(f'{source} has no {role} "{query}"{hint}')


def _find_title_column(table: Table, id_column: str) -> str:
    """Return the column that is named like a title, or else the first text column."""
    candidates = [name for name in table.columns if name != id_column]
    text_columns = (name for name in candidates if table.infer_type(name) == ColumnType.TEXT)
    name = find_column_by_name(table, "title", candidates) or next(text_columns, None)
    if name is None:
        raise InputError(
            f"cannot find the titles in {table.name}: set {format_option('title_column')}"
        )
    return name


def _find_matches(query: str, id_name_pairs: Iterable[tuple[str, str]]) -> list[str]:
    """Return the IDs whose name equals `query`: exactly or, if none does, after normalization."""
    normalized = normalize_text(query)
    matches = {key: name for key, name in id_name_pairs if normalize_text(name) == normalized}
    return [key for key, name in matches.items() if name == query] or list(matches)


def normalize_text(text: str) -> str:
    """Decompose Unicode characters, fold case and collapse whitespace."""
    return " ".join(unicodedata.normalize("NFKD", text).casefold().split())


def _split_words(text: str) -> list[str]:
    """Return the normalized words of `text`, without accents and apostrophes."""
    return re.findall(r"\w+", re.sub("[\u0300-\u036f']", "", normalize_text(text)))


def _suggest_names(query: str, names: list[str]) -> list[str]:
    """Return the first `names` that contain the most words of `query`, allowing for typos.

    If no name contains over half of the words, whole strings are compared instead.
    """
    words_by_name = {name: set(_split_words(name)) for name in names}
    vocabulary: set[str] = set().union(*words_by_name.values())
    spellings_by_word = [
        [word]
        if word in vocabulary
        else get_close_matches(word, vocabulary, MAX_WORD_CORRECTIONS, MIN_SIMILARITY)
        for word in _split_words(query)
    ]
    match_counts = {
        name: sum(not words.isdisjoint(spellings) for spellings in spellings_by_word)
        for name, words in words_by_name.items()
    }
    required_count = max([len(spellings_by_word) // 2 + 1, *match_counts.values()])
    best = [name for name, count in match_counts.items() if count == required_count]
    return best[:MAX_SUGGESTIONS] or get_close_matches(
        query, list(words_by_name), MAX_SUGGESTIONS, MIN_SIMILARITY
    )
