"""The `nearkin evaluate` command."""

from typing import Annotated

import typer

from nearkin.cli.inputs import ModelSource, check_sources
from nearkin.cli.options import JsonOption, ReadingOptions, SourceArgument, TrainingOptions
from nearkin.cli.terminal import Reporter, print_json, print_text
lazy from nearkin.model.evaluation import check_fold_count
lazy from nearkin.model.rendering import format_scores
lazy from nearkin.storage import atomic_write, check_output
lazy from nearkin.tables import open_table
lazy from nearkin.visualization.report import render_report


def evaluate(
    source: SourceArgument,
    test: Annotated[
        str | None,
        typer.Argument(metavar="TEST", help="A labeled test table. Default: cross-validate."),
    ] = None,
    folds: Annotated[
        int | None,
        typer.Option("--folds", metavar="N", help="The number of folds, with no TEST. Default: 5."),
    ] = None,
    importances: Annotated[
        bool,
        typer.Option("--importances", metavar="", help="Add each column's permutation importance."),
    ] = False,
    as_json: JsonOption = False,
    report: Annotated[
        str | None,
        typer.Option(
            "--report", metavar="FILE.html", help="Also write a self-contained HTML report."
        ),
    ] = None,
    *,
    training: TrainingOptions,
    reading: ReadingOptions,
) -> None:
    """Score the model on rows that were held out from training and tuning."""
    check_sources(source, test)
    check_fold_count(folds, test is not None)
    if report is not None:
        check_output(report, [source, test])
    with Reporter() as reporter:
        model_source = ModelSource(source, test, training, reading, reporter)
        options = model_source.second_options
        table = None if test is None else open_table(test, model_source.training_source, **options)
        model = model_source.get_model()
        evaluation = model.evaluate(table, folds=folds, progress=reporter.report_progress)
        reporter.report_notes([*([] if table is None else table.notes), *evaluation.notes])
        if importances:
            evaluation.importance.compute(reporter.report_progress)
        if report is not None:
            reporter.report_progress("Writing the report")
            with atomic_write(report, [source, test]) as file:
                file.write(render_report(model, evaluation, table).encode())
            reporter.report_notes([f"Wrote {report}. It contains rows of the data."])
    scores = evaluation.to_dict(importances=importances)
    if as_json:
        print_json(scores)
    else:
        print_text(format_scores(scores))
