"""Shell completion of commands, options and option values."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nearkin.cli.options import COMPLETIONS


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("e", ["evaluate", "explain"]),
        ("--version tr", ["train"]),
        ("predict loans.csv --tar", ["--target"]),
        ("train loans.csv --weights dist", ["distance", "distance_squared"]),
        ("recommend ratings.csv --feedback c", ["counts"]),
        ("predict loa", []),  # The shell then completes file names.
    ],
)
def test_last_word_is_completed(nearkin, monkeypatch, line, expected):
    monkeypatch.setenv("_NEARKIN_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"nearkin {line}")
    monkeypatch.setenv("COMP_CWORD", str(len(line.split())))
    result = nearkin("")
    assert (result.status, result.out.split(), result.err) == (0, expected, "")


@pytest.mark.parametrize("flag", COMPLETIONS)
def test_every_suggested_value_is_accepted(nearkin, flag):
    rows = "".join(f"{index % 7}.5,{index % 5}.25,{index % 2}\n" for index in range(20))
    Path("points.csv").write_text(f"latitude,longitude,y\n{rows}")
    for value in COMPLETIONS[flag]:
        result = nearkin("predict points.csv -k 3", flag, value)
        is_gpu_missing = result.err.startswith("nearkin: --device cuda ")
        assert result.status == 0 or is_gpu_missing, result.err


@pytest.mark.skipif(os.name != "posix" or not shutil.which("bash"), reason="needs Bash")
def test_installed_script_completes_in_bash(tmp_path):
    launcher = tmp_path / "nearkin"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m nearkin "$@"\n')
    launcher.chmod(0o755)
    script = """
        nearkin --install-completion >/dev/null
        source ~/.bashrc
        COMP_WORDS=(nearkin pre) COMP_CWORD=1
        _nearkin_completion nearkin
        echo "${COMPREPLY[@]}"
    """
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(
        ["bash", "-ec", script], env=os.environ | environment, capture_output=True, text=True
    )
    assert result.stdout == "predict\n", result.stderr
