import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import escape

import nearkin
from nearkin.cli import run_command

EXAMPLES = Path(__file__).parents[2] / "examples"
LOANS, APPLICANTS = str(EXAMPLES / "loans.csv"), str(EXAMPLES / "applicants.csv")
TEXTBOOK = {"scale": "none", "metric": "euclidean"}


@given(
    seed=st.integers(0, 10**6),
    levels=st.sampled_from([2, 5, 1000]),
    k=st.integers(1, 9),
    weights=st.sampled_from(["uniform", "distance", "distance_squared"]),
    options=st.sampled_from(
        [{}, {"balance": True}, {"positive": "1", "threshold": 0.2}, {"task": "regress"}]
    ),
)
def test_votes_match_prediction_and_row_numbers_match_file(
    tmp_path_factory, seed, levels, k, weights, options
):
    rng = np.random.default_rng(seed)
    numbers, labels = rng.integers(levels, size=(60, 2)) + 0.5, rng.integers(3, size=60)
    lines = [f"{a},{b},{label}" for (a, b), label in zip(numbers, labels, strict=True)]
    empty, unlabeled = np.split(rng.permutation(59)[:8], 2)
    for index in empty:
        lines[index] = ",,"
    for index in unlabeled:
        lines[index] = lines[index][:-1]
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text("\n".join(["a,b,answer", *lines]))
    model = nearkin.train(path, k=k, weights=weights, **TEXTBOOK, **options)
    new = pl.DataFrame(rng.integers(levels, size=(3, 2)) + 0.5, ["a", "b"])

    for index, explanation in enumerate(model.explain(new)):
        distances = np.sqrt(((numbers - new.row(index)) ** 2).sum(axis=1))
        distances[[*empty, *unlabeled]] = np.inf
        nearest = np.argsort(distances, kind="stable")
        nearest = nearest[distances[nearest] <= distances[nearest[k - 1]]]
        rows, neighbor_labels, _, votes = explanation.neighbors
        assert rows.to_list() == (nearest + 1).tolist()
        assert neighbor_labels.to_list() == labels[nearest].tolist()
        assert explanation.neighbors["distance"].to_list() == distances[nearest].tolist()
        assert explanation.records["a", "b"].to_numpy().tolist() == numbers[nearest].tolist()
        assert explanation.prediction == model.predict(new)[index] == explanation.by_k[k]
        if model.task == "regress":
            assert (votes * neighbor_labels).sum() == pytest.approx(explanation.prediction)
            continue
        probabilities = dict(
            zip(model.classes.tolist(), model.predict_proba(new)[index], strict=True)
        )
        assert explanation.votes == probabilities
        assert {
            label: votes.filter(neighbor_labels == label).sum() for label in probabilities
        } == pytest.approx(probabilities)


def test_deduplicated_rows_vote_individually():
    rng = np.random.default_rng(0)
    table = pl.DataFrame(rng.integers(30, size=(4000, 3)) + 0.5, ["a", "b", "answer"])
    model = nearkin.train(table, k=7, task="regress", **TEXTBOOK)
    predictions = model.predict(table)  # Enough queries to build an index.
    for index, explanation in enumerate(model.explain(table.head(10))):
        distances = np.hypot(
            table["a"] - table["a"][index], table["b"] - table["b"][index]
        ).to_numpy()
        assert set(explanation.neighbors["row"] - 1) == set(
            np.flatnonzero(distances <= np.sort(distances)[6])
        )
        assert explanation.neighbors["vote"].dot(explanation.neighbors["label"]) == pytest.approx(
            predictions[index]
        )


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_informative_column_is_first_driver(task):
    table = pl.DataFrame(np.random.default_rng(0).random((600, 3)), ["age", "debt", "savings"])
    answer = table["debt"] * 100 if task == "regress" else table["debt"] > 0.6
    model = nearkin.train(table.with_columns(answer=answer), k=9, scale="standard")
    for explanation in model.explain(table.filter(pl.col("debt") > 0.8).head(25)):
        assert next(iter(explanation.drivers)) == explanation.records.columns[0] == "debt"


def test_identifier_column_appears_only_with_show(make_table):
    table = make_table().with_columns(name=pl.format("Person {}", pl.int_range(1, 121)))
    private = nearkin.train(table, "answer", k=3).explain(table)[7]
    assert "Person" not in f"{private}{private._repr_html_()}{private.to_dict()}"
    shown = nearkin.train(table, "answer", k=3, show="name").explain(table)[7]
    assert shown.records["name"].to_list() == [f"Person {row}" for row in shown.neighbors["row"]]
    assert "Person 8" in str(shown)


def test_notes_report_disagreeing_k_and_outliers():
    table = pl.DataFrame({"x": np.arange(30) + 0.5, "answer": ["odd", *["usual"] * 29]})
    model = nearkin.train(table, k=1, **TEXTBOOK)
    edge, middle, far = model.explain({"x": [0.0, 15.0, 99.0]})
    assert edge.notes == ["Another k gives another answer: usual with k = 3 or 5."]
    assert middle.notes == []
    assert "far from all training data" in far.notes[0]


def test_nearly_unanimous_vote_is_not_rounded_to_100_percent():
    table = {"x": [1000.5, 50_000.5], "answer": ["near", "far"]}
    model = nearkin.train(table, k=2, weights="distance_squared", **TEXTBOOK)
    printed = str(model.explain({"x": [0.5]})[0])
    assert '>99% for "near", <1% for "far"' in printed
    assert printed.splitlines()[-1].split() == ["2", "far", "50000", "<0.1%", "50000.5"]


def test_texts_show_their_shared_words():
    texts = ["win a free prize", "free cash prize now", "lunch at home", "late for lunch"]
    table = {"message": texts, "kind": ["spam", "spam", "ham", "ham"]}
    model = nearkin.train(table, text="message", k=2)
    known, unknown = model.explain({"message": ["Win your PRIZE", "zzz"]})
    assert known.neighbors["shared_words"].to_list() == [["win", "prize"], ["prize"]]
    assert "win prize" in str(known)
    assert unknown.neighbors.is_empty()
    assert unknown.votes == {"ham": 0.5, "spam": 0.5}
    assert "none of these words" in str(unknown)


def test_dates_missing_values_vectors_and_unseen_categories_are_explained(make_table):
    table = make_table().with_columns(
        day=pl.date(2024, 1, pl.int_range(120) % 28 + 1),
        town=pl.Series(["Bath", "York", None] * 40),
        vector=pl.concat_arr("width", "height"),
    )
    model = pickle.loads(pickle.dumps(nearkin.train(table, "answer", k=3)))
    new = table.head(1).with_columns(town=pl.lit("Hull"), width=pl.lit(None, pl.Float64))
    values = model.explain(new)[0].to_dict()["values"]
    assert values == {
        "width": None,
        "height": new["height"][0],
        "day": "2024-01-01T00:00:00",
        "town": "(not in training)",
    }


def test_explanations_are_truncated_in_repr_and_support_slicing(make_table):
    explanations = nearkin.train(make_table(), k=40).explain(make_table())
    assert str(explanations).count("Predicted") == 3
    assert "117 more rows" in explanations._repr_html_()
    assert "25 more neighbors" in str(explanations[0])
    assert explanations[5:][-1].to_dict() == explanations[119].to_dict()


def test_markup_in_names_is_escaped(make_table, markup_texts, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    table = make_table(labels=("[bold]\x1b[2J", markup_texts[0]), names=markup_texts)
    table.write_csv(path := tmp_path / "table.csv")
    assert run_command(["explain", str(path), str(path), "--row", "1", "-k", "60"]) == 0
    printed = capsys.readouterr().out
    page = nearkin.train(table, k=60).explain(table)[0]._repr_html_()
    assert "\x1b" not in printed
    assert "<img" not in page
    assert all(name in printed and escape(name) in page for name in markup_texts)


def test_row_option_is_one_based(capsys):
    assert run_command(["explain", LOANS, APPLICANTS, "--row", "2", "--json", "-k", "5"]) == 0
    expected = nearkin.train(LOANS, k=5).explain(APPLICANTS)[1].to_dict()
    assert json.loads(capsys.readouterr().out) == {"row": 2} | expected
    assert expected["values"] == {"salary": 31000, "debt": 0.62}
    assert expected["neighbors"][0].keys() == {"row", "label", "distance", "vote", "values"}


@pytest.mark.parametrize(
    ("row", "message"),
    [([], "rows 1 to 3"), (["--row=0"], "rows 1 to 3"), (["--row=2"], "row 2 is empty")],
)
def test_absent_row_is_reported(tmp_path, capsys, row, message):
    (new := tmp_path / "new.csv").write_text("salary,debt\n50000,0.1\n\n60000,0.2\n")
    assert run_command(["explain", LOANS, str(new), *row]) == 1
    assert message in capsys.readouterr().err
