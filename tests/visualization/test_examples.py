import runpy
import sys
from pathlib import Path

import nbformat
from matplotlib.image import imread
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]


def test_tutorial_runs_without_warnings(monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(ROOT / "examples/tutorial.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": ROOT / "examples"}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 8
    assert not [output for output in outputs if "Warning" in output.get("text", "")]


def test_example_script_draws_readme_plot(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["plot_loans.py", str(tmp_path / "plot.png")])
    runpy.run_path(str(ROOT / "examples/plot_loans.py"))
    assert imread(sys.argv[1]).shape == imread(ROOT / "docs/images/neighbors.png").shape
