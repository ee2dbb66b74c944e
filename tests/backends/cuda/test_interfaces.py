"""Each public interface searches on the GPU when asked to, and gives the CPU's result."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import oracle
import pytest
import torch
import triton
from numpy.testing import assert_array_equal

import nearkin
from nearkin.backends.cuda import segment, self_check

ROOT = Path(__file__).parents[3]
exhaustive = pytest.mark.exhaustive


@pytest.fixture
def dataset(choose_size):
    """Queries, rows and labels."""
    queries, rows = oracle.generate_dataset("one_decimal", 0, *choose_size((60, 4, 2), (9000, 4)))
    return queries, rows, (rows[:, 0] + np.sin(40 * rows[:, 1]) > 0).astype(int)


@pytest.mark.parametrize(
    ("name", "method", "parameters"),
    [
        ("KNeighborsClassifier", "predict_proba", {"weights": "distance"}),
        pytest.param("KNeighborsRegressor", "predict", {"metric": "cosine"}, marks=exhaustive),
        pytest.param("NearestNeighbors", "kneighbors", {"metric": "correlation"}, marks=exhaustive),
        pytest.param("NearestNeighbors", "radius_neighbors_graph", {}, marks=exhaustive),
        pytest.param("LocalOutlierFactor", "score_samples", {"novelty": True}, marks=exhaustive),
        pytest.param("KNeighborsTransformer", "transform", {}, marks=exhaustive),
        pytest.param("KNeighborsClassifierCV", "predict_proba", {}, marks=exhaustive),
        pytest.param("KNeighborsRegressorCV", "predict", {}, marks=exhaustive),
    ],
)
def test_estimator_gives_the_cpu_result(name, method, parameters, dataset, gpu_searches):
    queries, rows, labels = dataset

    def compute_output(**device):
        estimator = getattr(nearkin, name)(**parameters, **device).fit(rows, labels)
        output = getattr(pickle.loads(pickle.dumps(estimator)), method)(queries)
        return output.toarray() if hasattr(output, "toarray") else output

    expected = compute_output()
    assert not gpu_searches
    assert_array_equal(compute_output(device="cuda"), expected)
    assert gpu_searches


@pytest.mark.parametrize("metric", ["cosine", pytest.param("inner_product", marks=exhaustive)])
def test_vector_index_gives_the_cpu_result(metric, dataset, gpu_searches):
    queries, rows, _ = dataset
    results = []
    for device in "cpu", "cuda":
        index = nearkin.VectorIndex(metric, device=device)
        index.add(rows, range(len(rows)))
        index.remove(range(0, len(rows), 5))
        results.append(index.search(queries, 4, allowed_ids=range(0, len(rows), 2)))
    assert_array_equal(*results)
    assert gpu_searches
    assert pickle.loads(pickle.dumps(index)).device == "cuda"


@exhaustive
@pytest.mark.parametrize(("writer", "reader"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_vector_file_opens_on_either_device(writer, reader, dataset, gpu_searches, tmp_path):
    queries, rows, _ = dataset
    index = nearkin.VectorIndex(device=writer)
    index.add(rows, range(len(rows)))
    index.save(tmp_path / "index")
    actual = nearkin.VectorIndex.load(tmp_path / "index", device=reader).search(queries, 3)
    assert_array_equal(actual, oracle.search_knn(queries, rows, 3))
    assert bool(gpu_searches) == (reader == "cuda")


@exhaustive
def test_a_search_with_a_target_recall_is_exact(dataset, gpu_searches):
    queries, rows, _ = dataset
    index = nearkin.VectorIndex(device="cuda")
    index.add(rows, range(len(rows)))
    assert_array_equal(index.search(queries, 3, recall=0.5), oracle.search_knn(queries, rows, 3))
    assert gpu_searches


@exhaustive
def test_the_manuals_example_runs(gpu_searches):
    manual = (ROOT / "docs" / "gpu.md").read_text(encoding="utf-8")
    exec("".join(re.findall(r"^```py\n(.*?)^```", manual, re.M | re.S)), {})
    assert len(gpu_searches) == 2


@exhaustive
def test_threads_may_search_one_index(dataset):
    queries, rows, _ = dataset
    estimator = nearkin.NearestNeighbors(device="cuda").fit(rows)
    with ThreadPoolExecutor(3) as pool:
        for k, actual in enumerate(pool.map(estimator.kneighbors, [queries] * 3, [1, 2, 3]), 1):
            assert_array_equal(actual, oracle.search_knn(queries, rows, k))


@exhaustive
def test_the_callers_pytorch_settings_change_no_result(dataset, monkeypatch):
    queries, rows, _ = dataset
    monkeypatch.setattr("nearkin.backends.cuda.device._STAGING_BYTES", 256)
    estimator = nearkin.NearestNeighbors(device="cuda", n_jobs=3).fit(rows)
    stream = torch.cuda.Stream() if torch.cuda.is_available() else None
    torch.set_default_dtype(torch.float16)
    torch.use_deterministic_algorithms(True)
    try:
        autocast = torch.autocast("cuda", enabled=stream is not None)
        with torch.inference_mode(), autocast, torch.cuda.stream(stream):
            actual = estimator.kneighbors(queries)
    finally:
        torch.set_default_dtype(torch.float32)
        torch.use_deterministic_algorithms(False)
    assert_array_equal(actual, oracle.search_knn(queries, rows, 5))


def test_first_search_raises_until_the_gpu_agrees_with_the_cpu(dataset, monkeypatch):
    queries, rows, _ = dataset
    monkeypatch.setattr(self_check, "_verified_variants", set())
    estimator = nearkin.NearestNeighbors(device="cuda").fit(rows)
    compute_distances = segment.compute_distances
    with monkeypatch.context() as patch:
        patch.setattr(
            segment, "compute_distances", lambda *pairs: compute_distances(*pairs) * (1 + 2**-52)
        )
        for _ in range(2):
            with pytest.raises(RuntimeError, match=r'differ from the CPU.*device="cpu"'):
                estimator.kneighbors(queries)
    estimator.kneighbors(queries)
    monkeypatch.delattr(self_check, "BruteForceBackend")  # Later searches do not call it.
    assert_array_equal(estimator.kneighbors(queries), oracle.search_knn(queries, rows, 5))


def test_a_search_without_neighbors_verifies_no_kernel(dataset, monkeypatch):
    queries, rows, _ = dataset
    scan_tiles = segment.SegmentSearch._scan_tiles
    monkeypatch.setattr(self_check, "_verified_variants", set())
    monkeypatch.setattr(  # A faulty scan, which rejects every row.
        segment.SegmentSearch,
        "_scan_tiles",
        lambda *arguments: tuple(map(torch.zeros_like, scan_tiles(*arguments))),
    )
    estimator = nearkin.NearestNeighbors(device="cuda").fit(rows)
    assert estimator.radius_neighbors_graph(queries + 100, 1).nnz == 0
    with pytest.raises(RuntimeError, match="differ from the CPU"):
        estimator.radius_neighbors_graph(queries, 100)


def test_exhausted_gpu_memory_is_reported(dataset, monkeypatch):
    def raise_out_of_memory(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(segment, "Quantizer", raise_out_of_memory)
    with pytest.raises(RuntimeError, match="GPU ran out of memory"):
        nearkin.NearestNeighbors(device="cuda").fit(dataset[1]).kneighbors(dataset[0])


@pytest.mark.parametrize(
    ("cuda_version", "capability", "message"),
    [
        (None, None, "needs a CUDA build of PyTorch"),
        ("13.0", None, "found no NVIDIA GPU"),
        ("13.0", (7, 5), r"8\.0 or higher, but Tesla T4 has 7\.5"),
    ],
)
def test_an_unusable_machine_is_reported(cuda_version, capability, message, dataset, monkeypatch):
    pickled = pickle.dumps(nearkin.NearestNeighbors(device="cuda").fit(dataset[1]))
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    assert not triton.knobs.runtime.interpret
    monkeypatch.setattr(torch.version, "cuda", cuda_version)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla T4")
    with pytest.raises(nearkin.InputError, match=message):
        nearkin.NearestNeighbors(device="cuda").fit(dataset[1])
    with pytest.raises(nearkin.InputError, match=message):
        pickle.loads(pickled).kneighbors(dataset[0])
