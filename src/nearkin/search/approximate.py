"""Planning a search that has a target recall.

A plan depends only on the training rows, the queries and the parameters: never on a clock, the
thread count, or the searches before it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.backends.results import ResultHandler, SearchParameters, SearchResult
from nearkin.kernels.arrays import round_up
from nearkin.kernels.metric_spec import SQUARE, SQUARE_ROOT, MetricSpec
from nearkin.kernels.scan.isa import TILE_QUERIES
from nearkin.parallel import Executor
from nearkin.search.calibration import (
    HELD_OUT_Z_SCORE,
    QUERY_Z_SCORE,
    NeighborScores,
    get_min_sample_size,
)
from nearkin.search.planner import SearchPlan
from nearkin.search.segment import Segment

_MIN_SPEEDUP = 1.2  # The estimated one, below which the search is exact.
_MAX_SAMPLE_SIZE = 8192  # A target that needs more gets an exact search.
# A batch of this many minimum samples is calibrated on a sample of its own queries alone. A larger
# sample narrows the margin, which pays in a large batch.
_MIN_BATCH_SAMPLES, _QUERIES_PER_SAMPLED_QUERY, _MAX_SAMPLE_GROWTH = 4, 256, 4
# A smaller batch relies on held-out rows, and on a few of its queries in case those differ.
_QUERIES_PER_CHECKED_QUERY, _MIN_CHECKED_QUERIES = 8, 4
_HELD_OUT_SAMPLES = 2
_MIN_HELD_OUT_FRACTION = 0.45  # Of the rows that a mask allows; see `_get_held_out_depth`.
# A held-out row's neighbor is a near-duplicate within either of these fractions: of the norm to the
# row's farthest sampled neighbor, or of the upper decile of those norms, which covers large groups.
_ROW_NORM_RATIO, _DECILE_NORM_RATIO = 0.75, 0.5
_MIN_RELIABLE_QUERIES = 32  # A smaller sample says little about the recall.
_MAX_DISTANCE_QUANTILE = 0.98  # Of the held-out rows' distances from their nearest neighbors.
_COST_SAMPLE_SIZE = 64
_MAX_CACHED_SAMPLES, _MAX_CACHED_PLANS = 8, 256

type Plans = list[SearchPlan | None]  # For each segment; None leaves it to the exact planner.


class SearchFunctions(NamedTuple):
    """What the planner needs of its index."""

    search: Callable[[np.ndarray, SearchParameters, ResultHandler, Executor, Plans], None]
    transform_rows: Callable[[np.ndarray], np.ndarray]  # The metric's.
    take_queries: Callable[[np.ndarray], np.ndarray]  # Of this search, by index.
    convert_held_out: Callable[[np.ndarray], np.ndarray] | None


class ExactFallback(NamedTuple):
    """A query with no neighbor within `max_distance` is searched again, with the exact `plans`.

    It is unlike the held-out rows, so their calibration does not apply to it.
    """

    max_distance: float
    plans: Plans


class ApproximatePlan(NamedTuple):
    plans: Plans
    measured_recall: float
    fallback: ExactFallback | None = None


class _Sample(NamedTuple):
    """The true neighbors of some queries. The arrays have shape (query_count, neighbor_count)."""

    distances: np.ndarray
    rows: np.ndarray
    scores: np.ndarray  # Of each neighbor's cell; 0 in a segment without cells.
    cell_scores: dict[int, np.ndarray]  # By segment, for _COST_SAMPLE_SIZE of the queries.

    def select_neighbors(
        self, k: int, row_mask: np.ndarray | None, duplicate_radii: np.ndarray | float = 0.0
    ) -> NeighborScores:
        """Return each query's first `k` allowed neighbors. Those beyond the sample are missed.

        A row within `duplicate_radii` is easy to find, so counting it would overstate the recall
        of a graph or of held-out rows. A farther row replaces it, if the sample has one.
        """
        is_duplicate = self.distances <= duplicate_radii
        is_excluded = np.zeros_like(is_duplicate) if row_mask is None else ~row_mask[self.rows]
        order = (np.int8(2) * is_excluded + is_duplicate).argsort(kind="stable")
        index = np.arange(len(order))[:, None], order[:, :k]
        scores = np.where(is_excluded[index], np.inf, self.scores[index])
        return NeighborScores.from_mask(scores, is_excluded[index] | ~is_duplicate[index])

    def compute_duplicate_radii(self, spec: MetricSpec) -> np.ndarray:
        """Return the distance within which each query's neighbors are near-duplicates of it."""
        is_squared = spec.term == SQUARE and spec.final_step != SQUARE_ROOT
        farthest, power = self.distances[:, -1:], 2 if is_squared else 1
        min_radius = _compute_quantile(farthest, 0.9) * _DECILE_NORM_RATIO**power
        radii: np.ndarray = np.maximum(farthest * _ROW_NORM_RATIO**power, min_radius)
        return radii


def _compute_quantile(values: np.ndarray, fraction: float) -> float:
    """Return a quantile without `np.quantile`, whose overhead a filtered query would pay twice."""
    return float(np.sort(values, axis=None)[int(fraction * values.size)])


def _calibrate_held_out(
    sample: _Sample, k: int, row_mask: np.ndarray | None, recall: float, spec: MetricSpec
) -> tuple[list[NeighborScores], float, float]:
    """Return the neighbors that are counted, the `max_score` for them, and the `max_distance`.

    Training rows often have near-duplicates, such as versions of a text, that a new query lacks. So
    the sample must reach `recall` both with and without them.
    """
    radii = sample.compute_duplicate_radii(spec)
    is_distinct = sample.distances > radii
    if row_mask is not None:
        is_distinct &= row_mask[sample.rows]
    scores, weights = sample.select_neighbors(k, row_mask, radii)
    if np.count_nonzero(has_distinct := is_distinct.any(axis=1)) < _MIN_RELIABLE_QUERIES:
        return [], np.inf, np.inf
    distinct = NeighborScores(scores[has_distinct], weights[has_distinct])
    neighbor_sets = [sample.select_neighbors(k, row_mask), distinct]
    max_score = max(each.choose_max_score(recall, HELD_OUT_Z_SCORE) for each in neighbor_sets)
    nearest = sample.distances.min(axis=1, where=is_distinct, initial=np.inf)[has_distinct]
    return neighbor_sets, max_score, _compute_quantile(nearest, _MAX_DISTANCE_QUANTILE)


def _get_held_out_depth(k: int) -> int:
    """Return how many neighbors to keep so that `k` remain under a mask of half of the rows."""
    return 2 * k + 6 * int(k**0.5) + 2


def _draw_indices(count: int, sample_size: int) -> np.ndarray:
    return np.sort(np.random.default_rng(1).choice(count, min(sample_size, count), replace=False))


class ApproximatePlanner:
    """Builds the cells of an index's segments, and calibrates how many of them a search probes."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = segments
        self._offsets = np.cumsum([0, *map(len, segments)]).tolist()
        self._valid_row_count = sum(segment.valid_row_count for segment in segments)
        self._held_out_samples: dict[tuple[int, int], _Sample] = {}
        self._unchecked_plans: tuple[np.ndarray | None, dict[object, ApproximatePlan]] = None, {}
        all_cells = enumerate(segment.cells for segment in segments)
        self._cells = {i: cells for i, cells in all_cells if cells and cells.is_worth_building}
        self._exact_plan = ApproximatePlan([None] * len(segments), 1.0)

    @property
    def is_always_exact(self) -> bool:
        return not self._cells

    def create_plan(
        self,
        query_count: int,
        parameters: SearchParameters,
        recall: float,
        index: SearchFunctions,
        executor: Executor,
    ) -> ApproximatePlan:
        """Return the cheapest plan that reaches `recall` on `query_count` queries."""
        k, row_mask = parameters.k, parameters.row_mask
        if self.is_always_exact or recall >= 1 or np.isfinite(parameters.radius).any():
            return self._exact_plan
        is_unchecked = query_count < _QUERIES_PER_CHECKED_QUERY * _MIN_CHECKED_QUERIES
        if not is_unchecked or parameters.row_groups is not None:
            return self._calibrate_plan(query_count, parameters, recall, index, executor)
        # The plan does not depend on the queries, so it is kept for as long as the mask is.
        cached_mask, plans = self._unchecked_plans
        if cached_mask is not row_mask or len(plans) >= _MAX_CACHED_PLANS:
            self._unchecked_plans = row_mask, (plans := {})
        if (key := (k, recall, query_count)) not in plans:
            plans[key] = self._calibrate_plan(query_count, parameters, recall, index, executor)
        return plans[key]

    def _calibrate_plan(
        self,
        query_count: int,
        parameters: SearchParameters,
        recall: float,
        index: SearchFunctions,
        executor: Executor,
    ) -> ApproximatePlan:
        k, row_mask, min_size = parameters.k, parameters.row_mask, get_min_sample_size(recall)
        allowed_fraction = 1.0 if row_mask is None else np.count_nonzero(row_mask) / len(row_mask)
        all_cells, max_size = (
            self._cells.values(),
            min(_MAX_SAMPLE_GROWTH * min_size, _MAX_SAMPLE_SIZE),
        )
        exact_cost = sum(cells.estimate_exact_cost(k, allowed_fraction) for cells in all_cells)
        min_cost = sum(cells.estimate_min_cost(k, allowed_fraction) for cells in all_cells)
        is_small_batch = query_count < _MIN_BATCH_SAMPLES * min_size
        can_hold_out = parameters.row_groups is None and allowed_fraction >= _MIN_HELD_OUT_FRACTION
        if (
            min_size > _MAX_SAMPLE_SIZE
            or _get_held_out_depth(k) >= self._valid_row_count * allowed_fraction
            or _MIN_SPEEDUP * min_cost > exact_cost
            or (is_small_batch and not can_hold_out)
        ):
            return self._exact_plan
        # An exact scan's last tile costs as much as a full one, too.
        idle_share = round_up(query_count, TILE_QUERIES) / query_count - 1
        max_cost = (exact_cost + (exact_cost - min_cost) * idle_share) / _MIN_SPEEDUP

        def estimate_cost(sample: _Sample, max_score: float) -> float:
            return sum(
                self._cells[i]
                .get_plan(executor)
                .backend.estimate_probing_cost(
                    scores <= max_score, query_count, k / allowed_fraction
                )
                for i, scores in sample.cell_scores.items()
            )

        neighbor_sets: list[NeighborScores] = []
        max_score, max_distance = 0.0, np.inf
        size = min(max(query_count // _QUERIES_PER_SAMPLED_QUERY, min_size), max_size)
        if is_small_batch:
            held_out_size = min(_HELD_OUT_SAMPLES * min_size, max_size)
            sample = self._get_held_out_sample(k, held_out_size, index, executor)
            spec = next(iter(all_cells)).get_plan(executor).backend.spec
            neighbor_sets, max_score, max_distance = _calibrate_held_out(
                sample, k, row_mask, recall, spec
            )
            if max_score == np.inf:
                return self._exact_plan
            size = query_count // _QUERIES_PER_CHECKED_QUERY
            size = size if size >= _MIN_CHECKED_QUERIES else 0
            if estimate_cost(sample, max_score) + exact_cost * size / query_count > max_cost:
                return self._exact_plan
        if size:
            indices = _draw_indices(query_count, size)
            queries, selected = index.take_queries(indices), parameters.select_queries(indices)
            sample = self._search_sample(queries, selected, index, executor)
            neighbor_sets.append(sample.select_neighbors(k, None))
            max_score = max(max_score, neighbor_sets[-1].choose_max_score(recall, QUERY_Z_SCORE))
        if estimate_cost(sample, max_score) > max_cost or max_score == np.inf:
            return self._exact_plan
        miss_rate = max(each.compute_miss_rates(max_score).mean() for each in neighbor_sets)
        plan = ApproximatePlan(self._list_plans(max_score, executor), float(1 - miss_rate))
        if size >= _MIN_RELIABLE_QUERIES:
            return plan
        return plan._replace(
            fallback=ExactFallback(max_distance, self._list_plans(np.inf, executor))
        )

    def _list_plans(self, max_score: float, executor: Executor) -> Plans:
        plans = list(self._exact_plan.plans)
        for i, cells in self._cells.items():
            backend, duplicates = cells.get_plan(executor)
            plans[i] = SearchPlan(backend.limit_probes(max_score), duplicates)
        return plans

    def _get_held_out_sample(
        self, k: int, size: int, index: SearchFunctions, executor: Executor
    ) -> _Sample:
        """Return the neighbors of some training rows among the others, without a mask."""
        if (sample := self._held_out_samples.get((k, size))) is None:
            valid_rows = np.flatnonzero(
                np.concatenate([each.valid_mask for each in self._segments])
            )
            rows, groups = (
                valid_rows[_draw_indices(len(valid_rows), size)],
                np.arange(self._offsets[-1]),
            )
            parameters = SearchParameters(
                _get_held_out_depth(k), row_groups=groups, query_groups=rows
            )
            parts = np.split(rows, rows.searchsorted(self._offsets[1:-1]))
            sources = zip(self._segments, parts, self._offsets, strict=False)
            queries = np.vstack([each.train_data[part - offset] for each, part, offset in sources])
            if index.convert_held_out:
                queries = index.convert_held_out(queries)
            sample = self._search_sample(queries, parameters, index, executor)
            if len(self._held_out_samples) >= _MAX_CACHED_SAMPLES:
                self._held_out_samples = {}
            self._held_out_samples[k, size] = sample
        return sample

    def _search_sample(
        self,
        queries: np.ndarray,
        parameters: SearchParameters,
        index: SearchFunctions,
        executor: Executor,
    ) -> _Sample:
        """Search exactly, by probing every cell, so that no second index is needed."""
        shape = len(queries), parameters.k
        distances, rows, scores = np.zeros(shape), np.zeros(shape, np.int64), np.zeros(shape)

        def store_result(result: SearchResult) -> None:
            result = result.expand_duplicates(parameters.k)  # Row groups may leave fewer than k.
            offsets = result.query_offsets
            entries = (
                result.query_indices[offsets],
                np.arange(len(offsets)) - result.indptr[offsets],
            )
            distances[entries], rows[entries] = result.distances, result.row_indices

        plans = self._list_plans(np.inf, executor)
        parameters = replace(parameters, include_ties=False, radius=np.inf, recall=None)
        index.search(queries, parameters, store_result, Executor(executor.thread_count), plans)
        points, cost_scores = index.transform_rows(queries), {}
        for i, cells in self._cells.items():
            backend, duplicates = cells.get_plan(executor)
            is_inside = (rows >= self._offsets[i]) & (rows < self._offsets[i + 1])
            local_rows = rows[is_inside] - self._offsets[i]
            if duplicates is not None:
                local_rows = duplicates.representatives[local_rows]
            cell_scores = backend.compute_scores(points)
            scores[is_inside] = cell_scores[
                is_inside.nonzero()[0], backend.row_cells[:, local_rows]
            ].min(axis=0)
            cost_scores[i] = cell_scores[_draw_indices(len(queries), _COST_SAMPLE_SIZE)]
        return _Sample(distances, rows, scores, cost_scores)
