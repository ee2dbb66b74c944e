import json
import re

import numpy as np
import polars as pl
import pytest

import nearkin
from nearkin import plot
from nearkin.cli import run_command
from nearkin.visualization.style import CLASS_COLORS

OPTIONS = {"weights": "uniform", "scale": "standard", "metric": "euclidean"}
READ_REGION_PIXELS = """async (pixels) => {
  const image = new Image();
  image.src = document.getElementById("regions").getAttribute("href");
  await image.decode();
  const canvas = new OffscreenCanvas(image.width, image.height)
    .getContext("2d", { willReadFrequently: true });
  canvas.drawImage(image, 0, 0);
  return pixels.map(([x, y]) => [...canvas.getImageData(x, y, 1, 1).data]);
}"""
# Clicks at integer pixels, as a mouse does. Returns the rows for which another was selected.
CLICK_EACH_MARKER = """() => [...document.querySelectorAll("#markers circle")]
  .map((marker) => [marker.dataset.row, marker.getBoundingClientRect()])
  .filter(([row, box]) => {
    const [clientX, clientY] = [box.x + box.width / 2, box.y + box.height / 2].map(Math.floor);
    document.getElementById("map").dispatchEvent(new MouseEvent("click", { clientX, clientY }));
    return !document.getElementById("prediction").textContent.startsWith(`Row ${row} is`);
  }).map(([row]) => row)"""


def get_attributes(page, selector, name):
    return page.locator(selector).evaluate_all(f"all => all.map(e => e.getAttribute('{name}'))")


def select_k(page, k):
    page.fill("#slider", str(k - 1))
    assert page.inner_text("#k") == str(k)


def click_row(page, row):
    page.locator(f'#markers [data-row="{row}"]').click(force=True)


def test_slider_and_click_show_leave_one_out_predictions(open_report, make_table):
    table = make_table()
    page = open_report(nearkin.train(table, k=5, **OPTIONS))
    page.select_option("#color-by", "predicted")
    error_sets = set()
    for k in (1, 4, 9):
        model = nearkin.train(table, k=k, **OPTIONS)
        predicted, probabilities = model.predict(), model.predict_proba()
        select_k(page, k)
        rows = np.array(get_attributes(page, "#markers circle", "data-row"), int) - 1
        fills = [CLASS_COLORS[int(label == "yes")].lower() for label in predicted[rows]]
        assert get_attributes(page, "#markers circle", "fill") == fills
        wrong = np.flatnonzero(predicted != table["answer"].to_numpy()) + 1
        assert (
            sorted(map(int, get_attributes(page, "#markers .misclassified", "data-row")))
            == wrong.tolist()
        )
        error_sets.add(tuple(wrong))

        click_row(page, row := wrong[k % len(wrong)])
        y_true = table["answer"][int(row) - 1]
        assert (
            page.inner_text("#prediction")
            == f"Row {row} is {y_true}, predicted {predicted[row - 1]}"
        )
        assert f"{probabilities[row - 1].max():.1%}" in page.inner_text("#probabilities")
        scaled = table[:, :2].to_numpy() / table[:, :2].to_numpy().std(axis=0)
        nearest = np.argsort(np.hypot(*(scaled - scaled[row - 1]).T))[1 : k + 1] + 1
        assert (
            list(map(int, get_attributes(page, "#neighbor-graph .neighbor", "data-row")))
            == nearest.tolist()
        )
        assert page.locator("#neighbor-graph line").count() == k
        assert str(table["width"][int(nearest[0]) - 1]) in page.inner_text("#neighbor-table")
    assert len(error_sets) == 3


def test_regions_match_predictions_for_each_k(open_report, make_table):
    table = make_table()
    page = open_report(nearkin.train(table, k=5, **OPTIONS))
    pixels = np.random.default_rng(0).integers([200, 150], size=(400, 2))
    low, span = table[:, :2].min().to_numpy(), np.ptp(table[:, :2].to_numpy(), axis=0)
    fractions = np.abs([0, 1] - (pixels + 0.5) / [200, 150])
    queries = pl.DataFrame(low + span * (1.1 * fractions - 0.05), ["width", "height"])
    for k in (1, 9):
        select_k(page, k)
        colors = page.evaluate(READ_REGION_PIXELS, pixels.tolist())
        expected = nearkin.train(table, k=k, **OPTIONS).predict(queries)
        assert ["yes" if red > blue else "no" for red, _, blue, _ in colors] == expected.tolist()


def test_regression_report_shows_predictions_and_largest_error(open_report, make_table):
    table, test = (
        make_table(labels=None, names=("a", "b", "c")),
        make_table(40, None, ("a", "b", "c"), 3),
    )
    page = open_report(model := nearkin.train(table, k=5, **OPTIONS), test)
    select_k(page, 2)
    click_row(page, 7)
    expected = nearkin.train(table, k=2, **OPTIONS).predict()[6]
    assert page.inner_text("#prediction").endswith(f"predicted {expected:.4g}")
    worst = np.abs(model.predict(test) - test["answer"].to_numpy()).argmax() + 1
    assert page.locator("summary").first.inner_text().startswith(f"Row {worst} is")


def read_table(page, selector):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    return page.locator(f"{selector} tr").evaluate_all(script)


def parse_percentage(text):
    return float(text.removesuffix("%")) / 100


def read_error_rows(page):
    return [int(text.split()[1]) for text in page.locator("summary").all_inner_texts()]


@pytest.mark.parametrize("labels", [("no", "yes"), None])
def test_listed_errors_are_the_worst_by_the_vote_that_is_shown(open_report, make_table, labels):
    table = make_table(200, labels)
    if labels:  # Label noise, for more unanimous errors than the usual eight.
        answers = np.where(np.arange(200) % 13, table["answer"], table["answer"].reverse())
        table = table.with_columns(answer=answers.astype(str))
    model = nearkin.train(table, k=3, **OPTIONS)
    predictions = model.answer().columns
    if labels:
        severities = predictions["confidence"] * (predictions["prediction"] != table["answer"])
    else:
        severities = (predictions["prediction"] - table["answer"]).abs()
    severities = severities.to_numpy()
    expected = np.flatnonzero(severities >= np.sort(severities)[-8])
    listed = np.array(read_error_rows(open_report(model))) - 1
    assert sorted(listed) == expected.tolist()
    assert (np.diff(severities[listed]) <= 0).all()
    assert len(listed) > 8 if labels else len(listed) == 8


@pytest.mark.parametrize(
    "options",
    [
        {"k": 15, "weights": "uniform", "balance": True},
        {"k": 20, "weights": "distance_squared", "positive": "e", "threshold": 0.1},
        {},
    ],
    ids=["balance", "threshold", "tuned"],
)
def test_listed_neighbors_add_up_to_the_vote(open_report, make_table, options):
    table = make_table(83, tuple("abcde")).with_columns(pl.col("width", "height").round(0) + 0.5)
    model = nearkin.train(table, **options)
    page, probabilities = open_report(model), model.predict_proba()
    for row in range(1, 84, 12):
        page.select_option("#row", str(row))
        votes = {name: parse_percentage(v) for name, _, v in read_table(page, "#probabilities")}
        assert sum(votes.values()) == pytest.approx(1)
        expected = dict(zip("abcde", probabilities[row - 1], strict=True))
        assert dict.fromkeys("abcde", 0) | votes == pytest.approx(expected, abs=1e-3)
        prior_vote = sum(parse_percentage(cells[2]) for cells in read_table(page, "#prior"))
        totals = {label: prior_vote * (table["answer"] == label).mean() for label in "abcde"}
        for _, label, vote, *_ in read_table(page, "#neighbor-table")[1:]:
            totals[label] += parse_percentage(vote)
        assert totals == pytest.approx(expected, abs=4e-3)
        assert ("weighted equally" in page.inner_text("#rule")) == ("balance" in options)
        if "threshold" in options:
            verb = "reaches" if expected["e"] >= 0.1 else "is below"
            assert f'at least 10% of the vote. Here "e" {verb}' in page.inner_text("#rule")


def test_classes_beyond_the_listed_ones_are_pooled_in_the_vote(open_report, make_table):
    labels = tuple(f"class {number}" for number in range(35))
    page = open_report(nearkin.train(make_table(140, labels), k=40, **OPTIONS))
    votes = read_table(page, "#probabilities")
    assert (len(votes), votes[-1][0]) == (9, "(other classes)")
    assert sum(parse_percentage(vote) for *_, vote in votes) == pytest.approx(1)


def test_vote_with_too_many_ties_is_exact_and_lists_no_weights(open_report):
    table = {"x": np.arange(400) % 2, "answer": np.where(np.arange(400) % 8 < 2, "a", "b")}
    model = nearkin.train(table, k=3, **OPTIONS)
    page = open_report(model)
    page.select_option("#row", "1")
    assert "more than 75 neighbors" in page.inner_text("#vote-summary")
    assert read_table(page, "#probabilities")[0][2] == f"{model.predict_proba()[0, 1]:.1%}"
    assert {vote for _, _, vote, *_ in read_table(page, "#neighbor-table")} == {""}


def test_every_row_at_a_shared_position_can_be_clicked(open_report, make_table):
    table = make_table(40, names=("a", "b", "c")).with_columns(pl.col("a", "b", "c").sign())
    page = open_report(nearkin.train(table, k=3, **OPTIONS), width=390)
    click_row(page, 1)
    other = page.locator("#overlapping button").first
    number = other.inner_text()
    other.click()
    assert page.inner_text("#prediction").startswith(f"Row {number} is")
    assert page.evaluate(CLICK_EACH_MARKER) == []


def test_keyboard_reaches_every_row_and_changes_k(open_report, make_table):
    page = open_report(nearkin.train(make_table(12), k=3, **OPTIONS))
    focused = []
    for _ in range(4):
        page.keyboard.press("Tab")
        focused.append(page.evaluate("document.activeElement.id"))
    assert focused == ["row", "slider", "color-by", "map"]
    visited = set()
    for key in ["ArrowLeft"] * 11 + ["ArrowRight"] * 11:
        page.keyboard.press(key)
        visited.add(int(page.input_value("#row")))
    assert visited == set(range(1, 13))
    page.get_by_role("combobox", name="Row").press("7")
    assert page.inner_text("#prediction").startswith("Row 7 is")
    page.get_by_role("slider", name="number of neighbors").press("ArrowRight")
    assert page.inner_text("#k") == "4"


def test_tie_and_differing_error_counts_are_explained(open_report, make_table):
    model = nearkin.train(make_table(), k=2, **OPTIONS)
    page, evaluation = open_report(model), model.evaluate()
    assert [vote for *_, vote in read_table(page, "#probabilities")] == ["50.0%", "50.0%"]
    assert "The vote is tied" in page.inner_text("#rule")
    select_k(page, 3)
    assert not page.locator("#rule").is_visible()
    matrix = [list(map(int, row[1:])) for row in read_table(page, "#confusion tbody")]
    assert matrix == evaluation.confusion_matrix
    error_count = matrix[0][1] + matrix[1][0]
    assert f"has {error_count} errors in 120 rows" in page.inner_text("#error-note")
    importances = {name: float(value) for name, _, value, _ in read_table(page, "#importances")}
    expected = {name: 100 * value for name, value in evaluation.feature_importances.items()}
    assert importances == pytest.approx(expected, abs=0.051)


def test_report_with_a_threshold_leads_with_the_rule_and_its_cost(open_report, make_table):
    model = nearkin.train(make_table(), k=9, positive="no", threshold=0.2, **OPTIONS)
    page = open_report(model)
    assert '"no" is predicted when it has at least 20%' in page.inner_text("header")
    assert (
        page.locator(".tile").first.inner_text().startswith(f"{model.evaluate().cost:#.3g}\nCost")
    )
    assert "Area under the ROC curve (AUC)" in page.inner_text(".tiles")
    assert page.inner_text("#thresholds .in-use").startswith("20% (in use)")


def test_cut_tables_show_a_hint_and_regression_has_units(open_report, make_table):
    table = make_table(labels=None, names=("monthly salary", "outstanding debt"))
    page = open_report(nearkin.train(table, k=5, **OPTIONS))
    hints = page.locator(".scroll-hint:visible")
    assert hints.count() == 0
    page.set_viewport_size({"width": 390, "height": 800})
    container = page.locator(".scroll.cut-right:has(#neighbor-table)")
    container.wait_for()
    assert hints.count() >= 1
    assert container.get_attribute("tabindex") == "0"
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert 'in units of "answer", lower is better' in page.locator(".tile").first.inner_text()
    assert page.inner_text("#color-name") == "Color: predicted “answer”"
    page.select_option("#color-by", "actual")
    assert page.inner_text("#color-name") == "Color: actual “answer”"


def test_markup_in_names_stays_text_and_fits_narrow_viewport(open_report, make_table, markup_texts):
    table = make_table(labels=markup_texts, names=markup_texts).rename({"answer": "<!--<script>"})
    page = open_report(nearkin.train(table, k=5, **OPTIONS), width=360)
    click_row(page, 1)
    assert page.inner_text("#prediction").startswith(f"Row 1 is {markup_texts[0]}")
    assert all(name in page.inner_text(".legend") for name in markup_texts)
    assert page.title() == "Predicting <!--<script>"
    assert (page.locator("img").count(), page.locator("script").count()) == (4, 3)
    assert all(name in page.inner_text("#confusion") for name in markup_texts)
    assert all(name in page.inner_text("#importances") for name in markup_texts)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_numeric_class_labels_are_not_rounded(make_table, tmp_path):
    model = nearkin.train(make_table(labels=(1.23451, 1.23452)), task="classify", k=5, **OPTIONS)
    plot.report(model, path := tmp_path / "report.html")
    errors = re.findall(r"is <b>(.*?)</b>, predicted <b>(.*?)</b>", path.read_text("utf-8"))
    assert {frozenset(pair) for pair in errors} == {frozenset({"1.23451", "1.23452"})}


def test_report_stays_under_five_megabytes(tmp_path):
    rng = np.random.default_rng(0)
    table = pl.DataFrame(rng.random((12_000, 3)), ["a", "b", "answer"])
    shown = {f"note {n}": pl.format("{}" + "ж<" * 40, pl.int_range(12_000)) for n in range(6)}
    model = nearkin.train(table.with_columns(**shown), "answer", k=5, show=list(shown), **OPTIONS)
    plot.report(model, path := tmp_path / "report.html", table.head(3000))
    assert 3e6 < path.stat().st_size < 5e6


def test_report_option_omits_unused_columns_and_directories(make_table, tmp_path, capsys):
    table = make_table().with_columns(name=pl.format("Person {}", pl.int_range(120)))
    table.write_csv(source := tmp_path / "people.csv")
    command = ["evaluate", str(source), str(source), "--target=answer", "-k5", "--json", "--report"]
    page = tmp_path / "report.html"
    assert run_command([*command, str(page)]) == 0
    text = page.read_text("utf-8")
    assert f"{json.loads(capsys.readouterr().out)['accuracy']:.1%}" in text
    assert "contains rows of the data" in text
    assert not re.search(rf"Person \d|{tmp_path.name}", text)
    assert run_command([*command, str(source)]) == 1
    assert pl.read_csv(source).equals(table)
