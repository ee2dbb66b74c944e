import json
from pathlib import Path

import pytest

import nearkin as library

OPTIONS = "-k 9 --scale standard --weights uniform"


@pytest.fixture
def model(nearkin):
    """Write m.nearkin, with a threshold, and return it."""
    nearkin(f"train loans.csv {OPTIONS} --positive no --threshold 0.5 -o m.nearkin")
    return library.load("m.nearkin")


def test_threshold_of_a_model_file_is_changed_for_one_command_or_saved(nearkin, model):
    expected = model.with_threshold(0.1).predict("loans.csv").tolist()
    assert expected != model.predict("loans.csv").tolist()
    assert nearkin("train m.nearkin --threshold 0.1 -o strict.nearkin").status == 0
    for source in ("m.nearkin --threshold 0.1", "strict.nearkin"):
        result = nearkin(f"predict {source} loans.csv")
        assert result.get_column("prediction") == expected
        assert '"no" is predicted when it has at least 10%' in result.err
    assert "at least 10%" in nearkin("explain m.nearkin loans.csv --row 1 --threshold 0.1").out
    assert json.loads(nearkin("evaluate strict.nearkin --json").out)["threshold"] == 0.1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict m.nearkin --positive yes", "pass --threshold too"),
        ("predict m.nearkin --threshold 0", "--threshold must be above 0"),
        ("train m.nearkin -o n.nearkin", "only --threshold and --positive"),
        ("evaluate m.nearkin loans.csv --folds 3", "--folds is for cross-validation"),
        ("evaluate m.nearkin --folds 1", "--folds must be an integer"),
        ("predict m.nearkin applicants.csv --label-errors", "omit NEW"),
    ],
)
def test_invalid_combination_is_reported(nearkin, model, line, message):
    result = nearkin(line)
    assert result.status == 1
    assert message in result.err


def test_evaluate_takes_folds_and_importances(nearkin, model):
    expected = model.evaluate(folds=3).to_dict(importances=True)
    assert json.loads(nearkin("evaluate m.nearkin --folds 3 --importances --json").out) == expected
    last_lines = nearkin("evaluate m.nearkin --importances").out.splitlines()[-2:]
    assert [line.split()[0] for line in last_lines] == ["debt", "salary"]


def test_far_rows_are_flagged_and_named(nearkin, model):
    Path("new.csv").write_text("salary,debt\n50000,0.3\n\n50000,30\n")
    result = nearkin("predict m.nearkin new.csv")
    assert result.get_column("far_from_training") == ["false", "true"]
    assert "1 row lies far from all training data (row 3)" in result.err


@pytest.mark.parametrize("source", [f"gaps.csv {OPTIONS}", "gaps.nearkin"])
def test_label_errors_are_ranked_with_their_own_cells(nearkin, source):
    header, *lines = Path("loans.csv").read_text().splitlines()
    lines = ["1,0.5,", *lines]  # An unlabeled row keeps its number.
    Path("gaps.csv").write_text("\n".join([header, *lines]))
    nearkin(f"train gaps.csv {OPTIONS} -o gaps.nearkin")
    rows = nearkin(f"predict {source} --label-errors").rows
    expected = library.load("gaps.nearkin").find_label_errors()
    assert [int(row["row"]) for row in rows] == expected["row"].to_list() != []
    for row in rows:
        salary, _, label = lines[int(row["row"]) - 1].split(",")
        assert float(row["salary"]) == float(salary)
        assert row["repaid"] == label != row["prediction"]
