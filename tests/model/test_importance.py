import pickle
from itertools import product

import numpy as np
import polars as pl
import pytest

import nearkin
from nearkin.model import importance

OPTIONS = {"k": 5, "weights": "uniform", "scale": "none", "metric": "euclidean"}


def make_table(row_count, seed, is_numeric=False):
    """Return a table in which "signal" determines the target and "noise" has more variance."""
    rng = np.random.default_rng(seed)
    signal, noise = rng.normal(size=(2, row_count)) * [[1], [2]]
    y = 3 * signal if is_numeric else np.where(signal > 0.6, "bad", "good")
    return pl.DataFrame({"noise": noise, "signal": signal, "y": y})


@pytest.mark.parametrize(
    ("options", "score", "sign"),
    [
        ({}, "accuracy", -1),
        ({"balance": True}, "balanced_accuracy", -1),
        ({"positive": "bad", "threshold": 0.2}, "cost", 1),
        ({"task": "regress"}, "rmse", 1),
    ],
)
def test_importance_matches_the_score_over_all_replacement_values(options, score, sign):
    train, test = (make_table(rows, rows, score == "rmse") for rows in (200, 120))
    model = nearkin.train(train, **OPTIONS, **options)
    evaluation = model.evaluate(test)
    rows, donors = np.array([*product(range(120), repeat=2)]).T
    for name in ("signal", "noise"):
        shuffled = model.evaluate(test[rows].with_columns(test[name][donors]))
        expected = sign * (getattr(shuffled, score) - getattr(evaluation, score))
        assert evaluation.feature_importances[name] == pytest.approx(expected, rel=0.1, abs=0.04)
    assert list(evaluation.feature_importances) == ["signal", "noise"]
    assert list(model.column_weights) == ["noise", "signal"]
    assert "Weighing" not in str(model)


def test_memorized_noise_is_not_important():
    table = make_table(300, 0).with_columns(pl.col("y").shuffle(seed=0))
    evaluation = nearkin.train(table, **OPTIONS | {"k": 1}).evaluate()
    for name, value in evaluation.feature_importances.items():
        assert abs(value) < 3 * evaluation.feature_importance_errors[name] < 0.12


def test_folds_of_one_row_still_shuffle():
    model = nearkin.train(make_table(40, 0), **OPTIONS)
    assert model.evaluate(folds=40).feature_importances["signal"] > 0.1


def test_row_order_and_batches_do_not_change_importances(monkeypatch):
    train, test = make_table(100, 0), make_table(60, 1)
    model, reversed_model = (nearkin.train(each, **OPTIONS) for each in (train, train.reverse()))
    expected = model.evaluate().feature_importances, model.evaluate(test).feature_importances
    monkeypatch.setattr(importance, "MAX_BATCH_CELLS", 1)
    assert reversed_model.evaluate().feature_importances == expected[0]
    assert model.evaluate(test.reverse()).feature_importances == pytest.approx(expected[1])


def test_changing_the_test_array_after_evaluation_does_not_change_importances():
    model = nearkin.train(make_table(100, 0), **OPTIONS)
    test = {each.name: each.to_numpy().copy() for each in make_table(60, 1)}
    expected, evaluation = model.evaluate(test).feature_importances, model.evaluate(test)
    test["signal"][:] = 0
    assert evaluation.feature_importances == expected


def test_importances_are_computed_only_on_request(monkeypatch):
    calls, compute = [], importance._compute_importances
    monkeypatch.setattr(
        importance, "_compute_importances", lambda *args: calls.append(1) or compute(*args)
    )
    evaluation = nearkin.train(make_table(60, 0), **OPTIONS).evaluate()
    assert "importance" not in f"{evaluation}{evaluation.to_dict()}"
    assert not calls
    scores = evaluation.to_dict(importances=True)
    assert scores["feature_importances"] == evaluation.feature_importances
    assert len(calls) == 1


def test_pickled_evaluation_has_importances_and_no_feature_values():
    table = make_table(60, 0)
    evaluation = nearkin.train(table, **OPTIONS).evaluate()
    content = pickle.dumps(evaluation)
    assert np.float64(table["signal"][0]).tobytes() not in content
    assert pickle.loads(content).feature_importances == evaluation.feature_importances


def test_text_column_and_unseen_test_label_have_importances(messages):
    model = nearkin.train(messages(), k=3, balance=True)
    test = pl.concat([messages(40, 1), pl.DataFrame({"message": ["zzz"], "label": ["other"]})])
    assert model.evaluate(test).feature_importances["message"] > 0.2
