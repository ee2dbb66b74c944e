"""Opening the tables and the model that a command's arguments name."""

from collections.abc import Mapping
from typing import Any

from nearkin.cli.options import COLUMN_LIST_OPTIONS, ReadingOptions, TrainingOptions
from nearkin.cli.terminal import Reporter
from nearkin.errors import InputError, format_option
lazy from nearkin.model import Model, is_model_file, load, train
lazy from nearkin.tables import Table, TrainingSource, open_table


class ModelSource:
    """A command's SOURCE: a model file, or a table to train on.

    Training is deferred to `get_model`, so that an error in the second file is reported first.

    Attributes
    ----------
    table : Table or None
        The training table; None for a model file.
    training_source : TrainingSource
        The argument of `open_table` for the second file.
    second_options : dict
        The keywords of `open_table` for the second file.
    """

    def __init__(
        self,
        path: str,
        second_path: str | None,
        training: TrainingOptions,
        reading: ReadingOptions,
        reporter: Reporter,
    ) -> None:
        self._training, self._reporter = training, reporter
        self._source: Model | Table
        self.table: Table | None = None
        if is_model_file(path):
            if reading and second_path is None:
                flag = format_option(min(reading))
                raise InputError(f"{flag} is an option for reading a table, but none was given")
            self._source = _load_model(path, training)
            reporter.report_notes(self._source.rule_notes)
            self.training_source = self._source.training_source
        else:
            reporter.report_progress("Reading")
            self._source = self.table = open_table(path, **get_read_options(reading, second_path))
            self.training_source = TrainingSource(self.table.columns, self.table.encoding)
            reporter.report_notes(self.table.notes)
        table_path = None if self.table is None else path
        self.second_options = get_read_options(reading, table_path, second=True)

    def get_model(self) -> Model:
        """Return the model, training it on the first call if the source is a table."""
        if isinstance(self._source, Table):
            self._source = _train_model(self._source, self._training, self._reporter)
        return self._source


def get_read_options(
    reading: ReadingOptions, other_path: str | None = None, *, second: bool = False
) -> dict[str, Any]:
    """Return the keywords of `open_table` for a command's first or second file.

    One --sheet or --encoding serves both files, and may apply only to the one at `other_path`.
    """
    keywords: dict[str, Any] = dict(reading)
    for option in keywords.keys() & {"sheet", "encoding"}:
        keywords[option] = keywords[option][-1 if second else 0]
    return keywords | {"other_source": other_path}


def split_column_lists(options: Mapping[str, object], table: Table) -> dict[str, Any]:
    """Return `options`, with each comma-separated list of columns split into its names."""
    keywords: dict[str, Any] = dict(options)
    for option in keywords.keys() & COLUMN_LIST_OPTIONS:
        keywords[option] = [
            name for names in keywords[option] for name in _split_names(names, table)
        ]
    return keywords


def check_sources(source: str, second_source: str | None) -> None:
    """Raise InputError if both files are standard input, or if the second one is a model."""
    if source == second_source == "-":
        raise InputError("only one table can come from standard input")
    if second_source is not None and is_model_file(second_source):
        raise InputError(f"{second_source} is a model file: pass it first, and the table second")


def _load_model(path: str, training: TrainingOptions) -> Model:
    """Load a model file. Raise InputError for a training option that cannot apply to it."""
    model = load(path, n_jobs=training.get("n_jobs"))
    for option, value in training.items():
        is_target = option == "target" and str(value).strip().casefold() == model.target.casefold()
        if option not in ("n_jobs", "positive", "threshold") and not is_target:
            flag = format_option(option)
            raise InputError(
                f"{path} is already trained: pass {flag} to nearkin train with its table"
            )
    if not training.keys() & {"positive", "threshold"}:
        return model
    threshold = training.get("threshold", model.threshold)
    changed = model.with_threshold(threshold, training.get("positive"))
    if "threshold" not in training and threshold and changed.positive != model.positive:
        raise InputError(
            f'{path} has a threshold of {threshold:g} for "{model.positive}": '
            f'with --positive "{changed.positive}", pass --threshold too'
        )
    return changed


def _train_model(table: Table, training: TrainingOptions, reporter: Reporter) -> Model:
    keywords = split_column_lists(training, table)
    reporter.report_progress("Preparing the columns")
    model = train(table, **keywords, progress=reporter.report_progress)
    reporter.report_notes([*table.notes, *model.notes])
    return model


def _split_names(names: str, table: Table) -> list[str]:
    """Split at commas, unless they are part of one column's name."""
    if table.find_name(names):
        return [names]
    return [name.strip() for name in names.split(",") if name.strip()]
