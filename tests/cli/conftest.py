import csv
import io
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from nearkin.cli import run_command

EXAMPLES = Path(__file__).parents[2] / "examples"


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        return list(csv.DictReader(io.StringIO(self.out)))

    def get_column(self, name):
        return [row[name] for row in self.rows]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that contains the loan example."""
    for name in ("loans.csv", "applicants.csv"):
        shutil.copy(EXAMPLES / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def nearkin(capsys):
    """Run a command line in this process. `line` is split at spaces; `arguments` are not."""

    def run_nearkin(line, *arguments):
        return CommandResult(run_command([*line.split(), *arguments]), *capsys.readouterr())

    return run_nearkin
