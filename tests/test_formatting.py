import nearkin
from nearkin.formatting import format_table


def test_wide_characters_take_two_cells_and_combining_marks_none():
    assert format_table(["class", "件数"], [["東京都", 1], ["Jose\u0301", 22]]).split("\n") == [
        "class   件数",
        "東京都     1",
        "Jose\u0301      22",
    ]


def test_explanation_with_wide_characters_fits_the_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    table = {letter * 10: [0.5, 1.5, 7.5, 8.5] for letter in "東西"} | {"y": list("aabb")}
    explanation = nearkin.train(table, "y", k=1, scale="none").explain(table)[0]
    assert "Not shown: 1 more column." in str(explanation)
