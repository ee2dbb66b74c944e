import pytest

from nearkin.tables import csv as csv_reader


@pytest.fixture
def save_file(tmp_path):
    """Return a function that saves text or bytes as a file and returns its path."""

    def save(content, name="table.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a file of a few hundred rows span many blocks."""
    monkeypatch.setattr(csv_reader, "BLOCK_CHARACTERS_PER_COLUMN", 200)
