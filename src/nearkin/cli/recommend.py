"""The `nearkin recommend` command."""

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Annotated

import typer
lazy import polars as pl

from nearkin.cli.options import OutputOption, ReadingOptions, ThreadOptions, create_option
from nearkin.cli.recommend_source import EvaluationOptions, FitOptions, RecommenderSource
from nearkin.cli.terminal import Reporter, print_json, print_results, print_text
from nearkin.errors import InputError, format_option
lazy from nearkin.parallel import Executor
lazy from nearkin.recommend import Recommender
lazy from nearkin.recommend.item_tables import ItemTableReader
lazy from nearkin.recommend.persistence import save_state
lazy from nearkin.recommend.titles import format_ids, resolve_id
lazy from nearkin.storage import check_output, expand_path
lazy from nearkin.tables import Table, check_table_output, write_csv, write_table

MAX_BATCH_ROWS = 2**17
_LIST_ACTIONS = "--user ID, --all-users, --history FILE or --like ITEM"

_action_option = partial(create_option, "What to do")
_list_option = partial(create_option, "Lists")


def recommend(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A table with a row for each rating or event, or a saved recommender.",
        ),
    ],
    users: Annotated[
        list[str] | None, _action_option("--user", "ID", "List items for this user. Repeatable.")
    ] = None,
    all_users: Annotated[
        bool, _action_option("--all-users", "", "List items for every user.")
    ] = False,
    history: Annotated[
        str | None,
        _action_option("--history", "FILE", "List items for a new user, from a table of theirs."),
    ] = None,
    liked_items: Annotated[
        list[str] | None,
        _action_option("--like", "ITEM", "List items similar to this ID or title. Repeatable."),
    ] = None,
    save: Annotated[
        str | None, _action_option("--save", "FILE", "Write the fitted recommender to a file.")
    ] = None,
    evaluate: Annotated[
        bool, _action_option("--evaluate", "", "Score the method on held-out rows.")
    ] = False,
    n: Annotated[int, typer.Option("-n", metavar="N", min=1, help="The number of items.")] = 10,
    output: OutputOption = None,
    items: Annotated[
        str | None, _list_option("--items", "FILE", "A table of the items' titles.")
    ] = None,
    title_column: Annotated[
        str | None, _list_option("--title-column", "COLUMN", "The title, in --items or SOURCE.")
    ] = None,
    allowed_items: Annotated[
        str | None, _list_option("--allowed-items", "FILE", "List only the items in this table.")
    ] = None,
    excluded_items: Annotated[
        str | None,
        _list_option("--excluded-items", "FILE", "List none of the items in this table."),
    ] = None,
    *,
    fitting: FitOptions,
    evaluation: EvaluationOptions,
    resources: ThreadOptions,
    reading: ReadingOptions,
) -> None:
    """Recommend items for users, list similar items, or save or evaluate a recommender."""
    list_count = sum(map(bool, (users, all_users, history, liked_items)))
    list_options = {
        "output": output,
        "allowed_items": allowed_items,
        "excluded_items": excluded_items,
    }
    _check_actions(list_count, save, evaluate, list_options, evaluation)
    other_paths = [each for each in (items, history, allowed_items, excluded_items) if each]
    inputs, output = [source, *other_paths], None if output == "-" else output
    _check_paths(inputs, output, save)
    n_jobs = resources.get("n_jobs")

    with Reporter() as reporter:
        opened = RecommenderSource(source, other_paths, fitting, reading, n_jobs, reporter)
        if evaluate:
            scores = opened.evaluate_recommender(n, evaluation)
            reporter.hide_progress()
            if "json" in evaluation:
                print_json(scores.to_dict())
            else:
                print_text(str(scores))
            return
        recommender = opened.build_recommender(items, title_column)
        lists = _ListBuilder(recommender, opened, n, allowed_items, excluded_items, reporter)
        reporter.report_progress("Computing similarities")
        batches: Iterable[pl.DataFrame] = ()
        if users:
            batches = [lists.list_for_users(users)]
        elif liked_items:
            batches = [lists.list_similar_items(liked_items)]
        elif history:
            batches = [lists.list_for_history(history)]
        elif all_users:
            batches = lists.list_for_all_users()
        if save is not None:
            save_state(recommender.get_state(), save, Executor(n_jobs), inputs)
            reporter.report_notes([f"Wrote {save}. It contains the ratings."])
        if list_count:
            titles = recommender.get_state().metadata.titles
            _write_lists(_format_lists(batches, titles, reporter), output, inputs, reporter)


class _ListBuilder:
    """Looks up what was typed or is in a file, and requests the lists from the recommender."""

    def __init__(
        self,
        recommender: Recommender,
        source: RecommenderSource,
        n: int,
        allowed_path: str | None,
        excluded_path: str | None,
        reporter: Reporter,
    ) -> None:
        self._recommender, self._source, self._n, self._reporter = recommender, source, n, reporter
        self._state = recommender.get_state()
        self._filters: dict[str, list[Hashable]] = {
            parameter: self._read_item_table(ItemTableReader.read_items, path)
            for parameter, path in (
                ("allowed_items", allowed_path),
                ("excluded_items", excluded_path),
            )
            if path is not None
        }

    def list_for_users(self, queries: list[str]) -> pl.DataFrame:
        """Return the users' lists, with a `user` column if there are several queries."""
        known_ids = self._state.interactions.users.ids.alias("user")
        ids = dict.fromkeys(resolve_id(each, known_ids, {}, self._source.name) for each in queries)
        result = self._recommender.recommend(list(ids), self._n, **self._filters)
        return result.drop("user") if len(queries) == 1 else result

    def list_similar_items(self, queries: list[str]) -> pl.DataFrame:
        """Return the items' lists, with a `like` column if there are several queries."""
        known_ids, titles = (
            self._state.interactions.items.ids.alias("item"),
            self._state.metadata.titles,
        )
        ids = dict.fromkeys(
            resolve_id(each, known_ids, titles, self._source.name) for each in queries
        )
        result = self._recommender.similar(list(ids), self._n, **self._filters)
        return result.drop("like") if len(queries) == 1 else result

    def list_for_history(self, path: str) -> pl.DataFrame:
        """Return the list for the history in the table at `path`."""
        history = self._read_item_table(ItemTableReader.read_history, path)
        return self._recommender.recommend_for_history(history, self._n, **self._filters)

    def list_for_all_users(self) -> Iterator[pl.DataFrame]:
        """Yield every user's list, in the order of the IDs, in batches of bounded size."""
        interactions = self._state.interactions
        ids = interactions.users.ids
        batch_size = max(MAX_BATCH_ROWS // min(self._n, len(interactions.items)), 1)
        for start in range(0, len(ids), batch_size):
            self._reporter.report_progress("Listing items", start, len(ids))
            yield self._recommender.recommend(
                ids.slice(start, batch_size), self._n, **self._filters
            )

    def _read_item_table[Result](
        self, read: Callable[[ItemTableReader, Table], Result], path: str
    ) -> Result:
        reader = ItemTableReader(self._state)
        table = reader.open_file(path, self._source.get_table_options(path))
        result = read(reader, table)
        self._reporter.report_notes(table.notes)
        return result


def _check_actions(
    list_count: int,
    save: str | None,
    evaluate: bool,
    list_options: dict[str, str | None],
    evaluation: EvaluationOptions,
) -> None:
    """Raise InputError for actions that conflict, or for an option that would have no effect."""
    if list_count > 1:
        raise InputError(f"give only one of {_LIST_ACTIONS}")
    if evaluate and (list_count or save is not None):
        raise InputError(
            "--evaluate fits on only part of the rows: list or save in another command"
        )
    if not (list_count or save is not None or evaluate):
        raise InputError(f"give {_LIST_ACTIONS}; or --save FILE; or --evaluate")
    if evaluation and not evaluate:
        raise InputError(f"{format_option(min(evaluation))} applies only with --evaluate")
    for name, value in list_options.items():
        if value is not None and not list_count:
            raise InputError(f"{format_option(name)} applies only with {_LIST_ACTIONS}")


def _check_paths(inputs: list[str], output: str | None, save: str | None) -> None:
    if inputs.count("-") > 1:
        raise InputError("only one table can come from standard input")
    if output is not None:
        check_table_output(output, inputs)
    if save is not None:
        if save == "-" or save.lower().endswith((".csv", ".tsv", ".xlsx", ".parquet", ".gz")):
            raise InputError(
                f"--save writes a recommender, not a table: in place of {save}, give a name that "
                "ends in .recommender. -o writes lists."
            )
        check_output(save, inputs)
        if output is not None and expand_path(output).resolve() == expand_path(save).resolve():
            raise InputError(f"--save and -o both name {save}")


def _format_lists(
    batches: Iterable[pl.DataFrame], titles: dict[str, str], reporter: Reporter
) -> Iterator[pl.DataFrame]:
    """Round the scores and add the titles. After the last batch, report padded or empty lists."""
    row_count = popular_count = 0
    title_table = (
        pl.Series(list(titles), dtype=pl.String),
        pl.Series(list(titles.values()), dtype=pl.String),
    )
    for batch in batches:
        row_count += len(batch)
        popular_count += int((batch["score"] == 0).sum())
        columns = []
        for column in batch:
            if column.name == "score":
                columns.append(column.round_sig_figs(4))
                continue
            ids = column if column.dtype.is_integer() else format_ids(column)
            if not titles or column.name in ("user", "item"):
                columns.append(ids)
            if titles and column.name != "user":
                name = "title" if column.name == "item" else column.name
                columns.append(ids.cast(pl.String).replace(*title_table).alias(name))
        yield pl.DataFrame(columns)
    if not row_count:
        reporter.report_notes(["There is no other item to recommend."])
    elif popular_count:
        reporter.report_notes(
            ["Too few items are related; those with a score of 0 are just popular."]
        )


def _write_lists(
    batches: Iterator[pl.DataFrame], output: str | None, inputs: list[str], reporter: Reporter
) -> None:
    """Write to `output`; by default a table to a terminal, and CSV to a pipe."""
    if output is not None:
        write_table(batches, output, inputs)
        reporter.report_notes([f"Wrote {output}."])
    elif sys.stdout.isatty():
        first_batch = next(batches)
        print_results(chain([first_batch], batches), first_batch.columns[0], reporter)
    else:
        write_csv(batches, sys.stdout.buffer)
