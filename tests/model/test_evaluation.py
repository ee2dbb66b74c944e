import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import nearkin
from nearkin.model import evaluation as evaluation_module
from nearkin.model.dataset import Dataset
from nearkin.model.target import NumericTarget
from nearkin.preprocessing.schema import Column, FeatureType


def compute_score(table, key="accuracy", **options):
    return nearkin.train(table, "y", **options).evaluate().to_dict()[key]


def make_noise(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(rng.normal(size=(n_rows, 4))).with_columns(
        y=np.arange(n_rows) * 2 // n_rows
    )


def test_noise_sorted_by_label_with_a_row_number_scores_chance():
    assert 0.4 < compute_score(make_noise(300).with_row_index("n")) < 0.6


def test_high_cardinality_noise_does_not_leak_the_target():
    towns = np.random.default_rng(1).integers(120, size=400)
    model = nearkin.train(
        make_noise(400).with_columns(town="t" + pl.Series(towns).cast(str)), "y", k=9
    )
    assert "town" in model.columns
    assert max(model.state.pipeline.scores) < 0.6
    assert model.evaluate().to_dict()["accuracy"] < 0.6


@pytest.mark.parametrize("numbered", ["before", "after"])
def test_duplicates_are_held_out_together(numbered):
    table = make_noise(150).with_row_index("n") if numbered == "before" else make_noise(150)
    table = pl.concat([table, table])
    model = nearkin.train(table if numbered == "before" else table.with_row_index("n"), "y", k=1)
    assert "n" not in model.columns
    assert model.evaluate().to_dict()["accuracy"] < 0.62
    assert np.mean(model.predict() == table["y"].to_numpy()) < 0.62


def test_rows_that_are_equal_by_chance_are_not_duplicates():
    rng = np.random.default_rng(0)
    flags = rng.random((3000, 3)) < 0.5
    table = pl.DataFrame(flags).with_columns(
        y=(flags.sum(axis=1) % 2 == 1) ^ (rng.random(3000) < 0.1)
    )
    assert compute_score(table) == pytest.approx(0.9, abs=0.02)


def test_groups_are_held_out_whole_and_widen_the_interval():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(40), 6)
    rows = rng.normal(size=(40, 3))[patients] + rng.normal(size=(240, 3)) / 100
    table = pl.DataFrame(rows).with_columns(patient=patients, y=patients % 2)
    assert compute_score(table, ignore="patient", k=3) > 0.95
    model = nearkin.train(table, "y", group="patient", k=3)
    scores = model.evaluate().to_dict()
    assert "patient" not in model.columns
    assert scores["accuracy"] < 0.7
    assert np.ptp(scores["accuracy_interval"]) > 0.2


def test_time_scores_later_rows_from_earlier_ones_and_dates_prompt_it():
    days = np.arange(200)
    table = pl.DataFrame(
        {"day": np.datetime64("2024-01-01") + days, "x": days + 0.5, "y": days * 1.5}
    )
    assert any('time="day"' in note for note in nearkin.train(table, "y", k=2).notes)
    assert compute_score(table, "rmse", k=2) < 3
    evaluation = nearkin.train(table, "y", time="day", k=2).evaluate()
    assert sorted(evaluation.row_numbers) == list(range(101, 201))
    assert (evaluation.predicted < evaluation.actual).all()
    assert evaluation.to_dict()["rmse"] > 15


def test_tuning_never_sees_the_test_fold(monkeypatch):
    train_row_numbers, choose = [], evaluation_module.tune_pipeline
    monkeypatch.setattr(
        evaluation_module,
        "tune_pipeline",
        lambda data, *rest: train_row_numbers.append(data.row_numbers) or choose(data, *rest),
    )
    scored = nearkin.train(make_noise(30), "y").evaluate().row_numbers.reshape(5, 6)
    for train_rows, test_rows in zip(train_row_numbers, scored, strict=True):
        assert sorted([*train_rows, *test_rows]) == list(range(1, 31))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 5)), min_size=10), st.booleans())
def test_splits_keep_groups_whole_are_disjoint_and_respect_time(rows, timed):
    groups, times = np.array(rows).T
    target = NumericTarget(Column("y", FeatureType.NUMBER, np.zeros(len(rows))))
    splits = Dataset(
        [], target, groups, times if timed else None, np.arange(len(rows))
    ).create_splits(5)
    test_rows = [row for split in splits for row in split.test_indices]
    assert len(test_rows) == len(set(test_rows))
    assert timed or len(set(groups)) == 1 or len(test_rows) == len(rows)
    for split in splits:
        assert not set(groups[split.train_indices]) & set(groups[split.test_indices])
        assert not timed or times[split.train_indices].max() < times[split.test_indices].min()


def test_rows_that_training_had_are_counted(loans):
    model = nearkin.train(loans(), "repaid", k=5)
    new = pl.concat([loans()[:7], loans(13, seed=1)])
    assert (model.answer(new[:5]).tally + model.answer(new[5:]).tally).seen == 7
    assert model.evaluate(new).notes == ["7 of 20 rows also occur in training."]


def test_leave_one_out_reveals_the_mislabeled_row():
    labels = np.array(["a"] * 10 + ["b"] * 10)
    labels[4] = "b"
    model = nearkin.train({"x": np.r_[0:1:10j, 5:6:10j], "y": labels}, "y", k=3)
    assert np.flatnonzero(model.predict() != labels).tolist() == [4]


def test_class_scores_agree_with_scikit_learn(loans):
    model, test = nearkin.train(loans(), "repaid", k=7), loans(150, seed=1)
    actual, predicted = test["repaid"].to_numpy(), model.predict(test)
    probabilities = model.predict_proba(test)[:, 0]
    scores = json.loads(json.dumps(model.evaluate(test).to_dict(), allow_nan=False))
    precision, recall, _, rows = metrics.precision_recall_fscore_support(
        actual, predicted, average=None
    )
    assert scores["accuracy"] == metrics.accuracy_score(actual, predicted)
    assert scores["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(actual, predicted)
    )
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(actual == "no", probabilities))
    assert scores["confusion_matrix"] == metrics.confusion_matrix(actual, predicted).tolist()
    assert [[c["precision"], c["recall"], c["rows"]] for c in scores["classes"]] == np.c_[
        precision, recall, rows
    ].tolist()
    assert (scores["baseline_label"], scores["baseline_accuracy"]) == (
        "yes",
        np.mean(actual == "yes"),
    )
    assert scores["thresholds"][1] == {
        "threshold": 0.2,
        "precision": metrics.precision_score(actual == "no", probabilities >= 0.2),
        "recall": metrics.recall_score(actual == "no", probabilities >= 0.2),
        "f1": pytest.approx(metrics.f1_score(actual == "no", probabilities >= 0.2)),
    }


def test_the_interval_of_independent_rows_is_wilsons():
    model = nearkin.train({"x": [0.5, 100.5], "y": ["a", "b"]}, k=1)
    test = {"x": np.linspace(0, 1, 100), "y": ["a"] * 80 + ["b"] * 20}
    assert model.evaluate(test).to_dict()["accuracy_interval"] == pytest.approx(
        [0.7112, 0.8666], abs=1e-4
    )


def test_regression_scores_agree_with_scikit_learn(loans):
    model, test = nearkin.train(loans(), "income", k=7), loans(150, seed=1)
    scores, pair = model.evaluate(test).to_dict(), (test["income"], model.predict(test))
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(*pair))
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(*pair))
    assert scores["r2"] == pytest.approx(metrics.r2_score(*pair))


def test_test_table_may_have_respelled_missing_and_unseen_labels():
    model = nearkin.train({"x": [0.5, 9.5], "y": ["cat", "<b>\x1b[2J"]}, k=1)
    evaluation = model.evaluate({"x": [1, 1, 1], "Y": [" CAT", None, "emu"]})
    assert evaluation.to_dict()["confusion_matrix"] == [[0, 0, 0], [0, 1, 0], [0, 1, 0]]
    assert "1 row with no" in evaluation.notes[0] and '"emu"' in evaluation.notes[1]
    assert "50.0%" in str(evaluation) and "\x1b" not in str(evaluation)
    assert "<b>" not in evaluation._repr_html_()


@pytest.mark.parametrize("chained", [False, True])
def test_duplicates_in_different_groups_do_not_leak(chained):
    sites = np.arange(150) // 5
    others = np.random.default_rng(0).permutation(sites) if chained else sites + 30
    table = pl.concat([make_noise(150).with_columns(site=site) for site in (sites, others)])
    model = nearkin.train(table, "y", group="site", k=1)
    assert any(("Left out" if chained else "Found 150") in note for note in model.notes)
    assert model.evaluate().to_dict()["accuracy"] < 0.62
    data = model.state.data
    site = table["site"].to_numpy()[data.row_numbers - 1]
    assert all(
        not set(site[s.train_indices]) & set(site[s.test_indices]) for s in data.create_splits(5)
    )


def test_row_exported_again_on_another_date_is_a_duplicate():
    exports = [make_noise(150).with_columns(day=pl.date(2024, month, 1)) for month in (1, 2)]
    assert compute_score(pl.concat(exports), k=3, scale="minmax", weights="distance") < 0.62
    assert "Found 150 duplicate rows" in nearkin.train(pl.concat(exports), "y", k=1).notes[-1]


@pytest.mark.parametrize("target", ["repaid", "job"])
def test_score_attributes_agree_with_scikit_learn(loans, target, monkeypatch):
    monkeypatch.setattr(evaluation_module, "MAX_BATCH_PROBABILITIES", 100)
    model, test = nearkin.train(loans(), target, k=4, scale="standard"), loans(150, seed=1)
    evaluation, probabilities = model.evaluate(test), model.predict_proba(test)
    y_true, y_pred = test[target].to_numpy(), model.predict(test)
    indicators = y_true[:, None] == model.classes
    classes = [0] if target == "repaid" else [0, 1, 2]
    pair = indicators[:, classes], probabilities[:, classes]
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        y_true, y_pred, labels=model.classes[classes], average="macro"
    )
    expected = {
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "auc": metrics.roc_auc_score(*pair),
        "average_precision": metrics.average_precision_score(*pair),
        "log_loss": metrics.log_loss(y_true, probabilities),
        "baseline_log_loss": metrics.log_loss(y_true, np.tile(indicators.mean(0), (150, 1))),
    }
    assert {name: getattr(evaluation, name) for name in expected} == pytest.approx(expected)
    assert evaluation.to_dict()["f1"] == evaluation.f1
    assert evaluation.rmse is evaluation.cost is None


def test_log_loss_covers_classes_whose_probabilities_are_not_kept():
    table = {"x": np.arange(160) + 0.5, "y": [f"c{n // 4}" for n in range(160)]}
    model = nearkin.train(table, k=5, scale="none")
    evaluation = model.evaluate(table)
    expected = metrics.log_loss(table["y"], model.predict_proba(table), labels=model.classes)
    assert evaluation.log_loss == pytest.approx(expected)
    assert evaluation.auc is None


@pytest.mark.parametrize(("folds", "expected"), [(2, 2), (np.int8(10), 10), (100, 30)])
def test_fold_count_is_an_option(folds, expected):
    evaluation = nearkin.train(make_noise(30), "y", k=3, scale="none").evaluate(folds=folds)
    assert evaluation.method == f"cross-validated in {expected} folds"
    assert sorted(evaluation.row_numbers) == list(range(1, 31))


@pytest.mark.parametrize("folds", [0, 1, True, 2.5, "3", 10**9])
def test_invalid_fold_count_raises(folds):
    with pytest.raises(nearkin.InputError, match="folds must be an integer from 2"):
        nearkin.train(make_noise(30), "y", k=3, scale="none").evaluate(folds=folds)
