"""The base class of the Dask estimators."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np
from dask.base import is_dask_collection
from distributed import Future

from nearkin.backends.results import UNLIMITED
from nearkin.dask.outputs import finalize_kneighbors, finalize_kneighbors_graph
from nearkin.dask.partial_results import MergedResult, NeighborFormat
from nearkin.dask.partitions import (
    Collection,
    Output,
    Partition,
    align_values,
    compute_even_bounds,
    concatenate_lazily,
    create_sample,
    gather_outputs,
    get_current_client,
    list_partitions,
    list_sized_partitions,
    partition_local_array,
    persist_together,
    split_partition,
)
from nearkin.dask.row_order import check_row_order
from nearkin.dask.shards import Shard, ShardSet, ShardSpec, ShardTargets
from nearkin.dask.tasks import ShardedQuery, split_into_rounds
from nearkin.errors import InputError
from nearkin.estimators.base import NeighborsBase
from nearkin.estimators.outputs import Graph, build_knn_graph, check_graph_mode
from nearkin.estimators.sklearn_internals import check_sample_weight
from nearkin.estimators.targets import TargetSpec
from nearkin.memory import check_memory
from nearkin.search import SearchParameters

_MAX_TASK_BYTES = 1 << 25  # The queries and entries of one task.
_BYTES_PER_ENTRY = 40
_ASSUMED_RADIUS_NEIGHBORS = 100


class ShardedBase(NeighborsBase):
    """An estimator whose training rows are shards on a Dask cluster."""

    n_neighbors: int
    _shards: ShardSet

    def _get_task_thread_count(self) -> int:
        """A worker runs a task on each of its threads, so the default is one thread a task."""
        return self.n_jobs if self.n_jobs and self.n_jobs > 0 else 1

    def _build_shards(
        self,
        X: Collection,
        y: Collection | None = None,
        sample_weight: Collection | None = None,
        target_spec: TargetSpec | None = None,
        is_partial: bool = False,
    ) -> ShardSet:
        """Return a shard for each non-empty partition of `X`, after the fitted ones if partial."""
        if self.metric == "precomputed":
            raise InputError("nearkin.dask needs the rows themselves, not precomputed distances")
        is_appending = is_partial and self.__sklearn_is_fitted__()
        client = self._shards.client if is_appending else get_current_client()
        if is_appending:
            sample = self._validate_features(create_sample(X), reset=False)
            index_spec = self._shards.spec.index_spec
        else:
            sample, index_spec = self._start_fit(create_sample(X))
        spec = ShardSpec(
            type(self).__name__, index_spec, target_spec, self._get_task_thread_count()
        )
        shards = replace(self._shards, spec=spec) if is_appending else ShardSet(client, spec)
        # This raises for an invalid metric before any task starts.
        metric = index_spec.create_index(sample[:1], None, 1, is_shard=True).metric

        X, y, sample_weight = persist_together([X, y, sample_weight], client)
        if is_dask_collection(X):
            partitions = list_sized_partitions(X, client)
        else:
            bounds = compute_even_bounds(sample.shape[0], shards.count_cluster_threads())
            partitions = partition_local_array(sample, bounds)
        if not partitions:
            raise InputError("X has no rows; at least one training row is required")
        # Local targets and weights are validated here, and Dask ones on the workers.
        row_count = partitions[-1].row_range.stop
        if target_spec and not is_dask_collection(y):
            y = target_spec.validate_targets(y, row_count)
        if not is_dask_collection(sample_weight):
            sample_weight = check_sample_weight(sample_weight, row_count)
        shards = shards.append_partitions(
            partitions,
            align_values(y, "y", partitions, client),
            align_values(sample_weight, "sample_weight", partitions, client),
        )
        metric.check_magnitude(max(summary.max_abs for summary in shards.summaries))
        return shards

    def _set_shards(self, shards: ShardSet) -> None:
        self._shards = shards
        self._mark_fitted(shards.row_count, shards.valid_row_count, shards.summaries[0].is_sparse)

    def _count_queries(self, X: Collection | None) -> float:
        """Validate the columns of `X`, and return its row count, or NaN if that is unknown."""
        self._check_fitted()
        if X is None:
            return self.n_samples_fit_
        sample = self._validate_queries(create_sample(X))
        if not is_dask_collection(X):
            return int(sample.shape[0])
        row_count: float = X.shape[0] if hasattr(X, "chunks") else np.nan
        return row_count

    def _partition_queries(
        self, X: Collection | None, k: int, thread_count: int
    ) -> list[tuple[Partition, Future[Shard] | None]]:
        """Return query partitions of bounded size, each with its shard if `X` is None."""
        entry_count = _ASSUMED_RADIUS_NEIGHBORS if k == UNLIMITED else k
        query_bytes = 8 * self.n_features_in_ + _BYTES_PER_ENTRY * entry_count
        max_rows = max(_MAX_TASK_BYTES // query_bytes, 1)
        if X is None:
            partitions = self._shards.list_train_partitions()
        elif is_dask_collection(X):
            check_row_order([X])
            partitions = list_partitions(X)
        else:
            queries = self._validate_queries(X)
            min_count = thread_count // len(self._shards.futures)  # A task for every thread.
            partition_count = max(ceil(queries.shape[0] / max_rows), min_count)
            bounds = compute_even_bounds(queries.shape[0], partition_count)
            partitions = partition_local_array(queries, bounds)
        own_shards: Iterable[Future[Shard] | None]
        own_shards = self._shards.futures if X is None else [None] * len(partitions)
        return [
            (part, own_shard)
            for partition, own_shard in zip(partitions, own_shards, strict=True)
            for part in split_partition(partition, max_rows)
        ]

    def _run_query(
        self,
        X: Collection | None,
        parameters: SearchParameters,
        build_output: Callable[[MergedResult], Output],
        meta: Output,
        targets: ShardTargets | None = None,
    ) -> Output:
        """Search every shard, and concatenate each partition's output: lazily unless `X` is local.

        `meta` is the output for no rows. With `targets`, shards return votes instead of neighbors.
        """
        thread_count = self._shards.count_cluster_threads()
        locations = self._shards.locate_shards(targets)
        # A fixed radius does not shrink, so later rounds would prune nothing more.
        is_radius = parameters.k == UNLIMITED
        rounds = [locations] if is_radius else split_into_rounds(locations, thread_count)
        query = ShardedQuery(
            parameters,
            targets.formats if targets else [NeighborFormat()],
            build_output,
            meta,
            type(self).__name__,
            self._get_task_thread_count(),
        )
        partitions: list[Partition] = []
        outputs = []
        for partition, own_shard in self._partition_queries(X, parameters.k, thread_count):
            partition_query = query.select_partition(partition, len(partitions), X is None)
            outputs.append(partition_query.create_tasks(partition.rows, rounds, own_shard))
            partitions.append(partition)
        if X is None or is_dask_collection(X):
            return concatenate_lazily(outputs, partitions, meta)
        progress = self._create_executor().progress
        return gather_outputs(outputs, partitions, meta, self._shards.client, progress)

    def _resolve_k(self, X: Collection | None, n_neighbors: int | None) -> int:
        """Return the validated k, after checking that a local result fits in memory."""
        query_count = self._count_queries(X)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        k = self._validate_k(k, query_count, X is None)
        if X is not None and not is_dask_collection(X):
            description = f"{k:,} neighbors for each of {query_count:,} rows"
            check_memory(int(query_count) * k * 32, description)
        return k

    def _create_empty_graph(self, mode: str) -> Graph:
        check_graph_mode(mode)
        return build_knn_graph(np.empty((0, 1)), np.empty((0, 1), int), mode, self.n_samples_fit_)

    def kneighbors(
        self,
        X: Collection | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> Output:
        """Find the nearest training rows of each query, ordered by distance and then by index.

        Parameters
        ----------
        X : Dask collection or array-like of shape (n_queries, n_features), optional
            The queries. By default the training rows, none of which is its own neighbor. The result
            is lazy unless `X` is local.
        n_neighbors : int, optional
            The number of neighbors. The default is the estimator's.
        return_distance : bool, default=True
            Whether to return the distances as well as the indices.

        Returns
        -------
        distances : ndarray or Dask array of shape (n_queries, n_neighbors)
            The distances, in float64. Omitted if `return_distance` is False.
        indices : ndarray or Dask array of shape (n_queries, n_neighbors)
            The indices of the training rows, counted through all the shards.

        Examples
        --------
        >>> import dask.array as da
        >>> from distributed import Client
        >>> from nearkin.dask import NearestNeighbors
        >>> client = Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None)
        >>> X = da.from_array([[0], [3], [4]], chunks=2)
        >>> NearestNeighbors().fit(X).kneighbors([[5]], n_neighbors=2)
        (array([[1., 2.]]), array([[2, 1]]))
        >>> client.close()
        """
        k = self._resolve_k(X, n_neighbors)
        distances, indices = np.empty((0, k)), np.empty((0, k), np.int64)
        return self._run_query(
            X,
            SearchParameters(k + (X is None)),
            partial(finalize_kneighbors, k=k, return_distance=return_distance),
            meta=(distances, indices) if return_distance else indices,
        )

    def kneighbors_graph(
        self,
        X: Collection | None = None,
        n_neighbors: int | None = None,
        mode: str = "connectivity",
    ) -> Output:
        """Compute the graph that links each query to its nearest training rows.

        Parameters
        ----------
        X : Dask collection or array-like of shape (n_queries, n_features), optional
            The queries. By default the training rows, none of which is its own neighbor. The result
            is lazy unless `X` is local.
        n_neighbors : int, optional
            The number of neighbors. The default is the estimator's.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the graph holds ones or distances.

        Returns
        -------
        sparse matrix or Dask array of shape (n_queries, n_samples_fit)
            The graph, in CSR format. The chunks of a Dask array are CSR matrices.

        Examples
        --------
        >>> import dask.array as da
        >>> from distributed import Client
        >>> from nearkin.dask import NearestNeighbors
        >>> client = Client(processes=False, host="tcp://127.0.0.1", dashboard_address=None)
        >>> X = da.from_array([[0], [3], [4]], chunks=2)
        >>> NearestNeighbors(n_neighbors=1).fit(X).kneighbors_graph().compute().indices.tolist()
        [1, 2, 1]
        >>> client.close()
        """
        k = self._resolve_k(X, n_neighbors)
        return self._run_query(
            X,
            SearchParameters(k + (X is None)),
            partial(finalize_kneighbors_graph, k=k, mode=mode, column_count=self.n_samples_fit_),
            meta=self._create_empty_graph(mode),
        )
