"""The complete state of a model, which is exactly what its file stores."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from nearkin.model.dataset import Dataset
from nearkin.model.options import Options
from nearkin.model.pipeline import FittedPipeline
from nearkin.preprocessing.schema import Column


@dataclass(frozen=True, eq=False)
class ModelState:
    """The training rows and the fitted pipeline.

    Attributes
    ----------
    shown
        The columns named by `show`, as written, for the same rows as `data`.
    header
        The name of every column of the training table, for reading a table with no header.
    missing_values
        The user's `missing` markers.
    encoding
        The training file's encoding, unless it was Unicode.
    """

    data: Dataset
    shown: list[Column]
    options: Options
    pipeline: FittedPipeline
    header: list[str]
    missing_values: list[str]
    notes: list[str]
    encoding: str | None = None

    @property
    def printed_notes(self) -> list[str]:
        """`notes` without the column weights of formats 1 and 2, which resemble importances."""
        return [note for note in self.notes if not note.startswith("Weighing most: ")]

    def to_frame(self, row_indices: np.ndarray) -> pl.DataFrame:
        """Return rows of `data` in the user's units: the used and shown columns and the target."""
        target = self.data.target
        columns = {
            column.name: column.to_series(row_indices)
            for column in (*self.data.columns, *self.shown)
        }
        columns[target.column.name] = target.to_series(self.data.targets[row_indices])
        return pl.DataFrame({name: columns[name] for name in self.header if name in columns})
