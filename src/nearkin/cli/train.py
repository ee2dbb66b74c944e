"""The `nearkin train` command."""

from typing import Annotated

import typer

from nearkin.cli.inputs import ModelSource
from nearkin.cli.options import ReadingOptions, TrainingOptions
from nearkin.cli.terminal import Reporter
from nearkin.errors import InputError
lazy from nearkin.model import is_model_file
lazy from nearkin.storage import check_output


def train(
    table: Annotated[
        str,
        typer.Argument(
            metavar="TABLE", help="A labeled table, or a model file for a new --threshold."
        ),
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="MODEL.nearkin", help="The file to write.")
    ],
    *,
    training: TrainingOptions,
    reading: ReadingOptions,
) -> None:
    """Train on a table and save the model, which contains the training rows."""
    if is_model_file(table) and ("threshold" not in training or reading):
        raise InputError(
            f"{table} is a model file, of which only --threshold and --positive can be changed. "
            "To train, TABLE must be a table"
        )
    if output == "-" or output.lower().endswith((".csv", ".tsv", ".xlsx", ".parquet", ".gz")):
        raise InputError(f"{output} is not a model file name: use the extension .nearkin")
    check_output(output, [table])
    with Reporter() as reporter:
        model = ModelSource(table, None, training, reading, reporter).get_model()
        model.save(output)
        reporter.report_notes([f"Saved the model as {output}."])
