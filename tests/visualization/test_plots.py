import io
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from html import escape
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot, rcParams
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_rgb
from matplotlib.contour import ContourSet
from scipy.sparse import csr_array

import nearkin
from nearkin import InputError, plot
from nearkin.cli import run_command
from nearkin.visualization.images import render_image
from nearkin.visualization.style import CLASS_COLORS

EXAMPLES = Path(__file__).parents[2] / "examples"
LOANS, APPLICANTS = str(EXAMPLES / "loans.csv"), str(EXAMPLES / "applicants.csv")
COLORS = np.array([to_rgb(color) for color in CLASS_COLORS])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def arrays(make_table):
    return make_table()[:, :2].to_numpy(), make_table()["answer"].to_numpy()


def get_collections(ax, collection_type):
    return [each for each in ax.collections if isinstance(each, collection_type)]


def get_line_endpoints(ax):
    return [
        [tuple(line[1]) for line in each.get_segments()]
        for each in get_collections(ax, LineCollection)
    ]


def test_new_rows_are_white_or_colored_by_prediction(make_table):
    model, new = nearkin.train(make_table(), k=3), make_table(10, seed=5)
    _, ax = pyplot.subplots()
    assert plot.points(model, new, labelled=False, ax=ax) is ax
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("width", "height")
    assert get_collections(ax, PathCollection)[0].get_facecolors().tolist() == [[1, 1, 1, 1]]
    crosses, markers = get_collections(plot.points(model, new), PathCollection)
    assert np.array_equal(crosses.get_offsets(), new[:, :2])
    assert np.allclose(crosses.get_facecolors()[:, :3], COLORS[1 * (model.predict(new) == "yes")])
    is_orange = (markers.get_facecolors()[:, :3] == COLORS[1]).all(axis=1)
    assert set(map(tuple, markers.get_offsets()[is_orange])) == set(
        make_table().filter(answer="yes")[:, :2].rows()
    )
    is_square = [len(path.vertices) == 5 for path in markers.get_paths()]
    assert is_square == is_orange.tolist()
    assert 20 < is_orange[60:].sum() < 40  # Neither class is drawn over the other.


def test_regions_match_predictions_at_cell_centers(make_table):
    options = {"weights": "uniform", "scale": "minmax", "metric": "euclidean"}
    (image,) = plot.regions(nearkin.train(make_table(), k=3, **options), k=9).images
    pixels, (left, right, bottom, top) = image.get_array(), image.get_extent()
    rows, columns = np.random.default_rng(0).integers(pixels.shape[:2], size=(500, 2)).T
    coordinates = {
        "width": left + (columns + 0.5) / pixels.shape[1] * (right - left),
        "height": bottom + (rows + 0.5) / pixels.shape[0] * (top - bottom),
    }
    other = nearkin.train(make_table(), k=9, **options)
    is_orange = pixels[rows, columns, 0] > pixels[rows, columns, 2]
    assert is_orange.tolist() == (other.predict(coordinates) == "yes").tolist()


@pytest.mark.parametrize("p", [1, 2])
def test_lines_end_at_neighbors_and_contours_follow_metric(arrays, p):
    model, query = nearkin.KNeighborsClassifier(p=p).fit(*arrays), [0.2, 0.1]
    ax = plot.neighbors(model, query, k=[5, 3])
    (distances,), (rows,) = model.kneighbors([query])
    expected = list(map(tuple, arrays[0][rows]))
    assert get_line_endpoints(ax) == [expected[:3], expected[3:]]
    for contour, radius in zip(get_collections(ax, ContourSet), distances[[2, 4]], strict=True):
        offsets = contour.get_paths()[0].vertices - query
        assert np.linalg.norm(offsets, p, axis=1) == pytest.approx(radius, rel=0.02)
        assert np.ptp(offsets, axis=0) == pytest.approx(2 * radius, rel=0.05)


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
def test_projection_is_labeled_and_preserves_planar_distances(convert):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(80, 2)) @ rng.normal(size=(2, 12))
    model = nearkin.KNeighborsRegressor().fit(convert(rows), rows[:, 0])
    ax = plot.neighbors(model, convert(rows[:3] * 0.9), row=2)
    assert "Projection" in ax.get_xlabel()
    (lines,) = get_collections(ax, LineCollection)
    lengths = [np.hypot(*(end - start)) for start, end in lines.get_segments()]
    assert lengths == pytest.approx(model.kneighbors(convert(rows[2:3] * 0.9))[0][0])


def test_many_rows_are_drawn_as_one_image():
    rows = np.random.default_rng(0).normal(size=(100_000, 2))
    ax = plot.points(nearkin.KNeighborsClassifier().fit(rows, rows[:, 0] > 0))
    (image,) = ax.images
    assert not ax.collections
    assert np.allclose(image.get_array()[180, [200, 280], :3], COLORS[:2])


def test_score_curve_matches_leave_one_out_and_tuning(arrays, make_table):
    ks, scores = (
        plot.score_against_k(nearkin.KNeighborsClassifier().fit(*arrays)).lines[0].get_data()
    )
    tuned = nearkin.KNeighborsClassifierCV(weights=["uniform"]).fit(*arrays)
    assert np.array_equal(plot.score_against_k(tuned).lines[0].get_data(), (ks, scores))
    assert scores[6] == nearkin.KNeighborsClassifier(7).fit(*arrays).score(None, arrays[1])
    plotted_ks = plot.score_against_k(nearkin.train(make_table(), k=6)).lines[0].get_xdata()
    assert {1, 6, 20} <= set(plotted_ks)


def test_confusion_matrix_matches_evaluation(make_table, arrays):
    evaluation = nearkin.train(make_table(labels=["a", "b", "c"]), k=3).evaluate()
    counts = [int(text.get_text()) for text in plot.confusion(evaluation).texts]
    assert counts == np.ravel(evaluation.to_dict()["confusion_matrix"]).tolist()
    model = nearkin.KNeighborsClassifier(1).fit(*arrays)
    assert [int(text.get_text()) for text in plot.confusion(model, *arrays).texts] == [60, 0, 0, 60]


def test_errors_among_pooled_classes_stay_off_diagonal():
    labels = np.r_[np.arange(30).repeat(5), 30, 31, 32]
    model = nearkin.KNeighborsClassifier(1).fit(labels[:, None], labels)
    ax = plot.confusion(model, labels[:, None], np.r_[labels[:-3], 30, 32, 31])
    rows, columns = ax.get_yticklabels(), ax.get_xticklabels()
    cells = {
        (rows[y].get_text(), columns[x].get_text()): int(text.get_text())
        for text in ax.texts
        for x, y in [text.get_position()]
    }
    pooled = {("(others)", "(others, right)"): 1, ("(others)", "(others, wrong)"): 2}
    assert cells == {(str(label), str(label)): 5 for label in range(30)} | pooled


def test_predicted_against_actual_matches_predictions(make_table):
    model, test = nearkin.train(make_table(labels=None), k=3), make_table(30, None, seed=2)
    (markers,) = plot.predicted_against_actual(model, test).collections
    pairs = zip(test["answer"], model.predict(test), strict=True)
    assert set(map(tuple, markers.get_offsets())) == set(pairs)


@pytest.mark.parametrize("use", ["width", ["day", "town"], ["width", "height", "town"]])
def test_numeric_date_and_categorical_columns_are_plotted(make_table, use):
    table = make_table().with_columns(
        day=pl.date(2024, pl.int_range(120) % 12 + 1, 1),
        town=pl.Series(["Bath", "York", None] * 40),
    )
    model = nearkin.train(table, "answer", use=use, k=3)
    assert len(plot.regions(model, table.head(2)).images) == 1
    ax = plot.neighbors(model, table)
    assert len(get_line_endpoints(ax)[0]) == len(model.explain(table)[0].neighbors)


def test_categorical_axis_jitters_rows_and_labels_every_level(make_table):
    towns = pl.Series(["Bath", "York", None] * 40)
    model = nearkin.train(
        make_table().with_columns(town=towns), "answer", use=["width", "town"], k=3
    )
    ax = plot.points(model, {"width": [0.0], "town": ["Hull"]})
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == ["(not in training)", "(missing)", "Bath", "York"]
    assert ax.get_ylim() == (-1.5, 2.5)
    _, markers = get_collections(ax, PathCollection)
    coordinates = markers.get_offsets()
    assert len(set(coordinates[:, 1])) == 120
    actual = {(width, names[round(band) + 1]) for width, band in coordinates}
    assert actual == set(zip(make_table()["width"], towns.fill_null("(missing)"), strict=True))


def test_long_labels_with_common_prefix_stay_distinct(make_table):
    directions = ["east", "north", "south"]
    labels = [f"Department of Regional Health Services, {each} office" for each in directions]
    model = nearkin.train(make_table(labels=labels), k=3)
    for texts in (plot.points(model).get_legend().texts, plot.confusion(model).get_yticklabels()):
        assert all(name in text.get_text() for name, text in zip(directions, texts, strict=True))


def test_placed_class_labels_do_not_overlap(make_table):
    ax = plot.points(
        nearkin.train(make_table(520, [f"species number {n}" for n in range(26)]), k=3)
    )
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len({text.get_text() for text in ax.texts}) == len(boxes) >= 10
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_rows_without_neighbors_are_counted_and_not_drawn():
    model = nearkin.RadiusNeighborsRegressor(1.5).fit([[0], [1], [9]], [10, 12, 50])
    with pytest.warns(UserWarning, match="no neighbors"):
        ax = plot.predicted_against_actual(model)
    assert ax.get_legend().get_title().get_text() == "RMSE 2\n1 row without a prediction"


@pytest.mark.parametrize("value", [1e17, np.nan])
def test_constant_huge_or_missing_column_is_plotted(value):
    rows = np.column_stack([np.full(6, value), np.arange(6)])
    model = nearkin.KNeighborsRegressor(metric="nan_euclidean").fit(rows, np.arange(6))
    (markers,) = get_collections(plot.points(model), PathCollection)
    assert sorted(markers.get_offsets()[:, 1]) == list(range(6))


def test_markup_in_names_is_drawn_literally(make_table, markup_texts):
    table = make_table(labels=(*markup_texts, "$a$"), names=("$x^{$ ü", "</script>")).rename(
        {"answer": "$y^{$"}
    )
    model = nearkin.train(table, k=3)
    for draw in (plot.points, plot.confusion):
        svg = render_image(lambda ax, draw=draw: draw(model, ax=ax), "svg").decode()
        assert all(escape(name[:15]) in svg for name in (*markup_texts, "$a$", "$y^{$"))
    with warnings.catch_warnings(action="error"):  # A missing glyph is a warning.
        plot.points(model).figure.savefig(io.BytesIO())


def test_invalid_arguments_raise_input_error(arrays):
    model = nearkin.KNeighborsClassifier().fit(*arrays)
    single_row_model = nearkin.KNeighborsClassifier(1).fit([[0]], ["a"])
    for message, draw in {
        "fitted nearkin": lambda: plot.points(nearkin.KNeighborsClassifier()),
        "positive integers": lambda: plot.regions(model, k=0),
        "one k at a time": lambda: plot.regions(model, k=[3, 5]),
        "no rows can be held out": lambda: plot.score_against_k(single_row_model),
        "only 120": lambda: plot.neighbors(model, [0, 0], k=121),
        "row=1 is out of range": lambda: plot.neighbors(model, [0, 0], row=1),
        "use plot.confusion": lambda: plot.predicted_against_actual(model),
        "depends on k": lambda: plot.score_against_k(
            nearkin.RadiusNeighborsClassifier().fit(*arrays)
        ),
    }.items():
        with pytest.raises(InputError, match=message):
            draw()


def test_plot_option_writes_image_and_rejects_unknown_format(tmp_path, capsys):
    command = ["explain", LOANS, APPLICANTS, "--row=2", "-k5", "--plot"]
    assert run_command([*command, str(tmp_path / "why.svg")]) == 0
    assert "k = 5: no" in (tmp_path / "why.svg").read_text()
    assert run_command([*command, str(tmp_path / "why.doc")]) == 1
    assert ".png, .svg or .pdf" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["why.svg"]


def test_plot_option_reports_missing_glyphs_once(make_table, tmp_path, capsys):
    make_table(labels=("東京", "大阪")).write_csv(table := tmp_path / "table.csv")
    command = ["explain", str(table), str(table), "--row=1", "-k5", "--plot"]
    for name, note_count in (("why.png", 1), ("why.svg", 0)):
        assert run_command([*command, str(tmp_path / name)]) == 0
        assert capsys.readouterr().err.count("lacks some characters") == note_count


def test_explain_command_imports_no_unneeded_library():
    script = (
        "import sys; from nearkin.cli import run_command; assert run_command(sys.argv[1:]) == 0; "
        "sys.exit(' '.join({'matplotlib', 'sklearn', 'numba'} & set(sys.modules)) or 0)"
    )
    command = [sys.executable, "-c", script, "explain", LOANS, APPLICANTS, "--row=1", "-k5"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_rendering_from_threads_leaves_matplotlib_state_unchanged(make_table, tmp_path, capsys):
    model, expected = nearkin.train(make_table(), k=3), dict(rcParams)

    def render_svg(_):
        return render_image(lambda ax: ax.set_title("a title"), "svg")

    with ThreadPoolExecutor(4) as executor:
        assert all(b">a title</text>" in svg for svg in executor.map(render_svg, range(8)))
    plot.report(model, tmp_path / "report.html")
    assert dict(rcParams) == expected
    assert pyplot.get_fignums() == []
    assert capsys.readouterr() == ("", "")


def test_score_curve_calls_weight_function_with_each_k(make_table):
    def weigh_by_rank(distances):
        return np.broadcast_to(np.arange(distances.shape[1], 0, -1.0), distances.shape)

    table = make_table(labels=None)
    X, y = table[:, :2].to_numpy(), table["answer"].to_numpy()
    model = nearkin.KNeighborsRegressor(weights=weigh_by_rank).fit(X, y)
    scores = dict(plot.score_against_k(model).lines[0].get_xydata())
    for k in (2, 7):
        y_pred = model.set_params(n_neighbors=k).predict(None)
        assert scores[k] == pytest.approx(np.sqrt(np.mean((y_pred - y) ** 2)))
