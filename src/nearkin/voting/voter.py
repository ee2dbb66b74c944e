"""Searching labeled rows and counting their votes."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from nearkin.memory import check_memory
from nearkin.metrics.validation import Matrix
from nearkin.parallel import Executor, ObjectPool
from nearkin.search import Index, SearchResult
from nearkin.search.prepared_query import PreparedQuery, is_single_row
from nearkin.voting.aggregation import (
    VoteParameters,
    VoteResult,
    aggregate_votes,
    create_vote_reducer,
)
from nearkin.voting.targets import OutputTargets
from nearkin.voting.weights import DistanceCollector, RankWeights


class NeighborVoter:
    """An index whose rows have targets.

    Parameters
    ----------
    index : Index
        Give it `valid_mask=sample_weights > 0`, so that rows without a vote are not among the k.
    targets : ndarray of shape (row_count,) or (row_count, column_count)
        With `class_counts`, class indices: each column is an output of its own. Without, numbers:
        all columns together are one output.
    class_counts : int, sequence of int, or None
        The number of classes of each column.
    sample_weights : ndarray of shape (row_count,) or None
        Each multiplies its row's vote.

    Examples
    --------
    >>> from nearkin.search import resolve_metric
    >>> index = Index([[0.0], [1.0], [3.0]], resolve_metric("euclidean"))
    >>> voter = NeighborVoter(index, np.array([0, 1, 1]), class_counts=2)
    >>> (result,) = voter.compute_votes([[0.2]], VoteParameters(ks=(1, 3)))
    >>> result.winners[0, :, 0].tolist()
    [0, 1]
    """

    def __init__(
        self,
        index: Index,
        targets: np.ndarray,
        class_counts: int | Sequence[int] | None = None,
        sample_weights: np.ndarray | None = None,
    ) -> None:
        self.index, columns = index, targets.reshape(len(targets), -1)
        self._prepared_queries: ObjectPool[PreparedQuery[list[VoteResult]]] = ObjectPool()
        if class_counts is None:
            self.outputs = [OutputTargets.from_targets(columns, None, sample_weights)]
        else:
            self.outputs = [
                OutputTargets.from_targets(column, count, sample_weights)
                for column, count in zip(
                    columns.T, np.atleast_1d(class_counts).tolist(), strict=True
                )
            ]

    def compute_votes(
        self,
        queries: ArrayLike | Matrix,
        parameters: VoteParameters,
        *,
        keep_votes: bool = False,
        groups: tuple[np.ndarray, np.ndarray] | None = None,
        executor: Executor | None = None,
        nearest_distances: np.ndarray | None = None,
    ) -> list[VoteResult]:
        """Return each output's votes under every setting of `parameters`, from one search.

        Without `keep_votes`, only the winning classes are returned. `groups` has a group index for
        each training row and for each query: no row votes on a query of its own group.
        `nearest_distances` receives each query's smallest distance; each must have a neighbor.
        """
        is_plain = groups is None and nearest_distances is None
        if is_plain and is_single_row(queries) and not (executor and executor.progress):
            outputs = self._vote_on_single_row(queries, parameters, keep_votes)
            if outputs is not None:
                return outputs
        query_count = np.shape(queries)[0]
        cell_count = sum(
            targets.cell_count if keep_votes or targets.is_numeric else 1
            for targets in self.outputs
        )
        setting_count = len(parameters.ks) * len(parameters.weightings)
        check_memory(query_count * setting_count * cell_count * 16, "the votes")
        totals = [
            VoteResult.allocate(targets, parameters, query_count, keep_votes)
            for targets in self.outputs
        ]
        rank_weights: list[RankWeights | None] = []

        def store_votes(result: SearchResult) -> None:
            if nearest_distances is not None:
                nearest_distances[result.query_indices] = result.distances[result.indptr[:-1]]
            for targets, total in zip(self.outputs, totals, strict=True):
                chunk = aggregate_votes(result, targets, parameters, keep_votes, rank_weights)
                total.winners[:, :, result.query_indices] = chunk.winners
                if total.votes is not None:
                    total.votes[:, :, result.query_indices] = chunk.votes

        search_parameters = parameters.to_search_parameters(
            *(np.ascontiguousarray(part, np.int64) for part in groups or ())
        )
        chunks, executor = None, executor or Executor()
        if parameters.has_weight_function and query_count:
            collector = DistanceCollector(search_parameters.k)
            self.index.search(queries, search_parameters, collector.add_result, executor)
            rank_weights, chunks = (
                collector.compute_weights(parameters.weightings),
                collector.chunks,
            )
        if chunks is None:
            self.index.search(queries, search_parameters, store_votes, executor)
        else:
            executor.run_tasks(store_votes, chunks, serial=len(chunks) == 1)
        return totals

    def compute_loo_votes(
        self,
        parameters: VoteParameters,
        row_indices: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        *,
        keep_votes: bool = False,
        executor: Executor | None = None,
    ) -> list[VoteResult]:
        """Return the leave-one-out votes on the training rows `row_indices`, by default all.

        With `groups`, a row's whole group is left out.
        """
        row_groups = np.arange(len(self.index)) if groups is None else groups
        queries, query_groups = self.index.train_data, row_groups
        if row_indices is not None:
            queries, query_groups = queries[row_indices], row_groups[row_indices]
        both_groups = row_groups, query_groups
        return self.compute_votes(
            queries, parameters, keep_votes=keep_votes, groups=both_groups, executor=executor
        )

    def _vote_on_single_row(
        self, query: np.ndarray, parameters: VoteParameters, keep_votes: bool
    ) -> list[VoteResult] | None:
        """Return the votes through a prepared query, or None if that cannot compute them."""
        if isinstance(parameters.radius, np.ndarray) or parameters.has_weight_function:
            return None
        key = parameters, keep_votes
        prepared = self._prepared_queries.acquire(key, self._prepare_query, parameters, keep_votes)
        if prepared is None:
            return None
        outputs = prepared.run(query)
        self._prepared_queries.release(key, prepared)
        return outputs

    def _prepare_query(
        self, parameters: VoteParameters, keep_votes: bool
    ) -> PreparedQuery[list[VoteResult]] | None:
        # Taking exactly k rows of duplicate groups needs Python between the two kernels.
        return self.index.prepare_query(
            parameters.to_search_parameters(),
            partial(create_vote_reducer, self.outputs, parameters, keep_votes),
            allow_duplicates=parameters.shares_ties,
        )
