"""The samples that plan an index. They affect only its speed, so they may depend on row order."""

import functools

import numpy as np

MAX_SAMPLE_SIZE = 8192


@functools.cache
def _draw_fractions() -> np.ndarray:
    """Draw once, since a generator takes longer to set up than a small index takes to build."""
    return np.random.default_rng(0).random(MAX_SAMPLE_SIZE)


def sample_rows(row_ids: np.ndarray, size: int) -> np.ndarray:
    """Return nearly `size` of `row_ids` in order, or all of them if `size` is half or more.

    The steps between them are random, since a table may be periodic.
    """
    if 2 * size >= len(row_ids):
        return row_ids
    offsets = (_draw_fractions()[:size] * len(row_ids)).astype(np.int64)
    offsets.sort()
    sample: np.ndarray = row_ids.take(offsets[1:][offsets[1:] != offsets[:-1]])
    return sample
