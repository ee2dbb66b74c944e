"""Finding duplicate rows. Searching each once also keeps a tie among thousands of them cheap."""

from dataclasses import replace

import numpy as np

from nearkin.backends.duplicate_groups import DuplicateGroups
from nearkin.backends.results import SearchParameters, SearchResult
from nearkin.backends.sampling import sample_rows
from nearkin.kernels.arrays import DenseMatrix, round_up
from nearkin.kernels.deduplicate import find_first_occurrences, hash_rows, resolve_hash_collisions
from nearkin.kernels.metric_spec import LANES
from nearkin.parallel import Executor

_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE, _MAX_SAMPLE_VALUES = 128, 1024, 1 << 19
_MIN_VALUES_PER_THREAD = 1 << 18
# Of the rows that repeat an earlier one. A sample of one row in n shows about 1 / n of it.
_MIN_DUPLICATE_FRACTION, _MAX_EXTRAPOLATION = 0.2, 10
_LARGE_GROUP_SIZE = 200  # Each query near such a group would have to visit all of its rows.


def find_duplicates(
    train_data: np.ndarray, row_ids: np.ndarray, executor: Executor
) -> DuplicateGroups | None:
    """Return the duplicate groups among `row_ids`, or None if a sample shows too few to matter."""
    width, matrix = round_up(train_data.shape[1], LANES), DenseMatrix.from_array(train_data)
    sample_size = min(_MAX_SAMPLE_SIZE, len(row_ids) // 8, _MAX_SAMPLE_VALUES // width)
    sample = sample_rows(row_ids, max(sample_size, _MIN_SAMPLE_SIZE))
    group_sizes = np.bincount(_match_hashes(matrix, sample, width, executor))
    step = len(row_ids) / len(sample)
    fraction = (1 - np.count_nonzero(group_sizes) / len(sample)) * min(step, _MAX_EXTRAPOLATION)
    if fraction < _MIN_DUPLICATE_FRACTION and group_sizes.max() < max(3, _LARGE_GROUP_SIZE / step):
        return None
    matches = row_ids[_match_hashes(matrix, row_ids, width, executor)]

    def remove_collisions(part: slice) -> None:
        pair = np.zeros((2, width))
        resolve_hash_collisions(matrix, row_ids[part], matches[part], pair, pair.view(np.int64))

    executor.run_chunks(remove_collisions, len(row_ids), _MIN_VALUES_PER_THREAD // width)
    representatives = np.arange(len(train_data))
    representatives[row_ids] = matches
    return DuplicateGroups(representatives)


def _match_hashes(
    matrix: DenseMatrix, row_ids: np.ndarray, width: int, executor: Executor
) -> np.ndarray:
    """Return, for each of `row_ids`, the offset of the first of them that has the same hash."""
    hashes, offsets = np.empty((2, len(row_ids)), np.int64)
    executor.run_chunks(
        lambda part: hash_rows(matrix, row_ids[part], hashes[part], np.zeros((1, width))),
        len(row_ids),
        _MIN_VALUES_PER_THREAD // width,
    )
    find_first_occurrences(
        hashes, np.full(1 << (2 * len(row_ids)).bit_length(), -1, np.int32), offsets
    )
    return offsets


class GroupExclusion:
    """Applies `row_groups` to a search of duplicate groups, which may span several row groups.

    A back end skips a duplicate group that lies wholly in the query's row group. From any other,
    the subgroup in that row group is excluded afterwards. At least one row remains, so k duplicate
    groups are still enough.
    """

    def __init__(
        self, duplicates: DuplicateGroups, row_groups: np.ndarray, query_groups: np.ndarray
    ) -> None:
        self._query_groups = query_groups
        self._group_count = max(row_groups.max(), query_groups.max(initial=0)) + 1
        keys = duplicates.representatives * self._group_count + row_groups
        self._keys, self._first_rows, inverse = np.unique(
            keys, return_index=True, return_inverse=True
        )
        self._subgroups = DuplicateGroups(self._first_rows[inverse])
        self._row_groups = np.where(self._subgroups.sizes == duplicates.sizes, row_groups, -1)

    def adjust_parameters(self, parameters: SearchParameters) -> SearchParameters:
        """Return the parameters for the back ends."""
        # Tied groups are ranked by their first rows, which may be excluded, so all are needed.
        return replace(parameters, row_groups=self._row_groups, include_ties=True)

    def mark_excluded(self, result: SearchResult) -> None:
        """Set `result.subgroups` and `result.excluded_subgroups`."""
        query_groups = self._query_groups[result.query_indices][result.query_offsets]
        keys = result.row_indices * self._group_count + query_groups
        offsets = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        result.subgroups = self._subgroups
        result.excluded_subgroups = np.where(
            self._keys[offsets] == keys, self._first_rows[offsets], -1
        )
