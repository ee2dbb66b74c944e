import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal

from nearkin.search import Index, resolve_metric
from nearkin.voting import NeighborVoter, VoteParameters


@pytest.mark.parametrize("algorithm", ["kd_tree", "quantized_scan", "brute_force"])
@pytest.mark.parametrize("kind", ["clusters", "duplicates"])
def test_single_rows_skip_the_general_search_and_give_its_results(algorithm, kind, monkeypatch):
    queries, rows = oracle.generate_dataset(kind, 0, 500, 6)
    index = Index(rows, resolve_metric("euclidean"), algorithm=algorithm)
    voter, parameters = NeighborVoter(index, np.arange(500) % 3, 3), VoteParameters((5,))
    distances, indices = index.search_knn(queries, 5)
    (expected,) = voter.compute_votes(queries, parameters, keep_votes=True)
    monkeypatch.delattr(Index, "search")
    for offset in range(len(queries)):
        part = slice(offset, offset + 1)
        assert_array_equal(index.search_knn(queries[part], 5), (distances[part], indices[part]))
        (actual,) = voter.compute_votes(queries[part], parameters, keep_votes=True)
        assert_array_equal(actual.votes, expected.votes[:, :, part])


def test_float32_missing_value_code_is_recognized_in_a_single_row():
    rows = np.array([[0, -999.9], [1, 5], [9, -999.9]], np.float32)
    index = Index(rows, resolve_metric("nan_euclidean", options={"missing_values": -999.9}))
    index.build()
    assert index.search_knn(rows[:1], 2)[1].tolist() == [[0, 1]]
