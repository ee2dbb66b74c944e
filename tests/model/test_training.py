import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import nearkin
from nearkin import InputError
from nearkin.model import cross_fitting, pipeline, trials, tuning
from nearkin.model.options import normalize_metric


def compute_accuracy(model, table):
    return np.mean(model.predict(table) == table[model.target].to_numpy())


@pytest.mark.parametrize(
    ("scale", "metric", "weights"),
    [
        ("none", None, None),
        ("standard", "manhattan", "distance"),
        ("minmax", "euclidean", "distance_squared"),
    ],
)
def test_given_options_are_plain_textbook_knn(scale, metric, weights):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(120, 3)) * [1, 10, 100]
    train_rows, new, labels = rows[:90], rows[90:], rng.integers(3, size=90)
    table = pl.DataFrame(train_rows).with_columns(y=labels)
    model = nearkin.train(table, "y", k=5, scale=scale, metric=metric, weights=weights)

    unit = {"none": 1, "standard": train_rows.std(axis=0), "minmax": np.ptp(train_rows, axis=0)}[
        scale
    ]
    distances = cdist(
        new / unit, train_rows / unit, "cityblock" if metric == "manhattan" else "euclidean"
    )
    votes = distances ** -{None: 0.0, "distance": 1, "distance_squared": 2}[weights]
    votes[distances > np.sort(distances)[:, 4:5]] = 0
    expected = votes @ np.eye(3)[labels] / votes.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.predict_proba(pl.DataFrame(new)), expected)


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("target", ["repaid", "debt"])
def test_shuffling_rows_and_columns_changes_no_choice_and_no_prediction(
    loans, monkeypatch, target, sampled
):
    if sampled:
        monkeypatch.setattr(tuning, "MAX_TUNING_ROWS", 150)
        monkeypatch.setattr(trials, "MAX_SCORED_ROWS", 60)
        monkeypatch.setattr(cross_fitting, "MAX_FITTED_ROWS", 120)
        monkeypatch.setattr(pipeline, "MAX_NCA_ROWS", 80)
    table, new = pl.concat([loans(200), loans(200)[:30]]), loans(50, seed=1)
    first = nearkin.train(table, target)
    shuffled = nearkin.train(table.sample(fraction=1, shuffle=True, seed=1), target)
    assert first.notes == shuffled.notes
    assert first.answer(new).columns.equals(shuffled.answer(new).columns)
    mirrored = nearkin.train(table[:, ::-1], target)
    assert mirrored.choices == first.choices


def test_prediction_is_independent_of_the_batch():
    rows = np.random.default_rng(0).normal(size=(300, 6))
    table = pl.DataFrame(rows).with_columns(y=rows.sum(axis=1))
    model = nearkin.train(table[:200], "y")
    assert "a learned mix" in model.notes[1]
    alone = [model.predict(table[row : row + 1])[0] for row in range(200, 300)]
    assert model.predict(table[200:]).tolist() == alone


def test_interacting_columns_are_found_among_noise():
    rows = np.random.default_rng(0).normal(size=(900, 12))
    table = pl.DataFrame(rows).with_columns(y=rows[:, 3] * rows[:, 7] > 0)
    model = nearkin.train(table[:600], "y")
    assert set(list(model.column_weights)[:2]) == {"column_3", "column_7"}
    assert compute_accuracy(model, table[600:]) > 0.9
    assert compute_accuracy(nearkin.train(table[:600], "y", scale="standard"), table[600:]) < 0.8


def test_high_cardinality_column_is_target_encoded():
    rng = np.random.default_rng(0)
    towns = rng.integers(300, size=3000)
    table = pl.DataFrame(
        {
            "town": [f"t{town}" for town in towns],
            "noise": rng.normal(size=3000),
            "y": (towns % 2 == 0) ^ (rng.random(3000) < 0.1),
        }
    )
    model = nearkin.train(table[:2400], "y", k=15)
    assert compute_accuracy(model, table[2400:]) > 0.85
    assert len(model.state.pipeline.transformer.column_indices) < 5


@pytest.mark.parametrize(
    ("values", "task"),
    [
        ([0, 1], "classify"),
        ([0.5, 1.5], "classify"),
        ([3, 4, 5, 6, 7, 8], "classify"),
        (list(range(26)), "classify"),
        (list(range(18, 70)), "regress"),
        ([0.5, 1.5, 2.25], "regress"),
    ],
)
def test_the_task_follows_from_the_target(values, task):
    table = {"x": np.linspace(0, 1, 312), "y": np.resize(values, 312)}
    assert nearkin.train(table, k=1, scale="none").task == task


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        (["01", "02"], ["01", "02"]),
        (["10", "9"], [10, 9]),
        (["1.0", "0.0"], ["1.0", "0.0"]),
        ([str(2**60 + 1), str(2**60 + 2)], [2**60 + 1, 2**60 + 2]),
        (["TRUE", "FALSE"], ["TRUE", "FALSE"]),
        (["Sí", "Нет"], ["Sí", "Нет"]),
    ],
)
def test_labels_come_back_as_written(tmp_path, written, labels):
    path = tmp_path / "table.csv"
    path.write_text("x,y\n" + "".join(f"{i}.5,{written[i // 3]}\n" for i in range(6)), "utf-8")
    model = nearkin.train(path, "y", k=1)
    assert model.predict({"x": [0.0, 6.0]}).tolist() == labels
    assert model.evaluate(path).to_dict()["accuracy"] == 1


def test_rows_with_no_target_are_left_out_counted_and_skipped_in_the_numbering():
    table = {"x": [1.5, 2.5, 3.5, 8.5, 9.5], "y": ["a", None, "a", "b", "b"]}
    model = nearkin.train(table, "y", k=1)
    assert 'Left out 1 row with no "y".' in model.notes
    assert model.answer().row_numbers.tolist() == [1, 3, 4, 5]
    assert model.training_rows().rows() == [(1.5, "a"), (3.5, "a"), (8.5, "b"), (9.5, "b")]


def test_new_rows_may_have_missing_values_unseen_categories_and_extra_columns(loans):
    model = nearkin.train(loans(), "repaid")
    new = {
        " DEBT": [0.02, 0.99],
        "remark": ["x", "y"],
        "Income": [None, 9000],
        "job": ["astronaut", "STUDENT"],
        "age": [None, None],
        "owner": ["maybe", "Y"],
    }
    assert model.predict(new).tolist() == ["yes", "no"]
    with pytest.raises(InputError, match='no column "debt"'):
        model.predict(loans().drop("debt"))
    assert model.predict_proba(loans()[:0]).shape == (0, 2)


CELLS = {
    "income": st.sampled_from([None, 3, 2e4, float("nan"), "1,500.5", "?"]),
    "debt": st.floats(0, 1),
    "job": st.sampled_from([None, "clerk", "Clerk ", "NA", "judge", 3]),
    "age": st.integers(0, 99),
    "owner": st.sampled_from([None, True, False, "true", "no", 1]),
}


@pytest.fixture(scope="module")
def model(loans):
    return nearkin.train(loans(), "repaid", weights="distance")


@given(st.fixed_dictionaries(CELLS))
def test_prepared_parser_matches_the_table_parser_on_mixed_rows(model, row):
    table = pl.DataFrame([row])
    expected = model.predict_proba(model.open_table(table)).tolist()
    for form in (table, table.to_pandas(), {name: [cell] for name, cell in row.items()}):
        assert model.predict_proba(form).tolist() == expected


@pytest.mark.parametrize("odd", [0.5, np.nan, np.inf])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_prepared_parser_matches_the_table_parser_on_numbers(odd, dtype):
    numbers = np.random.default_rng(0).normal(size=(60, 3)).astype(dtype)
    table = pl.DataFrame(numbers).with_columns(count=np.arange(60) % 7, y=np.arange(60) % 2)
    table[0, "column_1"] = odd
    model = nearkin.train(table, k=3, scale="none")
    expected = model.read_features(model.open_table(table))
    for form in (table, table.to_pandas(), table.select(table.columns[::-1]).to_pandas()):
        np.testing.assert_array_equal(model.read_features(form), expected)


@pytest.mark.parametrize("rows", [1, 200])
def test_prepared_parser_rejects_25_for_25_percent(rows):
    model = nearkin.train({"debt": ["10%", "20%", "80%", "90%"], "y": list("aabb")}, k=1)
    assert set(model.predict(pl.DataFrame({"debt": [0.25] * rows}))) == {"a"}
    with pytest.raises(InputError, match="had % signs in training"):
        model.predict(pl.DataFrame({"debt": [25] * rows}))


def test_model_is_picklable_and_thread_safe(loans, model):
    new = loans(40, seed=1)
    expected = model.predict_proba(new)
    copy = pickle.loads(pickle.dumps(model))
    with ThreadPoolExecutor(4) as pool:
        for probabilities in pool.map(copy.predict_proba, [new] * 8):
            np.testing.assert_array_equal(probabilities, expected)


def test_changing_the_table_after_training_changes_nothing():
    values = np.array([0.5, 1.5, 8.5, 9.5])
    model = nearkin.train({"x": values, "y": ["a", "a", "b", "b"]}, k=1, scale="none")
    values[:] = values[::-1].copy()
    assert model.predict({"x": [1.0]}).tolist() == ["a"]


def test_intervals_cover_90_percent_and_widen_with_the_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 2000)
    table = pl.DataFrame({"x": x, "y": 1e9 + 5 * x + rng.normal(size=2000) * (0.1 + x)})
    model = nearkin.train(table[:1000], "y")
    assert 0.86 < model.evaluate(table[1000:]).to_dict()["range_coverage"] < 0.94
    middle, low, high = model.answer({"x": [0.1, 0.8]}).columns[:, :3].to_numpy().T
    assert (low < middle).all() and (middle < high).all()
    assert high[1] - low[1] > 1.5 * (high[0] - low[0])


@pytest.mark.parametrize("n_rows", [2, 3, 5, 8])
@pytest.mark.parametrize("task", ["classify", "regress"])
def test_the_smallest_tables_train_predict_and_evaluate(n_rows, task):
    table = {"x": np.arange(n_rows) + 0.5, "y": np.arange(n_rows) * 2 // n_rows}
    model = nearkin.train(table, "y", task=task)
    assert len(model.predict(table)) == len(model.predict()) == n_rows
    assert model.evaluate().to_dict()["rows"] == n_rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "^k must be an integer"),
        ({"k": 2.5}, "^k must be an integer"),
        ({"k": True}, "^k must be an integer"),
        ({"k": np.int64(999)}, "k = 999 needs at least 999"),
        ({"k": 999}, "k = 999 needs at least 999"),
        ({"metric": "euclidian"}, "did you mean 'euclidean'"),
        ({"metric": "mahalanobis"}, '^metric="mahalanobis" is for arrays only'),
        ({"metric": len}, "for arrays only"),
        ({"metric": "haversine"}, "latitude and longitude"),
        ({"scale": "z"}, "^scale must be one of"),
        ({"weights": "z"}, "^weights must be one of"),
        ({"task": "z"}, "^task must be one of"),
        ({"task": "regress"}, "is not a number"),
        ({"task": "regress", "balance": True}, "for classification only"),
        ({"target": "debt", "balance": True}, '^balance is for .* "debt" is numeric.*task='),
        ({"target": "income", "positive": 1}, '^positive is for .* "income" is numeric'),
        ({"threshold": 0.2}, "needs positive"),
        ({"positive": "no", "threshold": 20}, "at most 1"),
        ({"positive": "nope"}, "^positive: .* its labels are no, yes"),
        ({"ignore": "debts"}, 'did you mean "debt"'),
        ({"ignore": "debt", "use": ["debt"]}, "both use and ignore"),
        ({"ignore": "job", "text": "job"}, "both text and ignore"),
        ({"ignore": "job", "categorical": "job"}, "both categorical and ignore"),
        ({"text": "job", "categorical": "job"}, "both categorical and text"),
        ({"group": "repaid"}, "is the column to predict: remove it from group"),
        ({"time": "job"}, "needs dates or numbers"),
        ({"use": "repaid"}, "no column to predict"),
    ],
)
def test_invalid_option_raises_with_its_python_name(loans, options, message):
    with pytest.raises(InputError, match=message):
        nearkin.train(loans(), **{"target": "repaid"} | options)


def test_every_metric_that_an_error_suggests_is_accepted(loans):
    with pytest.raises(InputError, match=r'^metric="zz" is unknown') as error:
        nearkin.train(loans(), "repaid", metric="zz")
    names = str(error.value).partition("choose from ")[2].removesuffix(")").split(", ")
    assert {normalize_metric(name) for name in names} > {"euclidean", "cosine", "jaccard"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"x": [1.5, 2.5], "y": ["a", "a"]}, "the same in every row"),
        ({"x": [1.5, 2.5], "y": [None, None]}, "no row has a value"),
        ({"x": [1.5, 1e200], "y": ["a", "b"]}, "row 2.*past the limit"),
        ({"x": [1, 1], "y": ["a", "b"]}, "no usable column"),
        ({"x": [0.5] * 30, "y": [f"name{i}" for i in range(30)]}, "these are not classes"),
        ({"x": [1.5, 2.5], "y": [[1, 2], [3, 4]]}, "holds lists"),
    ],
)
def test_unusable_table_raises_with_the_reason(table, message):
    with pytest.raises(InputError, match=message):
        nearkin.train(table)


def test_a_small_job_imports_neither_scikit_learn_nor_scipy():
    job = (
        "import nearkin, sys; table = {'x': [.5, 1.5, 7.5, 8.5], 'y': list('aabb')};"
        "nearkin.train(table, k=3).predict(table); print({'scipy', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", job], text=True).strip() == "set()"


def test_skipped_footer_rows_are_logged(tmp_path, caplog):
    (path := tmp_path / "new.csv").write_text("shop,x\nA,1\nB,2\nC,9\nTotal,12\n")
    assert len(nearkin.train({"x": [0.5, 9.5], "y": ["a", "b"]}, k=1).predict(path)) == 3
    assert "such as row 4" in caplog.text


def test_categories_that_training_never_saw_are_counted(loans, model):
    new = loans(5, seed=1).with_columns(job=pl.Series(["judge", "Clerk", "chef", "nurse", "chef"]))
    tally = model.answer(new[:2]).tally + model.answer(new[2:]).tally
    assert tally.notes == ['Categories that training never saw are in 3 rows of "job".']


def test_durations_can_be_shown_and_days_can_be_labels():
    days = np.array(["2024-01-01", "2024-02-01"], "datetime64[us]")
    model = nearkin.train({"x": [0.5, 9.5], "wait": days - days[0], "y": days}, k=1, show="wait")
    assert model.classes.tolist() == ["2024-01-01", "2024-02-01"]
    assert model.training_rows()["wait"][1].startswith("31 days")


def test_labels_passed_as_target_raise(loans):
    with pytest.raises(InputError, match="target is a column's name"):
        nearkin.train(loans().drop("repaid"), loans()["repaid"])


def test_section_numbers_that_are_one_number_stay_two_classes():
    table = {"x": [0.5, 1.5, 2.5], "y": ["1.1", "1.10", "2.1"]}
    assert nearkin.train(table, task="classify", k=1).predict(table).tolist() == table["y"]


@pytest.mark.parametrize(
    "levels", [("yes", "none"), ("yes", "no", "unknown"), ("Y", "N", "-"), ("yes", "")]
)
def test_frame_from_read_table_has_the_categories_of_its_file(tmp_path, levels):
    path = tmp_path / "phones.csv"
    rows = [f"{level},class {index}\n" for index, level in enumerate(levels)]
    path.write_text("phone,label\n" + "".join(rows * 10))
    model = nearkin.train(path, "label", k=1)
    for row_count in range(1, len(rows) + 1):
        path.write_text("phone,label\n" + "".join(rows[:row_count]))
        frame = nearkin.read_table(path)
        assert model.predict(frame).tolist() == frame["label"].to_list()
