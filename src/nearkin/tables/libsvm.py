"""The sparse libsvm (svmlight) format, parsed by scikit-learn."""

import re
from collections.abc import Sequence
from io import BytesIO

import numpy as np
import polars as pl
lazy from sklearn.datasets import load_svmlight_file

from nearkin.errors import InputError
from nearkin.tables import limits
from nearkin.tables.text_file import TextFile

LABEL_COLUMN = "label"
_LINE = re.compile(r"[-+.,\deE]+(?:[ \t]+qid:\d+)?((?:[ \t]+\d+:[-+.\w]+)*)")
_CLOCK_TIMES = re.compile(r"(?:\s+\d\d?:[0-5]\d)*")


def is_libsvm(sample: str) -> bool:
    """Test whether the first lines are each a label followed by ``index:value`` pairs."""
    lines = sample.split("\n", 100)[:100]
    lines = [line.partition("#")[0].strip() for line in lines[:-1] or lines]  # The last may be cut.
    pairs = []
    for line in filter(None, lines):
        if (match := _LINE.fullmatch(line)) is None:
            return False
        pairs.append(match[1])
    # Columns of times such as 10:30 have the same form, but seldom start with feature 1.
    first_feature_count = sum(text.lstrip().startswith("1:") for text in pairs)
    return 2 * first_feature_count > len(pairs) or not all(map(_CLOCK_TIMES.fullmatch, pairs))


def read_libsvm(file: TextFile, training_columns: Sequence[str] = ()) -> pl.DataFrame:
    """Read the features, named by their index in the file, followed by `LABEL_COLUMN`.

    An omitted feature is 0, so each feature among `training_columns` gets a column.
    """
    with file.open() as stream:
        content = BytesIO(stream.read().encode())
    try:
        # Detecting the index base per file would shift the columns of a file without feature 0.
        features, labels = load_svmlight_file(content, zero_based=True)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{file.name} is not valid libsvm, with one label per line: {error}"
        ) from None
    training_indices = [int(name) for name in training_columns if re.fullmatch("[0-9]{1,6}", name)]
    start = 0 if 0 in training_indices or 0 in features.indices else 1
    stop = max(features.shape[1], max(training_indices, default=0) + 1)
    limits.check_dense_shape(file.name, len(labels), stop - start)
    features.resize(len(labels), stop)
    values = features.toarray(order="F")
    columns = {str(index): values[:, index] for index in range(start, stop)}
    is_integer = (np.abs(labels) < 2**53).all() and (labels == labels.round()).all()
    return pl.DataFrame(columns | {LABEL_COLUMN: labels.astype(np.int64) if is_integer else labels})
