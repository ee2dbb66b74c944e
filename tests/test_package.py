import numpy as np

import nearkin


def test_every_public_name_resolves_to_a_documented_object():
    for name in [*nearkin.__all__, "dask", "plot"]:
        assert getattr(nearkin, name).__doc__, name


def test_small_numpy_integer_does_not_overflow_as_n_neighbors():
    values = np.arange(300.0)
    transformer = nearkin.KNeighborsTransformer(n_neighbors=np.uint8(255))
    assert transformer.fit_transform(values[:, None]).nnz == 300 * 256
