"""Rows keep their labels, or the input is rejected with the advice to persist it."""

from importlib import import_module

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask import delayed
from dask.dataframe.dask_expr._expr import Expr
from numpy.testing import assert_array_equal

from nearkin import InputError
from nearkin.dask import KNeighborsRegressor, NearestNeighbors
from nearkin.dask.row_order import _ORDER_PRESERVING_CLASSES, check_row_order

pytestmark = pytest.mark.usefixtures("client")

FEATURES = ["x0", "x1"]
LOOKUP = pd.DataFrame({"key": range(7), "extra": 1.0})


def shuffle_rows(partition):
    return partition.sample(frac=1)


PARTITION_DEPENDENT = {
    "sort": lambda frame: frame.sort_values("key"),
    "set_index": lambda frame: frame.set_index("key"),
    "shuffle": lambda frame: frame.shuffle("key"),
    "task shuffle": lambda frame: frame.shuffle("key", shuffle_method="tasks"),
    "sample": lambda frame: frame.sample(frac=0.5, random_state=0),
    "random_split": lambda frame: frame.random_split([0.5, 0.5], random_state=0)[0],
    "merge": lambda frame: frame.merge(LOOKUP, on="key"),
    "hash join": lambda frame: frame.merge(dd.from_pandas(LOOKUP, 3), on="key", broadcast=False),
    "broadcast": lambda frame: frame.merge(dd.from_pandas(LOOKUP, 2), on="key", broadcast=True),
    "drop_duplicates": lambda frame: frame.drop_duplicates("x3"),
    "groupby": lambda frame: frame.groupby("x3").max(split_out=3),
}
ORDER_PRESERVING = {
    "plain": lambda frame: frame,
    "filter": lambda frame: frame[frame.key > 1].query("x2 < 1"),
    "clean": lambda frame: frame.dropna().fillna(0).ffill().astype(float).reset_index(drop=True),
    "assign": lambda frame: frame.assign(x1=np.abs(frame.x2) + frame.x3.cumsum() + frame.x4.diff()),
    "standardize": lambda frame: frame.assign(x1=(frame.x1 - frame.x1.mean()) / frame.x1.std()),
    "ufunc": np.exp,
    "quantile": lambda frame: frame[frame.x2 > frame.x2.quantile(0.1)],
    "dummies": lambda frame: dd.get_dummies(frame.categorize("key")),
    "repartition": lambda frame: frame.repartition(npartitions=9).repartition(npartitions=2),
    "concat": lambda frame: dd.concat([frame, frame + 10]),
    "persisted sort": lambda frame: frame.sort_values("key").persist(),
}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 8))).add_prefix("x")
    return table.assign(key=rng.integers(7, size=300), label=table.x0)


@pytest.fixture(scope="module")
def parquet_frame(table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(table, npartitions=6).to_parquet(directory)
    return dd.read_parquet(directory)


def test_allow_list_names_existing_dask_classes():
    for module in ("_cumulative", "_indexing"):  # Dask imports these at first use.
        import_module(f"dask.dataframe.dask_expr.{module}")
    classes = [Expr]
    for expression_class in classes:
        classes.extend(expression_class.__subclasses__())
    assert _ORDER_PRESERVING_CLASSES - {item.__name__ for item in classes} == set()


def assert_labels_match_rows(X, y):
    """Each label is its row's first feature."""
    model = KNeighborsRegressor(1).fit(X, y)
    queries = X.compute()
    assert_array_equal(model.predict(queries), np.asarray(queries)[:, 0])


@pytest.mark.parametrize("step", PARTITION_DEPENDENT)
def test_partition_dependent_step_on_parquet_is_rejected(step, parquet_frame):
    frame = PARTITION_DEPENDENT[step](parquet_frame)
    array = frame[FEATURES].values
    for X, y in [
        (array, frame.label.values),
        ((2 * array)[:, :1], np.zeros(300)),
        (frame[FEATURES], frame.label.to_dask_array()),
        (frame[FEATURES], np.zeros(300)),
        (dd.from_dask_array(array), np.zeros(300)),
    ]:
        with pytest.raises(InputError, match=r"read from Parquet.*persist"):
            KNeighborsRegressor().fit(X, y)


def test_unstable_queries_are_rejected(parquet_frame, table):
    frame, rows = parquet_frame.sort_values("key"), table[FEATURES].to_numpy()
    model = KNeighborsRegressor().fit(rows, table.label)
    array = frame[FEATURES].values.compute_chunk_sizes()
    for call in (
        lambda: NearestNeighbors().fit(array),
        lambda: model.predict(array),
        lambda: model.predict(frame[FEATURES].rename(columns={"x0": 0, "x1": 1})),
        lambda: model.score(array, frame.label.values),
    ):
        with pytest.raises(InputError, match="persist"):
            call()


@pytest.mark.parametrize("step", ORDER_PRESERVING)
def test_order_preserving_step_is_accepted(step, parquet_frame):
    frame = ORDER_PRESERVING[step](parquet_frame).dropna()
    check_row_order([frame[FEATURES]])
    assert_labels_match_rows(frame[FEATURES].values, frame.label.values)


@pytest.mark.parametrize("step", ["sort", "sample", "hash join"])
def test_partition_dependent_step_is_accepted_where_order_is_stable(step, parquet_frame, table):
    frame = PARTITION_DEPENDENT[step](parquet_frame)
    assert_labels_match_rows(frame[FEATURES], frame.label)
    frame = PARTITION_DEPENDENT[step](dd.from_pandas(table, npartitions=3))
    assert_labels_match_rows(frame[FEATURES].values, frame.label.values)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda frame: frame.shuffle("key", shuffle_method="disk"), "on disk"),
        (lambda frame: frame.map_partitions(shuffle_rows), "map_partitions"),
        (
            lambda frame: frame.map_partitions(shuffle_rows, enforce_metadata=False),
            "map_partitions",
        ),
    ],
)
def test_random_step_is_rejected_for_any_source(step, message, table):
    frame = step(dd.from_pandas(table, npartitions=3))
    for X in (frame[FEATURES].values, frame[FEATURES]):
        with pytest.raises(InputError, match=message):
            KNeighborsRegressor().fit(X, frame.label.values)


def test_user_function_is_accepted_where_it_runs_once(parquet_frame):
    frame = parquet_frame.map_partitions(shuffle_rows)
    assert_labels_match_rows(frame[FEATURES], frame.label)
    X = parquet_frame[FEATURES].map_partitions(lambda partition: partition + 0).values
    assert_labels_match_rows(X, parquet_frame.label.values)


def test_arrays_from_csv_and_delayed_sources_are_accepted(table, tmp_path):
    table.to_csv(tmp_path / "rows.csv", index=False)
    parts = [delayed(lambda part: part + 0)(delayed(table.copy)()) for _ in range(2)]
    for frame in (dd.read_csv(tmp_path / "rows.csv", blocksize=20_000), dd.from_delayed(parts)):
        assert_labels_match_rows(frame[FEATURES].values, frame.label.values)
