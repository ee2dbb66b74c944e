"""The manual's examples run, its links resolve, and it covers the command line."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nearkin.cli import COMMANDS, run_command

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def read_page(page):
    return page.read_text(encoding="utf-8")


def extract_script(page):
    """Return the page's Python blocks and `$ nearkin` lines as one program, or None if none."""
    statements = []
    blocks = re.findall(r"^```(python|console)\n(.*?)^```", read_page(page), re.M | re.S)
    for language, code in blocks:
        if language == "python":
            statements.append(code)
        else:
            commands = re.findall(r"^\$ (nearkin .*)", code.replace("\\\n", ""), re.M)
            statements += [
                f"subprocess.run({command!r}, shell=True, check=True)" for command in commands
            ]
    return "\n".join(["import subprocess", *statements]) if statements else None


@pytest.mark.parametrize("page", [*filter(extract_script, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    # Examples refer to their data either with or without the examples/ prefix.
    for directory in (tmp_path, tmp_path / "examples"):
        shutil.copytree(ROOT / "examples", directory, dirs_exist_ok=True)
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        [sys.executable, "-c", extract_script(page)],
        cwd=tmp_path,
        env=os.environ | {"PATH": search_path, "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_linked_files_exist(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", read_page(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_named_benchmark_modules_exist(page):
    names = re.findall(r"\bbenchmarks\.(\w+)", read_page(page))
    assert [name for name in names if not (ROOT / "benchmarks" / f"{name}.py").exists()] == []


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.__name__)
def test_every_option_is_documented(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert run_command([command.__name__, "--help"]) == 0
    pattern = re.compile(r"--[a-z][a-z-]+")
    options = set(pattern.findall(capsys.readouterr().out))
    manual = "".join(
        read_page(ROOT / "docs" / name) for name in ("command-line.md", "recommendations.md")
    )
    assert options - set(pattern.findall(manual)) == {"--help"}
