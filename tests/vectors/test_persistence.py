"""Vector index files: released formats open, nothing is rebuilt, and corruption is detected."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import oracle
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

from nearkin import InputError, VectorIndex, container
from nearkin.kernels.scan import isa
from nearkin.search import saved_plan, segment
from nearkin.vectors.persistence import FORMAT

FILES = Path(__file__).parent / "files"
HEADER_SIZE = 48
# The kind of data and the number of features for which each kind of index is built.
LAYOUTS = {"tree": ("normal", 3), "duplicates": ("grid", 4), "scan": ("float32", 48)}


def save_index(path, layout="scan", metric="euclidean", row_count=3000):
    """Save an index of two segments, and return it with some queries."""
    kind, feature_count = LAYOUTS[layout]
    queries, rows = oracle.generate_dataset(kind, 0, row_count + 50, feature_count, 20)
    index = VectorIndex(metric)
    index.add(rows[:row_count], np.arange(row_count) * 3)
    index.add(rows[row_count:], -np.arange(1, 51))
    for _ in range(3):  # Builds the row codes of wide vectors.
        index.search(queries[0], 1, np.arange(row_count // 2 + 1) * 3)
    index.save(path)
    return index, queries


def forbid_building(monkeypatch):
    monkeypatch.setattr(segment, "create_plan", None)
    monkeypatch.setattr(segment, "create_unindexed_plan", None)


@pytest.mark.parametrize("path", sorted(FILES.glob("*.vectors")), ids=lambda path: path.stem)
def test_released_file_opens_whole(path):
    """These files are never regenerated."""
    expected = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    index, vectors = VectorIndex.load(path), np.array(expected["vectors"], expected["dtype"])
    assert (index.metric, index.ids.tolist()) == (expected["metric"], expected["ids"])
    assert_array_equal(index.get_vectors(index.ids), vectors, strict=True)
    distances, order = oracle.search_knn(vectors, vectors, 4, index.metric)
    actual = index.search(vectors, 4)
    assert_array_equal(actual[0], distances)
    assert_array_equal(actual[1], index.ids[order])


def test_every_format_has_fixture_files():
    versions = {path.name.partition("-")[0] for path in FILES.glob("*.vectors")}
    assert versions == {f"v{number}" for number in range(1, FORMAT.version + 1)}


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "inner_product"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_load_maps_the_file_and_rebuilds_nothing(layout, metric, tmp_path, monkeypatch):
    index, queries = save_index(tmp_path / "index", layout, metric)
    expected = index.search(queries)
    monkeypatch.setattr(container, "_MIN_MAPPED_BYTES", 0)
    forbid_building(monkeypatch)
    loaded = VectorIndex.load(tmp_path / "index")
    assert not loaded._segments[0].matrix.flags.writeable
    assert len(loaded._segments[0].direct_search.codes.codes) == 3000 * (layout == "scan")
    assert_array_equal(loaded.search(queries), expected)


def test_wide_rows_are_not_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setattr(isa, "MIN_WIDE_COLUMNS", 1)
    index, queries = save_index(tmp_path / "index")
    forbid_building(monkeypatch)
    assert_array_equal(VectorIndex.load(tmp_path / "index").search(queries), index.search(queries))


def test_index_of_another_target_or_source_is_ignored(tmp_path, monkeypatch):
    index, queries = save_index(tmp_path / "index")
    monkeypatch.setattr(saved_plan, "get_state_version", lambda: "another")
    monkeypatch.setattr(saved_plan, "decode_state", None)
    assert_array_equal(VectorIndex.load(tmp_path / "index").search(queries), index.search(queries))


def test_body_is_a_safetensors_file_without_removed_vectors(tmp_path):
    index, secret = VectorIndex(), np.float32([1234.5, 6789.25])
    index.add(np.vstack([np.eye(2, dtype=np.float32), secret]), ["a", "\ud800", "secret"])
    index.remove("secret")
    index.save(tmp_path / "index")
    contents = (tmp_path / "index").read_bytes()
    assert b"secret" not in contents
    assert secret.tobytes() not in contents
    assert_array_equal(safetensors.numpy.load(contents[HEADER_SIZE:])["vectors.0"], np.eye(2))
    assert VectorIndex.load(tmp_path / "index").ids.tolist() == ["a", "\ud800"]


def test_empty_index_keeps_its_schema(tmp_path):
    index = VectorIndex("cosine")
    index.save(tmp_path / "new")
    index.add([1, 2], "a")
    index.remove("a")
    index.save(tmp_path / "emptied")
    assert VectorIndex.load(tmp_path / "new").feature_count is None
    with pytest.raises(InputError, match="IDs are strings"):
        VectorIndex.load(tmp_path / "emptied").add([1, 2], 1)


@pytest.mark.skipif(os.name != "posix", reason="Windows locks a mapped file")
def test_mapped_file_may_be_replaced_but_not_modified_in_place(tmp_path, monkeypatch):
    monkeypatch.setattr(container, "_MIN_MAPPED_BYTES", 0)
    index, queries = save_index(path := tmp_path / "index")
    first = VectorIndex.load(path)
    first.save(path)
    second = VectorIndex.load(path)
    path.write_bytes(b"")
    assert_array_equal(first.search(queries), index.search(queries))
    for call in [
        lambda: second.search(queries),
        lambda: second.remove(0),
        lambda: second.get_vectors(0),
        lambda: second.ids,
        lambda: second.save(tmp_path / "other"),
    ]:
        with pytest.raises(InputError, match="modified in place"):
            call()


@pytest.mark.skipif(os.name != "posix", reason="Needs resource limits")
def test_process_killed_during_save_leaves_the_old_file_whole(tmp_path):
    save_index(path := tmp_path / "index")
    contents = path.read_bytes()
    # The system kills the process when its output reaches half of the file's size.
    script = f"""
import resource, signal, nearkin
index = nearkin.VectorIndex.load({str(path)!r})
index.remove(0)
index.build()
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, ({len(contents) // 2},) * 2)
index.save({str(path)!r})
"""
    assert subprocess.run([sys.executable, "-B", "-c", script]).returncode < 0
    assert [each.stat().st_size for each in tmp_path.glob(".*.part")] == [len(contents) // 2]
    assert path.read_bytes() == contents


@pytest.mark.parametrize("min_mapped_bytes", [0, 1 << 30])
def test_any_changed_or_missing_byte_raises(min_mapped_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(container, "_MIN_MAPPED_BYTES", min_mapped_bytes)
    save_index(path := tmp_path / "index", "tree", row_count=300)
    contents = path.read_bytes()
    for offset in [*range(HEADER_SIZE + 9), *range(100, len(contents), 997), len(contents) - 1]:
        changed = contents[:offset] + bytes([contents[offset] ^ 1]) + contents[offset + 1 :]
        for corrupt in (changed, contents[:offset], contents + b"\0"):
            path.write_bytes(corrupt)
            with pytest.raises(InputError, match=r"corrupt|not a nearkin vector index|upgrade it"):
                VectorIndex.load(path)


def test_missing_file_raises(tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        VectorIndex.load(tmp_path / "missing")


@pytest.mark.parametrize(
    ("name", "index", "value"),
    [("vectors.0", (7, 1), np.nan), ("ids.0", 7, 0), ("ids.1", 7, 0)],
)
def test_invalid_vector_or_repeated_id_raises_despite_a_valid_checksum(
    name, index, value, tmp_path
):
    save_index(path := tmp_path / "index", "tree", row_count=300)
    _, description, tensors, _ = FORMAT.read(path)
    tensors[name][index] = value
    FORMAT.write(path, description, tensors)
    with pytest.raises(InputError, match="corrupt"):
        VectorIndex.load(path)


def list_array_edits(array, rng):
    """Yield variants of `array` with another shape, dtype or value."""
    yield from (array[:-1], array[..., :-1], array[None], array.astype(np.float16), array[::-1])
    values = [-1, 0, 5, np.iinfo(array.dtype).max] if array.dtype.kind in "i" else []
    for value in values or [np.nan, np.inf, -np.inf, -1, 0, np.finfo(array.dtype).max]:
        for selected in (np.s_[:], rng.integers(max(array.size, 1), size=min(array.size, 3))):
            edited = array.copy()
            edited.reshape(-1)[selected] = value
            yield edited


def list_json_edits(value):
    """Yield variants of a JSON value in which one node is replaced."""
    yield from (None, -1, 1, 2**70, "0", [])
    for key in value if type(value) is dict else range(len(value)) if type(value) is list else ():
        for edit in list_json_edits(value[key]):
            edited = value.copy()
            edited[key] = edit
            yield edited


@pytest.mark.filterwarnings("ignore:overflow|invalid value")
@pytest.mark.parametrize(
    ("layout", "metric", "is_projected"),
    [
        *((layout, "euclidean", False) for layout in LAYOUTS),
        ("scan", "cosine", True),
        ("scan", "manhattan", True),
    ],
)
def test_edited_file_with_a_valid_checksum_works_or_raises_input_error(
    layout, metric, is_projected, tmp_path, monkeypatch, request
):
    if is_projected:
        request.getfixturevalue("forced_projection")
    _, queries = save_index(path := tmp_path / "index", layout, metric, row_count=1100)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    _, description, tensors, _ = FORMAT.read(path)
    assert ('"projection": {' in json.dumps(description)) == is_projected
    rng, rejected_count = np.random.default_rng(0), 0
    edits = [(edit, tensors) for edit in list_json_edits(description)]
    for name, array in tensors.items():
        edits += [(description, tensors | {name: edit}) for edit in list_array_edits(array, rng)]
    for edit in edits:
        FORMAT.write(path, *edit)
        try:
            index = VectorIndex.load(path)
        except InputError:
            rejected_count += 1
            continue
        for k, allowed_ids in [(3, None), (140, None), (3, range(90))]:
            with suppress(InputError):
                assert np.isin(index.search(queries[:7], k, allowed_ids)[1], index.ids).all()
    assert rejected_count > len(edits) // 2
