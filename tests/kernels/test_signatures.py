"""A kernel runs only on its declared signature, so an undeclared specialization fails its test."""

import numpy as np
import pytest

from nearkin.kernels import object_store
from nearkin.kernels.arrays import DenseMatrix
from nearkin.kernels.compiler.jobs import list_specializations
from nearkin.kernels.deduplicate import hash_rows, link_duplicates
from nearkin.kernels.inverted_index import compute_magnitudes
from nearkin.kernels.loader import get_target, load_entry_point
from nearkin.kernels.metric_spec import MAXIMUM


def test_every_declared_specialization_is_packaged_and_links():
    directory = object_store.PACKAGED_DIRECTORY / get_target().directory_name
    names = list_specializations(get_target())
    assert len(names) > 40
    missing = [name for name in names if object_store.read_object(directory / name) is None]
    assert not missing, "run `make kernels`"
    for name in names:
        assert load_entry_point(get_target(), name)((), np.ndarray, object.__basicsize__) == ()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (np.zeros(3, np.int32), "int32"),
        (np.zeros(3, np.uint64), "uint64"),
        (np.zeros(3), "float64"),
        (np.zeros(3, ">i8"), ">i8"),
        (np.zeros((3, 1), np.int64), "ndim=2"),
        (np.zeros(6, np.int64)[::2], "not C-contiguous"),
        ([0, 0, 0], "of type list"),
    ],
)
def test_undeclared_argument_type_raises(argument, message):
    with pytest.raises(TypeError, match=f"link_duplicates: representatives is .*{message}"):
        link_duplicates(argument, np.full(3, -1))


def test_mismatch_inside_a_tuple_is_named():
    rows, indices = DenseMatrix.from_array(np.zeros((1, 1), np.float16)), np.zeros(1, np.int64)
    with pytest.raises(TypeError, match=r"matrix\.float64 is .*float16"):
        hash_rows(rows, indices, indices, np.zeros((1, 8)))


def test_undeclared_constant_raises():
    with pytest.raises(TypeError, match=f"not declared for {MAXIMUM}"):
        compute_magnitudes(MAXIMUM)
