"""Ranking the rows of a table by their local outlier factor."""

import logging
from typing import NamedTuple, Unpack

import numpy as np
import polars as pl

from nearkin.errors import InputError, format_option
from nearkin.formatting import format_count
from nearkin.metrics.validation import Matrix, is_sparse
from nearkin.model.options import check_k, check_n_jobs, normalize_metric
from nearkin.parallel import limit_threads
from nearkin.preprocessing.row_hashing import hash_rows, mix_hash, to_hash_bits
from nearkin.preprocessing.schema import Column
from nearkin.search import Index
from nearkin.tables import ReadOptions, Source, Table, open_table
from nearkin.tables.writer import append_columns
from nearkin.unsupervised.columns import (
    ColumnRoles,
    Names,
    convert_text_cells,
    find_missing_values,
    log_notes,
    select_columns_for_metric,
)
from nearkin.unsupervised.conditional_means import NarrowFeatures
from nearkin.unsupervised.features import FeatureSpace
from nearkin.voting.outlier_factors import compute_outlier_factors

DEFAULT_K = 20
MIN_DISTINCT_ROWS = 3
SCORE_DECIMALS = 9
MAX_DIFFERING_COLUMNS = 3
# A column is listed if its mean squared difference is at least this fraction of the largest.
MIN_RELATIVE_DIFFERENCE = 0.4
_CHUNK_ROW_COUNT = 2**14


class OutlierRanking(NamedTuple):
    """The rows of a table, the most outlying first.

    Attributes
    ----------
    row_indices : each ranked row's index in the table.
    results : the columns `row`, `score` and `differs_in`.
    columns : the features.
    description : a note that names the features and the metric.
    """

    row_indices: np.ndarray
    results: pl.DataFrame
    columns: list[Column]
    description: str


def score_outliers(
    table: Source,
    *,
    n: int | None = None,
    k: int | None = None,
    metric: str | None = None,
    scale: str | None = None,
    ignore: Names = None,
    use: Names = None,
    categorical: Names = None,
    text: Names = None,
    n_jobs: int | None = None,
    **read_options: Unpack[ReadOptions],
) -> pl.DataFrame:
    """Rank the rows of a table by their local outlier factor, the most outlying first.

    The columns that were left out are logged as warnings of the logger ``"nearkin"``.

    Parameters
    ----------
    table : path, or a pandas, Polars or Arrow table
    n : int, optional
        The number of rows to return. By default all.
    k : int, optional
        The number of distinct rows in a neighborhood. By default 20, or half of a smaller table.
    metric, scale, ignore, use, categorical, text, n_jobs, **read_options
        As in `find_neighbors`.

    Returns
    -------
    polars.DataFrame
        The table's columns, followed by `row`, the row number from 1; `score`, which is about 1
        for a row as dense as its neighbors and larger for an outlier; and `differs_in`, the up to
        three columns in which the row differs most from its neighbors, separated by commas.

    Examples
    --------
    >>> people = {"height": [160, 165, 170, 175, 180, 171], "weight": [55, 60, 66, 71, 77, 660]}
    >>> score_outliers(people, n=1).select("row", "differs_in").row(0)
    (6, 'weight')
    """
    check_n_jobs(n_jobs)
    notes: list[str] = []
    with limit_threads(n_jobs):
        source = open_table(table, **read_options)
        roles = ColumnRoles.resolve(source, None, ignore, use, categorical, text)
        ranking = rank_outliers(source, roles, notes, n, k, metric, scale)
    log_notes([ranking.description], logging.INFO)
    log_notes([*source.notes, *notes])
    cells = convert_text_cells(source, ranking.columns)[ranking.row_indices]
    return append_columns(cells, ranking.results.get_columns())


def rank_outliers(
    table: Table,
    roles: ColumnRoles,
    notes: list[str],
    n: int | None = None,
    k: int | None = None,
    metric: str | None = None,
    scale: str | None = None,
) -> OutlierRanking:
    """Return the `n` most outlying rows. Append what was left out to `notes`."""
    check_k(k)
    if n is not None and (isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 1):
        raise InputError(f"{format_option('n')} must be an integer of 1 or more, not {n!r}")
    metric = None if metric is None else normalize_metric(metric)
    columns, metric = select_columns_for_metric(
        table, roles.list_candidates(table), roles, metric, notes, include_text=False
    )
    space = FeatureSpace(columns, metric, scale)
    is_valid = space.find_valid_rows([column.values for column in columns], table.row_numbers)
    if invalid_count := int(np.sum(~is_valid)):
        notes.append(f"Skipped {format_count(invalid_count, 'row')} with no value to compare.")
    blocks, valid_rows = space.encode_reference(), np.flatnonzero(is_valid)
    # Among duplicates the density is infinite, which would make an outlier of every row near them.
    # So the distinct points are indexed, in an order that depends on their content alone.
    _, first_offsets, point_indices, copy_counts = np.unique(
        _hash_blocks(blocks)[valid_rows], True, True, True
    )
    blocks = [block[valid_rows[first_offsets]] for block in blocks]
    point_count = len(copy_counts)
    if point_count < (min_count := max(MIN_DISTINCT_ROWS, int(k or 0) + 1)):
        subject = format_option("k", k) if min_count > MIN_DISTINCT_ROWS else "scoring outliers"
        raise InputError(
            f"{table.name} has {format_count(point_count, 'distinct row')}, "
            f"and {subject} needs at least {min_count}"
        )
    # If a neighborhood were most of the table, every row's would contain the outlier.
    k = int(k or min(DEFAULT_K, point_count // 2))
    blocks = _fill_blocks([column.take(valid_rows[first_offsets]) for column in columns], blocks)
    points = space.build_points(blocks)
    index = Index(points, space.metric, copy=False)
    factors = compute_outlier_factors(index, k, clamp_to_median=True).factors
    # A row's duplicates are further neighbors, each exactly as dense as the row.
    scores = ((k * factors + (copy_counts - 1)) / (k + copy_counts - 1))[point_indices]
    # Among a few categories every factor is 1, and only its rarity distinguishes a row.
    scores = scores.round(SCORE_DECIMALS)
    order = np.lexsort((point_indices, copy_counts[point_indices], -scores))[:n]
    ranked_points, offsets = np.unique(point_indices[order], return_inverse=True)
    names = [column.name for column in columns]
    differing_names = [
        _name_differing_columns(_compute_differences(index, points, blocks, chunk, k), names)
        for chunk in np.array_split(ranked_points, len(ranked_points) // _CHUNK_ROW_COUNT + 1)
    ]
    results = {
        "row": pl.Series(table.row_numbers[valid_rows[order]], dtype=pl.Int64),
        "score": scores[order],
        "differs_in": pl.concat(differing_names).gather(offsets),
    }
    return OutlierRanking(valid_rows[order], pl.DataFrame(results), columns, space.describe())


def _hash_blocks(blocks: list[Matrix]) -> np.ndarray:
    """Return a hash of each row's features."""
    hashes = np.zeros(blocks[0].shape[0], np.uint64)
    for block in blocks:
        if is_sparse(block):
            terms = mix_hash(to_hash_bits(block.data) + mix_hash(block.indices.astype(np.uint64)))
            hashes += np.diff(np.cumulative_sum(terms, include_initial=True)[block.indptr])
        else:
            hashes += hash_rows([block])
        hashes = mix_hash(hashes)
    return hashes


def _fill_blocks(columns: list[Column], blocks: list[Matrix]) -> list[Matrix]:
    """Replace missing values by plausible ones. At the median, they would make rows outlying."""
    has_missing = [find_missing_values(column, column.values).any() for column in columns]
    if not any(has_missing):
        return blocks
    narrow = NarrowFeatures(columns, blocks)
    features = narrow.fill_features(np.arange(len(narrow.column_indices)))
    return [
        features[:, narrow.column_indices == index]
        if has_missing[index] and index in narrow.column_indices
        else block
        for index, block in enumerate(blocks)
    ]


def _compute_differences(
    index: Index, points: Matrix, blocks: list[Matrix], point_indices: np.ndarray, k: int
) -> np.ndarray:
    """Return each point's squared differences from its `k` neighbors, summed for each block."""
    neighbors = index.search_knn(points[point_indices], k + 1)[1]  # The point itself adds 0.
    differences = np.zeros((len(blocks), len(point_indices)))
    for block, total in zip(blocks, differences, strict=True):
        own_features = block[point_indices]
        for neighbor_indices in neighbors.T:
            total += ((block[neighbor_indices] - own_features) ** 2).sum(axis=1)
    return differences.T


def _name_differing_columns(differences: np.ndarray, names: list[str]) -> pl.Series:
    """Return, for each row of `differences`, the names of the largest entries."""
    largest = np.argsort(-differences, axis=1, kind="stable")[:, :MAX_DIFFERING_COLUMNS]
    values = np.take_along_axis(differences, largest, axis=1)
    largest[values < MIN_RELATIVE_DIFFERENCE * values[:, :1]] = len(names)
    choices = pl.Series([*names, None], dtype=pl.String)
    parts = pl.DataFrame({str(rank): choices.gather(each) for rank, each in enumerate(largest.T)})
    return parts.select(pl.concat_str(pl.all(), separator=", ", ignore_nulls=True)).to_series()
