"""Plots of a `Model`, or of a fitted nearkin classifier or regressor.

Each plot function draws on the Matplotlib axes `ax`, or on a new pyplot figure, and returns the
axes. New rows are a table for a `Model`, and an array for an estimator. Data with more than two
columns is projected onto its first two principal components.
"""

import os
from collections.abc import Sequence
from dataclasses import replace

from matplotlib.axes import Axes
from numpy.typing import ArrayLike
lazy from matplotlib import pyplot

from nearkin.errors import InputError
from nearkin.formatting import format_names
from nearkin.model import Evaluation, Model
from nearkin.storage import atomic_write, check_output
from nearkin.tables import Source
from nearkin.visualization import charts, curves
from nearkin.visualization.adapters import ModelAdapter, PlotAdapter, Rows
from nearkin.visualization.chart_data import (
    ClassResults,
    LabeledPredictions,
    NumericResults,
    extract_predictions,
)
from nearkin.visualization.scatter import create_scatter_plot
lazy from nearkin.estimators.supervised import SupervisedBase
lazy from nearkin.visualization.estimator_adapter import create_estimator_adapter
lazy from nearkin.visualization.report import render_report

__all__ = [
    "calibration",
    "confusion",
    "importances",
    "neighbors",
    "points",
    "precision_recall",
    "predicted_against_actual",
    "regions",
    "report",
    "roc",
    "score_against_k",
]


def points(
    model: Model | SupervisedBase,
    new: Rows | None = None,
    *,
    labelled: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot the training rows, colored by their class or numeric target.

    Parameters
    ----------
    model : Model or estimator
        A `Model`, or a fitted nearkin classifier or regressor.
    new : table or array-like, optional
        Rows to add as crosses.
    labelled : bool, default=True
        Whether the crosses have the color of their prediction. Otherwise they are white.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import KNeighborsClassifier
    >>> model = KNeighborsClassifier(3).fit([[1, 1], [2, 1], [1, 3], [5, 4], [4, 5]], list("aaabb"))
    >>> ax = points(model, [[2, 2]], ax=Figure().add_subplot())
    >>> [text.get_text() for text in ax.get_legend().texts]
    ['a', 'b', 'new, as predicted']
    """
    adapter = _create_adapter(model)
    ax = ax or _create_axes()
    create_scatter_plot(adapter, ax).draw_points(new, color_queries=labelled)
    return ax


def regions(
    model: Model | SupervisedBase,
    new: Rows | None = None,
    *,
    k: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the training rows over the decision regions: the prediction at every position.

    Parameters
    ----------
    model : Model or estimator
        A `Model`, or a fitted nearkin classifier or regressor.
    new : table or array-like, optional
        Rows to add as crosses, in the color of their prediction.
    k : int, optional
        The number of neighbors; by default, the model's.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import KNeighborsClassifier
    >>> model = KNeighborsClassifier(3).fit([[1, 1], [2, 1], [1, 3], [5, 4], [4, 5]], list("aaabb"))
    >>> regions(model, k=1, ax=Figure().add_subplot()).get_title()
    'Predictions for k = 1'
    """
    adapter = _create_adapter(model, requires_k=k is not None)
    ax = ax or _create_axes()
    create_scatter_plot(adapter, ax).draw_regions(new, k)
    return ax


def neighbors(
    model: Model | SupervisedBase,
    new: Rows,
    *,
    row: int = 0,
    k: int | Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot one new row with lines to its neighbors, and the contour of the k-th distance.

    The contour follows the model's metric: a circle for Euclidean, a diamond for Manhattan.
    A projection shows the true neighbors and no contour.

    Parameters
    ----------
    model : Model or estimator
        A `Model`, or a fitted nearkin classifier or regressor.
    new : table or array-like
        The new rows.
    row : int, default=0
        The index of the row in `new`.
    k : int or sequence of int, optional
        One or more numbers of neighbors; by default, the model's.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import KNeighborsClassifier
    >>> model = KNeighborsClassifier(3).fit([[1, 1], [2, 1], [1, 3], [5, 4], [4, 5]], list("aaabb"))
    >>> ax = neighbors(model, [[4, 4]], k=[3, 5], ax=Figure().add_subplot())
    >>> [text.get_text() for text in ax.get_legend().texts]
    ['a', 'b', 'k = 3: b', 'k = 5: a']
    """
    adapter = _create_adapter(model, requires_k=True)
    ax = ax or _create_axes()
    create_scatter_plot(adapter, ax).draw_neighbors(new, row, k)
    return ax


def score_against_k(model: Model | SupervisedBase, *, ax: Axes | None = None) -> Axes:
    """Plot the held-out score for each k.

    The scores are those from tuning or, if k was not tuned, leave-one-out scores on up to 4,000
    rows.

    Parameters
    ----------
    model : Model or estimator
        A `Model`, or a fitted nearkin classifier or regressor.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import KNeighborsClassifier
    >>> model = KNeighborsClassifier(3).fit([[1, 1], [2, 1], [1, 3], [5, 4], [4, 5]], list("aaabb"))
    >>> ks, accuracies = score_against_k(model, ax=Figure().add_subplot()).lines[0].get_data()
    >>> ks.tolist(), float(accuracies[0])
    ([1, 2, 3, 4], 1.0)
    """
    adapter = _create_adapter(model, requires_k=True)
    ax = ax or _create_axes()
    charts.draw_score_curves(ax, adapter.compute_score_curves(), adapter.k)
    return ax


def confusion(
    model: Model | SupervisedBase | Evaluation,
    test: Rows | None = None,
    y: ArrayLike | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot the confusion matrix. Classes beyond the 30 most frequent are pooled.

    Parameters
    ----------
    model : Model, classifier or Evaluation
        A fitted classification model, or the result of its `evaluate`.
    test : table or array-like, optional
        Rows to score. Without them, a `Model` is cross-validated, and an estimator predicts each
        training row from the others.
    y : array-like of shape (n_rows,), optional
        The true targets of `test`, for an estimator only.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import KNeighborsClassifier
    >>> model = KNeighborsClassifier(3).fit([[1, 1], [2, 1], [1, 3], [5, 4], [4, 5]], list("aaabb"))
    >>> ax = confusion(model, [[0, 0], [5, 5]], ["a", "b"], ax=Figure().add_subplot())
    >>> [text.get_text() for text in ax.texts]
    ['1', '0', '0', '1']
    """
    results = _predict_held_out(model, test, y)
    if not isinstance(results, ClassResults):
        raise InputError(
            "a numeric target has no confusion matrix; use plot.predicted_against_actual"
        )
    ax = ax or _create_axes()
    charts.draw_confusion_matrix(ax, results)
    return ax


def predicted_against_actual(
    model: Model | SupervisedBase | Evaluation,
    test: Rows | None = None,
    y: ArrayLike | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot the predicted against the actual values of a numeric target.

    Parameters
    ----------
    model : Model, regressor or Evaluation
        A fitted regression model, or the result of its `evaluate`.
    test : table or array-like, optional
        Rows to score. Without them, a `Model` is cross-validated, and an estimator predicts each
        training row from the others.
    y : array-like of shape (n_rows,), optional
        The true targets of `test`, for an estimator only.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import KNeighborsRegressor
    >>> model = KNeighborsRegressor(1).fit([[0], [1], [5], [6]], [10, 12, 50, 52])
    >>> ax = predicted_against_actual(model, ax=Figure().add_subplot())
    >>> ax.get_legend().get_title().get_text()
    'RMSE 2'
    """
    results = _predict_held_out(model, test, y)
    if not isinstance(results, NumericResults):
        raise InputError("the target has classes, not numbers; use plot.confusion")
    ax = ax or _create_axes()
    charts.draw_predicted_against_actual(ax, results)
    return ax


def roc(
    model: Model | SupervisedBase | Evaluation,
    test: Rows | None = None,
    y: ArrayLike | None = None,
    *,
    positive: object = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the receiver operating characteristic (ROC): recall against the false positive rate.

    A dot marks the model's own decisions. With no positive class, each of the ten largest classes
    has a curve.

    Parameters
    ----------
    model, test, y, ax
        As in `confusion`.
    positive : label, optional
        The class to plot against the rest. By default it is a `Model`'s own, else the rarer of its
        two classes; or the second of an estimator's two.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import KNeighborsClassifier
    >>> model = KNeighborsClassifier(3).fit([[1, 1], [2, 1], [1, 3], [5, 4], [4, 5]], list("aaabb"))
    >>> ax = roc(model, [[0, 0], [5, 5]], ["a", "b"], ax=Figure().add_subplot())
    >>> ax.get_legend().texts[0].get_text()
    'b: AUC 1.000'
    """
    results = _predict_probabilities(model, test, y, positive)
    ax = ax or _create_axes()
    curves.draw_roc(ax, results)
    return ax


def precision_recall(
    model: Model | SupervisedBase | Evaluation,
    test: Rows | None = None,
    y: ArrayLike | None = None,
    *,
    positive: object = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot precision against recall, over all thresholds.

    A dot marks the model's own decisions. With no positive class, each of the ten largest classes
    has a curve.

    Parameters
    ----------
    model, test, y, ax
        As in `confusion`.
    positive : label, optional
        The class to plot against the rest. By default it is a `Model`'s own, else the rarer of its
        two classes; or the second of an estimator's two.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import KNeighborsClassifier
    >>> model = KNeighborsClassifier(3).fit([[1, 1], [2, 1], [1, 3], [5, 4], [4, 5]], list("aaabb"))
    >>> ax = precision_recall(model, [[0, 0], [5, 5]], ["a", "b"], ax=Figure().add_subplot())
    >>> ax.get_legend().texts[0].get_text()
    'b: average precision 1.000'
    """
    results = _predict_probabilities(model, test, y, positive)
    ax = ax or _create_axes()
    curves.draw_precision_recall(ax, results)
    return ax


def calibration(
    model: Model | SupervisedBase | Evaluation,
    test: Rows | None = None,
    y: ArrayLike | None = None,
    *,
    positive: object = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the observed frequency against the predicted probability, in up to ten bins.

    With no positive class, this is the accuracy against the predicted class's probability.

    Parameters
    ----------
    model, test, y, ax
        As in `confusion`.
    positive : label, optional
        The class to plot against the rest. By default it is a `Model`'s own, else the rarer of its
        two classes; or the second of an estimator's two.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import KNeighborsClassifier
    >>> model = KNeighborsClassifier(3).fit([[1, 1], [2, 1], [1, 3], [5, 4], [4, 5]], list("aaabb"))
    >>> ax = calibration(model, [[0, 0], [5, 5]], ["a", "b"], ax=Figure().add_subplot())
    >>> ax.lines[0].get_ydata().tolist()
    [0.5]
    """
    results = _predict_probabilities(model, test, y, positive)
    ax = ax or _create_axes()
    curves.draw_calibration(ax, results)
    return ax


def importances(
    model: Model | Evaluation, test: Source | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot the held-out permutation importance of the 20 most important columns.

    Parameters
    ----------
    model : Model or Evaluation
        The result of `nearkin.train` or `nearkin.load`, or that of its `evaluate`.
    test : table, optional
        Labeled rows to score. Without them, a `Model` is cross-validated.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> import nearkin
    >>> table = {"age": [3.5, 1.5, 2.5] * 2, "size": [1.5, 2.5, 3.5, 11.5, 12.5, 13.5]}
    >>> model = nearkin.train(table | {"kind": list("aaabbb")}, k=1, scale="none")
    >>> ax = importances(model, ax=Figure().add_subplot())
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['size', 'age']
    """
    if isinstance(model, Model):
        model = model.evaluate(test)
    elif isinstance(model, Evaluation):
        _check_no_test(test, None)
    else:
        raise InputError(
            f"model must be a Model or an Evaluation, not {type(model).__name__}; for an "
            "estimator, use sklearn.inspection.permutation_importance"
        )
    ax = ax or _create_axes()
    charts.draw_importances(ax, model.to_dict(importances=True))
    return ax


def report(
    model: Model,
    path: str | os.PathLike[str],
    test: Source | None = None,
    *,
    folds: int | None = None,
) -> Evaluation:
    """Evaluate a model, and write the result as one HTML page, which contains rows of the data.

    Parameters
    ----------
    model : Model
        The result of `nearkin.train` or `nearkin.load`.
    path : str or path-like
        The HTML file to write.
    test : table, optional
        Labeled rows to score. Without them, the model is cross-validated.
    folds : int, optional
        As in `Model.evaluate`.

    Returns
    -------
    Evaluation
        As from `Model.evaluate`.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> import nearkin
    >>> table = {"size": [1.5, 2.5, 3.5, 11.5, 12.5, 13.5], "kind": list("aaabbb")}
    >>> model = nearkin.train(table, "kind", k=1)
    >>> with TemporaryDirectory() as directory:
    ...     report(model, f"{directory}/report.html").to_dict()["accuracy"]
    1.0
    """
    if not isinstance(model, Model):
        raise InputError(
            f"model must be a Model from nearkin.train or nearkin.load, not {type(model).__name__}"
        )
    table = None if test is None else model.open_table(test)
    inputs = [model.source, None if table is None else table.path]
    check_output(path, inputs)
    evaluation = model.evaluate(table, folds=folds)
    with atomic_write(path, inputs) as file:
        file.write(render_report(model, evaluation, table).encode())
    return evaluation


def _create_adapter(model: Model | SupervisedBase, requires_k: bool = False) -> PlotAdapter:
    """Return the adapter for `model`. With `requires_k`, a radius-based estimator raises."""
    adapter = ModelAdapter(model) if isinstance(model, Model) else create_estimator_adapter(model)
    if requires_k and not adapter.has_k:
        raise InputError(f"this plot depends on k, which a {type(model).__name__} does not have")
    return adapter


def _predict_held_out(
    model: Model | SupervisedBase | Evaluation, test: Rows | None, y: ArrayLike | None
) -> LabeledPredictions:
    if not isinstance(model, Evaluation):
        return _create_adapter(model).predict_held_out(test, y)
    _check_no_test(test, y)
    return extract_predictions(model)


def _predict_probabilities(
    model: Model | SupervisedBase | Evaluation,
    test: Rows | None,
    y: ArrayLike | None,
    positive: object,
) -> ClassResults:
    """Return held-out probabilities, with the label `positive` as the positive class."""
    if isinstance(model, Evaluation):
        results = _predict_held_out(model, test, y)
    else:
        results = _create_adapter(model).predict_held_out_probabilities(test, y)
    if not isinstance(results, ClassResults):
        raise InputError("a numeric target has no probabilities; use plot.predicted_against_actual")
    if positive is None:
        return results
    labels = {index: results.labels[index] for index in results.probabilities}
    for index, label in labels.items():
        if label == positive or str(label) == str(positive):
            threshold = results.threshold if index == results.positive else None
            return replace(results, positive=index, threshold=threshold)
    raise InputError(f"positive={positive!r} must be one of {format_names([*labels.values()])}")


def _check_no_test(test: Rows | None, y: ArrayLike | None) -> None:
    if test is not None or y is not None:
        raise InputError("test and y must be None for an Evaluation, which has its predictions")


def _create_axes() -> Axes:
    return pyplot.subplots(layout="constrained")[1]
