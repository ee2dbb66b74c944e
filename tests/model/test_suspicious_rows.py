import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist

import nearkin
from nearkin.model import PredictionDiagnostics, predictor, voters

OPTIONS = {"weights": "uniform", "scale": "none", "metric": "euclidean"}


def test_batch_flags_the_rows_that_explanations_call_far(loans, monkeypatch):
    monkeypatch.setattr(predictor, "MAX_TRANSFORMED_ROWS", 7)
    monkeypatch.setattr(voters, "MAX_BATCH_ROWS", 3)
    model, new = nearkin.train(loans(), "repaid"), loans(12, seed=1)
    new[2, "age"], new[10, "debt"] = 4000, -50
    result = model.answer(new)
    notes = [" ".join(each.notes) for each in model.explain(new)]
    assert result.columns["far_from_training"].arg_true().to_list() == [2, 10]
    assert [index for index, note in enumerate(notes) if "far from" in note] == [2, 10]
    assert '"age" is 4000, where training has 18 to 69' in notes[2]
    assert "2 rows lie far from all training data (rows 3, 11)" in result.tally.notes[-1]
    assert model.evaluate(new).notes == result.tally.notes
    assert model.answer(new[2]).columns["far_from_training"].to_list() == [True]


def test_flags_match_the_percentile_rule_alone_and_in_a_batch():
    train, new = np.random.default_rng(0).normal(size=(2, 150, 2)) * [[[1]], [[1.8]]]
    model = nearkin.train(pl.DataFrame(train).with_columns(y=train[:, 0] > 0), k=3, **OPTIONS)
    typical = np.quantile(np.sort(cdist(train, train))[:, 1], 0.99)
    expected = (cdist(new, train).min(axis=1) > 1.5 * typical).tolist()
    assert 5 < sum(expected) < 100
    assert model.answer(pl.DataFrame(new)).columns["far_from_training"].to_list() == expected
    assert [bool(model.answer(pl.DataFrame(new)[i]).tally.far) for i in range(30)] == expected[:30]


def test_unusual_combination_of_usual_values_is_far():
    x = np.linspace(0, 1, 100)
    model = nearkin.train({"a": x, "b": x**2, "y": x > 0.5}, k=3, **OPTIONS)
    flags = model.answer({"a": [0.5, 0.1], "b": [0.25, 0.9]}).columns["far_from_training"]
    assert flags.to_list() == [False, True]


def test_impossible_value_is_far_even_if_the_distance_ignores_it():
    rng = np.random.default_rng(0)
    table = {"income": rng.uniform(0, 1e6, 50), "rate": rng.random(50), "y": np.arange(50) % 2}
    model = nearkin.train(table, k=3, **OPTIONS)
    flags = model.answer({"income": [5e5] * 3, "rate": [1.2, 40, None]}).columns
    assert flags["far_from_training"].to_list() == [False, True, False]


def test_value_between_those_of_a_discrete_column_is_not_far():
    ages = np.random.default_rng(0).integers(20, 30, 2000)
    model = nearkin.train({"age": ages, "y": np.arange(2000) % 2}, k=3, **OPTIONS)
    flags = model.answer({"age": [24.5, 30, 35]}).columns["far_from_training"]
    assert flags.to_list() == [False, False, True]


def test_text_with_no_known_word_is_flagged_only_as_such(messages):
    new = {"message": ["zzz", "win free cash word1 word2 word3", "qqq"]}
    columns = nearkin.train(messages(), k=3).answer(new).columns
    assert columns["no_known_word"].to_list() == [True, False, True]
    assert not columns["far_from_training"].any()


def test_far_row_counts_add_up_over_batches():
    first = PredictionDiagnostics(9, far=4, first_far_rows=(1, 2, 3, 4))
    total = first + PredictionDiagnostics(9, far=2, first_far_rows=(11, 12))
    assert total.notes[0].startswith(
        "6 rows lie far from all training data (rows 1, 2, 3, 4, 11, ."
    )


@pytest.mark.parametrize("options", [{}, {"positive": "a", "threshold": 0.05}])
@pytest.mark.parametrize("k", [1, 9])
def test_flipped_labels_rank_before_borderline_rows(k, options):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(-1, 1, 200))
    labels = np.where(x + rng.normal(0, 0.04, 200) > 0, "a", "b")
    labels[[20, 170]] = labels[[170, 20]]
    table = pl.DataFrame({"x": x, "y": labels})
    errors = nearkin.train(table, k=k, **OPTIONS, **options).find_label_errors()
    outvoted = nearkin.train(table, k=k, **OPTIONS).answer().columns.with_row_index("row", 1)
    outvoted = outvoted.filter(outvoted["prediction"] != table["y"])
    assert set(errors["row"][:2]) == {21, 171}
    assert errors["confidence"].is_sorted(descending=True)
    assert errors["label"].to_list() == labels[errors["row"] - 1].tolist()
    assert errors.sort("row")["row", "prediction"].rows() == outvoted["row", "prediction"].rows()


def test_balance_does_not_make_majority_rows_label_errors():
    x = np.random.default_rng(0).random(300)
    table = {"x": x, "y": np.where(np.arange(300) % 20, "common", "rare")}
    errors = nearkin.train(table, k=9, balance=True, **OPTIONS).find_label_errors()
    assert errors["label"].to_list() == ["rare"] * 15
    assert errors.equals(nearkin.train(table, k=9, **OPTIONS).find_label_errors())


def test_numeric_label_errors_are_ranked_by_absolute_error():
    x = np.linspace(0, 1, 100)
    y = x + np.random.default_rng(0).normal(0, 0.01, 100)
    y[[30, 60]] += [0.3, -0.5]
    errors = nearkin.train({"x": x, "y": y}, k=9, **OPTIONS).find_label_errors()
    assert errors["row"][:2].to_list() == [61, 31]
    assert errors["error"].to_list() == (errors["label"] - errors["prediction"]).abs().to_list()
    assert not errors["label"].is_between(errors["prediction_low"], errors["prediction_high"]).any()


def test_clean_table_has_no_label_errors():
    table = {"x": [0.5, 1.5, 10.5, 11.5], "y": list("aabb")}
    errors = nearkin.train(table, k=1, **OPTIONS).find_label_errors()
    assert (len(errors), errors.columns) == (0, ["row", "label", "prediction", "confidence"])
