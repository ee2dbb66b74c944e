"""The nearest rows of a reference table, for the rows of another table or for its own."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from numbers import Real
from threading import Lock
from typing import Unpack

import numpy as np
import polars as pl

from nearkin.backends.results import UNLIMITED, concatenate_results
from nearkin.errors import InputError, format_option
from nearkin.formatting import format_count, format_names
from nearkin.memory import check_memory
from nearkin.metrics.validation import Matrix
from nearkin.model.options import check_k, check_n_jobs, normalize_metric
from nearkin.parallel import Executor, limit_threads
from nearkin.preprocessing.column_names import find_coordinate_names
from nearkin.search import Index, SearchParameters, SearchResult
from nearkin.tables import ReadOptions, Source, Table, TrainingSource, open_batches, open_table
from nearkin.unsupervised.columns import (
    ColumnRoles,
    Names,
    list_names,
    log_notes,
    select_columns_for_metric,
)
from nearkin.unsupervised.features import FeatureSpace

DEFAULT_K = 5
MAX_CHUNK_QUERIES = 2**16
MAX_CHUNK_PAIRS = 2**20  # The (query, neighbor) pairs in memory at a time.
_RADIUS_MARGIN = 1 + 1e-12  # Covers the rounding of a radius from kilometers to radians.


def find_neighbors(
    reference: Source,
    queries: Source | None = None,
    k: int | None = None,
    id: str | None = None,
    radius: float | None = None,
    metric: str | None = None,
    *,
    scale: str | None = None,
    ignore: Names = None,
    use: Names = None,
    categorical: Names = None,
    text: Names = None,
    show: Names = None,
    n_jobs: int | None = None,
    **read_options: Unpack[ReadOptions],
) -> pl.DataFrame:
    """Find the nearest rows of a table, for each row of another table or of the table itself.

    The columns that were left out are logged as warnings of the logger ``"nearkin"``.

    Parameters
    ----------
    reference : path, or a pandas, Polars or Arrow table
        The rows to search.
    queries : path, or a pandas, Polars or Arrow table, optional
        The rows to search for. Only the columns that both tables have are compared. By default,
        each row of `reference` is searched among its other rows.
    k : int, optional
        The number of neighbors. By default 5 or, with `radius`, unlimited.
    id : str, optional
        The column of `reference` that identifies a neighbor. It is never a feature.
    radius : float, optional
        The largest distance of a neighbor. 0 finds duplicates.
    metric : str, optional
        By default "haversine", in kilometers, if the only numeric features are named as a latitude
        and a longitude; "cosine" for only text or only vectors; and otherwise "euclidean".
    scale : {"none", "standard", "minmax", "robust"}, optional
        How numbers are scaled. By default "standard", or "none" for only vectors.
    ignore, use, categorical, text : str or list of str, optional
        As in `train`.
    show : str or list of str, optional
        Columns to add to the result: ``row_NAME`` from the query, and ``neighbor_NAME``.
    n_jobs : int, optional
        The number of threads. By default all cores.
    **read_options
        The options of `read_table`, for both tables.

    Returns
    -------
    polars.DataFrame
        One row for each query and neighbor: `row`, the query's row number from 1; `rank`, from 1;
        `neighbor`, the value of `id` or else a row number; and `distance`. Neighbors at equal
        distances are ordered by `neighbor`. A query without neighbors has no row.

    Examples
    --------
    >>> stores = {"store": ["Paris", "Rome"], "lat": [48.86, 41.90], "lon": [2.35, 12.50]}
    >>> nearest = find_neighbors(stores, {"lat": [45.76], "lon": [4.84]}, k=1, id="store")
    >>> nearest["neighbor"].item(), round(nearest["distance"].item())
    ('Paris', 392)
    """
    check_n_jobs(n_jobs)
    with limit_threads(n_jobs):
        table = open_table(reference, other_source=queries, **read_options)
        roles = ColumnRoles.resolve(table, id, ignore, use, categorical, text)
        search = NeighborSearch(table, roles, k, radius, metric, scale, list_names(show))
        if queries is None:
            frame = _concatenate_frames(search.search_reference())
        else:
            source = TrainingSource(table.columns, table.encoding)
            batches = open_batches(queries, source, other_source=reference, **read_options)
            with closing(batches):
                frame = _concatenate_frames(search.search_queries(batches))
    log_notes([search.description], logging.INFO)
    log_notes([*table.notes, *search.notes])
    return frame


class NeighborSearch:
    """One run of `find_neighbors`, which yields its result in parts of bounded size.

    Attributes
    ----------
    description : str
        The features and the metric, set before the first part is yielded.
    notes : list of str
        Messages for the user. They grow as parts are yielded.
    """

    def __init__(
        self,
        reference: Table,
        roles: ColumnRoles,
        k: int | None = None,
        radius: float | None = None,
        metric: str | None = None,
        scale: str | None = None,
        show: Iterable[str] = (),
    ) -> None:
        check_k(k)
        is_number = isinstance(radius, Real) and not isinstance(radius, bool)
        if radius is not None and not (is_number and radius >= 0):
            raise InputError(
                f"{format_option('radius')} must be a number of 0 or more, not {radius!r}"
            )
        self._k = min(int(k or (DEFAULT_K if radius is None else UNLIMITED)), UNLIMITED)
        self._radius = np.inf if radius is None else float(radius)
        self._metric = None if metric is None else normalize_metric(metric)
        self._reference, self._roles, self._scale = reference, roles, scale
        self._show = list(dict.fromkeys(show))
        self._chunk_size = MAX_CHUNK_QUERIES
        self.description = ""
        self.notes: list[str] = []

    def search_reference(self) -> Iterator[pl.DataFrame]:
        """Yield the neighbors of each reference row among the others."""
        table = self._reference
        points = self._build_index(self._roles.list_candidates(table), None)
        order = np.argsort(self._row_indices)
        yield from self._search_table(table, self._row_indices[order], points[order], order)

    def search_queries(self, batches: Iterator[Table]) -> Iterator[pl.DataFrame]:
        """Yield the neighbors of each row of `batches`."""
        candidates = self._roles.list_candidates(self._reference)
        first_batch = self._name_columns(next(batches))
        query_names = self._match_columns(candidates, first_batch)
        self._build_index(list(query_names), first_batch)
        columns = [replace(each, name=query_names[each.name]) for each in self._space.columns]
        tables = chain(iter([first_batch]), map(self._name_columns, batches))
        table_name, invalid_count = first_batch.name, 0
        del first_batch
        for batch in tables:
            # A table in memory is one batch, and its points may be far larger than its cells.
            values = [column.parse_values(batch) for column in columns]
            valid_rows = np.flatnonzero(self._space.find_valid_rows(values, batch.row_numbers))
            invalid_count += len(batch) - len(valid_rows)
            self.notes += [note for note in batch.notes if note not in self.notes]
            for start in range(0, len(valid_rows) or 1, MAX_CHUNK_QUERIES):
                row_indices = valid_rows[start : start + MAX_CHUNK_QUERIES]
                encoded = self._space.encode_queries([each[row_indices] for each in values])
                yield from self._search_table(
                    batch, row_indices, self._space.build_points(*encoded), None
                )
        self._note_invalid_rows(table_name, invalid_count)

    def _name_columns(self, batch: Table) -> Table:
        return batch.assign_names(self._reference.columns, self._roles.id or "")

    def _match_columns(self, candidates: list[str], queries: Table) -> dict[str, str]:
        """Return the name in `queries` of each candidate that it has."""
        matches = {name: queries.find_name(name) for name in candidates}
        coordinates = find_coordinate_names(candidates), find_coordinate_names(queries.columns)
        for name, query_name in zip(*coordinates, strict=False):  # "lat" matches "Latitude".
            matches[name] = matches[name] or query_name
        absent = [name for name, match in matches.items() if match is None]
        for name in absent:
            # One coordinate without the other is a misspelled header.
            is_coordinate = name in coordinates[0] and any(map(matches.get, coordinates[0]))
            if name in self._roles.required or is_coordinate or len(absent) == len(candidates):
                queries.resolve_name(name)  # Raises, and suggests a similar name.
        if absent:
            self.notes.append(f"Left out {format_names(absent)} (not in {queries.name}).")
        return {name: match for name, match in matches.items() if match is not None}

    def _build_index(self, names: list[str], queries: Table | None) -> Matrix:
        """Index the valid reference rows in the order of their IDs, and return their points."""
        table, id_name = self._reference, self._roles.id
        for name in self._show:
            if queries is None or queries.find_name(name) is None:
                table.resolve_name(name)
        columns, metric = select_columns_for_metric(
            table, names, self._roles, self._metric, self.notes, include_text=True
        )
        self._space = space = FeatureSpace(columns, metric, self._scale)
        self.description = space.describe()
        is_valid = space.find_valid_rows([each.values for each in columns], table.row_numbers)
        if not is_valid.any():
            listed = format_names([each.name for each in columns])
            raise InputError(f"{table.name} has no row with values in {listed}")
        self._note_invalid_rows(table.name, int(np.sum(~is_valid)))
        self._ids = _read_ids(table, id_name, self.notes)
        order = self._ids.to_frame("id").select(pl.arg_sort_by("id", maintain_order=True))
        self._row_indices = order.to_series().to_numpy()
        self._row_indices = self._row_indices[is_valid[self._row_indices]]
        unseen_norms = None if queries is None else np.zeros(len(table))
        points = space.build_points(space.encode_reference(), unseen_norms)[self._row_indices]
        self._index = Index(points, space.metric, copy=False)
        return points

    def _note_invalid_rows(self, table_name: str, row_count: int) -> None:
        if row_count:
            lack = (
                "a missing coordinate" if self._space.distance_unit != 1 else "no value to compare"
            )
            self.notes.append(
                f"Skipped {format_count(row_count, 'row')} of {table_name} with {lack}."
            )

    def _search_table(
        self, table: Table, row_indices: np.ndarray, points: Matrix, own_indices: np.ndarray | None
    ) -> Iterator[pl.DataFrame]:
        """Yield the results for `points`, the rows `row_indices` of `table`.

        `own_indices` has each query's own row in the index, which is not its neighbor.
        """
        radius = self._radius / self._space.distance_unit * _RADIUS_MARGIN
        k = self._k if self._k < len(self._index) else UNLIMITED
        row_groups = None if own_indices is None else np.arange(len(self._index))
        if not len(row_indices):
            empty = np.empty(0, np.int64)
            result = SearchResult(empty, np.zeros(1, np.int64), np.empty(0), empty)
            yield self._build_frame(table, row_indices, result)
        start = 0
        while start < len(row_indices):
            chunk = slice(start, start + self._chunk_size)
            query_groups = None if own_indices is None else own_indices[chunk]
            parameters = SearchParameters(k, radius, False, row_groups, query_groups)
            try:
                result = _search_bounded(self._index, points[chunk], parameters)
            except _PairLimitError:
                self._chunk_size = max(len(row_indices[chunk]) // 4, 1)
                continue
            if 4 * len(result.row_indices) < MAX_CHUNK_PAIRS:
                self._chunk_size = min(2 * self._chunk_size, MAX_CHUNK_QUERIES)
            start = chunk.stop
            yield self._build_frame(table, row_indices[chunk], result)

    def _build_frame(
        self, table: Table, row_indices: np.ndarray, result: SearchResult
    ) -> pl.DataFrame:
        offsets = result.query_offsets
        query_rows, neighbor_rows = row_indices[offsets], self._row_indices[result.row_indices]
        distances = result.distances * self._space.distance_unit
        columns = {
            "row": pl.Series(table.row_numbers[query_rows], dtype=pl.Int64),
            "rank": pl.Series(np.arange(len(offsets)) - result.indptr[offsets] + 1),
            "neighbor": self._ids.gather(neighbor_rows),
            "distance": pl.Series(distances),
        }
        sides = ("row", table, query_rows), ("neighbor", self._reference, neighbor_rows)
        for shown_name in self._show:
            for prefix, source, indices in sides:
                if (name := source.find_name(shown_name)) is not None:
                    columns[f"{prefix}_{name}"] = source.cells.get_column(name).gather(indices)
        return pl.DataFrame(columns).filter(distances <= self._radius)


class _PairLimitError(Exception):
    """A chunk of queries has more than `MAX_CHUNK_PAIRS` neighbors."""


def _search_bounded(index: Index, queries: Matrix, parameters: SearchParameters) -> SearchResult:
    """Return the neighbors of `queries`. Raise `_PairLimitError` if several have too many."""
    chunks, pair_count, lock, executor = [], 0, Lock(), Executor()

    def store_result(result: SearchResult) -> None:
        nonlocal pair_count
        sizes = result.multiplicities
        counts = result.counts if sizes is None else np.bincount(result.query_offsets, sizes)
        with lock:
            pair_count += int(np.minimum(counts, parameters.k).sum())
        if pair_count > MAX_CHUNK_PAIRS and queries.shape[0] > 1:
            raise _PairLimitError
        chunks.append(result.expand_duplicates(parameters.k).copy())

    index.search(queries, parameters, store_result, executor)
    return concatenate_results(chunks, executor)


def _read_ids(table: Table, name: str | None, notes: list[str]) -> pl.Series:
    """Return the ID column as written, as integers if they print the same; or the row numbers."""
    if name is None:
        return pl.Series(table.row_numbers, dtype=pl.Int64)
    ids = table.cells.get_column(name).alias("")
    if ids.dtype.is_nested():
        raise InputError(f'"{name}" holds lists, so it cannot be {format_option("id")}')
    if missing_count := ids.null_count():
        notes.append(
            f'"{name}" is missing in {format_count(missing_count, "row")} of {table.name}.'
        )
    if table.is_categorical(name):
        return ids.cast(pl.String)
    if table.delimiter and (integers := ids.cast(pl.Int64, strict=False)).cast(str).equals(ids):
        return integers
    return ids


def _concatenate_frames(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    parts, byte_count = [], 0
    for frame in frames:
        parts.append(frame)
        byte_count += int(frame.estimated_size())
        check_memory(byte_count, "these neighbors")
    return pl.concat(parts)
