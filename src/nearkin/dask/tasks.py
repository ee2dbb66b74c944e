"""The tasks for one partition of queries: search each shard, merge, and build the output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import batched, pairwise

import numpy as np
from dask.base import annotate
from dask.delayed import Delayed, delayed
from distributed import Future

from nearkin.dask.partial_results import EntryFormat, MergedResult, NeighborFormat, VoteFormat
from nearkin.dask.partitions import Collection, Output, Partition, locate_errors
from nearkin.dask.shards import Shard, ShardLocation
from nearkin.estimators.features import convert_features
from nearkin.metrics.validation import Matrix
from nearkin.parallel import Executor
from nearkin.search import SearchParameters, SearchResult
from nearkin.voting.targets import OutputTargets

type PartialResult = list[np.ndarray]  # An array of entries for each of the query's `formats`.

_MERGE_FAN_IN = 16  # Partial results that one task merges.
_ROUND_GROWTH = 8  # Each round multiplies the number of searched shards by about this.


def split_into_rounds(shards: list[ShardLocation], thread_count: int) -> list[list[ShardLocation]]:
    """Return rounds of growing size, of which even the first has two shards for each thread."""
    bounds = [0, len(shards)]
    while (stop := bounds[1] // _ROUND_GROWTH // thread_count * thread_count) >= 2 * thread_count:
        bounds.insert(1, stop)
    return [shards[start:stop] for start, stop in pairwise(bounds)]


@dataclass(frozen=True)
class ShardedQuery:
    """One call of an estimator method, as the tasks of one query partition see it.

    Attributes
    ----------
    parameters : SearchParameters
        What each shard searches for.
    formats : sequence of EntryFormat
        What the shards return: one `NeighborFormat`, or a `VoteFormat` for each voted output.
    build_output : callable
        Converts the merged result to the method's return value.
    meta : array, sparse matrix, or a tuple or list of them
        The return value for no rows.
    location : str
        Identifies the partition in error messages.
    own_indices : range or None
        The indices of the queries, if they are training rows.
    """

    parameters: SearchParameters
    formats: Sequence[EntryFormat]
    build_output: Callable[[MergedResult], Output]
    meta: Output
    estimator_name: str
    thread_count: int
    location: str = ""
    own_indices: range | None = None

    def select_partition(
        self, partition: Partition, partition_index: int, is_train_data: bool
    ) -> ShardedQuery:
        """Return this query for one partition of the queries."""
        parameters = self.parameters
        if isinstance(parameters.radius, np.ndarray):
            parameters = parameters.select_queries(np.asarray(partition.row_range, np.intp))
        return replace(
            self,
            parameters=parameters,
            location=partition.describe_location(partition_index),
            own_indices=partition.row_range if is_train_data else None,
        )

    def create_tasks(
        self, rows: Delayed, rounds: list[list[ShardLocation]], own_shard: Future[Shard] | None
    ) -> Delayed:
        """Return the delayed output for the queries `rows`, which may come from `own_shard`.

        The k-th distances after each round are the search radii of the next.
        """
        query = delayed(self, traverse=False)
        queries = delayed(_convert_queries)(query, rows)
        results: list[Delayed] = []
        for shards in rounds:
            radii = delayed(_compute_radii)(query, results[0], queries) if results else None
            for shard, targets, workers in shards:
                # A preference: an idle worker may steal the task, or any if these have died.
                with annotate(workers=workers, allow_other_workers=True):
                    results.append(delayed(_search_shard)(query, shard, targets, queries, radii))
            while len(results) > 1:
                groups = batched(results, _MERGE_FAN_IN, strict=False)
                results = [delayed(_merge_partial_results)(query, *group) for group in groups]
        valid_mask = None if own_shard is None else delayed(_get_valid_mask)(query, own_shard)
        output: Delayed = delayed(_build_output)(query, results[0], queries, valid_mask)
        return output


def _convert_queries(query: ShardedQuery, rows: Collection) -> Matrix:
    with locate_errors(query.location):
        queries: Matrix = convert_features(rows, query.estimator_name) if rows.shape[0] else rows
    return queries


def _search_shard(
    query: ShardedQuery,
    shard: Shard,
    targets: list[OutputTargets] | None,
    queries: Matrix,
    radii: np.ndarray | None,
) -> PartialResult:
    """Search one shard, and return its neighbors or, with `targets`, their votes."""
    parameters, own_indices = query.parameters, query.own_indices
    if radii is not None:
        parameters = replace(parameters, radius=radii)
    if targets and own_indices and 0 <= own_indices.start - shard.start < len(shard.index):
        # The queries are rows of this shard. A group for each row excludes its own vote.
        parameters = replace(
            parameters,
            row_groups=np.arange(len(shard.index)),
            query_groups=np.arange(own_indices.start, own_indices.stop) - shard.start,
        )
    chunks: list[PartialResult] = []

    def collect_entries(result: SearchResult) -> None:
        if targets is None:
            chunks.append([NeighborFormat().encode_neighbors(result, parameters, shard.start)])
        else:
            chunks.append(
                [
                    VoteFormat.from_targets(output).encode_votes(result, parameters, output)
                    for output in targets
                ]
            )

    if queries.shape[0]:
        with locate_errors(query.location):
            shard.index.search(queries, parameters, collect_entries, Executor(query.thread_count))
    return _merge_partial_results(query, *chunks)


def _merge_partial_results(query: ShardedQuery, *results: PartialResult) -> PartialResult:
    return [
        entry_format.merge_entries([result[index] for result in results], query.parameters)
        for index, entry_format in enumerate(query.formats)
    ]


def _compute_radii(query: ShardedQuery, result: PartialResult, queries: Matrix) -> np.ndarray:
    return query.formats[0].compute_radii(result[0], query.parameters, queries.shape[0])


def _get_valid_mask(query: ShardedQuery, own_shard: Shard) -> np.ndarray:
    """Return which of the queries, which are rows of `own_shard`, can be neighbors."""
    assert query.own_indices
    start = query.own_indices.start - own_shard.start
    return own_shard.index.valid_mask[start : start + len(query.own_indices)].copy()


def _build_output(
    query: ShardedQuery, result: PartialResult, queries: Matrix, valid_mask: np.ndarray | None
) -> Output:
    if not queries.shape[0]:
        return query.meta
    first_index = query.own_indices.start if query.own_indices else None
    with locate_errors(query.location):
        return query.build_output(MergedResult(result, queries.shape[0], first_index, valid_mask))
