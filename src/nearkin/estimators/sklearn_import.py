"""Importing `sklearn.neighbors`, whose classes the estimators subclass, without its slow parts.

Two of its classes load most of scikit-learn, which would add 4% to nearkin's first use. A module's
`__lazy_modules__` defers the imports that it lists until their names are used.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_PACKAGE = "sklearn.neighbors"
_LAZY_MODULES = [f"{_PACKAGE}._nca", f"{_PACKAGE}._nearest_centroid"]


class _DeferringLoader(SourceFileLoader):
    """Finds and loads `_PACKAGE` as Python would, but with `__lazy_modules__` set."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == _PACKAGE else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = cls(name, spec.loader.path)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__lazy_modules__"] = _LAZY_MODULES
        super().exec_module(module)


def import_neighbors() -> None:
    """Import `sklearn.neighbors`. Every name in it works as after a plain import."""
    sys.meta_path.insert(0, _DeferringLoader)
    try:
        import_module(_PACKAGE)
    finally:
        sys.meta_path.remove(_DeferringLoader)
