"""The plain majority vote. Its sums are integers, so they need none of `voting`'s care."""

from nearkin.kernels.decorators import kernel
from nearkin.kernels.signatures import Float64_1D, Float64_3D, Int32_1D, Int64_1D
lazy from nearkin.kernels import simd

_CLASS_BITS = 24
# A score and a class share an int64. A score is at most k times the size of a tie group.
MAX_CLASS_COUNT, MAX_SCORE = 1 << _CLASS_BITS, 1 << (63 - _CLASS_BITS)
_PREFETCH_DISTANCE = 48  # Entries.


@kernel
def count_majority_votes(
    indptr: Int64_1D,
    distances: Float64_1D,
    row_indices: Int64_1D,
    classes: Int32_1D,
    k: int,
    scores: Int64_1D,
    winners: Int32_1D,
    votes: Float64_3D,
) -> None:
    """Write what `voting.count_votes` does for one k and weights of 1; the first class wins a draw.

    A query's entries beyond the k-th must tie with it. `scores` (class_count,) is scratch space
    that starts and ends as zeros. The outputs are `winners` (query_count,) and, unless it is empty,
    `votes` (1, query_count, class_count).
    """
    simd.disable_unrolling()
    last_entry, class_count = len(row_indices) - 1, len(scores)
    for query in range(len(winners)):
        start, stop = simd.get_item(indptr, query), simd.get_item(indptr, query + 1)
        # The rows from `tie_start` share the ranks that remain. A score is a vote times `scale`.
        tie_start, scale, tie_score = stop, 1, 0
        if stop - start > k:
            tie_start = start + k - 1
            while tie_start > start and distances[tie_start - 1] == distances[tie_start]:
                tie_start -= 1
            scale, tie_score = stop - tie_start, start + k - tie_start
        best = 0
        for entry in range(start, stop):
            later_entry = min(entry + _PREFETCH_DISTANCE, last_entry)
            simd.prefetch(classes, simd.get_item(row_indices, later_entry))
            label = simd.get_int(classes, simd.get_item(row_indices, entry))
            score = simd.get_item(scores, label) + (scale if entry < tie_start else tie_score)
            simd.set_item(scores, label, score)
            best = max(best, (score << _CLASS_BITS) - label)
        simd.set_item(winners, query, -best % MAX_CLASS_COUNT if best else -1)
        if votes.size:
            for label in range(class_count):
                simd.set_item(votes, (0, query, label), simd.get_item(scores, label) / scale)
        if class_count <= stop - start:
            for label in range(class_count):
                simd.set_item(scores, label, 0)
        else:
            for entry in range(start, stop):
                simd.set_item(scores, simd.get_int(classes, simd.get_item(row_indices, entry)), 0)
