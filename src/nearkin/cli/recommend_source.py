"""The SOURCE of `nearkin recommend`, a table of ratings or a saved recommender, and its options."""

from functools import partial
from typing import Annotated, Any, Literal, TypedDict

lazy import polars as pl

from nearkin.cli.inputs import get_read_options
from nearkin.cli.options import ReadingOptions, create_option
from nearkin.cli.terminal import Reporter
from nearkin.errors import InputError, format_option
lazy from nearkin.recommend import Recommender, RecommenderEvaluation
lazy from nearkin.recommend.loading import read_interactions, select_columns, select_time_column
lazy from nearkin.recommend.persistence import is_recommender_file
lazy from nearkin.recommend.state import TableMetadata
lazy from nearkin.recommend.titles import read_titles
lazy from nearkin.tables import Table, open_table

_COUNTS_NOTE = (
    'Took "{}" as counts, so a low value is a weak preference. '
    "If it is a dislike, give --feedback ratings."
)

_method_option = partial(create_option, "Method")
_column_option = partial(create_option, "Columns (detected by default)")
_evaluation_option = partial(create_option, "Evaluation")


class FitOptions(TypedDict, total=False):
    """The options that a saved recommender has fixed."""

    k: Annotated[int | None, _method_option("-k", "N", "The number of neighbors. Default: 40.")]
    user_based: Annotated[
        bool | None, _method_option("--user-based", "", "Use similar users, not similar items.")
    ]
    events: Annotated[bool | None, _method_option("--events", "", "Ignore any ratings.")]
    feedback: Annotated[
        Literal["auto", "ratings", "counts"] | None,
        _method_option(
            "--feedback",
            "KIND",
            "ratings (a low one is a dislike), counts (each is a preference) or auto.",
        ),
    ]
    user_column: Annotated[str | None, _column_option("--user-column", "COLUMN", "The user IDs.")]
    item_column: Annotated[str | None, _column_option("--item-column", "COLUMN", "The item IDs.")]
    rating_column: Annotated[
        str | None, _column_option("--rating-column", "COLUMN", "The ratings or counts.")
    ]


class EvaluationOptions(TypedDict, total=False):
    """The options that apply only with --evaluate."""

    time_column: Annotated[
        str | None, _column_option("--time-column", "COLUMN", "The times, for --evaluate.")
    ]
    random_split: Annotated[
        bool | None, _evaluation_option("--random-split", "", "Ignore any times.")
    ]
    test_fraction: Annotated[
        float | None,
        _evaluation_option("--test-fraction", "P", "The fraction to hold out. Default: 0.2."),
    ]
    json: Annotated[bool | None, _evaluation_option("--json", "", "Print the scores as JSON.")]


class RecommenderSource:
    """Opens SOURCE, and then fits, loads or evaluates the recommender.

    Attributes
    ----------
    name : str
        SOURCE's name in messages.
    """

    def __init__(
        self,
        path: str,
        other_paths: list[str],
        fitting: FitOptions,
        reading: ReadingOptions,
        n_jobs: int | None,
        reporter: Reporter,
    ) -> None:
        _check_fit_options(fitting)
        self.name, self._fitting, self._reading = path, fitting, reading
        self._n_jobs, self._reporter = n_jobs, reporter
        self._path, self._other_paths = path, other_paths
        self._table: Table | None = None
        reporter.report_progress("Reading")
        if not is_recommender_file(path):
            other_path = other_paths[0] if other_paths else None
            self._table = open_table(path, **get_read_options(reading, other_path))
            self.name = self._table.name
        elif fitting:
            flag = format_option(min(fitting))
            raise InputError(f"{path} is already fitted: pass {flag} with the table of ratings")
        elif reading and not other_paths:
            flag = format_option(min(reading))
            raise InputError(f"{flag} is an option for reading a table, but none was given")

    def get_table_options(self, path: str) -> dict[str, Any]:
        """Return the keywords of `open_table` for a table other than SOURCE."""
        paths = [self._path] * (self._table is not None) + self._other_paths
        other_path = next((each for each in paths if each != path), None)
        return get_read_options(self._reading, other_path, second=True)

    def build_recommender(self, titles_path: str | None, title_column: str | None) -> Recommender:
        """Fit or load the recommender, and give it the titles."""
        title_table = None
        if titles_path is not None:
            title_table = open_table(titles_path, **self.get_table_options(titles_path))
        if (table := self._table) is None:
            if title_column and title_table is None:
                raise InputError("--title-column needs --items with a saved recommender")
            recommender = Recommender.load(self._path, n_jobs=self._n_jobs)
            metadata = recommender.get_state().metadata
        else:
            metadata = TableMetadata(self._select_columns(table))
            user_ids, item_ids, values, _ = self._read_rows(table, metadata.columns)
            recommender = self._create_recommender().fit(user_ids, item_ids, values)
            self._report_feedback(recommender.feedback_, metadata.columns)
            has_titles = table.find_name("title") not in (None, metadata.columns["item"])
            if title_table is None and (title_column or has_titles):
                title_table = table
        state = recommender.get_state()
        if title_table is not None:
            item_column = metadata.columns.get("item", "item")
            titles = read_titles(
                title_table, state.interactions.items.ids, item_column, title_column
            )
            self._reporter.report_notes(title_table.notes)
            metadata = TableMetadata(metadata.columns, titles)
        state.metadata = metadata
        return recommender

    def evaluate_recommender(self, n: int, options: EvaluationOptions) -> RecommenderEvaluation:
        """Score the method on held-out rows: the latest, if the table has times."""
        if (table := self._table) is None:
            raise InputError(f"--evaluate needs the table of ratings, not the fitted {self.name}")
        if "random_split" in options and "time_column" in options:
            raise InputError("give either --random-split or --time-column")
        columns = self._select_columns(table)
        if "random_split" not in options:
            if time_column := select_time_column(table, columns, options.get("time_column")):
                columns["time"] = time_column
            else:
                table.notes.append("Found no column of times; --time-column names one.")
        user_ids, item_ids, values, times = self._read_rows(table, columns)
        self._reporter.report_progress("Evaluating")
        fraction = options.get("test_fraction")
        evaluation = self._create_recommender().evaluate(
            user_ids,
            item_ids,
            values,
            times=times,
            n=n,
            test_fraction=0.2 if fraction is None else fraction,
        )
        self._report_feedback(evaluation.feedback, columns)
        return evaluation

    def _select_columns(self, table: Table) -> dict[str, str]:
        fitting = self._fitting
        specified = {"user": fitting.get("user_column"), "item": fitting.get("item_column")}
        if "events" not in fitting:
            specified["rating"] = fitting.get("rating_column")
        columns = select_columns(table, specified)
        if (feedback := fitting.get("feedback", "auto")) != "auto" and "rating" not in columns:
            raise InputError(
                f"--feedback is {feedback}, but no column of {feedback} was found in "
                f"{table.name}: give --rating-column"
            )
        return columns

    def _read_rows(
        self, table: Table, columns: dict[str, str]
    ) -> tuple[pl.Series, pl.Series, pl.Series | None, pl.Series | None]:
        """Return the users, the items, any ratings and any times."""
        rows = read_interactions(table, columns)
        self._reporter.report_notes(table.notes)
        # The original column name is evidence for the type of feedback.
        values = rows["rating"].alias(columns["rating"]) if "rating" in columns else None
        return rows["user"], rows["item"], values, rows.get_column("time", default=None)

    def _create_recommender(self) -> Recommender:
        recommender = Recommender(
            user_based="user_based" in self._fitting,
            feedback=self._fitting.get("feedback") or "auto",
            n_jobs=self._n_jobs,
        )
        recommender.n_neighbors = self._fitting.get("k") or recommender.n_neighbors
        return recommender

    def _report_feedback(self, feedback: str | None, columns: dict[str, str]) -> None:
        if feedback == "counts" and self._fitting.get("feedback") != "counts":
            self._reporter.report_notes([_COUNTS_NOTE.format(columns["rating"])])


def _check_fit_options(fitting: FitOptions) -> None:
    if "events" in fitting and "rating_column" in fitting:
        raise InputError("give either --events or --rating-column")
    if "events" in fitting and fitting.get("feedback", "auto") != "auto":
        raise InputError("give either --events or --feedback")
    if (k := fitting.get("k")) is not None and k < 1:
        raise InputError(f"-k must be a positive integer, not {k}")
