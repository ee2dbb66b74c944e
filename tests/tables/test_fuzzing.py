"""Whatever the bytes, the reader gives a table or an InputError."""

import gzip
import io
import random
import zipfile

import polars as pl
import pytest

from nearkin import InputError, read_table
from nearkin.tables import ColumnType, open_table

SEED_COUNT = 120
CELLS = [
    *["", " ", "NA", "?", "1", "-2.5", "1,234", "1.234", "1.234,5", "$3", "4%", "(5)", "6 kg"],
    *["1e999", "9" * 400, "٣", "²", "2024-02-30", "0000-00-00", "9999-12-31 99:99", "01/02/2024"],
    *["31/12/99", "1 Jan 2024", "2024-01-01T00:00+99999", "18:30", "yes", "N", "Total", "é", "\0"],
    *[
        '"',
        '""',
        '"a',
        "a,b",
        "\n",
        "\r",
        "*",
        "^.*$",
        "[1,2]",
        "[1,",
        "[e,.]",
        "=A1",
        "x^",
        "\x1f",
    ],
]
FRAME = pl.DataFrame({"n": [1.5, -2, 3] * 9, "text": ["Köln", "a,b", None] * 9, "on": True})


def corrupt_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(content) + 1)
        content[start : start + rng.choice([0, 1, 1, 1, 9, 9_999])] = rng.randbytes(
            rng.randint(0, 2)
        )
    return bytes(content)


def generate_irregular_text(rng):
    pools = [rng.sample(CELLS, rng.randint(1, 4)) for _ in range(rng.randint(1, 4))]
    delimiter = rng.choice(",;\t |")
    rows = [delimiter.join(map(rng.choice, pools)) for _ in range(rng.randint(1, 8))]
    header = [delimiter.join("abcd"[: len(pools)])] * rng.randint(0, 1)
    return "\n".join(header + rows).encode(rng.choice(["utf-8", "utf-8", "utf-16"]))


def generate_corrupt_text(rng):
    text = FRAME.write_csv().encode()
    return corrupt_bytes(rng.choice([text, text, gzip.compress(text, mtime=0)]), rng)


def generate_corrupt_declarations(rng):
    texts = [
        b"@relation r\n@attribute x real\n@attribute 'y z' {a,b}\n@data\n1,a\n{0 2}\n?,'b'\n",
        b"# comment\n+1 1:0.5 3:2\n-1 2:1e-3 # remark\n",
        b"x\ty\nc\td\n\tclass\n1\ta\n?\tb\n",
        b'# x y\n"1" 2.5 "a \\"b"\n"2"\t\t3 "c"\nTotal 5.5\n',
    ]
    return corrupt_bytes(rng.choice(texts), rng)


def generate_corrupt_parquet(rng):
    FRAME.write_parquet(file := io.BytesIO())
    return corrupt_bytes(file.getvalue(), rng)


def generate_corrupt_workbook(rng):
    FRAME.write_excel(file := io.BytesIO())
    with zipfile.ZipFile(file) as original, zipfile.ZipFile(out := io.BytesIO(), "w") as copy:
        corrupt_part = rng.choice(["sheet1.xml", "sheet1.xml", "Strings.xml", "workbook.xml"])
        for part in original.namelist():
            content = original.read(part)
            copy.writestr(
                part, corrupt_bytes(content, rng) if part.endswith(corrupt_part) else content
            )
    return out.getvalue()


@pytest.mark.parametrize(
    "generate",
    [
        generate_irregular_text,
        generate_corrupt_text,
        generate_corrupt_declarations,
        generate_corrupt_parquet,
        generate_corrupt_workbook,
    ],
)
def test_any_file_gives_a_table_or_input_error(save_file, generate):
    outcomes = set()
    for seed in range(SEED_COUNT):
        try:
            outcomes.add(read_table(save_file(generate(random.Random(seed)))).height > 0)
        except InputError:
            outcomes.add("InputError")
    assert outcomes == {True, "InputError"}


def test_any_cells_read_as_any_type_give_one_value_a_row_or_input_error():
    for seed in range(SEED_COUNT):
        rng = random.Random(seed)
        cells = rng.choices([*CELLS, None], k=rng.randint(0, 3))
        table = open_table(pl.DataFrame({"x": cells}), missing=rng.sample(CELLS, seed % 2))
        for kind in ColumnType:
            try:
                assert len(table.parse_column("x", kind)) == len(cells)
            except InputError as error:
                assert 'column "x"' in str(error)
