"""Top-n lists of items: for a user, for a history, or similar to an item."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from nearkin.kernels import shared_items
from nearkin.kernels.arrays import CsrMatrix
from nearkin.memory import check_memory
from nearkin.parallel import Executor
from nearkin.recommend.csr_rows import count_row_entries, create_row, gather_entries, get_row
from nearkin.recommend.id_encoder import UNKNOWN
from nearkin.recommend.interactions import Interactions
from nearkin.recommend.rating_prediction import RatingPredictor
from nearkin.recommend.similarity import COSINE_TOLERANCE, FIRST_ROW, CosineSimilarity
from nearkin.recommend.sparse_top_k import SparseTopK, compute_top_k_products, run_strided

# Cosine alone pairs a film with whatever was popular in the same year. So the nearest items are
# reranked with the correlation of their ratings too.
RERANK_COUNT = 100
CORRELATION_WEIGHT = 2

# For each item, whether a list may contain it; None allows all.
type ItemMask = np.ndarray | None


class RankedItems(NamedTuple):
    """The concatenated lists of several queries, with one element for each listed item.

    Attributes
    ----------
    query_indices
        The query whose list has the item.
    reasons
        The user's own item that added most to the score, or UNKNOWN.
    """

    query_indices: np.ndarray
    items: np.ndarray
    scores: np.ndarray
    reasons: np.ndarray


class Ranker:
    """Scores an item by the sum, over neighbors, of cosine similarity times strength.

    A strength is a value as a fraction of the highest value, and 0 for a dislike. Ranking by
    predicted rating instead would put obscure items with one perfect rating on top.
    """

    def __init__(self, interactions: Interactions, user_based: bool, k: int) -> None:
        self._max_value = max(interactions.by_user.data.max(), np.finfo(np.float64).tiny)
        self._min_liked = interactions.min_liked
        self._strengths_by_user = self._compute_strengths(interactions.by_user)
        self._strengths_by_item = self._compute_strengths(interactions.by_item)
        self._user_based, self._k, self._item_count = user_based, k, len(interactions.items)

    def rank_for_users(
        self, users: np.ndarray, n: int, mask: ItemMask, executor: Executor
    ) -> RankedItems:
        """Return the `n` best unseen items for each user index."""
        strengths = self._strengths_by_user
        search = (
            self._search_for_users
            if self._user_based
            else partial(self._score_similar_items, strengths)
        )
        return self._build_lists(
            users, n, partial(search, mask=mask, executor=executor), strengths, mask
        )

    def rank_for_history(
        self, items: np.ndarray, values: np.ndarray, n: int, mask: ItemMask, executor: Executor
    ) -> RankedItems:
        """Return the `n` best other items for a user with `values` at the increasing `items`."""
        strengths = self._compute_strengths(create_row(items, np.minimum(values, self._max_value)))
        search = self._search_for_history if self._user_based else self._score_similar_items
        bound_search = partial(search, strengths, mask=mask, executor=executor)
        return self._build_lists(
            FIRST_ROW, n, bound_search if len(items) else None, strengths, mask
        )

    def rank_popular_items(self, users: np.ndarray, n: int) -> RankedItems:
        """Return the `n` most popular unseen items for each user index."""
        return self._build_lists(users, n, None, self._strengths_by_user, None)

    def rank_similar_items(
        self,
        items: np.ndarray,
        n: int,
        mask: ItemMask,
        predictor: RatingPredictor | None,
        executor: Executor,
    ) -> RankedItems:
        """Return the `n` most similar items for each item index, reranked if there are ratings."""
        search = partial(
            self._search_similar_items, mask=mask, predictor=predictor, executor=executor
        )
        return self._build_lists(items, n, search, self.item_similarity.diagonal, mask)

    @cached_property
    def item_similarity(self) -> CosineSimilarity:
        """Finds and caches each item's neighbors."""
        return CosineSimilarity(self._strengths_by_item, self._strengths_by_user, self._k)

    @cached_property
    def _user_similarity(self) -> CosineSimilarity:
        return CosineSimilarity(self._strengths_by_user, self._strengths_by_item, self._k)

    def _compute_strengths(self, matrix: CsrMatrix) -> CsrMatrix:
        liked_values = np.where(matrix.data >= self._min_liked, matrix.data, 0)
        return matrix._replace(data=liked_values / self._max_value)

    def _search_similar_items(
        self,
        items: np.ndarray,
        n: int,
        mask: ItemMask,
        predictor: RatingPredictor | None,
        executor: Executor,
    ) -> SparseTopK:
        similarity = self.item_similarity
        if predictor is None or not len(items):
            return similarity.search(items, n, executor, mask)
        rerank_count = min(RERANK_COUNT, self._item_count)
        candidates, scores, _ = similarity.search(items, max(n, rerank_count), executor, mask)
        is_reranked = scores[:, :rerank_count] > 0
        if mask is not None:
            # So that `mask` changes no score, rerank only the candidates that are reranked without.
            unmasked = similarity.search(items, rerank_count, executor)
            counts = np.sum(mask[unmasked.indices] & (unmasked.scores > 0), axis=1, keepdims=True)
            is_reranked = np.arange(rerank_count) < counts
        nearest = candidates[:, :rerank_count].copy()
        correlations = predictor.compute_item_correlations(items, nearest, executor)
        scores[:, :rerank_count] += CORRELATION_WEIGHT * is_reranked * correlations
        order = np.argsort(-scores, kind="stable")[:, :n]
        top_scores = np.take_along_axis(scores, order, axis=1) / (1 + CORRELATION_WEIGHT)
        return SparseTopK(np.take_along_axis(candidates, order, axis=1), top_scores)

    def _score_similar_items(
        self, strengths: CsrMatrix, rows: np.ndarray, n: int, mask: ItemMask, executor: Executor
    ) -> SparseTopK:
        """Score the neighbors of the items in each of the `rows` of `strengths`."""
        _, seen_items = gather_entries(strengths, rows)
        return compute_top_k_products(
            strengths,
            self.item_similarity.compute_graph(seen_items, executor),
            excluded=strengths,
            row_indices=rows,
            column_count=self._item_count,
            k=n,
            executor=executor,
            column_mask=mask,
            with_contributors=True,
        )

    def _search_for_users(
        self, users: np.ndarray, n: int, mask: ItemMask, executor: Executor
    ) -> SparseTopK:
        """Find the neighbors of fitted users, and score their items."""
        similarity = self._user_similarity
        graph = similarity.compute_graph(users, executor)
        return self._score_neighbors_items(similarity.unit_rows, graph, users, n, mask, executor)

    def _search_for_history(
        self, strengths: CsrMatrix, rows: np.ndarray, n: int, mask: ItemMask, executor: Executor
    ) -> SparseTopK:
        """Find the neighbors of the one row of `strengths`, and score their items.

        A fitted user is not their own neighbor, so one user with the same strengths is skipped.
        """
        similarity, k = self._user_similarity, self._user_similarity.k
        unit_row, _ = similarity.normalize_rows(strengths)
        result = similarity.search_new_row(unit_row, k + 1, executor)
        neighbors, cosines = result.indices[0], result.scores[0]

        def is_duplicate(rank: int) -> bool:
            other = get_row(self._strengths_by_user, neighbors[rank])
            return all(map(np.array_equal, other, get_row(strengths, 0), strict=True))

        parallel_count = int(np.count_nonzero(cosines > 1 - COSINE_TOLERANCE))
        skipped = next(filter(is_duplicate, range(parallel_count)), k)
        is_kept = np.arange(k + 1) != skipped
        graph = create_row(neighbors[is_kept], cosines[is_kept])
        return self._score_neighbors_items(unit_row, graph, rows, n, mask, executor)

    def _score_neighbors_items(
        self,
        unit_rows: CsrMatrix,
        graph: CsrMatrix,
        rows: np.ndarray,
        n: int,
        mask: ItemMask,
        executor: Executor,
    ) -> SparseTopK:
        """Score the items of the users in `graph`, for each of the `rows` of `unit_rows`."""
        strengths, similarity = self._strengths_by_user, self._user_similarity
        result = compute_top_k_products(
            graph,
            strengths,
            excluded=unit_rows,
            row_indices=rows,
            column_count=self._item_count,
            k=n,
            executor=executor,
            column_mask=mask,
        )
        reasons = np.zeros_like(result.indices)
        batch = shared_items.ReasonBatch(
            unit_rows, graph, similarity.unit_rows, strengths.data, rows, result.indices, reasons
        )
        max_history_length = int(count_row_entries(unit_rows)[rows].max(initial=0))
        max_term_count = min(similarity.k * max_history_length, len(strengths.data))

        def run_kernel(start: int, stride: int) -> None:
            workspace = shared_items.ReasonWorkspace.allocate(
                self._item_count, max_history_length, similarity.k, max_term_count
            )
            shared_items.find_reasons(batch, start, stride, workspace, executor.stop_flag)

        run_strided(run_kernel, len(rows), executor)
        return result._replace(contributors=reasons)

    def _build_lists(
        self,
        queries: np.ndarray,
        n: int,
        search: Callable[[np.ndarray, int], SparseTopK] | None,
        excluded: CsrMatrix,
        mask: ItemMask,
    ) -> RankedItems:
        """Run any `search` on the known `queries`, and pad every list with popular items.

        Row `i` of `excluded` has the items that the list of query `i` must not contain.
        """
        # Items are indexed by decreasing popularity.
        allowed_items = np.arange(self._item_count) if mask is None else np.flatnonzero(mask)
        n = min(n, len(allowed_items))
        check_memory(len(queries) * n * 64, f"{len(queries):,} lists of {n:,} items")
        scores = np.zeros((len(queries), n))
        items, reasons = np.full(scores.shape, UNKNOWN), np.full(scores.shape, UNKNOWN)
        if search is not None and n:
            known = np.flatnonzero(queries != UNKNOWN)
            result = search(queries[known], n)
            items[known] = np.where(result.scores > 0, result.indices, UNKNOWN)
            scores[known] = result.scores
            if result.contributors is not None:
                reasons[known] = np.where(result.scores > 0, result.contributors, UNKNOWN)
        items[queries == UNKNOWN] = allowed_items[:n]
        if len(short := np.flatnonzero(items[:, -1:] == UNKNOWN)):
            items[short] = _pad_lists(items[short], allowed_items, excluded, queries[short])
        is_listed = items != UNKNOWN
        query_indices = is_listed.nonzero()[0]
        return RankedItems(query_indices, items[is_listed], scores[is_listed], reasons[is_listed])


def _pad_lists(
    items: np.ndarray, allowed_items: np.ndarray, excluded: CsrMatrix, queries: np.ndarray
) -> np.ndarray:
    """Replace UNKNOWN in each list with the first `allowed_items` neither listed nor excluded.

    To process all lists at once, `allowed_items[i]` has the key `list * allowed_count + i`.
    """
    is_empty, allowed_count = items == UNKNOWN, len(allowed_items)
    excluded_lists, excluded_items = gather_entries(excluded, queries)
    used_lists = np.concatenate([excluded_lists, (~is_empty).nonzero()[0]])
    used_items = np.concatenate([excluded_items, items[~is_empty]])
    offsets = np.searchsorted(allowed_items, used_items)
    is_allowed = allowed_items.take(offsets, mode="clip") == used_items
    used_keys = np.sort((used_lists * allowed_count + offsets)[is_allowed])
    first_keys = is_empty.nonzero()[0] * allowed_count
    ranks_in_list = is_empty.cumsum(axis=1)[is_empty] - 1
    # The unused key of rank r, among all lists, is r plus the number of used keys below it.
    ranks = first_keys - np.searchsorted(used_keys, first_keys) + ranks_in_list
    keys = ranks + np.searchsorted(used_keys - np.arange(len(used_keys)), ranks, "right")
    items[is_empty] = np.append(allowed_items, UNKNOWN).take(keys - first_keys, mode="clip")
    return items
