import numpy as np
import polars as pl
import pytest

import nearkin


def rare_class(n_rows, seed):
    rng = np.random.default_rng(seed)
    sick = rng.random(n_rows) < 0.08
    rows = rng.normal(size=(n_rows, 2)) + sick[:, None]
    return pl.DataFrame(rows).with_columns(y=np.where(sick, "sick", "well"))


def test_balance_raises_balanced_accuracy_and_keeps_auc():
    train_rows, test = rare_class(800, 0), rare_class(2000, 1)
    plain, balanced = (
        nearkin.train(train_rows, "y", balance=balance).evaluate(test).to_dict()
        for balance in (False, True)
    )
    assert balanced["balanced_accuracy"] > plain["balanced_accuracy"] + 0.1
    assert balanced["auc"] > plain["auc"] - 0.02


def test_threshold_lowers_the_cost_of_asymmetric_errors():
    train_rows, test = rare_class(800, 0), rare_class(2000, 1)

    def compute_cost(**options):
        matrix = (
            nearkin.train(train_rows, "y", **options).evaluate(test).to_dict()["confusion_matrix"]
        )
        return 9 * matrix[0][1] + matrix[1][0]

    assert compute_cost(positive="SICK", threshold=0.1) < 0.8 * compute_cost()


@pytest.mark.parametrize(
    ("positive", "threshold", "label", "confidence"),
    [(1, 0.3, 1, 0.3), ("1.0", 0.31, 2, 0.5), (2, 0.6, 1, 0.3), (3, 0.2, 3, 0.2)],
)
def test_the_positive_label_wins_exactly_when_its_share_reaches_the_threshold(
    positive, threshold, label, confidence
):
    table = {"x": np.linspace(0, 1, 10), "y": [1] * 3 + [2] * 5 + [3] * 2}
    model = nearkin.train(table, k=10, scale="none", positive=positive, threshold=threshold)
    predictions = model.answer({"x": [0.5]}, probabilities=True)
    assert predictions.columns.row(0) == (label, confidence, False)
    assert predictions.probabilities.to_dicts() == [{"1": 0.3, "2": 0.5, "3": 0.2}]


def test_a_split_vote_goes_to_the_nearer_class():
    model = nearkin.train({"x": [0.5, 9.5], "y": ["a", "b"]}, k=2, scale="none")
    assert model.predict({"x": [2, 8]}).tolist() == ["a", "b"]


def test_regression_has_no_probabilities(loans):
    with pytest.raises(nearkin.InputError, match="no probabilities"):
        nearkin.train(loans(30), "debt").predict_proba(loans(3))


def test_saved_model_takes_another_threshold_without_training(loans, tmp_path):
    nearkin.train(loans(), "repaid", positive="no", threshold=0.5).save(tmp_path / "a.nearkin")
    original, new = nearkin.load(tmp_path / "a.nearkin"), loans(100, seed=1)
    original.with_threshold(0.1).save(tmp_path / "b.nearkin")
    changed, probabilities = nearkin.load(tmp_path / "b.nearkin"), original.predict_proba(new)
    assert (original.threshold, changed.threshold, changed.positive) == (0.5, 0.1, "no")
    np.testing.assert_array_equal(changed.predict_proba(new), probabilities)
    np.testing.assert_array_equal(changed.predict(new) == "no", probabilities[:, 0] >= 0.1)
    assert "at least 10%" in str(changed) and "at least 50%" not in str(changed)
    assert "Rule" not in str(changed.with_threshold(None))
    assert '"yes" is predicted' in str(changed.with_threshold(0.9, positive="YES"))


@pytest.mark.parametrize(
    ("target", "arguments", "message"),
    [
        ("repaid", (0.2,), "needs positive"),
        ("repaid", (20, "no"), "at most 1"),
        ("repaid", ("0.2", "no"), "at most 1"),
        ("repaid", (0.2, "maybe"), "has no label"),
        ("debt", (0.2,), "classification only"),
    ],
)
def test_invalid_new_threshold_raises(loans, target, arguments, message):
    with pytest.raises(nearkin.InputError, match=message):
        nearkin.train(loans(30), target, k=3).with_threshold(*arguments)


@pytest.mark.parametrize("balance", [False, True])
def test_evaluation_leads_with_the_cost_that_the_threshold_implies(balance):
    options = {"k": 15, "scale": "none", "positive": "sick", "threshold": 0.1, "balance": balance}
    evaluation = nearkin.train(rare_class(400, 0), "y", **options).evaluate()
    (found, missed), (false_alarms, rejected) = evaluation.confusion_matrix
    sick, well = found + missed, false_alarms + rejected
    if balance:
        expected = (9 * missed / sick + false_alarms / well) / 2, 0.5
    else:
        expected = (9 * missed + false_alarms) / 400, min(9 * sick, well) / 400
    assert (evaluation.cost, evaluation.baseline_cost) == pytest.approx(expected)
    _, rule, _, first_score, *_ = str(evaluation).splitlines()
    assert rule.startswith('Rule: "sick" is predicted when it has at least 10% of the vote.')
    assert first_score.startswith("Cost per row")


@pytest.mark.parametrize(
    ("labels", "options", "line"),
    [
        ("abbb", {"positive": "a", "threshold": 0.25}, '"a" is predicted when it has at least 25%'),
        ("aabb", {}, "The vote is tied"),
        ("aabb", {"weights": "distance"}, '"a" leads by 0.1 percentage points.'),
        ("abbb", {"balance": True}, "Classes are weighted equally"),
    ],
)
def test_explanation_states_the_rule_below_the_vote(labels, options, line):
    table = {"x": [1000.5, 1001.5, 1002.5, 1003.5], "y": list(labels)}
    (explanation,) = nearkin.train(table, k=4, scale="none", **options).explain({"x": [0]})
    assert str(explanation).splitlines()[2].startswith(line)


def test_share_that_rounds_past_the_threshold_is_given_precisely():
    table = {"x": np.arange(6) + 0.5, "y": list("abbbbb")}
    model = nearkin.train(table, k=6, scale="none", positive="a", threshold=0.167)
    (explanation,) = model.explain({"x": [0]})
    assert explanation.prediction == "b"
    assert explanation.rule.endswith('Here "a" has 16.67%.')


def test_equal_votes_are_no_tie_if_the_threshold_decides():
    table = {"x": [0.5, 1.5], "y": ["a", "b"]}
    model = nearkin.train(table, k=2, scale="none", positive="b", threshold=0.6)
    assert "tied" not in str(model.explain({"x": [2]})[0])
