"""A large memory map is searched without a copy, and changing one never gives a wrong neighbor."""

import os
import pickle
import tempfile
import tracemalloc
from pathlib import Path

import joblib
import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal

from nearkin import InputError, KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from nearkin.metrics import memory_map, validation

ROW_COUNT, FEATURE_COUNT = 70_000, 128


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Rows on a plane, for which a tree, with its copy of them, would be the fastest back end."""
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("maps")
    rows = rng.normal(size=(ROW_COUNT, 2)) @ rng.normal(size=(2, FEATURE_COUNT))
    np.save(directory / "doubles.npy", rows)
    np.save(directory / "singles.npy", rows.astype(np.float32))
    rows.astype(np.float32).tofile(directory / "raw")
    return directory


MAPS = {
    "memmap": lambda directory: np.memmap(
        directory / "raw", np.float32, "r", shape=(ROW_COUNT, FEATURE_COUNT)
    ),
    "load": lambda directory: np.load(directory / "doubles.npy", mmap_mode="r"),
    "slice": lambda directory: np.load(directory / "singles.npy", mmap_mode="r")[101:-7],
    "view": lambda directory: np.asarray(np.load(directory / "doubles.npy", mmap_mode="r+"))[3:],
}


@pytest.mark.parametrize(
    ("map_name", "estimator_class", "metric"),
    [
        ("memmap", KNeighborsClassifier, "euclidean"),
        ("load", KNeighborsRegressor, "cosine"),
        ("slice", NearestNeighbors, "cosine"),
        ("view", KNeighborsClassifier, "manhattan"),
    ],
)
def test_map_is_searched_exactly_without_a_copy(directory, map_name, estimator_class, metric):
    rows = MAPS[map_name](directory)
    y, queries = np.arange(len(rows)) % 3, rows[:40] + 0.01

    def fit_and_search():
        model = estimator_class(metric=metric, n_jobs=2).fit(rows, y)
        if estimator_class is not NearestNeighbors:
            model.predict(queries)
        return model, *model.kneighbors(queries)

    fit_and_search()  # Loading the kernels takes memory too.
    tracemalloc.start()
    try:
        _model, distances, neighbors = fit_and_search()
        retained, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained < rows.nbytes / 2
    assert peak - retained < rows.nbytes  # Planning the index takes some, whatever the size.
    assert_array_equal(
        (distances[:1], neighbors[:1]), oracle.search_knn(queries[:1], rows, 5, metric)
    )


SHAPE = 600, 4


@pytest.fixture
def rows():
    return np.random.default_rng(0).normal(size=SHAPE)


@pytest.fixture(params=["disk", "tmpfs"])
def path(request, rows, tmp_path):
    if request.param == "tmpfs" and not os.access("/dev/shm", os.W_OK):
        pytest.skip("no tmpfs")
    with tempfile.TemporaryDirectory(
        dir="/dev/shm" if request.param == "tmpfs" else tmp_path
    ) as name:
        rows.tofile(path := Path(name, "rows.bin"))
        yield path


@pytest.fixture
def every_map_is_large(monkeypatch):
    """Also trust recent timestamps, as those of an old file are."""
    monkeypatch.setattr(validation, "_MIN_UNCOPIED_MAP_BYTES", 0)
    monkeypatch.setattr(memory_map, "_TIMESTAMP_RESOLUTION_NS", 0)


def open_map(path, mode):
    return np.memmap(path, np.float64, mode, shape=SHAPE)


def prepare_change(kind, path):
    """Return the training data, and a function that changes one value of it."""
    os.utime(path, (0, 0))
    if kind == "write to file":

        def write_file():
            with path.open("r+b") as file:
                file.write(bytes(8))

        return open_map(path, "r"), write_file
    writable = open_map(path, "c" if kind == "copy on write" else "r+")
    writable[:] = np.array(writable)  # Dirty pages take more writes without a page fault.
    os.utime(path, (0, 0))
    train_data = open_map(path, "r") if kind == "second map" else writable
    if kind == "read-only view":
        train_data = np.asarray(writable)[:]
        train_data.flags.writeable = False
    return train_data, lambda: writable[-1, -1:].fill(0)


CHANGES = ["same map", "copy on write", "read-only view", "second map", "write to file"]


@pytest.mark.parametrize("kind", CHANGES)
def test_small_map_keeps_neighbors_after_change(kind, path, rows):
    train_data, change_value = prepare_change(kind, path)
    model = NearestNeighbors().fit(train_data)
    change_value()
    assert_array_equal(model.kneighbors(rows), oracle.search_knn(rows, rows, 5))


@pytest.mark.usefixtures("every_map_is_large")
@pytest.mark.parametrize("kind", CHANGES)
def test_large_map_raises_after_change(kind, path, rows):
    train_data, change_value = prepare_change(kind, path)
    labels = np.arange(len(rows)) % 3
    model = KNeighborsClassifier(1).fit(train_data, labels)
    for queries in (rows, rows[:1], rows[:1]):
        assert_array_equal(model.predict(queries), labels[: len(queries)])
    change_value()
    for call in (
        lambda: model.predict(rows[:1]),
        lambda: model.kneighbors(rows[:1]),
        lambda: model.predict_proba(rows),
        lambda: model.predict(None),
        lambda: model.partial_fit(rows, labels),
        lambda: pickle.dumps(model),
    ):
        with pytest.raises(InputError, match=r"rows\.bin has changed since fit"):
            call()


@pytest.mark.usefixtures("every_map_is_large")
def test_truncated_file_raises(path, rows):
    model = NearestNeighbors().fit(open_map(path, "r"))
    os.truncate(path, 0)
    with pytest.raises(InputError, match="has changed since fit"):
        model.kneighbors(rows)


@pytest.mark.usefixtures("every_map_is_large")
@pytest.mark.parametrize("action", ["touch", "append", "delete", "replace"])
def test_file_operation_that_keeps_mapped_rows_keeps_neighbors(action, path, rows):
    model = NearestNeighbors().fit(open_map(path, "r"))
    if action in ("delete", "replace"):
        path.unlink()
    if action in ("append", "replace"):
        with path.open("ab") as file:
            file.write(bytes(rows.nbytes))
    if action == "touch":
        os.utime(path, (0, 0))
    assert_array_equal(model.kneighbors(rows[:9]), oracle.search_knn(rows[:9], rows, 5))


@pytest.mark.usefixtures("every_map_is_large")
def test_unchanged_read_only_file_is_not_read_again(tmp_path, rows, monkeypatch):
    rows.tofile(path := tmp_path / "rows.bin")
    if memory_map._is_in_memory_file_system(path.stat()):
        pytest.skip("timestamps on tmpfs prove nothing")
    model = NearestNeighbors().fit(open_map(path, "r"))
    monkeypatch.delattr(memory_map.MemoryMapGuard, "_compute_checksums")
    assert_array_equal(model.kneighbors(rows[:9]), oracle.search_knn(rows[:9], rows, 5))


@pytest.mark.usefixtures("every_map_is_large")
@pytest.mark.parametrize("is_added", [False, True])
def test_map_stays_guarded_after_partial_fit(is_added, path, rows):
    train_data = open_map(path, "r+")
    first, second = (np.tile(rows, (5, 1)), train_data) if is_added else (train_data, rows[:2])
    model = NearestNeighbors().fit(first).partial_fit(second)
    train_data[0] = 0
    with pytest.raises(InputError, match="has changed since fit"):
        model.kneighbors(rows)


@pytest.mark.usefixtures("every_map_is_large")
def test_map_restored_by_joblib_is_guarded(tmp_path, rows):
    joblib.dump(NearestNeighbors().fit(rows), tmp_path / "model")
    model = joblib.load(tmp_path / "model", mmap_mode="r+")
    assert_array_equal(model.kneighbors(rows[:9]), oracle.search_knn(rows[:9], rows, 5))
    model._fit_X[0] = 0
    with pytest.raises(InputError, match="has changed since fit"):
        model.kneighbors(rows)
