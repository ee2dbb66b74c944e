"""The training rows on the workers, and the client's handles to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

import numpy as np
from dask.delayed import Delayed, delayed
from dask.sizeof import sizeof
from distributed import Client, Future

from nearkin.dask.partial_results import VoteFormat
from nearkin.dask.partitions import Collection, Partition, create_partitions, locate_errors
from nearkin.errors import InputError
from nearkin.estimators.features import convert_features
from nearkin.estimators.parameters import IndexSpec
from nearkin.estimators.targets import Classes, TargetSpec
from nearkin.estimators.training_set import TrainingSet, create_training_set
from nearkin.parallel import Executor
from nearkin.search import Index
from nearkin.voting.targets import OutputTargets

_OVERHEAD_BYTES_PER_ROW = 32  # Row indices, bounds and targets; the row and its codes are extra.
_MIN_PREBUILT_VALUES = 50_000  # A smaller shard builds its index only if a search needs it.


class ShardSpec(NamedTuple):
    """The estimator parameters from which a worker builds a shard."""

    estimator_name: str
    index_spec: IndexSpec
    target_spec: TargetSpec | None  # None without targets.
    thread_count: int


class ShardSummary(NamedTuple):
    """All that the client learns about a shard."""

    row_count: int
    valid_row_count: int
    is_sparse: bool
    max_abs: float
    target_shape: tuple[int, ...] = ()
    classes: Classes | None = None
    class_counts: Sequence[np.ndarray] = ()


class ShardTargets(NamedTuple):
    """A future of each shard's targets, and the format of each output's votes."""

    futures: list[Future[list[OutputTargets]]]
    formats: list[VoteFormat]


class ShardLocation(NamedTuple):
    """The futures that a search of one shard reads, and the workers that hold the shard."""

    shard: Future[Shard]
    targets: Future[list[OutputTargets]] | None
    workers: list[str]


@dataclass
class Shard:
    """The index of one partition, whose first row has the global index `start`.

    If Dask spills or moves it, the next search builds the index again.
    """

    index: Index
    training_set: TrainingSet | None
    summary: ShardSummary
    start: int

    def __sizeof__(self) -> int:
        """Dask moves the smaller input of a task to the larger, and spills by this size."""
        code_bytes = 0 if self.index.is_sparse else self.index.feature_count
        row_bytes: int = sizeof(self.index.train_data)
        return row_bytes + len(self.index) * (code_bytes + _OVERHEAD_BYTES_PER_ROW)


def _build_shard(
    spec: ShardSpec,
    start: int,
    location: str,
    X: Collection,
    y: np.ndarray | None,
    sample_weight: np.ndarray | None,
) -> Shard:
    with locate_errors(location):
        train_data, training_set = convert_features(X, spec.estimator_name), None
        if spec.target_spec is None:
            index = spec.index_spec.create_index(train_data, None, spec.thread_count, is_shard=True)
        else:
            training_set = create_training_set(
                train_data,
                y,
                sample_weight,
                spec.index_spec,
                spec.target_spec,
                spec.thread_count,
                is_shard=True,
            )
            index = training_set.index
        if len(index) * index.feature_count >= _MIN_PREBUILT_VALUES:
            index.build(Executor(spec.thread_count))
    summary = ShardSummary(len(index), index.valid_row_count, index.is_sparse, index.max_abs)
    if training_set is not None:
        summary = summary._replace(
            target_shape=training_set.target_shape,
            classes=training_set.classes,
            class_counts=training_set.count_classes(),
        )
    return Shard(index, training_set, summary, start)


def _build_targets(
    shard: Shard, classes: Classes | None, class_counts: list[np.ndarray]
) -> list[OutputTargets]:
    """Return the shard's targets, with classes indexed and weighted as in the whole set."""
    assert shard.training_set is not None
    training_set = replace(shard.training_set, classes=classes, global_class_counts=class_counts)
    return training_set.voter.outputs


def _get_vote_formats(targets: list[OutputTargets]) -> list[VoteFormat]:
    return [VoteFormat.from_targets(output) for output in targets]


@dataclass(frozen=True)
class ShardSet:
    """The shards of one estimator, in row order: a future and a summary of each."""

    client: Client
    spec: ShardSpec
    futures: tuple[Future[Shard], ...] = ()
    summaries: tuple[ShardSummary, ...] = ()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a fitted nearkin.dask estimator cannot be pickled, as its rows are on the cluster. "
            "Pass it Dask queries directly, and fit it again on another cluster."
        )

    @property
    def row_count(self) -> int:
        return sum(summary.row_count for summary in self.summaries)

    @property
    def valid_row_count(self) -> int:
        """The number of rows, in all shards, that can be neighbors: those of nonzero weight."""
        return sum(summary.valid_row_count for summary in self.summaries)

    def count_cluster_threads(self) -> int:
        if self.client.status == "closed":
            raise InputError("the client of this fit is closed; call fit again on an open one")
        return max(int(sum(self.client.nthreads().values())), 1)

    def locate_shards(self, targets: ShardTargets | None) -> list[ShardLocation]:
        """Ask the scheduler which workers hold each shard."""
        workers = self.client.who_has(list(self.futures))
        return [
            ShardLocation(shard, targets.futures[i] if targets else None, list(workers[shard.key]))
            for i, shard in enumerate(self.futures)
        ]

    def append_partitions(
        self,
        partitions: list[Partition],
        targets: list[Delayed | None],
        weights: list[Delayed | None],
    ) -> ShardSet:
        """Build a shard of each partition with its targets and weights, and return the new set."""
        spec, offset = delayed(self.spec, traverse=False), self.row_count
        shards = [
            delayed(_build_shard)(
                spec,
                offset + partition.row_range.start,
                partition.describe_location(index),
                partition.rows,
                targets[index],
                weights[index],
            )
            for index, partition in enumerate(partitions)
        ]
        futures = self.client.compute([*shards, *(shard.summary for shard in shards)])
        return replace(
            self,
            futures=(*self.futures, *futures[: len(shards)]),
            summaries=(*self.summaries, *self.client.gather(futures[len(shards) :])),
        )

    def build_targets(self, classes: Classes | None) -> ShardTargets:
        """Have each shard encode its targets by the global `classes` and class counts."""
        class_counts = [self._count_classes(i, labels) for i, labels in enumerate(classes or [])]
        arguments = delayed(classes, traverse=False), delayed(class_counts, traverse=False)
        targets = [delayed(_build_targets)(shard, *arguments) for shard in self.futures]
        futures = self.client.compute([*targets, *map(delayed(_get_vote_formats), targets)])
        formats = self.client.gather(futures[len(targets) :])  # All equal; this raises any error.
        return ShardTargets(futures[: len(targets)], formats[0])

    def _count_classes(self, output_index: int, labels: np.ndarray) -> np.ndarray:
        """Return the number of valid rows with each of `labels`, over all the shards."""
        counts = np.zeros(len(labels))
        for summary in self.summaries:
            assert summary.classes
            class_indices = np.searchsorted(labels, summary.classes[output_index])
            counts[class_indices] += summary.class_counts[output_index]
        return counts

    def list_train_partitions(self) -> list[Partition]:
        """Return the training rows of each shard, for use as queries."""
        chunks = [delayed(shard).index.train_data for shard in self.futures]
        return create_partitions(chunks, [summary.row_count for summary in self.summaries])
