"""Detecting the labeled totals and subtotals anywhere in a table.

A label alone is no evidence, since Suma is also a name and Total a category: a row is a total
only if its numbers are the sums of the whole table, or of the group above or below it.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import polars as pl

from nearkin.tables.numbers import parse_numbers

TOTAL_LABEL = (
    r"(?:[^ ]+ ){0,3}(?:(?:sub-?)?tota(?:l|ls|le|les|al)|gesamt\w*|итого|всего|合计|合計)"
    r"(?:[ :(].{0,30})?|(?:all|sum|suma|summe)(?: ?[:(].{0,30})?"
)
_MAX_VERIFIED_COLUMNS = 8

# Yields all data rows in blocks, each with the result of `find_labels`.
type ReadBlocks = Callable[[], Iterable[tuple[pl.DataFrame, dict[int, str]]]]


def find_labels(cells: pl.DataFrame, label_columns: Sequence[int]) -> dict[int, str]:
    """Return the cells of `label_columns` that name a total, by row position."""
    labels: dict[int, str] = {}
    for index in (index for index in label_columns if index < cells.width):
        column = cells.to_series(index)
        # Comparing is faster than a regular expression, and excludes a column of numbers.
        if (column >= "A").any():
            positions = column.str.contains(rf"(?i)^ *(?:{TOTAL_LABEL}) *$").arg_true()
            if len(positions):
                labels |= zip(positions, column.gather(positions), strict=True)
    return dict(sorted(labels.items()))


def is_bare_label(label: str) -> bool:
    """Test whether `label` has no other words, unlike the title "Total Recall"."""
    return len(label.lower().replace("grand ", "").partition("(")[0].split()) == 1


def verify_totals(read_blocks: ReadBlocks, numeric_columns: Sequence[int]) -> np.ndarray:
    """Return a mask over the labeled rows of the whole table: whether each is a total."""
    columns = numeric_columns[:_MAX_VERIFIED_COLUMNS]
    # The decimal mark is not resolved yet. Under the wrong one, the sums do not match.
    masks = []
    for decimal_mark in ".,":
        labels, values, prefix_sums = _accumulate_columns(read_blocks, columns, decimal_mark)
        is_total = _match_sums(values, prefix_sums)
        # If most rows with a label do not match, it is a category, and the rest match by chance.
        label_codes = np.unique(labels, return_inverse=True)[1]
        is_total &= (2 * np.bincount(label_codes, is_total) > np.bincount(label_codes))[label_codes]
        masks.append(is_total)
        if is_total.all():
            break
    return max(masks, key=np.count_nonzero)


def match_rounded(
    values: np.ndarray, expected: np.ndarray | float, allows_rounding: bool = True
) -> np.ndarray:
    """Compare with the tolerance of rounded terms, and optionally of the digits of `values`."""
    tolerance = np.zeros(values.shape)
    with np.errstate(all="ignore"):
        for decimals in range(6, -1, -1) if allows_rounding else ():
            tolerance[values.round(decimals) == values] = 0.5 * 10.0**-decimals
        return np.asarray(abs(values - expected) <= np.maximum(tolerance, 1e-4 * abs(values)))


def _accumulate_columns(
    read_blocks: ReadBlocks, columns: Sequence[int], decimal_mark: str
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the labels, the numbers in the labeled rows, and prefix sums of the other rows.

    The prefix sums have the shape (label count + 2, 3, column count): the sum, the count and the
    nonzero count of the numbers above the table, above each labeled row, and above its end.
    """
    labels: list[str] = []
    values, total = [], np.zeros((1, 3, len(columns)))
    prefix_sums = [total]
    for cells, block_labels in read_blocks():
        positions = list(block_labels)
        labels += block_labels.values()
        values.append(np.full((len(positions), len(columns)), np.nan))
        sums = np.zeros((len(positions) + 1, 3, len(columns)))
        for index, column in enumerate(columns):
            if column < cells.width and len(cells):
                numbers = parse_numbers(cells.to_series(column), decimal_mark).to_numpy()
                values[-1][:, index] = numbers[positions]
                is_term = abs(numbers) < 1e300
                is_term[positions] = False
                terms = np.where(is_term, numbers, 0)
                for axis, addends in enumerate((terms, is_term, terms != 0)):
                    sums[:, axis, index] = addends.cumsum()[[*positions, -1]]
        prefix_sums.append(total + sums[:-1])
        total = total + sums[-1]
    return labels, np.concatenate(values), np.concatenate([*prefix_sums, total])


def _match_sums(values: np.ndarray, prefix_sums: np.ndarray) -> np.ndarray:
    """Return a mask of the rows of `values` that are the sums of a range of rows."""
    filled_counts = np.isfinite(values).sum(axis=1)
    groups, above = np.diff(prefix_sums, axis=0), prefix_sums[1:-1].copy()
    # The last total may include records whose names only resemble a label.
    records = np.nan_to_num(values[:-1], posinf=0, neginf=0)
    above[-1, 0] += records.sum(axis=0)
    above[:-1] = 0
    is_total, is_copy = np.zeros((2, len(values)), bool)
    ranges = [(prefix_sums[-1:], 0), (above, 0), (groups[:-1], 1), (groups[1:], 1)]
    for range_sums, margin in ranges:
        sums, counts, nonzero_counts = range_sums.swapaxes(0, 1)
        is_sum = match_rounded(values, sums) & (counts > 0)
        # A row of totals often averages the columns that cannot be added.
        is_mean = match_rounded(values, sums / np.maximum(counts, 1)) & (counts > 0)
        has_sum = (is_sum & (nonzero_counts > 1) & (values != 0)).any(axis=1)
        # A small group matches by chance more often, so half of the columns are not enough.
        is_total |= has_sum & (2 * (is_sum | is_mean).sum(axis=1) >= filled_counts + margin)
        is_copy |= (is_sum.sum(axis=1) == filled_counts) & (is_sum & (values != 0)).any(axis=1)
    # The total of one row repeats it. One equal number is no evidence without other totals.
    return is_total | (is_copy & ((filled_counts > 1) | is_total.any()))
