"""Dask arrays, Dask data frames and local arrays as lists of row partitions, and back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from math import ceil
from operator import getitem
from typing import Any, NamedTuple

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask.base import is_dask_collection
from dask.delayed import Delayed, delayed
from distributed import Client, as_completed

from nearkin.backends.results import compute_indptr
from nearkin.dask.row_order import FRAME_TYPES, KEEP_PARTITIONS, check_row_order
from nearkin.errors import InputError
from nearkin.metrics.validation import Matrix, stack_rows
from nearkin.parallel import ProgressCallback

type Collection = Any  # A Dask array, frame or series, or any local array-like.
type Output = Any  # A local or Dask array, a sparse graph, or a tuple or list of those.


class Partition(NamedTuple):
    """Consecutive delayed rows. `start` and `row_count` are None where Dask does not know them."""

    rows: Delayed
    start: int | None
    row_count: int | None

    @property
    def row_range(self) -> range:
        """The indices of the rows, which must be known."""
        assert self.start is not None and self.row_count is not None
        return range(self.start, self.start + self.row_count)

    def describe_location(self, partition_index: int) -> str:
        """Return the phrase by which an error message identifies this partition."""
        if self.start is None:
            return f"partition {partition_index} of X"
        return f"the partition that starts at row {self.start:,} of X"


@contextmanager
def locate_errors(location: str) -> Iterator[None]:
    """Add the partition's location to a `ValueError`, whose row indices are relative to it."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{error} (Rows are counted within {location}.)") from error


def get_current_client() -> Client:
    try:
        client: Client = Client.current()
    except ValueError:
        raise InputError(
            "nearkin.dask needs a cluster: create a distributed.Client() first"
        ) from None
    return client


def create_sample(X: Collection) -> Collection:
    """Return a local `X` itself or, for a Dask one, one row of zeros with its columns."""
    if not is_dask_collection(X):
        return X
    if not isinstance(X, da.Array | dd.DataFrame) or X.ndim != 2:
        raise InputError("X must be two-dimensional: a 2-D Dask array or a Dask data frame")
    if isinstance(X, dd.DataFrame):
        return type(X._meta)(0.0, index=[0], columns=X.columns)
    if np.isnan(X.shape[1]):
        raise InputError("X has an unknown number of columns; call X.compute_chunk_sizes()")
    return np.zeros((1, X.shape[1]))


def create_partitions(chunks: Sequence[Delayed], row_counts: Sequence[float]) -> list[Partition]:
    """Return consecutive partitions. Dask writes an unknown row count as NaN."""
    starts = np.cumsum([0, *row_counts[:-1]]).tolist()
    return [
        Partition(chunk, *(None if np.isnan(value) else int(value) for value in extent))
        for chunk, *extent in zip(chunks, starts, row_counts, strict=True)
    ]


def list_partitions(collection: Collection) -> list[Partition]:
    """Return the row partitions of a Dask collection, without computing anything."""
    if isinstance(collection, da.Array):
        array = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
        return create_partitions(array.to_delayed().ravel(), array.chunks[0])
    with dask.config.set(KEEP_PARTITIONS):
        chunks = collection.to_delayed()
    return create_partitions(chunks, [np.nan] * len(chunks))


def _count_rows(rows: Matrix) -> int:
    return int(rows.shape[0])


def list_sized_partitions(collection: Collection, client: Client) -> list[Partition]:
    """Return the non-empty partitions of a Dask collection, computing unknown row counts."""
    chunks, _, row_counts = zip(*list_partitions(collection), strict=True)
    if None in row_counts:
        row_counts = client.compute([delayed(_count_rows)(chunk) for chunk in chunks], sync=True)
    return [partition for partition in create_partitions(chunks, row_counts) if partition.row_count]


def persist_together(inputs: list[Collection], client: Client) -> list[Collection]:
    """Persist the Dask inputs together, so that a common source is read and ordered once."""
    inputs = list(inputs)
    check_row_order([item for item in inputs if item is not None])
    for collection_type in (da.Array, FRAME_TYPES):  # Dask optimizes one type at a time.
        if indices := [i for i, item in enumerate(inputs) if isinstance(item, collection_type)]:
            with dask.config.set(KEEP_PARTITIONS):
                persisted = client.persist([inputs[index] for index in indices])
            for index, item in zip(indices, persisted, strict=True):
                inputs[index] = item
    return inputs


def compute_even_bounds(row_count: int, partition_count: int) -> list[int]:
    """Return the boundaries of up to `partition_count` non-empty ranges of nearly equal size."""
    partition_count = max(min(partition_count, row_count), 1)
    return [row_count * index // partition_count for index in range(partition_count + 1)]


def partition_local_array(array: Matrix, bounds: Sequence[int]) -> list[Partition]:
    """Embed slices of `array` in the task graph: Dask loses scattered data if a worker dies."""
    return [
        Partition(delayed(array[start:stop].copy(), traverse=False), start, stop - start)
        for start, stop in pairwise(bounds)
    ]


def split_partition(partition: Partition, max_rows: int) -> list[Partition]:
    """Split a partition into parts of at most `max_rows` rows, if its row count is known."""
    rows, offset, row_count = partition
    if row_count is None or row_count <= max_rows:
        return [partition]
    return [
        Partition(
            delayed(getitem, pure=True)(rows, slice(start, stop)),
            None if offset is None else offset + start,
            stop - start,
        )
        for start, stop in pairwise(compute_even_bounds(row_count, ceil(row_count / max_rows)))
    ]


def _join_slices(chunks: list[Collection], bounds: list[tuple[int, int]]) -> np.ndarray:
    pairs = zip(chunks, bounds, strict=True)
    return np.concatenate([np.asarray(chunk)[start:stop] for chunk, (start, stop) in pairs])


def align_values(
    values: Collection | None, name: str, partitions: list[Partition], client: Client
) -> list[Delayed | None]:
    """Return `values`, the argument called `name`, as a delayed array for each of `partitions`."""
    if values is None:
        return [None] * len(partitions)
    bounds = compute_indptr(np.array([partition.row_count for partition in partitions])).tolist()
    if not is_dask_collection(values):
        return [partition.rows for partition in partition_local_array(values, bounds)]
    sources = list_sized_partitions(values, client)
    if (row_count := sum(len(source.row_range) for source in sources)) != bounds[-1]:
        raise InputError(f"X has {bounds[-1]:,} rows, but {name} has {row_count:,}")
    starts, aligned = np.array([source.start for source in sources]), []
    for start, stop in pairwise(bounds):
        overlapping = sources[starts.searchsorted(start, "right") - 1 : starts.searchsorted(stop)]
        offsets = [source.row_range.start for source in overlapping]
        slices = [(max(start - offset, 0), stop - offset) for offset in offsets]
        aligned.append(delayed(_join_slices)([source.rows for source in overlapping], slices))
    return aligned


class _UnfusedArray(da.Array):
    """An array whose tasks are not fused, since fusion would drop their worker annotations."""

    __dask_optimize__ = Delayed.__dict__["__dask_optimize__"]


def concatenate_lazily(outputs: list[Delayed], partitions: list[Partition], meta: Output) -> Output:
    """Return Dask arrays with a chunk for each partition. `meta` is the output for no rows."""
    if isinstance(meta, tuple | list):
        return type(meta)(
            concatenate_lazily(
                [delayed(getitem, pure=True)(output, index) for output in outputs], partitions, item
            )
            for index, item in enumerate(meta)
        )
    row_counts = [np.nan if part.row_count is None else part.row_count for part in partitions]
    array = da.concatenate(
        [
            da.from_delayed(output, (row_count, *meta.shape[1:]), meta=meta)
            for output, row_count in zip(outputs, row_counts, strict=True)
        ]
    )
    return _UnfusedArray(array.dask, array.name, array.chunks, meta=array)  # type: ignore[no-untyped-call]


def _concatenate_outputs(outputs: Sequence[Output], meta: Output) -> Output:
    if isinstance(meta, tuple | list):
        return type(meta)(map(_concatenate_outputs, zip(*outputs, strict=True), meta, strict=True))
    return stack_rows(outputs) if isinstance(meta, np.ndarray) else type(meta)(stack_rows(outputs))


def gather_outputs(
    outputs: list[Delayed],
    partitions: list[Partition],
    meta: Output,
    client: Client,
    progress: ProgressCallback | None,
) -> Output:
    """Compute the outputs, and concatenate them locally. `meta` is the output for no rows."""
    futures = client.compute(outputs)
    if progress:
        row_counts = [len(partition.row_range) for partition in partitions]
        counts_by_future = dict(zip(futures, row_counts, strict=True))
        done_count, total_count = 0, sum(counts_by_future.values())
        for future in as_completed(futures, loop=client.loop):
            done_count += counts_by_future[future]
            progress(done_count, total_count)
    return _concatenate_outputs(client.gather(futures), meta)
