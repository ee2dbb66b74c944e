"""Terminal output: messages, progress and tables, with control characters escaped."""

import math
import re
import sys
from collections.abc import Iterable
from threading import Lock, Timer
from typing import Self, TextIO
lazy import json

lazy import polars as pl
lazy from rich.box import SIMPLE_HEAD
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
lazy from rich.table import Table
lazy from rich.text import Text

# C0 and C1 controls, Unicode line separators, and bidirectional overrides and isolates.
_CONTROL_PATTERN = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_PROGRESS_DELAY_SECONDS = 1.0
_MAX_CELL_WIDTH = 32
_MAX_TERMINAL_ROWS = 200
_COLUMN_GAP = 3  # Rich puts a space, a divider and a space between columns.


def escape_control_characters(text: str) -> str:
    r"""Replace the characters that a terminal would interpret with their escape sequences.

    >>> print(escape_control_characters("a\n\x1b[2J"))
    a\n\x1b[2J
    """
    return _CONTROL_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def print_stderr(line: str) -> None:
    """Print one line to standard error."""
    _print_encodable(escape_control_characters(line), sys.stderr)


def print_text(text: str) -> None:
    """Print one or more lines to standard output."""
    _print_encodable("\n".join(map(escape_control_characters, text.split("\n"))), sys.stdout)


def print_json(value: object) -> None:
    """Print `value` to standard output as JSON."""
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(frame: pl.DataFrame, result_column_count: int) -> None:
    """Print `frame` as a table that fits the terminal.

    The last `result_column_count` columns are always printed, with their floats rounded. The
    input columns before them are printed from the left, as far as they fit.
    """
    console = Console(highlight=False)
    input_count = frame.width - result_column_count
    columns = [_create_cells(series, index >= input_count) for index, series in enumerate(frame)]
    widths = [
        min(max(cell.cell_len for cell in cells), _MAX_CELL_WIDTH) + _COLUMN_GAP
        for cells in columns
    ]
    available_width = console.width - sum(widths[input_count:]) + 1
    visible_indices = [
        index
        for index in range(frame.width)
        if index >= input_count or sum(widths[: index + 1]) <= available_width
    ]
    table = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index in visible_indices:
        header, *cells = columns[index]
        is_numeric = all(re.fullmatch(r"[-+\d.,e%]*", cell.plain) for cell in cells)
        table.add_column(
            header,
            justify="right" if is_numeric else "left",
            max_width=_MAX_CELL_WIDTH,
            no_wrap=True,
            style="bold" if index == input_count else None,
        )
    for row in zip(*(columns[index][1:] for index in visible_indices), strict=True):
        table.add_row(*row)
    console.print(table)
    if hidden_count := frame.width - len(visible_indices):
        print_stderr(f"{hidden_count} of the columns did not fit; -o FILE writes them all.")


class Reporter:
    """Writes notes and a progress bar to standard error. Leaving its context removes the bar."""

    def __init__(self) -> None:
        self._reported_notes: set[str] = set()
        self._progress_bar: Progress | None = None
        self._start_timer: Timer | None = None
        self._lock = Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hide_progress()

    def report_notes(self, notes: Iterable[str]) -> None:
        """Print each note that has not been printed before."""
        for note in notes:
            if note not in self._reported_notes:
                self._reported_notes.add(note)
                self.hide_progress()
                print_stderr(note)

    def report_progress(self, stage: str, completed: int = 0, total: int | None = None) -> None:
        """Update the progress bar. It appears only on a terminal, and after a delay."""
        if not sys.stderr.isatty():
            return
        with self._lock:
            if self._progress_bar is None:
                self._progress_bar = _create_progress_bar()
                self._start_timer = Timer(_PROGRESS_DELAY_SECONDS, self._progress_bar.start)
                self._start_timer.start()
            # Progress.update cannot reset the total to None, so the task is set directly.
            task = self._progress_bar.tasks[0]
            task.description = escape_control_characters(stage)
            task.total, task.finished_time = total, None
            self._progress_bar.update(task.id, completed=completed)

    def hide_progress(self) -> None:
        """Remove the progress bar until the next `report_progress`."""
        if self._progress_bar is not None and self._start_timer is not None:
            self._start_timer.cancel()
            self._start_timer.join()
            if self._progress_bar.live.is_started:
                self._progress_bar.stop()
            self._progress_bar = None


def print_results(
    batches: Iterable[pl.DataFrame], first_result: str, reporter: Reporter, flag: str | None = None
) -> None:
    """Print the first rows as `print_table` does. The results start at column `first_result`.

    A last column named `flag` is omitted if it is false in all of those rows.
    """
    heads, row_count = [], 0
    for batch in batches:
        if row_count < _MAX_TERMINAL_ROWS:
            heads.append(batch.head(_MAX_TERMINAL_ROWS - row_count))
        row_count += len(batch)
    frame = pl.concat(heads, how="vertical_relaxed")
    if frame.columns[-1] == flag and not frame[:, -1].any():
        frame = frame[:, :-1]  # Leaves the width to the input columns.
    reporter.hide_progress()
    print_table(frame, frame.width - frame.columns.index(first_result))
    if row_count > len(frame):
        reporter.report_notes(
            [f"These are {len(frame)} of {row_count:,} rows; -o FILE writes them all."]
        )


def _create_progress_bar() -> Progress:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task("")
    return bar


def _create_cells(series: pl.Series, round_floats: bool) -> list[Text]:
    """Return a column's header and values as `Text`, in which Rich interprets no markup."""
    strings = series.name, *_format_values(series, round_floats)
    # Rich truncates by display width; this bounds its work on very long cells.
    return [Text(escape_control_characters(text[: 4 * _MAX_CELL_WIDTH])) for text in strings]


def _format_values(series: pl.Series, round_floats: bool) -> list[str]:
    """Return the values as strings, with an empty string for a missing value."""
    values = series.to_list()
    format_spec = ".12g" if series.dtype.is_float() else ""
    if format_spec and round_floats:
        # All values get the same decimals: two for a fraction, else four digits of the largest.
        max_abs = max(map(abs, filter(None, values)), default=1)
        decimals = 2 if 0.1 <= max_abs <= 1 else max(3 - math.floor(math.log10(max_abs)), 0)
        format_spec = f".{decimals}f"
    return ["" if value is None else format(value, format_spec) for value in values]


def _print_encodable(text: str, stream: TextIO) -> None:
    """Print `text`, escaping the characters that the stream's encoding lacks."""
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
