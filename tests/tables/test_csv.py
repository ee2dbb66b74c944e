"""Variants of a delimited text file give the same table as the clean file."""

import csv
import gzip
import io
import os
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearkin import InputError, read_table
from nearkin.tables import TrainingSource, limits, open_batches, open_table
from nearkin.tables import csv as csv_reader

HEADER = "name,salary,debt,repaid\n"
BODY = "Ana,52000,0.25,late\nBo,900,0.5,paid\nCy,-31000,1.125,paid\nDi,47000,0.3,late\n"
CLEAN = HEADER + BODY
ROWS = [
    ("Ana", 52000, 0.25, "late"),
    ("Bo", 900, 0.5, "paid"),
    ("Cy", -31000, 1.125, "paid"),
    ("Di", 47000, 0.3, "late"),
]


def format_lines(template):
    return "".join(template.format(line) + "\n" for line in CLEAN.splitlines())


VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned with spaces": format_lines("  {} ").replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted": format_lines('"{}"').replace(",", '","'),
    "spaces before quotes": format_lines('"{}"').replace(",", '", "'),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "dos end mark": CLEAN + "\x1a",
    "byte-order mark": "\ufeff" + CLEAN,
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "empty columns": format_lines(",,{},,"),
    "delimiters after the rows only": HEADER + BODY.replace("\n", ",\n"),
    "title": "Loans, by branch\n\n" + CLEAN,
    "padded title": "Loans,,,\n,,,\n" + CLEAN,
    "details": "Exported,2024-01-31\nRows,4\n\n" + CLEAN,
    "long preamble": "".join(f"# remark {n}\n" for n in range(60)) + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "groups above": "Who,Money,Money,Outcome\n" + CLEAN,
    "codes above": "X1,X2,X3,Y\n" + CLEAN,
    "units below": HEADER + ",EUR,ratio,\n" + BODY,
    "total": CLEAN + "Total,68900,2.175,\n",
    "total and source": CLEAN + "\nTOTAL,68900,,\n\nSource: the ledger\n",
    "total and average": CLEAN + "Total (4 rows),68900,2.175,\nAverage,17225,0.54,\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "joined files": CLEAN.replace("Cy,", HEADER + "Cy,"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_reads_as_the_clean_file(save_file, variant):
    table = read_table(save_file(VARIANTS[variant]))
    assert (table.columns, table.rows()) == (HEADER.strip().split(","), ROWS)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["Año", "Málaga", "Córdoba", "A Coruña", "León"]),
        ("cp1251", ["Город", "Москва", "Санкт-Петербург", "Новосибирск", "Казань"]),
        ("cp1251", ["Город клиента", "МОСКВА", "ТВЕРЬ", "ОМСК", "КАЗАНЬ"]),  # noqa: RUF001
        ("cp1251", ["СТАТУС", "ОДОБРЕН", "ОТКАЗ", "ДА", "НЕТ"]),  # noqa: RUF001
        ("cp1252", ["PAÍS", "ESPAÑA", "PERÚ", "MÉXICO", "CHILE"]),
        ("cp1252", ["price", "£5 each", "£6 each", "free", "£8 each"]),
        ("cp1252", ["price €", "low", "high", "free", "other"]),
        ("cp1252", ["Straße", "Ring", "Allee", "Weg", "Platz"]),
        ("cp1252", ["Durée", "short", "long", "brief", "other"]),
        ("cp1250", ["Miejscowość", "Łódź", "Kraków", "Gdańsk", "Wrocław"]),
        ("cp1250", ["Město", "Plzeň", "Třebíč", "Brno", "České Budějovice"]),
        ("cp1256", ["المدينة", "القاهرة", "الرياض", "دبي", "بيروت"]),
        ("koi8-r", ["Город", "Москва", "Санкт-Петербург", "Новосибирск", "Казань"]),
        ("cp874", ["จังหวัด", "กรุงเทพ", "เชียงใหม่", "ภูเก็ต", "ขอนแก่น"]),
        ("big5", ["城市", "台北", "高雄", "新竹", "花蓮"]),
        ("utf-8", ["GIF89a", "<meta charset=cp1252>", "Ã©", "\x1b[0m", "Köln"]),
        ("utf-8", ["city", "Köln", "Leeds", "York", "Bath"]),
        ("utf-16", ["Город", "Köln", "东京", "York", "Bath"]),
        ("utf-16-le", ["city", "Köln", "Leeds", "York", "Bath"]),
        ("utf-32", ["city", "Köln", "Leeds", "York", "Bath"]),
    ],
)
def test_encoding_of_a_mostly_numeric_file_is_detected(save_file, encoding, words):
    rows = [f"{words[1 + n % 4]};{n};{n * 7},5\n" for n in range(300)]
    path = save_file(f"{words[0]};a;b\n" + "".join(rows), encoding=encoding)
    table = open_table(path)
    assert [table.columns[0], *table.parse_column(words[0])[:4]] == words
    assert any("specify encoding" in note for note in table.notes) != encoding.startswith("utf")


def test_encoding_is_detected_after_megabytes_of_ascii(save_file):
    text = "city,n\n" + "Leeds,123456789\n" * 300_000 + "Málaga,1\nA Coruña,2\n"
    assert open_table(save_file(text, encoding="cp1252")).cells["city"][-1] == "A Coruña"


@pytest.mark.parametrize("offset", range(3))
def test_utf8_is_detected_in_lines_longer_than_a_block(save_file, offset):
    cells = ["x" * offset + "東" * 100_000, "a" * 300_000 + "京" * 9_000]
    table = open_table(save_file("n,text\n" + "".join(f"1,{cell}\n" for cell in cells)))
    assert (table.cells["text"].to_list(), table.notes) == (cells, [])


def test_specified_encoding_is_used_or_raises(save_file):
    path = save_file("a,b\nЯ,1\n", encoding="koi8-r")
    assert read_table(path, encoding="koi8-r")["a"][0] == "Я"
    with pytest.raises(InputError, match=r"not utf-8 text.*specify encoding"):
        read_table(path, encoding="utf-8")
    with pytest.raises(InputError, match="not an encoding"):
        read_table(path, encoding="klingon")


@pytest.mark.parametrize("training_encoding", ["cp1251", "koi8-r", "mac_cyrillic", "cp866"])
@pytest.mark.parametrize("is_unicode", [False, True])
def test_training_encoding_is_the_alternative_to_unicode(save_file, training_encoding, is_unicode):
    path = save_file(
        "\n".join(["sex", "жен"]), encoding="utf-8" if is_unicode else training_encoding
    )
    table = open_table(path, TrainingSource(["sex"], training_encoding))
    assert (table.cells["sex"][0], table.notes) == ("жен", [])


def test_standard_input_is_read(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert read_table("-").rows() == ROWS


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_named_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[CLEAN]).start()
    assert read_table(pipe).rows() == ROWS


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_unpaired_quote_is_a_literal_character(save_file, delimiter):
    texts = ['5" nail', '"Hello', "plain", '"So" he said', 'a "b" c']
    text = f"text{delimiter}n\n" + "".join(f"{t}{delimiter}{n}\n" for n, t in enumerate(texts))
    assert read_table(save_file(text))["text"].to_list() == texts


def test_two_unpaired_quotes_in_a_tsv_do_not_merge_rows(save_file):
    table = read_table(save_file('n\ttext\n1\t"Hello\n2\tplain\n3\tbye"\n4\t"two\nlines"\n'))
    assert table["text"].to_list() == ['"Hello', "plain", 'bye"', "two\nlines"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\n,,\n", "is empty"),
        (HEADER.encode(), "header but no rows"),
        (b'[{"a": 1, "b": 2}]', "JSON"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "not a table"),
        (gzip.compress(CLEAN.encode())[:-12], "truncated"),
        (b"PAR1 and no more", "not valid Parquet"),
        (b"PK\3\4 and no more", "corrupt"),
    ],
)
def test_invalid_content_raises_with_the_cause(save_file, content, message):
    with pytest.raises(InputError, match=message):
        read_table(save_file(content))


def test_missing_file_or_directory_raises(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path, "~$absent.xlsx"):
        with pytest.raises(InputError, match="cannot read"):
            read_table(path)


def test_file_above_a_limit_raises(save_file, monkeypatch):
    with pytest.raises(InputError, match="more than 100,000 columns"):
        open_table(save_file("a," * 100_001 + "\n" + "1," * 100_001))
    with pytest.raises(InputError, match="cells missing"):
        open_table(save_file("a," * 5_000 + "\n" + "1\n" * 100_000))
    monkeypatch.setattr(limits, "MIN_DECOMPRESSED_LIMIT", 10_000)
    with pytest.raises(InputError, match="when decompressed"):
        open_table(save_file(gzip.compress(b"0" * 1_000_000)))


@given(
    texts=st.lists(st.text('ab é,;"\n', max_size=12), min_size=1, max_size=200),
    delimiter=st.sampled_from(",;\t"),
    block=st.integers(1, 60),
)
def test_batches_hold_what_the_csv_module_wrote(save_file, monkeypatch, texts, delimiter, block):
    monkeypatch.setattr(csv_reader, "BLOCK_CHARACTERS_PER_COLUMN", block)
    rows = [(str(n), text, "7") for n, text in enumerate(texts * 8)]
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows([("n", "text", "m"), *rows])
    batches = list(open_batches(save_file(file.getvalue())))
    assert [row for batch in batches for row in batch.cells.fill_null("").rows()] == rows
    assert [n for batch in batches for n in batch.row_numbers] == list(range(1, len(rows) + 1))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("31 января 2024 г.", "2024-01-31 00:00:00"),  # noqa: RUF001
        ("31.01.2024г. 18:30", "2024-01-31 18:30:00"),  # noqa: RUF001
        ("31/01/2024 6:30 p. m.", "2024-01-31 18:30:00"),
        ("miércoles, 31 de enero de 2024", "2024-01-31 00:00:00"),
    ],
)
def test_dates_as_russian_and_spanish_spreadsheets_write_them_are_dates(save_file, cell, expected):
    assert str(read_table(save_file(f"day;n\n{cell};1\n{cell};2\n"))["day"][0]) == expected


def test_vectors_as_pandas_saves_them_are_vectors(save_file):
    table = read_table(save_file('e,n\n"[ 0.5  -1.\n  2.e-01]",1\n[1. 2. 3.],2\n'))
    assert table["e"].to_list() == [[0.5, -1, 0.2], [1, 2, 3]]


def test_double_colon_is_a_delimiter(save_file):
    table = read_table(save_file("1::Alien: Resurrection, The::5\n2::Up::4\n3::Heat::4\n"))
    assert table.rows()[0] == (1, "Alien: Resurrection, The", 5)
