"""`--device cuda` searches on the GPU, and prints what the CPU does."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import nearkin
from nearkin.backends.cuda import segment, self_check
from nearkin.cli import run_command

EXAMPLES = Path(__file__).parents[3] / "examples"
exhaustive = pytest.mark.exhaustive


@pytest.mark.parametrize(
    "line",
    [
        "predict loans.csv applicants.csv -k 5 --scale none",
        pytest.param(
            "predict loans.csv applicants.csv --metric cosine --scale standard", marks=exhaustive
        ),
        pytest.param(
            "explain loans.csv applicants.csv -k 5 --scale none --row 5", marks=exhaustive
        ),
        pytest.param("neighbors loans.csv applicants.csv -k 2 --use salary,debt", marks=exhaustive),
        pytest.param("outliers applicants.csv -k 2 --use salary,debt", marks=exhaustive),
    ],
)
def test_command_prints_the_cpu_result(line, gpu_searches, capsys, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    assert run_command([*line.split(), "--device", "cuda"]) == 0
    actual = capsys.readouterr().out
    assert gpu_searches
    gpu_searches.clear()
    assert run_command(line.split()) == 0
    assert actual == capsys.readouterr().out
    assert not gpu_searches


@exhaustive
def test_tuning_gives_the_cpu_result(gpu_searches, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("table.csv").write_text(
        "a,b,c,y\n" + "".join(f"{n * 9 % 31},{n * n % 7},{n % 5},{n > 9}\n" for n in range(20))
    )
    outputs = []
    for device in "cpu", "cuda":
        assert run_command(["train", "table.csv", "-o", device, "--device", device]) == 0
        assert nearkin.load(device).choices["metric"] == "manhattan"
        capsys.readouterr()
        assert run_command(["predict", device, "table.csv", "--device", device]) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]
    assert gpu_searches


def test_a_specified_metric_is_never_searched_on_the_cpu(capsys, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    assert run_command(["predict", "loans.csv", "--metric", "manhattan", "--device", "cuda"]) == 1
    assert "--device cuda does not support the metric 'manhattan'" in capsys.readouterr().err


def test_a_failed_self_check_is_reported_in_one_line(capsys, monkeypatch):
    compute_distances = segment.compute_distances
    monkeypatch.setattr(segment, "compute_distances", lambda *pairs: compute_distances(*pairs) / 2)
    monkeypatch.setattr(self_check, "_verified_variants", set())
    monkeypatch.chdir(EXAMPLES)
    assert run_command(["neighbors", "applicants.csv", "--use", "salary", "--device", "cuda"]) == 1
    assert "differ from the CPU's" in capsys.readouterr().err.splitlines()[-1]


@exhaustive
def test_a_process_without_a_gpu_prints_only_that_error():
    command = [sys.executable, "-m", "nearkin", "predict", "absent.csv", "--device", "cuda"]
    environment = os.environ | {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    (line,) = process.stderr.splitlines()
    assert line.startswith("nearkin: --device cuda") and process.returncode == 1
