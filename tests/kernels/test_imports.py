"""The import rules that the object store and the Numba version bound rely on."""

import ast

from nearkin.kernels import object_store

SOURCES = {
    ".".join(path.relative_to(object_store.KERNELS_DIRECTORY).with_suffix("").parts): path
    for path in object_store.KERNELS_DIRECTORY.rglob("*.py")
}


def list_imported_names(path):
    """Return the dotted name of everything that a file imports."""
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def test_object_store_finds_every_dependency():
    assert "scan.query" in SOURCES
    for module, path in SOURCES.items():
        names = [f"{name}." for name in list_imported_names(path)]
        expected = {
            other
            for other in SOURCES
            if any(name.startswith(f"nearkin.kernels.{other}.") for name in names)
        }
        assert set(object_store._read_module(module)[1]) == expected, module


def test_only_the_compiler_imports_private_numba_api():
    importers = {
        module.partition(".")[0]
        for module, path in SOURCES.items()
        for name in list_imported_names(path)
        if name.startswith(("numba.core", "numba.np"))
    }
    assert importers == {"compiler"}
