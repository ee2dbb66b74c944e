"""Rejecting Dask inputs whose rows can be in another order each time that they are computed.

Labels, weights and predictions are matched with rows by position, so that would misalign them
silently. The order is unstable after:

- a shuffle on disk, which appends rows as they arrive;
- any step that depends on partition boundaries, if the source is Parquet: Dask joins its
  partitions according to the number of columns that each computation reads;
- a user's `map_partitions` function that runs once for each input, since it may be random.

Frames that are persisted together share all their steps. Arrays do not: each holds a task graph
that was optimized on its own when it was taken from its frame.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import dask.dataframe as dd
from dask.dataframe.dask_expr._expr import Expr
from dask.highlevelgraph import MaterializedLayer
from dask.task_spec import Task

from nearkin.errors import InputError

# Dask would otherwise join partitions when few of a file's columns are read. Results would not
# line up with their frame, and `Client.persist` loses track of such partitions.
KEEP_PARTITIONS = {"optimization.tune.active": False}
FRAME_TYPES = dd.DataFrame | dd.Series

# Dask's expression classes, with their subclasses, whose order of rows is the same for any
# partitioning. A class that Dask adds or renames is rejected, never accepted by mistake.
_ORDER_PRESERVING_CLASSES = {
    *("IO", "DelayedsExpr", "Literal", "Lengths"),
    *("Elemwise", "MapPartitions", "CombineFirst", "CatBlockwise", "Categorize", "GetDummies"),
    *("Filter", "Query", "DropnaFrame", "DropnaSeries", "ExplodeFrame", "ExplodeSeries"),
    *("Repartition", "Concat", "ConcatIndexed", "ConcatUnindexed", "_Align", "AlignGetitem"),
    *("CreateOverlappingPartitions", "CumulativeBlockwise", "CumulativeFinalize", "TakeLast"),
    *("Chunk", "TreeReduce", "MeanAggregate", "SeriesQuantile", "ScalarToSeries", "FillnaCheck"),
    *("Loc", "EnforceRuntimeDivisions"),
}
_DETERMINISTIC_PACKAGES = {"dask", "distributed", "numpy", "_operator", "builtins"}


class _Lineage(NamedTuple):
    """The properties of a collection's computation that decide the order of its rows."""

    reads_parquet: bool = False
    depends_on_partitions: bool = False
    shuffles_on_disk: bool = False
    user_functions: frozenset[int] = frozenset()  # The `id` of each `map_partitions` function.


def _get_qualified_name(function: object) -> str:
    named: Any = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}.{named.__qualname__}"


def _is_user_function(function: object) -> bool:
    while isinstance(function, partial):
        function = function.func
    package = _get_qualified_name(function).partition(".")[0]
    return function is not None and package not in _DETERMINISTIC_PACKAGES


def _preserves_order(expression_class: type) -> bool:
    return any(base.__name__ in _ORDER_PRESERVING_CLASSES for base in expression_class.__mro__)


@cache
def _find_partition_dependent_operations() -> list[object]:
    """Return the task functions that only expression classes outside the allow list use."""
    classes = [Expr]
    for expression_class in classes:
        classes.extend(expression_class.__subclasses__())
    operations = [(getattr(each, "operation", None), _preserves_order(each)) for each in classes]
    allowed = {id(operation) for operation, is_allowed in operations if is_allowed}
    return [each for each, _ in operations if callable(each) and id(each) not in allowed]


def _find_functions(node: object, is_fused: bool = False) -> Iterator[tuple[object, object]]:
    """Yield each function in a task, with the function that it maps over a partition, or None."""
    match node:
        case Task():
            # With `enforce_metadata=False` there is no wrapper, and the task calls the function.
            unwrapped = node.func if is_fused and node.dependencies else None
            yield node.func, node.kwargs.get("_func", unwrapped)
            yield from _find_functions((node.func, *node.args))
        case partial():
            yield from _find_functions((node.func, *node.args))
        case dict():
            for child in node.values():
                yield from _find_functions(child, is_fused=True)
        case tuple() | list():
            for child in node:
                yield from _find_functions(child)
        case _ if callable(node):
            yield node, None


def _trace_tasks(tasks: Mapping[Any, object]) -> _Lineage:
    """Trace a frame that has become tasks, whose functions are all that is left of its steps."""
    pairs = [pair for task in tasks.values() for pair in _find_functions(task)]
    functions = {id(function): function for function, _ in pairs}
    names = {_get_qualified_name(function).lower() for function in functions.values()}
    names = {name for name in names if name.startswith("dask.dataframe.")}
    return _Lineage(
        reads_parquet=any("parquet" in name for name in names),
        depends_on_partitions=any("shuffle" in name or "merge" in name for name in names)
        or any(id(operation) in functions for operation in _find_partition_dependent_operations()),
        shuffles_on_disk=any("diskshuffle" in name for name in names),
        user_functions=frozenset(id(f) for _, f in pairs if _is_user_function(f)),
    )


def _trace_frame(frame: dd.DataFrame | dd.Series) -> Iterator[_Lineage]:
    with dask.config.set(KEEP_PARTITIONS):
        expression: Any = frame.expr
        steps = list(expression.optimize(fuse=False).walk())
    names = {base.__name__ for step in steps for base in type(step).__mro__}
    functions = [step.func for step in steps if type(step).__name__ == "MapPartitions"]
    yield _Lineage(
        reads_parquet="ReadParquet" in names,
        depends_on_partitions=not all(_preserves_order(type(step)) for step in steps),
        shuffles_on_disk="DiskShuffle" in names,
        user_functions=frozenset(map(id, filter(_is_user_function, functions))),
    )
    # A frame made from an array holds that array's tasks.
    yield from (_trace_tasks(step.layer) for step in steps if type(step).__name__ == "FromGraph")


def _trace_collection(collection: object) -> list[_Lineage]:
    if isinstance(collection, FRAME_TYPES):
        return list(_trace_frame(collection))
    if not isinstance(collection, da.Array):
        return []
    layers = collection.dask.layers.values()
    return [_trace_tasks(layer) for layer in layers if isinstance(layer, MaterializedLayer)]


def check_row_order(inputs: Sequence[object]) -> None:
    """Raise `InputError` unless the `inputs` of one call have the same order on every computation.

    They are X, and y and sample_weight where those are given, each local or a Dask collection.
    """
    if len(inputs) > 1 and all(isinstance(each, FRAME_TYPES) for each in inputs):
        return
    earlier_functions: set[int] = set()
    for lineages in map(_trace_collection, inputs):
        functions = {function for each in lineages for function in each.user_functions}
        if any(each.shuffles_on_disk for each in lineages):
            cause = "shuffled on disk"
        elif any(each.reads_parquet and each.depends_on_partitions for each in lineages):
            cause = "read from Parquet and then sorted, shuffled, sampled, split, merged or grouped"
        elif functions & earlier_functions:
            cause = "passed to a map_partitions function, which would run again for each input"
        else:
            earlier_functions |= functions
            continue
        raise InputError(
            f"The input comes from a Dask frame that is {cause}. Its rows may be in another order "
            "each time, and would not match their labels or predictions. Call "
            "frame = frame.persist() first, and take X and y from that."
        )
