import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from sklearn import metrics

import nearkin
from nearkin import plot

OPTIONS = {"k": 7, "weights": "uniform", "scale": "standard", "metric": "euclidean"}
CURVES = plot.roc, plot.precision_recall, plot.calibration


def draw(function, *arguments, **keywords):
    return function(*arguments, **keywords, ax=Figure().add_subplot())


def get_legend(ax):
    return [text.get_text() for text in ax.get_legend().texts]


def test_curves_and_decision_points_agree_with_scikit_learn(make_table):
    model = nearkin.train(make_table(), positive="no", threshold=0.25, **OPTIONS)
    test = make_table(90, seed=2)
    y_true, y_pred = test["answer"].to_numpy() == "no", model.predict(test) == "no"
    probabilities = model.predict_proba(test)[:, 0]

    ax = draw(plot.roc, model, test)
    expected = metrics.roc_curve(y_true, probabilities, drop_intermediate=False)[:2]
    np.testing.assert_allclose(ax.lines[0].get_data(), expected)
    np.testing.assert_allclose(
        ax.lines[1].get_xydata(), [[y_pred[~y_true].mean(), y_pred[y_true].mean()]]
    )
    auc = metrics.roc_auc_score(y_true, probabilities)
    assert get_legend(ax)[:2] == [f"no: AUC {auc:.3f}", "in use: threshold 25%"]

    ax = draw(plot.precision_recall, model.evaluate(test))
    precisions, recalls, _ = metrics.precision_recall_curve(y_true, probabilities)
    np.testing.assert_allclose(
        ax.lines[0].get_xydata()[1:].T, [recalls[-2::-1], precisions[-2::-1]]
    )
    point = metrics.recall_score(y_true, y_pred), metrics.precision_score(y_true, y_pred)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [point])


def test_calibration_shows_each_probability_against_its_frequency():
    train = {"x": np.repeat([0.5, 9.5], 10), "y": list("aabbbbbbbb" + "aaaaaaabbb")}
    test = {"x": np.repeat([0.5, 9.5], 40), "y": list("abbb" * 10 + "ab" * 20)}
    model = nearkin.train(train, k=10, scale="none", positive="a")
    points = draw(plot.calibration, model, test).lines[0].get_xydata()
    np.testing.assert_allclose(points, [[0.2, 0.25], [0.7, 0.5]])


def test_estimator_has_a_curve_for_each_class_or_for_the_positive_one(make_table):
    table = make_table(labels=("_a", "$b$", "c"))
    X, y = table[:, :2].to_numpy(), table["answer"].to_numpy()
    estimator = nearkin.KNeighborsClassifier(7).fit(X, y)
    aucs = metrics.roc_auc_score(y, estimator.predict_proba(None), multi_class="ovr", average=None)
    names = [r"\$b\$", "_a", "c"]
    expected = [f"{name}: AUC {auc:.3f}" for name, auc in zip(names, aucs, strict=True)]
    assert get_legend(draw(plot.roc, estimator))[:3] == expected
    assert get_legend(draw(plot.roc, estimator, positive="c"))[0] == expected[2]
    with pytest.raises(nearkin.InputError, match="positive='d' must be one of"):
        draw(plot.roc, estimator, positive="d")


@pytest.mark.parametrize("function", CURVES)
def test_numeric_target_has_no_curves(function, make_table):
    with pytest.raises(nearkin.InputError, match="no probabilities"):
        draw(function, nearkin.train(make_table(30, None), **OPTIONS))


def test_test_table_of_one_class_has_no_roc_but_has_a_report(make_table, tmp_path):
    model = nearkin.train(make_table(40), **OPTIONS)
    test = make_table(20, seed=1).filter(pl.col("answer") == "no")
    with pytest.raises(nearkin.InputError, match="of another class"):
        draw(plot.roc, model, test)
    assert plot.report(model, tmp_path / "report.html", test).auc is None


def test_importance_bars_are_in_percentage_points(make_table):
    evaluation = nearkin.train(make_table(), **OPTIONS).evaluate()
    ax = draw(plot.importances, evaluation)
    names = [label.get_text() for label in ax.get_yticklabels()]
    widths = [bar.get_width() / 100 for bar in ax.patches]
    assert dict(zip(names, widths, strict=True)) == pytest.approx(evaluation.feature_importances)


@pytest.mark.parametrize("function", [plot.points, plot.regions, plot.neighbors, plot.confusion])
def test_plots_of_decisions_state_the_threshold(function, make_table):
    model = nearkin.train(make_table(40), positive="no", threshold=0.25, **OPTIONS)
    assert draw(function, model, make_table(4)).get_title().count("at least 25%") == 1
