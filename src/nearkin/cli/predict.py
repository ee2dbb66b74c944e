"""The `nearkin predict` command."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import Annotated

import typer
lazy import polars as pl

from nearkin.cli.inputs import ModelSource, check_sources
from nearkin.cli.options import OutputOption, ReadingOptions, SourceArgument, TrainingOptions
from nearkin.cli.terminal import Reporter, print_results
from nearkin.errors import InputError
from nearkin.formatting import format_count
lazy from nearkin.model import Model, PredictionDiagnostics, PredictionTable
lazy from nearkin.tables import Table, check_table_output, open_batches, write_csv, write_table
lazy from nearkin.tables.writer import append_columns
lazy from nearkin.tables.xlsx_writer import convert_losslessly, convert_numeric_column

_FAR_COLUMN = "far_from_training"


def predict(
    source: SourceArgument,
    new: Annotated[
        str | None,
        typer.Argument(
            metavar="NEW", help="Rows to predict. Default: training rows, leave-one-out."
        ),
    ] = None,
    output: OutputOption = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", metavar="", help="Add a column for each class.")
    ] = False,
    label_errors: Annotated[
        bool,
        typer.Option(
            "--label-errors", metavar="", help="With no NEW, rank the likely mislabeled rows."
        ),
    ] = False,
    *,
    training: TrainingOptions,
    reading: ReadingOptions,
) -> None:
    """Predict for new rows, and write them with their predictions."""
    check_sources(source, new)
    if label_errors and (new is not None or probabilities):
        conflict = "--probabilities" if new is None else "NEW"
        raise InputError(f"--label-errors ranks the training rows: omit {conflict}")
    output = None if output == "-" else output
    if output is not None:
        check_table_output(output, [source, new])
    is_xlsx = output is not None and output.lower().endswith(".xlsx")
    with Reporter() as reporter, ExitStack() as stack:
        model_source = ModelSource(source, new, training, reading, reporter)
        if label_errors:
            model = model_source.get_model()
            results = _rank_label_errors(model, model_source.table, is_xlsx, reporter)
        elif new is None:
            model = model_source.get_model()
            results = _predict_training_rows(
                model, model_source.table, probabilities, is_xlsx, reporter
            )
        else:
            options = model_source.second_options
            batches = open_batches(new, model_source.training_source, **options)
            # An error in NEW is reported without waiting for the training.
            prefetched = _prefetch_first(stack.enter_context(closing(batches)))
            model = model_source.get_model()
            results = _predict_new_rows(model, prefetched, probabilities, is_xlsx, reporter)
        if output is not None:
            write_table(results, output, [source, new])
            reporter.report_notes([f"Wrote {output}."])
        elif sys.stdout.isatty():
            print_results(results, "row" if label_errors else "prediction", reporter, _FAR_COLUMN)
        else:
            write_csv(results, sys.stdout.buffer)


def _prefetch_first(batches: Iterator[Table]) -> Iterator[Table]:
    """Read the first batch now. Unlike a list, its iterator releases it once it is consumed."""
    return chain(iter([next(batches)]), batches)


def _predict_new_rows(
    model: Model, batches: Iterable[Table], probabilities: bool, is_xlsx: bool, reporter: Reporter
) -> Iterator[pl.DataFrame]:
    diagnostics = PredictionDiagnostics()
    for batch in batches:
        reporter.report_progress(f"Predicting from row {batch.row_numbers[0]:,}")
        predictions = model.answer(batch, probabilities=probabilities)
        reporter.report_notes(batch.notes)
        diagnostics += predictions.tally
        cells = _convert_for_xlsx(model, batch) if is_xlsx else batch.cells
        yield append_columns(cells, _get_output_columns(model, predictions, is_xlsx))
    reporter.report_notes(diagnostics.notes)


def _predict_training_rows(
    model: Model, table: Table | None, probabilities: bool, is_xlsx: bool, reporter: Reporter
) -> Iterator[pl.DataFrame]:
    predictions = model.answer(probabilities=probabilities, progress=reporter.report_progress)
    reporter.report_notes(["--label-errors lists only the likely mislabeled rows, ranked."])
    if table is None:
        cells = append_columns(model.training_rows(), [pl.Series("row", predictions.row_numbers)])
    else:
        table = table.take(table.row_numbers.searchsorted(predictions.row_numbers))
        cells = _convert_for_xlsx(model, table) if is_xlsx else table.cells
    yield append_columns(cells, _get_output_columns(model, predictions, is_xlsx))


def _rank_label_errors(
    model: Model, table: Table | None, is_xlsx: bool, reporter: Reporter
) -> Iterator[pl.DataFrame]:
    reporter.report_progress("Predicting each row from the others")
    row_numbers, _, labels, *columns = model.find_label_errors()
    notes = [f"Found {format_count(len(labels), 'possible label error')}, the likeliest first."]
    if model.rule_notes:
        notes.append("The rule is ignored here: it does not say which label is true.")
    reporter.report_notes(notes)
    if table is None:
        all_numbers = pl.Series(model.state.data.row_numbers).sort()
        cells = model.training_rows()[all_numbers.search_sorted(row_numbers)]
    else:
        cells = _convert_for_xlsx(model, table) if is_xlsx else table.cells
        cells = cells[table.row_numbers.searchsorted(row_numbers)]
    yield append_columns(cells, [row_numbers, _convert_labels(model, labels, is_xlsx), *columns])


def _convert_for_xlsx(model: Model, table: Table) -> pl.DataFrame:
    """Convert the numeric features to numbers, and other columns only if that loses nothing."""
    named_table = model.open_table(table)
    columns = dict(zip(named_table.columns, map(convert_losslessly, table.cells), strict=True))
    for feature in model.state.data.columns:
        if feature.feature_type == "number":
            name = named_table.resolve_name(feature.name)
            columns[name] = convert_numeric_column(columns[name], feature.parse_values(named_table))
    return pl.DataFrame(list(columns.values()))


def _get_output_columns(
    model: Model, predictions: PredictionTable, is_xlsx: bool
) -> list[pl.Series]:
    labels, *columns = predictions.columns
    if predictions.probabilities is not None:
        columns += [each.alias(f"probability_{each.name}") for each in predictions.probabilities]
    columns.sort(key=lambda column: column.name == _FAR_COLUMN)
    return [_convert_labels(model, labels, is_xlsx), *columns]


def _convert_labels(model: Model, labels: pl.Series, is_xlsx: bool) -> pl.Series:
    # The dtype depends on all classes: 401 must not be a number where 250.10 is text.
    if is_xlsx and labels.dtype == pl.String and model.classes is not None:
        return labels.cast(convert_losslessly(pl.Series(model.classes.tolist())).dtype)
    return labels
