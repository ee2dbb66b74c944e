"""Making code that imports scikit-learn's neighbor classes use nearkin's."""

import inspect
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType

from sklearn import impute, neighbors

from nearkin.estimators import (
    classification,
    graphs,
    imputation,
    outliers,
    regression,
    trees,
    unsupervised,
)

_REPLACEMENTS: dict[str, object] = {
    replacement.__name__: replacement
    for replacement in (
        classification.KNeighborsClassifier,
        classification.RadiusNeighborsClassifier,
        graphs.kneighbors_graph,
        graphs.radius_neighbors_graph,
        imputation.KNNImputer,
        outliers.LocalOutlierFactor,
        regression.KNeighborsRegressor,
        regression.RadiusNeighborsRegressor,
        trees.BallTree,
        trees.KDTree,
        unsupervised.KNeighborsTransformer,
        unsupervised.NearestNeighbors,
        unsupervised.RadiusNeighborsTransformer,
    )
}
_ORIGINALS = {
    name: getattr(impute if name == "KNNImputer" else neighbors, name) for name in _REPLACEMENTS
}
# scikit-learn's own implementations keep their classes, so their objects still work and unpickle.
_EXCLUDED_PREFIXES = ("sklearn.neighbors._", "sklearn.impute._", "nearkin.")

_lock = threading.Lock()
_patched_names: list[tuple[ModuleType, str]] = []
_modules_before_patch: set[str] = set()  # Empty while scikit-learn is not patched.


def _find_bindings(objects: dict[str, object]) -> Iterator[tuple[str, ModuleType, str]]:
    """Yield each module's name, the module and a name that it binds to `objects[name]`."""
    for module_name, module in sys.modules.copy().items():
        if issubclass(type(module), ModuleType) and not module_name.startswith(_EXCLUDED_PREFIXES):
            # Attribute access would run a module's `__getattr__`, or load a lazy module.
            namespace = object.__getattribute__(module, "__dict__")
            for name, expected in objects.items():
                if namespace.get(name) is expected:
                    yield module_name, module, name


def _defines_subclass(module_name: str, base: object) -> bool:
    """Return whether a module extends `base`, and so may call `base.fit(self)` by that name."""
    subclasses: list[type] = base.__subclasses__() if isinstance(base, type) else []
    return any(subclass.__module__ == module_name for subclass in subclasses)


def _imports_only_from_sklearn(module: ModuleType) -> bool:
    """Return whether a nearkin class in `module` can only have come through the patch."""
    with suppress(OSError, TypeError):
        source = inspect.getsource(module)
        return "sklearn" in source and "nearkin" not in source
    return False


def patch_sklearn() -> None:
    """Replace scikit-learn's neighbor searches with nearkin's, in this process.

    This covers the searching classes and functions of `sklearn.neighbors`, and
    `sklearn.impute.KNNImputer`, also in modules that have already imported them by name. `DBSCAN`,
    `TSNE`, `Isomap` and other libraries then search with nearkin. Existing objects do not change.

    Examples
    --------
    >>> import sklearn.neighbors
    >>> patch_sklearn()
    >>> sklearn.neighbors.KDTree.__module__
    'nearkin.estimators.trees'
    >>> unpatch_sklearn()
    """
    with _lock:
        if not _modules_before_patch:
            _modules_before_patch.update(sys.modules.copy())
        for module_name, module, name in _find_bindings(_ORIGINALS):
            if not _defines_subclass(module_name, _ORIGINALS[name]):
                _patched_names.append((module, name))
                setattr(module, name, _REPLACEMENTS[name])


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`, also in the libraries that were imported since.

    Examples
    --------
    >>> import sklearn.neighbors
    >>> patch_sklearn()
    >>> unpatch_sklearn()
    >>> sklearn.neighbors.KDTree.__module__
    'sklearn.neighbors._kd_tree'
    """
    with _lock:
        if not _modules_before_patch:
            return
        for module_name, module, name in _find_bindings(_REPLACEMENTS):
            if (module, name) in _patched_names or (
                module_name not in _modules_before_patch
                and _imports_only_from_sklearn(module)
                and not _defines_subclass(module_name, _REPLACEMENTS[name])
            ):
                setattr(module, name, _ORIGINALS[name])
        _patched_names.clear()
        _modules_before_patch.clear()
