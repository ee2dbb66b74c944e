"""Searching the segments of an index in turn, and merging their results."""

from dataclasses import replace
from functools import partial

import numpy as np

from nearkin.backends.results import (
    ResultHandler,
    SearchParameters,
    SearchResult,
)
from nearkin.metrics.validation import Matrix
from nearkin.parallel import Executor
from nearkin.search.planner import SearchPlan
from nearkin.search.segment import Segment
lazy from nearkin.search.approximate import ExactFallback


def search_segments(
    segments: list[Segment],
    plans: list[SearchPlan],
    queries: Matrix,
    parameters: SearchParameters,
    handler: ResultHandler,
    executor: Executor,
) -> None:
    """Search the first segment, and merge in the later ones as its results arrive."""
    offset = sum(map(len, segments))
    for segment, plan in zip(segments[:0:-1], plans[:0:-1], strict=True):
        offset -= len(segment)
        selected = parameters.select_rows(offset, offset + len(segment))
        handler = _create_merging_handler(plan, offset, queries, selected, handler, executor)
    plans[0].backend.search(queries, parameters, handler, executor)


def search_with_fallback(
    segments: list[Segment],
    fallback: ExactFallback,
    plans: list[SearchPlan],
    queries: Matrix,
    parameters: SearchParameters,
    handler: ResultHandler,
    executor: Executor,
) -> None:
    """Search with the approximate `plans`, then exactly for the queries that need it."""
    is_far = np.zeros(queries.shape[0], np.bool_)

    def handle_near_queries(result: SearchResult) -> None:
        is_near = result.distances[result.indptr[:-1]] <= fallback.max_distance
        is_far[result.query_indices] = ~is_near
        if is_near.all():
            handler(result)
        elif is_near.any():
            handler(result.select_queries(is_near.nonzero()[0]))

    def handle_far_queries(result: SearchResult) -> None:
        handler(replace(result, query_indices=far_indices[result.query_indices]))

    search_segments(segments, plans, queries, parameters, handle_near_queries, executor)
    if len(far_indices := is_far.nonzero()[0]):
        plans = [exact or plan for exact, plan in zip(fallback.plans, plans, strict=True)]
        selected = parameters.select_queries(far_indices)
        search_segments(
            segments, plans, queries[far_indices], selected, handle_far_queries, executor
        )


def _create_merging_handler(
    plan: SearchPlan,
    offset: int,
    queries: Matrix,
    parameters: SearchParameters,
    handler: ResultHandler,
    executor: Executor,
) -> ResultHandler:
    """Return a handler that first merges in the neighbors from the segment at row `offset`."""

    def merge_results(earlier: SearchResult, later: SearchResult) -> None:
        earlier = earlier.select_queries(later.query_indices)
        merged = SearchResult.from_candidates(
            earlier.query_indices,
            np.concatenate([earlier.query_offsets, later.query_offsets]),
            np.concatenate([earlier.distances, later.distances]),
            np.concatenate([earlier.row_indices, later.row_indices + offset]),
            parameters,
        )
        handler(merged)

    def search_segment(earlier: SearchResult) -> None:
        indices, merge = earlier.query_indices, partial(merge_results, earlier)
        plan.backend.search(queries[indices], parameters.select_queries(indices), merge, executor)

    return search_segment
