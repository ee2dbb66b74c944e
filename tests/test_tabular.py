import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.inspection import permutation_importance
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from nearkin import InputError, TabularClassifier, TabularRegressor, train

FIXED = {"k": 3, "scale": "standard", "metric": "euclidean", "weights": "distance"}


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    color = rng.choice(["red", "green", "blue"], 90)
    size = np.where(rng.random(90) < 0.1, np.nan, rng.normal(size=90))
    return pd.DataFrame({"user_id": np.arange(90), "color": color, "size": size})


@parametrize_with_checks([TabularClassifier(**FIXED), TabularRegressor(**FIXED)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_default_estimators_equal_train(frame):
    labels, amounts = np.where(frame["color"] == "red", "a", "b"), frame["size"].fillna(0) ** 2
    classifier, model = TabularClassifier().fit(frame, labels), train(frame.assign(y=labels))
    np.testing.assert_array_equal(classifier.predict_proba(frame), model.predict_proba(frame))
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(TabularRegressor().fit(frame, amounts))).predict(frame),
        train(frame.assign(y=amounts)).predict(frame),
    )


# permutation_importance converts a Polars frame to an array.
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_pipeline_cross_validation_and_permutation_importance(frame, convert):
    X, y = convert(frame), (frame["color"] == "red").to_numpy()
    pipeline = make_pipeline(FunctionTransformer(), TabularClassifier(**FIXED))
    assert cross_val_score(pipeline, X, y, cv=3, scoring="roc_auc").min() > 0.95
    result = permutation_importance(pipeline.fit(X, y), X, y, n_repeats=2, random_state=0)
    assert result.importances_mean[0] == 0
    assert result.importances_mean[1] > 0.2


@pytest.mark.parametrize(
    "labels", [["NA", "", " a"], ["1", "1.0", "01"], [10, 9, -1], [2.0, 1.0, 3.0], ["a", "A", "a."]]
)
def test_labels_are_returned_unchanged(frame, labels):
    y = frame["color"].map(dict(zip(["red", "green", "blue"], labels, strict=True))).to_numpy()
    classifier = TabularClassifier(**FIXED, positive=labels[0], threshold=0.5).fit(frame, y)
    np.testing.assert_array_equal(classifier.predict(frame), y)
    np.testing.assert_array_equal(classifier.classes_[classifier.predict_proba(frame).argmax(1)], y)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_missing_label_raises(frame, missing):
    with pytest.raises(InputError, match="y has missing values"):
        TabularClassifier().fit(frame, pd.Series(["a", "b", missing] * 30, dtype=object))
