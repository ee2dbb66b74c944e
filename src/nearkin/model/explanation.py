"""The explanation of one prediction, as data, as text and as HTML."""

import json
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from itertools import accumulate
from typing import Any, overload

import polars as pl
lazy from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from nearkin.formatting import (
    CELL_DIGITS,
    abbreviate_names,
    format_count,
    format_distance,
    format_percentage,
    format_table,
    format_value,
    measure_column_widths,
    replace_unprintable,
    truncate_text,
)
from nearkin.model.labels import Label

MAX_PRINTED_NEIGHBORS = 15
MAX_PRINTED_LABELS = 5
MAX_PRINTED_COLUMNS = 12
MAX_PRINTED_ROWS = 3
MAX_HTML_TEXT_LENGTH = 400
DEFAULT_TERMINAL_WIDTH = 160


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """One row's prediction and the reasons for it. Print it, or call `to_dict`.

    Attributes
    ----------
    target : str
        The column that was predicted.
    prediction : label or float
        What `predict` gives.
    votes : dict
        Each label's share of the vote, largest first, as `predict_proba` gives it. Empty for
        regression.
    rule : str or None
        How the vote became the prediction, if not by a clear plurality: a threshold, balanced
        classes, or a tie.
    range : tuple of float or None
        The prediction interval of a numeric target.
    k : int
        The number of neighbors, before ties.
    neighbors : polars.DataFrame
        Every row that voted, nearest first: its `row` in the training table (from 1, below the
        header), its `label` or number, its `distance`, its share of the `vote` and, for text,
        the `shared_words`. Where scores are coordinates, also its `score` for the prediction.
    records : polars.DataFrame
        The same rows in the table's own columns and units: those named by `show`, then those
        that the model uses, the drivers first.
    values : dict
        The explained row's own cells.
    drivers : dict
        The columns without which the vote would change most, strongest first. Each has the
        prediction's share of the vote, or the predicted number, with that column unknown.
    by_k : dict
        The prediction for each of some values of k.
    notes : list of str
        Caveats on the prediction.
    prior_weight : float
        The share of the vote that goes to the classes by their frequency in training (equally,
        with `balance`). It and the neighbors' votes sum to 1.
    scores : dict
        The row's score coordinates, by label or by the name of a numeric target. A score is a
        fitted estimate of the target, or of 1 for the label and 0 for others. Empty if the distance
        has no scores.
    """

    target: str
    prediction: Label
    votes: dict[Label, float]
    rule: str | None
    range: tuple[float, float] | None
    k: int
    neighbors: pl.DataFrame
    records: pl.DataFrame
    values: dict[str, object]
    drivers: dict[str, float]
    by_k: dict[int, Label]
    notes: list[str]
    prior_weight: float = 0.0
    scores: dict[Label, float] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as JSON-serializable values.

        Returns
        -------
        dict
            In place of `records`, each neighbor has its record as `values`.
        """
        records = self.records.to_dicts() or [{}] * len(self.neighbors)
        pairs = zip(self.neighbors.to_dicts(), records, strict=True)
        fields = vars(self) | {"neighbors": [entry | {"values": each} for entry, each in pairs]}
        del fields["records"]
        return dict(json.loads(json.dumps(fields, default=datetime.isoformat)))

    def __repr__(self) -> str:
        cells = self._format_cells()
        offsets = accumulate(width + 2 for width in measure_column_widths(cells))
        max_offset = shutil.get_terminal_size((DEFAULT_TERMINAL_WIDTH, 0)).columns + 2
        column_count = max(sum(each <= max_offset for each in offsets), self.neighbors.width + 1)
        header, *rows = (row[:column_count] for row in cells)
        summary = "\n".join(map(replace_unprintable, self._format_summary()))
        notes = "\n".join(map(replace_unprintable, self._format_notes(len(header))))
        return "\n\n".join(filter(None, [summary, format_table(header, rows), notes]))

    def _repr_html_(self) -> str:
        header, *rows = self._format_cells()
        headline, *details = self._format_summary()
        notes = self._format_notes(len(header))
        return _load_template().render(
            headline=headline, details=details, header=header, rows=rows, notes=notes
        )

    def _format_summary(self) -> list[str]:
        """Return a line for the prediction, the vote, the rule, and each driver."""
        prediction = str(self.prediction)
        if self.range:
            low, high = map(format_value, self.range)
            prediction = f"{format_value(self.prediction)} (likely {low} to {high})"
        headline = f'Predicted "{self.target}": {prediction}'
        vote = None if self.neighbors.is_empty() else self._format_vote()
        lines = [headline, vote, self.rule, self._format_score_rule()]
        return [*filter(None, lines), *map(self._format_driver, self.drivers)]

    def _format_score_rule(self) -> str | None:
        if not self.scores:
            return None
        subject = f'the score, a fitted estimate of "{self.target}"'
        if len(self.scores) > 1:
            subject = "a fitted score for each class" if len(self.scores) > 2 else "a fitted score"
            subject += f'; that for "{self.prediction}" is shown'
        return f"The distance includes {subject}."

    def _format_vote(self) -> str:
        voters = format_count(len(self.neighbors), "neighbor")
        if len(self.neighbors) > self.k:
            voters += f" (k = {self.k}, with a tie at the k-th distance)"
        if self.range:
            return f"The weighted mean of {voters}."
        if self.prior_weight:
            voters += f" and the prior ({format_percentage(self.prior_weight)} of the vote)"
        parts = [f'{format_percentage(p)} for "{label}"' for label, p in self.votes.items() if p]
        if (omitted_count := len(parts) - MAX_PRINTED_LABELS) > 0:
            parts[MAX_PRINTED_LABELS:] = [format_count(omitted_count, "more label")]
        return f"The vote of {voters}: {', '.join(parts)}."

    def _format_driver(self, name: str) -> str:
        if self.range:
            change = f"the mean would be {format_value(self.drivers[name])}"
        else:
            change = f'"{self.prediction}" would get {format_percentage(self.drivers[name])}'
        return f'Driven by "{name}": were it unknown, {change}.'

    def _format_cells(self) -> list[list[str]]:
        """Return the rows of a table: a header, the explained row, and its nearest neighbors."""
        nearest = self.neighbors.head(MAX_PRINTED_NEIGHBORS)
        names = self.records.columns[:MAX_PRINTED_COLUMNS]
        format_labels = _format_values if self.range else abbreviate_names
        columns = [
            ["row", "this", *map(str, nearest["row"])],
            [truncate_text(self.target), "", *format_labels(nearest["label"].to_list())],
            ["distance", "", *map(format_distance, nearest["distance"])],
            ["vote", "", *(format_percentage(vote, 1) for vote in nearest["vote"])],
        ]
        if self.scores:
            scores = [
                self.scores[self.target if self.range else self.prediction],
                *nearest["score"],
            ]
            texts = map(format_value, scores) if self.range else (f"{s:z.2f}" for s in scores)
            columns.append(["score", *texts])
        if "shared_words" in nearest.columns:
            words = map(" ".join, nearest["shared_words"])
            columns.append(["shared words", "", *_format_values(words)])
        for name, heading in zip(names, abbreviate_names(names), strict=True):
            values = [self.values.get(name), *self.records[name].head(len(nearest))]
            columns.append([heading, *_format_values(values)])
        return [list(row) for row in zip(*columns, strict=True)]

    def _format_notes(self, column_count: int) -> list[str]:
        """Return what a table of `column_count` columns omits, followed by `notes`."""
        lines = []
        if len(omitted := self.neighbors["vote"][MAX_PRINTED_NEIGHBORS:]):
            neighbors = format_count(len(omitted), "more neighbor")
            percentage = format_percentage(float(omitted.sum()))
            lines.append(f"Not listed: {neighbors}, with {percentage} of the vote.")
        if hidden_count := self.neighbors.width + self.records.width - column_count:
            lines.append(f"Not shown: {format_count(hidden_count, 'more column')}.")
        return lines + self.notes


def _format_values(values: Iterable[object]) -> list[str]:
    return [truncate_text(format_value(value, CELL_DIGITS)) for value in values]


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader("nearkin.model"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: truncate_text(value, MAX_HTML_TEXT_LENGTH),
    )
    return environment.get_template("explanation.html")


class Explanations(Sequence[Explanation]):
    """An `Explanation` for each row of a table, indexed from 0 and computed on access."""

    def __init__(self, explain: Callable[[int], Explanation], rows: range) -> None:
        self._explain, self._row_indices = explain, rows

    def __len__(self) -> int:
        return len(self._row_indices)

    @overload
    def __getitem__(self, index: int) -> Explanation: ...
    @overload
    def __getitem__(self, index: slice) -> Explanations: ...
    def __getitem__(self, index: int | slice) -> Explanation | Explanations:
        if isinstance(index, slice):
            return Explanations(self._explain, self._row_indices[index])
        return self._explain(self._row_indices[index])

    def __repr__(self) -> str:
        return f"\n\n{'-' * 40}\n\n".join(
            [*map(repr, self[:MAX_PRINTED_ROWS]), *self._format_remainder()]
        )

    def _repr_html_(self) -> str:
        first = [each._repr_html_() for each in self[:MAX_PRINTED_ROWS]]
        return "<hr>".join([*first, *self._format_remainder()])

    def _format_remainder(self) -> list[str]:
        omitted_count = len(self) - MAX_PRINTED_ROWS
        if omitted_count <= 0:
            return []
        return [f"And {format_count(omitted_count, 'more row')}, from [{MAX_PRINTED_ROWS}] on."]
