"""The `nearkin explain` command."""

import re
import warnings
from pathlib import Path
from typing import Annotated

import typer

from nearkin.cli.inputs import ModelSource, check_sources
from nearkin.cli.options import JsonOption, ReadingOptions, SourceArgument, TrainingOptions
from nearkin.cli.terminal import Reporter, print_json, print_text
from nearkin.errors import InputError
lazy from nearkin.model import Model
lazy from nearkin.plot import neighbors
lazy from nearkin.storage import atomic_write, check_output
lazy from nearkin.tables import Table, open_table
lazy from nearkin.visualization.images import MISSING_GLYPH_PATTERN, render_image


def explain(
    source: SourceArgument,
    new: Annotated[str, typer.Argument(metavar="NEW", help="The table that contains the row.")],
    row: Annotated[
        int | None,
        typer.Option("--row", metavar="N", help="The row number, from 1 below the header."),
    ] = None,
    as_json: JsonOption = False,
    plot: Annotated[
        str | None,
        typer.Option("--plot", metavar="FILE", help="Plot the neighbors: .png, .svg or .pdf."),
    ] = None,
    *,
    training: TrainingOptions,
    reading: ReadingOptions,
) -> None:
    """Explain a row's prediction: its neighbors, their votes, and the influential columns."""
    check_sources(source, new)
    if plot is not None:
        check_output(plot, [source, new])
        if _get_image_format(plot) not in ("png", "svg", "pdf"):
            raise InputError(f"cannot write --plot {plot}: use the extension .png, .svg or .pdf")
    with Reporter() as reporter:
        model_source = ModelSource(source, new, training, reading, reporter)
        options = model_source.second_options
        table = _select_row(open_table(new, model_source.training_source, **options), row)
        model = model_source.get_model()
        (explanation,) = model.explain(table)
        reporter.report_notes(table.notes)
        if plot is not None:
            with atomic_write(plot, [source, new]) as file:
                file.write(_render_plot(model, table, _get_image_format(plot), reporter))
            reporter.report_notes([f"Wrote {plot}."])
    if as_json:
        print_json({"row": int(table.row_numbers[0])} | explanation.to_dict())
    else:
        print_text(f"{table.name}, row {table.row_numbers[0]}\n{explanation}")


def _get_image_format(path: str) -> str:
    return Path(path).suffix[1:].lower()


def _render_plot(model: Model, row: Table, image_format: str, reporter: Reporter) -> bytes:
    """Return the plot of a row's neighbors as the contents of an image file."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", MISSING_GLYPH_PATTERN)
        content = render_image(lambda ax: neighbors(model, row, ax=ax), image_format)
    if any(re.match(MISSING_GLYPH_PATTERN, str(warning.message)) for warning in caught):
        reporter.report_notes(
            ["The plot's font lacks some characters. An .svg uses the viewer's fonts."]
        )
    return content


def _select_row(table: Table, row: int | None) -> Table:
    """Return the row numbered `row`. A table of one row needs no number."""
    if not len(table):
        raise InputError(f"{table.name} has no rows")
    first, last = table.row_numbers[[0, -1]]
    if row is None and first == last:
        return table
    if row is None or not 1 <= row <= last:
        raise InputError(f"{table.name} has rows {first} to {last}: select one with --row")
    if row not in table.row_numbers:
        raise InputError(f"{table.name}: row {row} is empty")
    return table.take(table.row_numbers.searchsorted([row]))
