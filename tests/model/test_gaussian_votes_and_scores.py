"""Default training: the Gaussian vote, its prior, and scores as coordinates."""

import os
import platform
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin


def create_table(row_count, seed, class_count=0):
    """Return a table whose target is a smooth function of several columns."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(row_count, 6))
    y = (rows[:, :4] ** 2).sum(axis=1) + np.sin(2 * rows[:, 4]) + rng.normal(size=row_count) / 5
    if class_count:
        y = np.array(list("abc"))[np.searchsorted([2.0, 5.0][: class_count - 1], y)]
    return pl.DataFrame(rows).with_columns(y=y)


@pytest.fixture(scope="module", params=[(0, False), (2, False), (3, True)])
def model(request):
    class_count, balance = request.param
    trained = nearkin.train(create_table(240, 0, class_count), "y", balance=balance)
    assert "score" in trained.notes[1] and trained.choices["weights"] == "gaussian"
    return trained


def test_explanation_adds_up_to_the_prediction(model):
    new, labels = create_table(4, 1), model.training_rows()["y"].to_numpy()
    for index, explanation in enumerate(model.explain(new)):
        neighbors = explanation.neighbors
        votes, neighbor_labels = neighbors["vote"].to_numpy(), neighbors["label"].to_numpy()
        assert len(neighbors) <= 64
        assert_array_equal(labels[neighbors["row"].to_numpy() - 1], neighbor_labels)
        if model.task == "regress":
            assert explanation.prior_weight == 0
            assert_allclose(votes @ neighbor_labels, model.predict(new)[index])
            continue
        prior = (labels[:, None] == model.classes).mean(axis=0)
        prior = np.full(3, 1 / 3) if model.state.options.balance else prior
        expected = votes @ (neighbor_labels[:, None] == model.classes)
        assert explanation.prior_weight > 0
        assert_allclose(
            model.predict_proba(new)[index], expected + explanation.prior_weight * prior
        )


def test_shown_scores_and_the_columns_account_for_the_distances(model):
    new, pipeline = create_table(1, 1), model.state.pipeline
    (explanation,), transformer = model.explain(new), pipeline.transformer
    assert "The distance includes" in repr(explanation) and " score " in repr(explanation)
    neighbors, score_model = explanation.neighbors, transformer.score_model
    indices = np.argsort(model.state.data.row_numbers)[neighbors["row"].to_numpy() - 1]
    query, rows = (
        transformer.apply_linear_transform(transformer.encode_features(columns))
        for columns in (model.read_features(new), model.state.data.take_values(indices))
    )
    estimates = score_model.to_target_units(pipeline.train_scores[indices])
    offsets = estimates - list(explanation.scores.values())[-score_model.score_count :]
    offsets *= transformer.score_weight / score_model.unit
    distances = np.linalg.norm(np.hstack([rows - query, offsets]), axis=1)
    assert_allclose(neighbors["distance"], distances)
    name = "y" if model.task == "regress" else explanation.prediction
    assert abs(neighbors["score"][0] - explanation.scores[name]) < score_model.unit


def test_saved_model_and_single_rows_predict_the_same_bits(model, tmp_path):
    new = create_table(20, 1)
    model.save(tmp_path / "model")
    loaded = nearkin.load(tmp_path / "model", n_jobs=1)
    alone = pl.concat([loaded.answer(new[row : row + 1]).columns for row in range(20)])
    assert alone.equals(model.answer(new).columns)


def test_scores_beat_the_candidates_for_a_given_k():
    table, test = create_table(240, 0), create_table(500, 1)
    tuned, fixed = (nearkin.train(table, "y", k=k) for k in (None, 5))
    assert fixed.state.pipeline.train_scores is None and fixed.choices["weights"] != "gaussian"
    assert tuned.evaluate(test).to_dict()["rmse"] < 0.8 * fixed.evaluate(test).to_dict()["rmse"]


def test_gaussian_votes_follow_the_stored_bandwidth_and_prior_weight():
    table, new = create_table(90, 0, 3), create_table(30, 1)
    model = nearkin.train(table, "y", k=20, scale="none", weights="gaussian")
    pipeline, is_class = model.state.pipeline, table["y"].to_numpy()[:, None] == model.classes
    squares = ((new[:, :6].to_numpy()[:, None] - table[:, :6].to_numpy()) ** 2).sum(axis=-1)
    weights = np.exp((squares.min(axis=1, keepdims=True) - squares) / 2 / pipeline.bandwidth**2)
    weights[squares > np.sort(squares)[:, 19:20]] = 0
    votes = weights @ is_class + pipeline.prior_weight * is_class.mean(axis=0)
    assert_allclose(model.predict_proba(new), votes / votes.sum(axis=1, keepdims=True))
    assert_array_equal(model.predict(new), model.classes[votes.argmax(axis=1)])


@pytest.mark.parametrize("row_count", [4, 20, 80])
def test_separable_rows_give_no_more_certainty_than_their_number_supports(row_count):
    labels = np.arange(row_count) % 2
    table = {"x": 100 * labels + np.linspace(0, 1, row_count), "y": labels}
    probability = nearkin.train(table).predict_proba({"x": [0.5]})[0, 1]
    assert 0.05 / row_count < probability < 2 / row_count


@pytest.mark.parametrize("has_groups", [False, True])
def test_unrelated_labels_give_the_log_loss_of_the_prior(has_groups):
    rng = np.random.default_rng(0)
    groups = np.arange(300) // (3 if has_groups else 1)
    rows = rng.normal(size=(300, 8))[groups] + rng.normal(size=(300, 8)) / 100
    table = pl.DataFrame(rows).with_columns(source=groups, y=(rng.random(300) < 0.3)[groups])
    model = nearkin.train(table, "y", group="source")
    probabilities = model.predict_proba(pl.DataFrame(rng.normal(size=(1000, 8))))
    frequency = table["y"].mean()
    prior_loss = -np.log([1 - frequency, frequency]) @ [0.7, 0.3]
    assert -np.log(probabilities).mean(axis=0) @ [0.7, 0.3] < 1.05 * prior_loss


@pytest.mark.parametrize("seed", range(3))
def test_scores_that_are_fitted_to_noise_are_rejected(seed):
    rng = np.random.default_rng(seed)
    towns = [f"town {index}" for index in rng.integers(60, size=2400)]
    table = pl.DataFrame({"x": rng.normal(size=2400), "town": towns, "y": rng.random(2400) < 0.5})
    model = nearkin.train(table[:400], "y")
    evaluation = model.evaluate(table[400:])
    assert model.state.pipeline.train_scores is None
    assert evaluation.log_loss < 1.03 * evaluation.baseline_log_loss


def test_equal_rows_of_a_discrete_table_vote_together():
    rng = np.random.default_rng(0)
    flags = rng.integers(2, size=(400, 3))
    table = pl.DataFrame(flags).with_columns(y=flags.sum(axis=1) + 1.5 * rng.normal(size=400))
    (explanation,) = nearkin.train(table, "y").explain(table[:1])
    assert (explanation.neighbors["distance"] == 0).sum() == (flags == flags[0]).all(axis=1).sum()


def test_duplicated_table_keeps_its_scores():
    model = nearkin.train(pl.concat([create_table(240, 0)] * 5), "y")
    assert model.state.pipeline.train_scores is not None


def test_table_with_times_has_no_scores():
    table = create_table(240, 0).with_columns(day=np.arange(240))
    assert nearkin.train(table, "y", time="day").state.pipeline.train_scores is None


def test_row_order_and_threads_change_no_bit():
    table, new = create_table(520, 0), create_table(50, 1)
    first, second = (
        nearkin.train(rows, "y", n_jobs=n_jobs) for rows, n_jobs in ((table, 1), (table[::-1], 3))
    )
    assert first.state.pipeline.train_scores is not None
    assert first.answer(new).columns.equals(second.answer(new).columns)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 instruction sets")
def test_older_blas_and_numpy_kernels_train_the_same_model(tmp_path):
    create_table(240, 0).write_parquet(table := tmp_path / "table.parquet")
    nearkin.train(table, "y").save(tmp_path / "here")
    older = {"OPENBLAS_CORETYPE": "Nehalem", "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4"}
    job = "import nearkin, sys; nearkin.train(sys.argv[1], 'y').save(sys.argv[2])"
    command = [sys.executable, "-c", job, table, tmp_path / "there"]
    subprocess.run(command, env=os.environ | older, check=True)
    assert (tmp_path / "here").read_bytes() == (tmp_path / "there").read_bytes()


def test_votes_of_inverse_squared_distance_take_over_where_density_varies():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(400, 2)) * 10 ** rng.uniform(-4, 0, (400, 1))
    table = pl.DataFrame(points).with_columns(y=np.log(np.linalg.norm(points, axis=1)))
    tuned, gaussian = (
        nearkin.train(table[:300], "y", scale="none", weights=name) for name in (None, "gaussian")
    )
    assert tuned.choices["weights"] == "distance_squared"
    assert tuned.evaluate(table[300:]).rmse < gaussian.evaluate(table[300:]).rmse
