"""The commands for tables without a target: `neighbors`, `impute` and `outliers`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import Annotated

import typer
lazy import polars as pl

from nearkin.cli.inputs import get_read_options, split_column_lists
from nearkin.cli.options import (
    DistanceOptions,
    FeatureOptions,
    OutputOption,
    ReadingOptions,
    ResourceOptions,
    create_option,
)
from nearkin.cli.terminal import Reporter, print_results
from nearkin.errors import InputError
lazy from nearkin.model import is_model_file
lazy from nearkin.model.options import check_n_jobs
lazy from nearkin.parallel import limit_threads
lazy from nearkin.tables import (
    Table,
    TrainingSource,
    check_table_output,
    open_batches,
    open_editable_table,
    open_table,
    write_csv,
    write_table,
)
lazy from nearkin.tables.csv_editor import CsvLocation
lazy from nearkin.tables.writer import OutputFormat, append_columns, open_output
lazy from nearkin.tables.xlsx_editor import SheetLocation
lazy from nearkin.unsupervised.columns import ColumnRoles, convert_text_cells, list_plain_numbers
lazy from nearkin.unsupervised.imputation import Imputation, compute_imputation
lazy from nearkin.unsupervised.neighbors import NeighborSearch
lazy from nearkin.unsupervised.outliers import rank_outliers

TableArgument = Annotated[str, typer.Argument(metavar="TABLE", help="A table.")]
_DEFAULT_OUTLIER_COUNT = 20
_STALE_TOTALS_NOTE = (
    "Totals in the output do not include the filled cells. Recalculate or delete them: "
    "a total that is not the sum of its rows is read as data."
)
_DELIMITERS_BY_SUFFIX = {"csv": (",", ";", ""), "tsv": ("\t", "")}


def neighbors(
    reference: Annotated[str, typer.Argument(metavar="REFERENCE", help="The rows to search.")],
    queries: Annotated[
        str | None,
        typer.Argument(metavar="QUERIES", help="The rows to search for. Default: REFERENCE's own."),
    ] = None,
    k: Annotated[
        int | None,
        typer.Option("-k", metavar="N", help="The number of neighbors. Default: 5, or all in R."),
    ] = None,
    radius: Annotated[
        float | None,
        typer.Option("--radius", metavar="R", help="The largest distance. 0 finds duplicates."),
    ] = None,
    id_column: Annotated[
        str | None, typer.Option("--id", metavar="COLUMN", help="The column that names a neighbor.")
    ] = None,
    output: OutputOption = None,
    show: Annotated[
        list[str] | None,
        create_option("Columns (comma-separated names)", "--show", "COLUMNS", "Output these too."),
    ] = None,
    *,
    distance: DistanceOptions,
    features: FeatureOptions,
    resources: ResourceOptions,
    reading: ReadingOptions,
) -> None:
    """List the nearest rows of a table, for each row of another table or of itself."""
    with ExitStack() as stack:
        reporter = _start_command(stack, [reference, queries], output, resources)
        table = open_table(reference, **get_read_options(reading, queries))
        reporter.report_notes(table.notes)
        roles = ColumnRoles.resolve(table, id_column, **split_column_lists(features, table))
        shown_names = split_column_lists({"show": show or []}, table)["show"]
        search = NeighborSearch(table, roles, k, radius, show=shown_names, **distance)
        if queries is None:
            frames = search.search_reference()
        else:
            options = get_read_options(reading, reference, second=True)
            batches = open_batches(
                queries, TrainingSource(table.columns, table.encoding), **options
            )
            frames = search.search_queries(stack.enter_context(closing(batches)))

        def iter_results() -> Iterator[pl.DataFrame]:
            pair_count = 0
            for frame in frames:
                reporter.report_notes([search.description, *table.notes, *search.notes])
                pair_count += len(frame)
                reporter.report_progress(f"Searching: {pair_count:,} neighbors")
                yield frame
            reporter.report_notes(search.notes)
            if not pair_count:
                reporter.report_notes(["No row has a neighbor."])

        if _is_file(output):
            write_table(iter_results(), str(output), [reference, queries])
            reporter.report_notes([f"Wrote {output}."])
        elif sys.stdout.isatty():
            print_results(iter_results(), "row", reporter)
        else:
            write_csv(iter_results(), sys.stdout.buffer)


def impute(
    source: TableArgument,
    output: OutputOption = None,
    *,
    features: FeatureOptions,
    resources: ResourceOptions,
    reading: ReadingOptions,
) -> None:
    """Fill missing numbers and categories from the most similar rows, and report the error."""
    with ExitStack() as stack:
        reporter = _start_command(stack, [source], output, resources)
        if output is None and sys.stdout.isatty():
            raise InputError("name the file to write with -o OUT")
        table = stack.enter_context(open_editable_table(source, **get_read_options(reading)))
        reporter.report_notes(table.notes)
        roles = ColumnRoles.resolve(table, **split_column_lists(features, table))
        notes: list[str] = []
        imputation = compute_imputation(table, roles, notes, reporter.report_progress)
        reporter.report_notes([*table.notes, *notes, *imputation.describe()])
        _write_imputation(table, imputation, output, source, reporter)
        if _is_file(output):
            reporter.report_notes([f"Wrote {output}."])


def outliers(
    source: TableArgument,
    n: Annotated[
        int | None,
        typer.Option("-n", metavar="N", help="The number of rows. Default: 20, or all with -o."),
    ] = None,
    k: Annotated[
        int | None, typer.Option("-k", metavar="N", help="The number of neighbors. Default: 20.")
    ] = None,
    output: OutputOption = None,
    *,
    distance: DistanceOptions,
    features: FeatureOptions,
    resources: ResourceOptions,
    reading: ReadingOptions,
) -> None:
    """Rank rows by local outlier factor, with the columns in which each differs most."""
    with ExitStack() as stack:
        reporter = _start_command(stack, [source], output, resources)
        table = open_table(source, **get_read_options(reading))
        reporter.report_notes(table.notes)
        roles = ColumnRoles.resolve(table, **split_column_lists(features, table))
        notes: list[str] = []
        n = _DEFAULT_OUTLIER_COUNT if n is None and output is None else n
        reporter.report_progress("Scoring")
        ranking = rank_outliers(table, roles, notes, n, k, **distance)
        reporter.report_notes([ranking.description, *table.notes, *notes])
        is_parquet = str(output).lower().endswith(".parquet")
        cells = convert_text_cells(table, ranking.columns) if is_parquet else table.cells
        frame = append_columns(cells[ranking.row_indices], ranking.results.get_columns())
        if _is_file(output):
            output_format = OutputFormat(number_indices=list_plain_numbers(table, ranking.columns))
            write_table([frame], str(output), [source], output_format)
            reporter.report_notes([f"Wrote {output}."])
        elif sys.stdout.isatty():
            print_results([frame], "row", reporter)
        else:
            write_csv([frame], sys.stdout.buffer)


def _is_file(output: str | None) -> bool:
    return output not in (None, "-")


def _start_command(
    stack: ExitStack, sources: list[str | None], output: str | None, resources: ResourceOptions
) -> Reporter:
    """Check the file arguments and apply --n-jobs. Return a reporter that `stack` closes."""
    if sources.count("-") > 1:
        raise InputError("only one table can come from standard input")
    for source in filter(None, sources):
        if is_model_file(source):
            raise InputError(f"{source} is a model file, but this command takes a table")
    if _is_file(output):
        check_table_output(str(output), sources)
    check_n_jobs(resources.get("n_jobs"))
    stack.enter_context(limit_threads(resources.get("n_jobs")))
    reporter = stack.enter_context(Reporter())
    reporter.report_progress("Reading")
    return reporter


def _get_suffix(path: str) -> str:
    """Return the lowercase suffix that names a file's format, without its period."""
    return Path(path.lower().removesuffix(".gz")).suffix[1:]


def _is_same_text_format(suffix: str, source: str, delimiter: str) -> bool:
    """Return whether an output with `suffix` may be a copy of `source`, which has `delimiter`."""
    if suffix in _DELIMITERS_BY_SUFFIX and suffix != _get_suffix(source):
        return delimiter in _DELIMITERS_BY_SUFFIX[suffix]
    return suffix != "parquet"


def _write_imputation(
    table: Table, imputation: Imputation, output: str | None, source: str, reporter: Reporter
) -> None:
    """Write the filled table as much like its source as the format of `output` allows."""
    suffix = _get_suffix(output or "")
    location: CsvLocation | SheetLocation | None = None
    if suffix == "xlsx":
        location = table.sheet if table.sheet is not None and table.sheet.is_editable else None
    elif _is_same_text_format(suffix, source, table.delimiter):
        location = table.csv
    if location is not None:
        is_file = _is_file(output)
        with (
            open_output(str(output), [source])
            if is_file
            else nullcontext(sys.stdout.buffer) as file
        ):
            location.write_copy(file, imputation.list_copies(table))
        if table.has_totals and imputation.source_rows:
            reporter.report_notes([_STALE_TOTALS_NOTE])
        return
    filled = imputation.fill_table(table)
    cells = convert_text_cells(filled, imputation.columns) if suffix == "parquet" else filled.cells
    output_format = OutputFormat(
        header=(table.header_cells or table.columns) if table.has_header else [],
        number_indices=list_plain_numbers(filled, imputation.columns) if suffix == "xlsx" else (),
    )
    if _is_file(output):
        write_table([cells], str(output), [source], output_format)
    else:
        write_csv([cells], sys.stdout.buffer, header=output_format.header)
