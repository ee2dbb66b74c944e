"""Which spellings are one category."""

import polars as pl
import pytest

from nearkin.preprocessing.levels import UNSEEN, LevelIndex, factorize_levels
from nearkin.preprocessing.schema import Column, FeatureType
from nearkin.tables import open_table


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Paris", "PARIS", "Paris", "Rome", None], ["", "Paris", "Rome"]),
        (["New York", "New york", "NEW YORK", "New York"], ["New York"]),
        (["Y", "yes", "yes", "FALSE"], ["FALSE", "yes"]),
        ([">50K", ">50K.", "<=50K", "0.", "0"], ["0", "<=50K", ">50K"]),
        (["m", "M", "M", "F"], ["F", "M"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["AABB", "AaBb", "aabb"], ["AABB", "AaBb", "aabb"]),
        (["Paris"] * 20 + ["PAris"], ["Paris"]),
        (["Sí", "Sí", "si", "SI", "No"], ["No", "Sí"]),
        (["T", "N", "F"], ["F", "N", "T"]),
    ],
)
def test_spellings_of_one_category_are_merged(cells, expected):
    assert factorize_levels(pl.Series(cells))[1] == expected


@pytest.mark.parametrize(
    ("training_cells", "cells"),
    [
        (["No", "Sí"], ["NO", "si"]),
        (["Ложь", "Истина"], [False, True]),
        (["007", "010"], [7, 10]),
        (["2.50", "10.05"], [2.5, 10.05]),
    ],
)
def test_category_matches_the_spelling_of_another_program(training_cells, cells):
    column = Column.from_table(open_table({"c": training_cells}), "c", FeatureType.CATEGORY)
    assert column.parse_values(open_table({"c": cells})).tolist() == column.values.tolist()


def test_spelling_that_matches_two_levels_is_unseen():
    index = LevelIndex(["AABB", "AaBb", "007", "07", "Rome"])
    assert [index.find_code(cell) for cell in ("aaBB", "7", "ROME")] == [UNSEEN, UNSEEN, 4]
