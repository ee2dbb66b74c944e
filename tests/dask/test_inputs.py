"""Data frames, lazy outputs, local estimators in partitions, and invalid input."""

import pickle
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask import delayed
from distributed import Client
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags

import nearkin
from nearkin import InputError, plot
from nearkin.dask import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

pytestmark = pytest.mark.usefixtures("client")

COLUMNS = ["a", "b", "c"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(5, size=(400, 3)), columns=COLUMNS)
    table["label"] = np.where(table.a + rng.normal(size=400) > 2, "high", "low")
    return table.assign(**{f"other{index}": rng.random(400) for index in range(6)})


@pytest.fixture(scope="module")
def parquet_frame(table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(table, npartitions=6).to_parquet(directory)
    return dd.read_parquet(directory)


@pytest.fixture(scope="module")
def local(table):
    return nearkin.KNeighborsClassifier().fit(table[COLUMNS], table.label)


@pytest.fixture(scope="module")
def model(client, parquet_frame):
    return KNeighborsClassifier().fit(parquet_frame[COLUMNS], parquet_frame.label)


def test_parquet_input_matches_local_fit(model, local, parquet_frame, table):
    assert model.feature_names_in_.tolist() == COLUMNS
    assert model.n_samples_fit_ == 400
    lazy = model.predict_proba(parquet_frame[COLUMNS])
    assert isinstance(lazy, da.Array)
    assert_array_equal(lazy.compute(), local.predict_proba(table[COLUMNS]))
    assert model.score(parquet_frame[COLUMNS], parquet_frame.label) == local.score(
        table[COLUMNS], table.label
    )


def test_predictions_can_be_assigned_to_query_frame(model, local, parquet_frame, table):
    result = parquet_frame.assign(prediction=model.predict(parquet_frame[COLUMNS])).compute()
    assert result.prediction.tolist() == local.predict(table[COLUMNS]).tolist()


def test_rows_keep_their_labels_through_a_shuffle_and_a_filter(parquet_frame, table):
    filtered = parquet_frame.shuffle("b")
    filtered = filtered[filtered.b != 3]
    model = KNeighborsRegressor().fit(filtered[COLUMNS], filtered.other0, filtered.other1)
    rows = table[table.b != 3]
    local = nearkin.KNeighborsRegressor().fit(rows[COLUMNS], rows.other0, rows.other1)
    assert_array_equal(model.predict(table[COLUMNS]), local.predict(table[COLUMNS]))


def test_columns_that_were_scaled_by_their_maxima_are_accepted(model, local, parquet_frame, table):
    lazy = model.predict(parquet_frame[COLUMNS] / parquet_frame[COLUMNS].max())
    assert lazy.compute().tolist() == local.predict(table[COLUMNS] / 4).tolist()


def test_fitted_estimator_has_html_repr(model):
    assert "n_samples_fit_" in model._repr_html_()
    assert "classes_" in dir(model)


def test_columns_in_several_chunks_and_local_training_rows_are_accepted(local, table):
    for rows in (da.from_array(table[COLUMNS].to_numpy(), (150, 2)), table[COLUMNS].to_numpy()):
        model = KNeighborsClassifier().fit(rows, table.label.tolist())
        assert model.predict(table[COLUMNS].to_numpy()).tolist() == list(
            local.predict(table[COLUMNS])
        )


def test_lazy_output_defers_computation():
    broken = da.from_delayed(delayed(lambda: 1 / 0)(), (4, 2), float)
    lazy = NearestNeighbors(n_neighbors=3).fit(da.eye(3)[:, :2]).kneighbors(broken)[1]
    assert (lazy.shape, lazy.dtype) == ((4, 3), np.int64)
    with pytest.raises(ZeroDivisionError):
        lazy.compute()


def test_local_estimator_and_a_model_work_in_map_partitions(local, parquet_frame, table):
    trained = nearkin.train(table, "label", use=COLUMNS, k=5)
    for fitted in (local, trained):
        lazy = parquet_frame[COLUMNS].map_partitions(
            lambda partition, fitted: pd.Series(fitted.predict(partition), partition.index, object),
            delayed(fitted, traverse=False),
            meta=(None, object),
        )
        assert lazy.compute().tolist() == fitted.predict(table[COLUMNS]).tolist()


@pytest.mark.parametrize(
    "estimator_class", [KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors]
)
def test_parameters_match_local_estimator(estimator_class):
    expected = getattr(nearkin, estimator_class.__name__)(n_neighbors=2).get_params()
    del expected["device"], expected["recall"]  # A sharded search is exact and on the CPU.
    assert clone(estimator_class(n_neighbors=2)).get_params() == expected
    assert get_tags(estimator_class()) == get_tags(getattr(nearkin, estimator_class.__name__)())
    with pytest.raises(NotFittedError):
        estimator_class().kneighbors(np.eye(2))


def test_verbose_reports_progress(capsys):
    NearestNeighbors(n_neighbors=1, verbose=True).fit(da.eye(3)).kneighbors(np.eye(3))
    assert "searched 3 of 3 rows" in capsys.readouterr().err


ROWS = da.from_array(np.arange(24.0).reshape(12, 2), (5, 2))
ROWS_WITH_NAN = da.where(ROWS == 15, np.nan, ROWS)


@pytest.mark.parametrize(
    ("X", "y", "settings", "message"),
    [
        (ROWS_WITH_NAN, np.zeros(12), {}, "NaN at row 2, column 1.*starts at row 5"),
        (ROWS, ROWS_WITH_NAN[:, 1], {}, "y contains NaN at row 2.*starts at row 5"),
        (ROWS, da.zeros(11), {}, "X has 12 rows, but y has 11"),
        (ROWS, np.zeros(13), {}, "inconsistent numbers of samples"),
        (ROWS, None, {}, "requires y"),
        (ROWS, ROWS[:, 0] / 7, {}, "continuous"),
        (ROWS[:0], da.zeros(0), {}, "no rows"),
        (ROWS[:, 0], da.zeros(12), {}, "two-dimensional"),
        (ROWS, da.zeros(12), {"metric": "precomputed"}, "precomputed"),
        (ROWS, da.zeros(12), {"n_neighbors": 0}, "n_neighbors"),
        (ROWS, ROWS[:, 0], {"class_weight": {"yes": 2}}, "class_weight names"),
    ],
)
def test_invalid_training_input_raises_in_fit(X, y, settings, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(**settings).fit(X, y)


def test_invalid_queries_raise(model, parquet_frame):
    with pytest.raises(ValueError, match="same order"):
        model.predict(parquet_frame[COLUMNS[::-1]])
    with pytest.raises(InputError, match="lengths=True"):
        NearestNeighbors().fit(parquet_frame[COLUMNS]).radius_neighbors(
            parquet_frame[COLUMNS], np.ones(400)
        )
    with pytest.raises(InputError, match="on this machine"):
        plot.points(model)
    with pytest.raises(InputError, match="n_samples_fit = 400"):
        model.kneighbors(parquet_frame[COLUMNS], 401)
    with pytest.raises(InputError, match=r"NaN at row 2, column 1.*starts at row 5"):
        NearestNeighbors().fit(ROWS).kneighbors(ROWS_WITH_NAN)[0].compute()


def test_too_few_rows_at_finite_distance_raises():
    rows = da.from_array(np.array([[np.nan, 1], [5, np.nan], [7, np.nan]]), (2, 2))
    model = KNeighborsRegressor(3, metric="nan_euclidean").fit(rows, [9, 1, 1])
    with pytest.raises(InputError, match=r"fewer than 3 training rows .* row 0"):
        model.kneighbors([[0, np.nan]])
    with pytest.raises(InputError, match="no training row is at a finite distance"):
        model.predict([[np.nan, np.nan]])


def test_invalid_partial_fit_leaves_fit_unchanged():
    model = KNeighborsClassifier(1).partial_fit(ROWS, ["b"] * 12, classes=["a", "b"])
    with pytest.raises(InputError, match="does not match the earlier targets"):
        model.partial_fit(ROWS, [["c", "d"]] * 12)
    assert model.n_samples_fit_ == 12
    assert model.predict_proba([[0, 0]]).tolist() == [[0, 1]]


def test_closed_client_raises(cluster):
    with Client(cluster, set_as_default=False) as other, other.as_current():
        model = NearestNeighbors().fit(ROWS)
    with pytest.raises(InputError, match="closed"):
        model.kneighbors(ROWS)


def test_pickling_fitted_estimator_raises(model):
    with pytest.raises(TypeError, match="rows are on the cluster"):
        pickle.dumps(model)


def test_missing_extra_or_client_raises():
    program = """
import sys
sys.modules["distributed"] = None
try:
    import nearkin.dask
except ImportError as error:
    print(error)
del sys.modules["distributed"]
import nearkin.dask
nearkin.dask.NearestNeighbors().fit([[0]])
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install "nearkin[dask]"' in result.stdout
    assert "create a distributed.Client()" in result.stderr
