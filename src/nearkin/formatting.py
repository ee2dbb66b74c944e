"""Formatting of counts, names, values and tables for people to read."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

CELL_DIGITS = 7
MAX_LISTED_NAMES = 8
MIN_ABBREVIATION_LENGTH = 6


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return a count with its noun, such as "1,200 rows"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def format_names(names: Sequence[object]) -> str:
    """Return the first names in quotes, and the count of the rest."""
    quoted = ", ".join(f'"{name}"' for name in names[:MAX_LISTED_NAMES])
    omitted_count = len(names) - MAX_LISTED_NAMES
    return f"{quoted} and {omitted_count:,} more" if omitted_count > 0 else quoted


def format_value(value: object, digits: int = 4) -> str:
    """Return a cell as text, with `digits` significant digits or all those before the point.

    >>> [format_value(value) for value in (52000.0, 123456.78, 0.123456789, 2024.0, None)]
    ['52000', '123457', '0.1235', '2024', '']
    """
    if isinstance(value, float):
        return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:.{digits}g}"
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def format_percentage(fraction: float, decimals: int = 0) -> str:
    """Return a percentage that is never rounded to 0% or 100%.

    >>> [format_percentage(fraction) for fraction in (0, 0.001, 0.5, 0.999, 1)]
    ['0%', '<1%', '50%', '>99%', '100%']
    """
    step = 0.01 / 10**decimals
    if 0 < fraction < step / 2:
        return f"<{step:.{decimals}%}"
    if 1 - step / 2 < fraction < 1 - 1e-12:  # Anything closer is rounding error in a sum.
        return f">{1 - step:.{decimals}%}"
    return f"{fraction:.{decimals}%}"


def format_distance(distance: float) -> str:
    """Return a distance with three significant digits, or all those before the point.

    >>> [format_distance(distance) for distance in (0.16, 123.4, 45678.9)]
    ['0.160', '123', '45679']
    """
    return format_value(float(distance), 3) if distance >= 99.95 else f"{distance:#.3g}"


def replace_unprintable(value: object) -> str:
    """Return the text with a space for each character that could move a terminal's cursor."""
    return "".join(character if character.isprintable() else " " for character in str(value))


def measure_column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    """Return each column's width in terminal cells, of which a Chinese character takes two."""
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def format_table(header: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    """Return a plain-text table: the first column is left-aligned, the others right-aligned."""
    cells = [[replace_unprintable(cell) for cell in row] for row in (header, *rows)]
    table = Table.grid(padding=(0, 2))
    for index in range(len(header)):
        table.add_column(justify="right" if index else "left", no_wrap=True)
    for row in cells:
        table.add_row(*map(Text, row))  # Rich would interpret markup in a plain string.
    width = sum(each + 3 for each in measure_column_widths(cells))
    console = Console(width=width, height=len(cells), force_jupyter=False)
    lines = console.render_lines(table, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


def truncate_text(value: object, max_length: int = 48) -> str:
    """Return printable text of at most `max_length` characters, with an ellipsis if it was cut."""
    text = str(value)[: max_length + 1]
    text = text if text.isprintable() else replace_unprintable(text)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def abbreviate_names(names: Iterable[object], max_length: int = 48) -> list[str]:
    """Shorten names to `max_length`. Those with a common prefix lose their middle, not their end.

    >>> names = ["Health services, north", "Health services, south", "Housing benefits"]
    >>> abbreviate_names(names, 14)
    ['Health s…north', 'Health s…south', 'Housing benef…']
    """
    texts = [str(name) for name in names]
    abbreviations = {text: truncate_text(text, max_length) for text in texts}
    collisions = defaultdict(list)
    for text, abbreviation in abbreviations.items():
        collisions[abbreviation].append(text)
    for group in collisions.values():
        if len(group) > 1 and MIN_ABBREVIATION_LENGTH <= max_length < max(map(len, group)):
            abbreviations.update(zip(group, _remove_middle(group, max_length), strict=True))
    return [abbreviations[text] for text in texts]


def _remove_middle(texts: list[str], max_length: int) -> list[str]:
    """Return the common prefix, an ellipsis, and the word in which the texts first differ."""
    first, last = min(texts), max(texts)  # A prefix of these two is a prefix of all.
    prefix_length = next((i for i, each in enumerate(first) if each != last[i]), len(first))
    suffix_length = max_length - max_length // 3
    start = max(first.rfind(" ", 0, prefix_length) + 1, prefix_length - suffix_length // 2)
    suffixes = abbreviate_names([text[start:] for text in texts], suffix_length)
    prefix = truncate_text(first, max_length - max(map(len, suffixes)))
    return [prefix + suffix for suffix in suffixes]
