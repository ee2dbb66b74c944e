"""A table written in each supported dialect reads back equal."""

import csv
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import dump_svmlight_file

import nearkin
from nearkin import InputError, read_table
from nearkin.tables import TrainingSource, open_batches, open_table, write_table
from nearkin.tables import csv as csv_reader

WORDS = ["red", "dark  blue", 'a "b" c', 'say "x"', "a,b", "c;d", "Köln", "it's", "+ve", "50%x"]


def generate_frame(seed):
    rng = np.random.default_rng(seed)
    row_count = rng.integers(3, 60)
    return pl.DataFrame(
        {
            "width": rng.normal(size=row_count).round(4),
            "color": rng.choice(WORDS, row_count),
            "count": rng.integers(0, 900, row_count).astype(float),
            "kind": rng.choice(["cat", "dog"], row_count),
        }
    )


def format_csv(frame, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([frame.columns, *frame.rows()])
    return text.getvalue()


def quote(cell, mark='"'):
    return mark + cell.replace(mark, "\\" + mark) + mark if isinstance(cell, str) else str(cell)


def format_r_table(frame, delimiter=" "):
    rows = [frame.columns, *([f"row {7 * i}", *row] for i, row in enumerate(frame.rows()))]
    return "".join(delimiter.join(map(quote, row)) + "\n" for row in rows)


def format_aligned(frame):
    rng = np.random.default_rng(len(frame))
    gaps = [" ", "   ", "\t", "\t\t", " \t "]
    rows = [frame.columns, *frame.rows()]
    return "".join("".join(rng.choice(gaps) + quote(cell) for cell in row) + "\n" for row in rows)


def format_arff(frame):
    types = ["REAL", "string", "integer", "{cat, dog}"]
    attributes = [f"@ATTRIBUTE\t'{n}' {t}" for n, t in zip(frame.columns, types, strict=True)]
    rows = [", ".join(quote(cell, "'") for cell in row) for row in frame.rows()]
    return "\n".join(["% A comment", "@RELATION my pets", *attributes, "", "@DATA", *rows, "%"])


def format_orange(frame):
    header, body = format_csv(frame, delimiter="\t").split("\n", 1)
    return f"{header}\nc\tstring\tcontinuous\tcat dog\n\tmeta\t\tclass\n{body}"


DIALECTS = {
    "comma": format_csv,
    "semicolon": lambda frame: frame.write_csv(separator=";", decimal_comma=True),
    "tab": lambda frame: format_csv(frame, delimiter="\t"),
    "pipe": lambda frame: format_csv(frame, delimiter="|", quoting=csv.QUOTE_ALL),
    "space": lambda frame: format_csv(frame, delimiter=" "),
    "backslash": lambda frame: format_csv(frame, doublequote=False, escapechar="\\"),
    "backslash, all quoted": lambda frame: format_csv(
        frame, doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL
    ),
    "R": format_r_table,
    "R with tabs": lambda frame: format_r_table(frame, "\t"),
    "R with commas": lambda frame: format_r_table(frame, ","),
    "tabs and spaces": format_aligned,
    "ARFF": format_arff,
    "Orange": format_orange,
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_text_dialect_reads_back_equal(save_file, monkeypatch, dialect):
    for seed in range(12):
        monkeypatch.setattr(csv_reader, "BLOCK_CHARACTERS_PER_COLUMN", 20 * 4**seed)
        frame = generate_frame(seed)
        path = save_file(DIALECTS[dialect](frame))
        actual = read_table(path)
        assert actual.columns == ["column 1"] * dialect.startswith("R") + frame.columns
        assert actual.select(frame.columns).rows() == frame.rows()
        assert pl.concat(batch.cells for batch in open_batches(path)).equals(open_table(path).cells)


@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.csv.gz", "a.xlsx", "a.parquet"])
def test_own_output_reads_back_equal(tmp_path, name):
    for seed in range(6):
        frame = generate_frame(seed)
        write_table([frame[:2], frame[2:]], tmp_path / name)
        assert read_table(tmp_path / name).rows(named=True) == frame.rows(named=True)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ";"])
@pytest.mark.parametrize("column_count", [1, 2, 5])
@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("", {}),
        ("{names}", {}),
        ("{spaced_names}", {"fmt": "%10.5f"}),
        ("Measurements of the first run, 2024\n{names}", {"footer": "end of data, 30 rows"}),
        ("{names}", {"comments": ""}),
        ("{names}", {"comments": "#"}),
    ],
)
def test_savetxt_output_reads_back_equal(tmp_path, delimiter, column_count, header, options):
    values = np.random.default_rng(0).normal(size=(30, column_count)).round(5)
    names = ["width", "height", "x", "y", "label"][:column_count]
    header = header.format(names=delimiter.join(names), spaced_names=" ".join(names))
    np.savetxt(path := tmp_path / "a.txt", values, delimiter=delimiter, header=header, **options)
    table = read_table(path)
    assert table.columns == (names if header else [str(n + 1) for n in range(column_count)])
    np.testing.assert_array_equal(table.to_numpy(), values)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"x"\n"1" 2.5\n"2" 3.5\n', {"column 1": [1, 2], "x": [2.5, 3.5]}),
        ("x y\nr1 2.5 a\nr2 NA b\n", {"column 1": ["r1", "r2"], "x": [2.5, None], "y": ["a", "b"]}),
        (
            '"x" "y"\n"9" 2,5 "a"\n"4" 3,25 ""\n',
            {"column 1": [9, 4], "x": [2.5, 3.25], "y": ["a", None]},
        ),
        ('"x" "y"\n"a b" "c"\n"d" "e\nf"\n', {"x": ["a b", "d"], "y": ["c", "e\nf"]}),
        ('"x" "n"\n"a \\"q\\" 5" 1\n"\\"" 3\n', {"x": ['a "q" 5', '"'], "n": [1, 3]}),
        ("x\ty\n1\t\t2\n3\t\t5\n", {"x": [1, 3], "y": [2, 5]}),
        ("# x y\n# cm kg\n1 2\n3 5\n", {"x": [1, 3], "y": [2, 5]}),
        ("# name,kind\nAna,cat\nBo,dog\n", {"name": ["Ana", "Bo"], "kind": ["cat", "dog"]}),
        ("1 1:10\n2 1:25\n", {"1": [10, 25], "label": [1, 2]}),
        ("x\ty\nc\td\nmeta\tclass\n1\ta\n", {"x": [1], "y": ["a"]}),
        ("% x y\n1 2\n3 5\n", {"x": [1, 3], "y": [2, 5]}),
        (
            '18.0   8\t"ford  torino"\n?   4\t"vw"\n',
            {"1": [18, None], "2": [8, 4], "3": ["ford  torino", "vw"]},
        ),
        ("x\ty\tz\n1\t\t3\n4\t5\t6\n", {"x": [1, 4], "y": [None, 5], "z": [3, 6]}),
        ("x\ty\n1 234\t3\n5 678\t6\n", {"x": [1234, 5678], "y": [3, 6]}),
        ('path,n\n"C:\\temp\\",1\n"a\\b",2\n', {"path": ["C:\\temp\\", "a\\b"], "n": [1, 2]}),
        ('text,n\n"5\\" nail, C:\\temp",1\n', {"text": ['5" nail, C:\\temp'], "n": [1]}),
    ],
)
def test_dialect_edge_case_gives_the_expected_columns(save_file, text, expected):
    assert read_table(save_file(text)).to_dict(as_series=False) == expected


@pytest.mark.parametrize("row_indices", [[0], [7], [3, 8, 20], [290]])
@pytest.mark.parametrize("gap", ["\t\t", "\t\t\t", " ", " \t\t"])
def test_irregular_whitespace_between_numbers_is_one_delimiter(save_file, row_indices, gap):
    rows = [(10 + index / 8, index / 4, index % 3) for index in range(300)]
    gaps = [gap if index in row_indices else "\t" for index in range(300)]
    text = "".join(f"{a}\t{b}{gap}{c}\n" for (a, b, c), gap in zip(rows, gaps, strict=True))
    assert read_table(save_file(text)).rows() == rows


def test_arff_types_missing_values_and_sparse_rows(save_file):
    text = (
        "@relation r\n@attribute 'size (cm)' integer\n@attribute day date \"dd/MM/yyyy\"\n"
        "@attribute grade{3,1,2} % a comment\n@data\n"
        "2.5\t01/02/2024 1 % first\n?,?,?,\n{1 03/04/2024}\n"
    )
    table = open_table(save_file(text))
    assert table.cells.dtypes == [pl.Float64, pl.Datetime, pl.Categorical]
    assert table.cells.cast(pl.String).to_dict(as_series=False) == {
        "size (cm)": ["2.5", None, "0.0"],
        "day": ["2024-02-01 00:00:00.000000", None, "2024-04-03 00:00:00.000000"],
        "grade": ["1", None, "3"],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("@relation r\n@attribute y {a,b}\n@data\na\n50%\n", "not valid ARFF.*50%.*line 5"),
        ("@relation r\n@attribute y real\n@data\n1,2\n", "not valid ARFF.*line 4"),
        ("@relation r\n@attribute y real\n@data\n", "no rows"),
        ("1 2:0.5 1:0.5\n", "not valid libsvm.*sorted"),
        ("1,2 1:0.5\n", "one label per line"),
        ("1 1000000:0.5\n", "more than 100,000 columns"),
    ],
)
def test_invalid_arff_or_libsvm_raises(save_file, text, message):
    with pytest.raises(InputError, match=message):
        read_table(save_file(text))


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_reads_back_equal(tmp_path, zero_based):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40, 6)).round(3) * (rng.random((40, 6)) < 0.3)
    labels, path = rng.choice([-1, 1], 40), tmp_path / "a.svm"
    dump_svmlight_file(
        features, labels, str(path), zero_based=zero_based, comment="c", query_id=labels + 1
    )
    table = read_table(path)
    assert table.columns == [str(index + 1 - zero_based) for index in range(6)] + ["label"]
    np.testing.assert_array_equal(table.to_numpy(), np.column_stack([features, labels]))


def test_libsvm_features_absent_from_new_rows_are_zero(save_file):
    table = open_table(save_file("+1 1:0.5\n"), TrainingSource(["0", "1", "2", "label"]))
    assert table.cells.rows(named=True) == [{"0": 0, "1": 0.5, "2": 0, "label": 1}]


def test_clock_times_are_not_libsvm(save_file):
    assert read_table(save_file("1 10:30\n2 11:45\n")).rows() == [(1, 10.5), (2, 11.75)]


@pytest.mark.parametrize(
    "header",
    ["grade\tname\tsize\nd\ts\tc\nclass\tmeta\t\n", "cD#grade\tmS#name\tC#size\n"],
)
def test_orange_roles_select_the_target_and_the_features(save_file, header):
    rows = "".join(f"{n % 30}\t{'ab'[n % 2]}\t{n if n else '~'}\n" for n in range(90))
    path = save_file(header + rows, "a.tab")
    assert read_table(path).row(0, named=True) == {"grade": "0", "name": "a", "size": None}
    model = nearkin.train(path, k=1)
    assert (model.target, model.task, model.columns) == ("grade", "classify", ["size"])


def test_one_letter_codes_are_not_an_orange_header(save_file):
    assert len(read_table(save_file("cap\tstem\nd\ts\nc\tm\nd\tm\n"))) == 3


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz"])
def test_compression_is_detected_from_the_content(tmp_path, suffix):
    pd.DataFrame({"x": [1.5], "y": ["a"]}).to_csv(path := tmp_path / f"a.{suffix}", index=False)
    assert read_table(path.rename(tmp_path / "odd [name].txt")).rows() == [(1.5, "a")]


@pytest.mark.parametrize("delimiter", [",", "\t"])
@pytest.mark.parametrize("empty_row", ["", ","])
@pytest.mark.parametrize("first_row", ["c,d", "d,d", "text,see you", "d,time"])
def test_codes_above_an_empty_row_are_data(save_file, delimiter, empty_row, first_row):
    text = f"x,y\n{first_row}\n{empty_row}\n" + "a,b\nb,a\n" * 4
    frame = read_table(save_file(text.replace(",", delimiter)))
    assert frame.rows() == [tuple(first_row.split(",")), *[("a", "b"), ("b", "a")] * 4]


@pytest.mark.parametrize("text", ["c\td\n\t\n1.5\ta\n~\tb\n", "d\td\n\tc\nu\ta\nv\tb\n"])
def test_one_letter_declarations_that_match_the_data_are_reported(save_file, text):
    table = open_table(save_file("x\ty\n" + text))
    assert len(table) == 2 and table.is_categorical("y") and "Orange" in table.notes[0]
