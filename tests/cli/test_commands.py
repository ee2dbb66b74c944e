"""The output of predict, train and evaluate."""

import io
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from xlsxwriter import Workbook

import nearkin as library
from nearkin.tables import csv as csv_reader

PREDICT = "predict loans.csv applicants.csv -k 5"


def predict_textbook(scaled):
    loans, new = pl.read_csv("loans.csv"), pl.read_csv("applicants.csv")
    train_rows, queries = (table.select("salary", "debt").to_numpy() for table in (loans, new))
    std = train_rows.std(axis=0) if scaled else 1
    distances = (((queries[:, None] - train_rows) / std) ** 2).sum(axis=2)
    votes = (loans["repaid"].to_numpy()[distances.argsort(axis=1)[:, :5]] == "yes").mean(axis=1)
    return ["yes" if probability > 0.5 else "no" for probability in votes]


def test_predict_matches_textbook_knn_with_and_without_scaling(nearkin):
    command = f"{PREDICT} --metric euclidean --weights uniform --scale"
    assert nearkin(command, "none").get_column("prediction") == predict_textbook(scaled=False)
    assert nearkin(command, "standard").get_column("prediction") == predict_textbook(scaled=True)
    assert predict_textbook(scaled=False) != predict_textbook(scaled=True)


def test_predict_preserves_input_cells_and_appends_output_columns(nearkin):
    Path("new.csv").write_text("DEBT ;id;Prediction;prediction_input;salary\n0,10;007;a;b;64 000\n")
    (row,) = nearkin("predict loans.csv new.csv -k 5 --probabilities").rows
    assert list(row.items())[:6] == [
        ("DEBT", "0,10"),
        ("id", "007"),
        ("Prediction_input_input", "a"),
        ("prediction_input", "b"),
        ("salary", "64 000"),
        ("prediction", "yes"),
    ]
    assert list(row)[6:] == ["confidence", "probability_no", "probability_yes", "far_from_training"]
    assert row["confidence"] == row["probability_yes"]


def test_numeric_target_is_predicted_with_an_interval(nearkin):
    row = nearkin(f"{PREDICT} --target debt --ignore repaid").rows[0]
    assert list(row)[3:] == ["prediction", "prediction_low", "prediction_high", "far_from_training"]
    assert float(row["prediction_low"]) < float(row["prediction"]) < float(row["prediction_high"])


def test_a_saved_model_the_table_and_the_library_agree(nearkin):
    train_result = nearkin("train loans.csv -o loans.nearkin")
    assert (train_result.status, train_result.out) == (0, "")
    table_result = nearkin("predict loans.csv applicants.csv")
    assert nearkin("predict loans.nearkin applicants.csv --target Repaid").rows == table_result.rows
    assert table_result.get_column("prediction") == list(
        library.train("loans.csv").predict("applicants.csv")
    )
    assert table_result.err and table_result.err in train_result.err


def test_predict_without_new_rows_is_leave_one_out(nearkin):
    Path("t.csv").write_text("x,y\n1,a\n2,a\n\n3,\n4,b\n20,b\n21,b\n")
    table_result = nearkin("predict t.csv -k 1")
    assert list(
        zip(table_result.get_column("x"), table_result.get_column("prediction"), strict=True)
    ) == [*[("1", "a"), ("2", "a"), ("4", "a"), ("20", "b"), ("21", "b")]]
    nearkin("train t.csv -k 1 -o t.nearkin")
    model_result = nearkin("predict t.nearkin")
    assert model_result.get_column("prediction") == table_result.get_column("prediction")
    assert model_result.get_column("row") == ["1", "2", "5", "6", "7"]


def test_batched_output_and_counts_equal_unbatched(nearkin, monkeypatch):
    unbatched = nearkin("predict loans.csv loans.csv -k 5")
    monkeypatch.setattr(csv_reader, "BLOCK_CHARACTERS_PER_COLUMN", 150)
    assert nearkin("predict loans.csv loans.csv -k 5") == unbatched
    assert "200 of 200 rows" in unbatched.err


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.parquet"])
def test_output_file_equals_standard_output(nearkin, name):
    assert nearkin(f"{PREDICT} -o {name}").out == ""
    Path("piped.csv").write_text(nearkin(PREDICT).out)
    written, piped = library.read_table(name), library.read_table("piped.csv")
    assert written.drop("confidence").rows() == piped.drop("confidence").rows()
    np.testing.assert_allclose(written["confidence"], piped["confidence"])


def test_either_table_may_come_from_standard_input(nearkin, monkeypatch):
    for name in ("loans.csv", "applicants.csv"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes())))
        assert nearkin(PREDICT.replace(name, "-")).rows == nearkin(PREDICT).rows


def test_second_sheet_option_applies_to_second_file(nearkin):
    with Workbook("book.xlsx") as workbook:
        for sheet_name in ("applicants", "loans"):
            pl.read_csv(f"{sheet_name}.csv").write_excel(workbook, sheet_name)
    result = nearkin("predict book.xlsx book.xlsx -k 5 --sheet loans --sheet applicants")
    assert result.get_column("confidence") == nearkin(PREDICT).get_column("confidence")


def test_column_lists_are_split_at_commas_outside_names(nearkin):
    loans = pl.read_csv("loans.csv")
    loans.select(pl.col("debt").alias("a, b"), *loans, c="debt", d="debt").write_csv("wide.csv")
    result = nearkin(
        "predict wide.csv applicants.csv -k 5 --target repaid --ignore C,d --ignore", "a, b"
    )
    assert result.rows == nearkin(PREDICT).rows


def test_n_jobs_applies_to_a_table_and_to_a_model_file(nearkin):
    nearkin("train loans.csv -k 5 --n-jobs 1 --task classification -o m.nearkin")
    expected = nearkin(PREDICT).rows
    assert nearkin("predict m.nearkin applicants.csv --n-jobs 1").rows == expected
    assert nearkin(f"{PREDICT} --n-jobs -1").rows == expected


def test_command_leaves_environment_and_signal_handlers_unchanged(nearkin, monkeypatch):
    monkeypatch.delenv("POLARS_MAX_THREADS", raising=False)

    def get_process_state():
        return dict(os.environ), signal.getsignal(signal.SIGTERM), sys.excepthook

    initial_state = get_process_state()
    assert nearkin(f"{PREDICT} --n-jobs 1").status == 0
    assert get_process_state() == initial_state


def test_positive_class_is_predicted_at_or_above_threshold(nearkin):
    result = nearkin(f"{PREDICT} --positive no --threshold 0.1 --probabilities")
    expected = [float(probability) >= 0.1 for probability in result.get_column("probability_no")]
    assert [label == "no" for label in result.get_column("prediction")] == expected


def test_evaluate_prints_text_or_json(nearkin):
    score = json.loads(nearkin("evaluate loans.csv -k 5 --json").out)["accuracy"]
    assert 0.8 < score < 1
    assert f"{score:.1%}" in nearkin("evaluate loans.csv -k 5").out
    assert json.loads(nearkin("evaluate loans.csv loans.csv -k 1 --json").out)["accuracy"] == 1
    assert json.loads(nearkin("evaluate loans.csv -k 5 --target debt --json").out)["rmse"] < 0.2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict", "SOURCE"),
        ("predic loans.csv", "predict"),
        (f"{PREDICT} --taget repaid", "--target"),
        (f"{PREDICT} --target repayed", 'did you mean "repaid"'),
        (f"{PREDICT} -k five", "integer"),
        (f"{PREDICT} -k 0", "k must be"),
        (f"{PREDICT} --scale huge", "huge"),
        (f"{PREDICT} --dates first", "day-first"),
        (f"{PREDICT} --threshold 0", "--threshold"),
        (f"{PREDICT} -o applicants.csv", "never replaces"),
        (f"{PREDICT} -o ./loans.csv", "never replaces"),
        (f"{PREDICT} -o absent/out.csv", "no directory"),
        (f"{PREDICT} -o out.json", ".csv"),
        ("predict loans.csv absent.csv", "cannot read absent.csv"),
        ("predict absent.nearkin applicants.csv", "absent.nearkin"),
        ("predict loans.csv bad.csv -k 5 -o out.csv", 'row 2, column "debt"'),
        ("predict - -", "only one table"),
        ("predict applicants.csv m.nearkin", "pass it first"),
        ("predict m.nearkin applicants.csv -k 3", "already trained"),
        ("evaluate m.nearkin applicants.csv", 'no column "repaid"'),
        ("evaluate m.nearkin --missing 0", "--missing is an option for reading a table"),
        (f"{PREDICT} --n-jobs 0", "--n-jobs must be a nonzero integer"),
        (f"{PREDICT} --task cluster", "--task must be one of"),
        (f"{PREDICT} --metric zz", "--metric zz is unknown"),
        (f"{PREDICT} --positive zz", '--positive: "repaid" has no label "zz"'),
        (f"{PREDICT} --use debt --ignore debt", "both --use and --ignore"),
        (f"{PREDICT} --group repaid", "remove it from --group"),
        ("train loans.csv", "--output"),
        ("train loans.csv -o applicants.csv", ".nearkin"),
        ("train m.nearkin -o n.nearkin", "is a model file"),
    ],
)
def test_error_is_one_line_and_changes_no_file(nearkin, working_directory, line, message):
    Path("bad.csv").write_text("salary,debt\n1,2\n3,lots\n")
    nearkin("train loans.csv -k 5 -o m.nearkin")
    before = {path: path.read_bytes() for path in working_directory.iterdir()}
    result = nearkin(line)
    last_line = result.err.splitlines()[-1]
    assert result.status in (1, 2) and result.out == ""
    assert last_line.startswith("nearkin: ") and message in last_line
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == before


@pytest.mark.parametrize("line", ["predict odd.csv", "evaluate odd.csv"])
def test_markup_and_escape_codes_are_not_interpreted_on_a_terminal(nearkin, monkeypatch, line):
    rows = "".join(f"{n % 7},{['[bold]', chr(27) + '[2J'][n % 7 > 3]}\n" for n in range(30))
    Path("odd.csv").write_text(f"[/red],y\x1b]0;x\x07\n{rows}")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    result = nearkin(line, "-k", "1")
    assert "[bold]" in result.out and "[2J" in result.out
    assert "\x1b[2J" not in result.out + result.err and "\x07" not in result.out + result.err


def test_a_narrow_terminal_keeps_the_predictions(nearkin, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "36")
    result = nearkin(PREDICT)
    assert ["prediction" in result.out, "name" in result.out, "debt" in result.out] == [1, 1, 0]
    assert "did not fit" in result.err


def test_unknown_output_format_fails_before_training(nearkin):
    (line,) = nearkin("predict loans.csv applicants.csv -o out.json").err.splitlines()
    assert "end its name in .csv" in line
