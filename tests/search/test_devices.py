"""The errors of `device="cuda"` that need no GPU software, and that nothing else loads any."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.sparse import csr_array

import nearkin
from nearkin.cli import run_command

ROWS = np.eye(6)


@pytest.fixture(autouse=True)
def missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)


@pytest.mark.parametrize(
    ("parameters", "rows", "message"),
    [
        ({}, ROWS, r'needs PyTorch and Triton.*"nearkin\[gpu\]", or use device="cpu"'),
        ({"p": 1}, ROWS, "does not support the metric 'manhattan'"),
        ({"metric": "haversine"}, ROWS[:, :2], "does not support the metric 'haversine'"),
        ({"metric": "precomputed"}, ROWS, "does not support the metric 'precomputed'"),
        ({}, csr_array(ROWS), "does not support sparse rows"),
        ({}, np.ones((1, 65_537)), "supports at most 65,536 features, but the rows have 65,537"),
    ],
)
def test_fit_raises_for_what_the_gpu_cannot_search(parameters, rows, message):
    with pytest.raises(nearkin.InputError, match=f'device="cuda" {message}'):
        nearkin.NearestNeighbors(device="cuda", **parameters).fit(rows)


@pytest.mark.parametrize("device", ["gpu", "cuda:0", None, 0])
def test_an_unknown_device_raises(device):
    with pytest.raises(ValueError, match=r"device.*cuda"):
        nearkin.NearestNeighbors(device=device).fit(ROWS)
    with pytest.raises(nearkin.InputError, match='device must be "cpu" or "cuda"'):
        nearkin.VectorIndex(device=device)


def test_vector_index_reports_the_device_before_any_work(tmp_path):
    with pytest.raises(nearkin.InputError, match="does not support the metric 'manhattan'"):
        nearkin.VectorIndex("manhattan", device="cuda")
    index = nearkin.VectorIndex("inner_product")
    index.add(ROWS, range(6))
    index.save(tmp_path / "index")
    with pytest.raises(nearkin.InputError, match=r'^device="cuda" needs PyTorch'):
        nearkin.VectorIndex.load(tmp_path / "index", device="cuda")


@pytest.mark.parametrize(
    ("device", "message"),
    [("cuda", "--device cuda needs PyTorch"), ("gpu", '--device must be "cpu" or "cuda"')],
)
@pytest.mark.parametrize("command", ["predict", "neighbors"])
def test_a_command_reports_the_device_before_it_reads_a_file(command, device, message, capsys):
    assert run_command([command, "absent.csv", "--device", device]) != 0
    assert capsys.readouterr().err.startswith(f"nearkin: {message}")


def test_a_search_on_the_cpu_imports_no_gpu_module():
    program = """
import sys, numpy, nearkin
index = nearkin.VectorIndex()
index.add(numpy.eye(99), range(99))
index.build()
print(*[name for name in sys.modules if "cuda." in name or name in ("torch", "triton")])
"""
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert modules == ["nearkin.backends.cuda.backend"]
