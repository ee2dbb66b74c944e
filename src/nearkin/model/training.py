"""`train`: from a table and a few options to a model, with notes on what was done."""

from collections.abc import Sequence, Sized
from numbers import Real
from typing import Unpack

import numpy as np

from nearkin.errors import InputError, format_option
from nearkin.formatting import format_count
from nearkin.model.dataset import Dataset, build_dataset
from nearkin.model.model import Model
from nearkin.model.options import (
    Options,
    Progress,
    check_k,
    check_n_jobs,
    ignore_progress,
    normalize_metric,
    normalize_task,
)
from nearkin.model.pipeline import FittedPipeline
from nearkin.model.state import ModelState
from nearkin.model.target import ClassTarget, Target, drop_missing_rows, read_target
from nearkin.model.tuning import tune_pipeline
from nearkin.parallel import limit_threads
from nearkin.preprocessing.column_names import is_stored_index_name
from nearkin.preprocessing.column_selection import ColumnOptions, select_features
from nearkin.preprocessing.coordinates import check_latitudes, order_coordinates
from nearkin.preprocessing.schema import Column, FeatureType
from nearkin.tables import Source, Table, open_table
from nearkin.tables.reader import ReadOptions
from nearkin.tables.strings import to_strings

type Names = str | Sequence[str] | None

_WEIGHT_NAMES = {
    "uniform": "equal votes",
    "distance": "votes of 1/d",
    "distance_squared": "votes of 1/d²",
    "gaussian": "Gaussian votes",
}
_METRIC_LEARNING_NAMES = {
    "weighted": "learned column weights",
    "mixed": "a learned mix of the columns",
    "agop": "a learned mix of the columns",
}


def train(
    table: Source,
    target: str | None = None,
    *,
    k: int | None = None,
    metric: str | None = None,
    weights: str | None = None,
    scale: str | None = None,
    task: str | None = None,
    ignore: Names = None,
    use: Names = None,
    categorical: Names = None,
    text: Names = None,
    show: Names = None,
    balance: bool = False,
    positive: object = None,
    threshold: float | None = None,
    group: str | None = None,
    time: str | None = None,
    n_jobs: int | None = None,
    progress: Progress | None = None,
    **read_options: Unpack[ReadOptions],
) -> Model:
    """Train a model on a labeled table. Unspecified options are tuned by leave-one-out.

    Parameters
    ----------
    table : path, or a pandas, Polars or Arrow table
    target : str, optional
        The column to predict; by default the last.
    k : int, optional
        How many neighbors vote. Giving it also turns off fitted scores as coordinates.
    metric : str, optional
        The name of a metric, such as "euclidean", "manhattan", "cosine" or "haversine".
    weights : {"uniform", "distance", "distance_squared", "gaussian"}, optional
        Equal votes, votes of 1/d or 1/d², or a Gaussian kernel with a tuned bandwidth and, for
        classes, a tuned vote for the prior. Without `k`, the default is "gaussian".
    scale : {"none", "standard", "minmax", "robust"}, optional
        How numbers are scaled. Giving it also turns off learned column weights, and "none" with
        `k` is textbook k-NN.
    task : {"classify", "classification", "regress", "regression"}, optional
        By default it is inferred from the target.
    ignore, use : str or list of str, optional
        Columns to leave out, or the only ones to use.
    categorical, text : str or list of str, optional
        Columns to compare as categories, or by their words. A categorical target is classified,
        with a class for each spelling.
    show : str or list of str, optional
        Columns to keep in the model only so that explanations can show them.
    balance : bool
        Weigh the classes equally, in the vote and in tuning.
    positive : label, optional
        The class that `threshold`, AUC and the table of thresholds are about.
    threshold : float, optional
        Predict `positive` once its share of the vote reaches this.
    group : str, optional
        Rows that share a value of this column are held out together.
    time : str, optional
        Rows are scored only from rows that are earlier by this column.
    n_jobs : int, optional
        Number of threads for encoding and search, here and in the model's methods. None or -1 is
        all cores, -2 all but one.
    progress : callable, optional
        Called with a description, the amount of work done, and the total.
    **read_options
        `read_table`'s options, such as `sheet` and `encoding`. New tables get the same `missing`.

    Returns
    -------
    Model
        Its `notes` say what was chosen and what was left out.

    Examples
    --------
    >>> flats = {"rooms": [1, 1, 2, 5, 6, 6], "kind": ["flat"] * 3 + ["house"] * 3}
    >>> train(flats, target="kind", k=3).predict({"rooms": [2, 7]}).tolist()
    ['flat', 'house']
    """
    task = normalize_task(task)
    check_k(k)
    k = None if k is None else int(k)  # Arithmetic on a small NumPy integer overflows.
    check_n_jobs(n_jobs)
    if isinstance(target, Sized) and not isinstance(target, str | tuple):
        raise InputError(
            "target is a column's name: put the labels in the table, or give arrays to "
            "KNeighborsClassifier"
        )
    class_option = "balance" if balance else None if positive is None else "positive"
    if class_option and task == "regress":
        raise InputError(f"{format_option(class_option)} is for classification only")
    with limit_threads(n_jobs):
        source = open_table(table, **read_options)
        if not len(source):
            raise InputError(f"{source.name} has no rows")
        notes: list[str] = []
        column_options = ColumnOptions(
            _resolve_target_name(source, target, notes),
            None if group is None else source.resolve_name(group),
            None if time is None else source.resolve_name(time),
            *(_resolve_names(source, names) for names in (ignore, use, categorical, text)),
        )
        if class_option and task is None:
            _check_class_target(source, column_options, class_option)
            task = "classify"
        source, parsed_target = _read_labeled_rows(source, column_options, task, k, notes)
        positive_class = None
        if positive is not None and isinstance(parsed_target, ClassTarget):
            positive_class = parsed_target.find_positive_class(positive)
        options = Options(
            k=k,
            metric=None if metric is None else normalize_metric(metric),
            weights=weights,
            scale=scale,
            balance=bool(balance),
            positive=positive_class,
            threshold=float(threshold) if isinstance(threshold, Real) else threshold,
            group=column_options.group,
            time=column_options.time,
        )
        data = _read_dataset(source, parsed_target, column_options, options.metric, notes)
        shown = [_read_shown_column(source, name, data) for name in _resolve_names(source, show)]
        pipeline = tune_pipeline(data, options, progress or ignore_progress)
    notes = [
        _describe_task(data, task is None),
        *_describe_pipeline(data, options, pipeline),
        *notes,
    ]
    missing_values = list(source.missing_values)
    state = ModelState(
        data, shown, options, pipeline, source.columns, missing_values, notes, source.encoding
    )
    model = Model(state, source.path and source.path.absolute(), n_jobs)
    # These can quote any cell of the table, so they stay out of the model's file.
    if not isinstance(table, Table):
        model.notes += source.notes
    return model


def _resolve_target_name(table: Table, target: str | None, notes: list[str]) -> str:
    """Return the target column: the user's, else the one that the file declares, else the last."""
    if target is not None:
        return table.resolve_name(target)
    # Parquet files from pandas end in the index.
    names = [name for name in table.columns if not is_stored_index_name(name)] or table.columns
    name = table.default_target or names[-1]
    reason = "the file's class column" if table.default_target else "the last column"
    notes.append(f'No {format_option("target")} given: predicting "{name}", {reason}.')
    return name


def _check_class_target(table: Table, options: ColumnOptions, class_option: str) -> None:
    """Raise `InputError` if the target, left to inference, would be numeric."""
    name = options.target
    is_categorical = name in options.categorical or table.is_categorical(name)
    if not read_target(table, name, None, is_categorical, [])[1].class_count:
        raise InputError(
            f'{format_option(class_option)} is for classification only, and "{name}" is numeric. '
            f"If its values are classes, add {format_option('task', 'classify')}"
        )


def _read_labeled_rows(
    table: Table, options: ColumnOptions, task: str | None, k: int | None, notes: list[str]
) -> tuple[Table, Target]:
    """Return the rows that have a target and, if `options.time` is set, a time."""
    name = options.target
    if options.time:
        table = drop_missing_rows(table, options.time, notes)
    is_categorical = name in options.categorical or table.is_categorical(name)
    table, target = read_target(table, name, task, is_categorical, notes)
    min_row_count = max(2, k or 0)
    if len(table) < min_row_count:
        subject = f"k = {k}" if min_row_count > 2 else "training"
        raise InputError(
            f"{table.name} has {format_count(len(table), 'labeled row')}, "
            f"and {subject} needs at least {min_row_count}"
        )
    return table, target


def _read_dataset(
    table: Table, target: Target, options: ColumnOptions, metric: str | None, notes: list[str]
) -> Dataset:
    """Select the features and build the dataset. Raise if no rows can be held out as requested."""
    features = select_features(table, options, target.column, notes)
    if metric == "haversine":
        features = order_coordinates(features, notes)
        check_latitudes(features[0].name, features[0].values, table.row_numbers)
    data = build_dataset(table, features, target, options, notes)
    if (options.group or options.time) and not data.create_splits(3):
        advice = "It needs at least two values"
        if options.group and options.time:
            advice = f'"{options.group}" and "{options.time}" each need at least two values'
        raise InputError(
            f'{table.name}: no rows can be held out by "{options.time or options.group}". {advice}'
        )
    return data


def _resolve_names(table: Table, names: Names) -> list[str]:
    """Return the table's spellings of one or several column names, without repeats."""
    if names is None:
        return []
    names = [str(names)] if np.isscalar(names) else names
    return list(dict.fromkeys(table.resolve_name(name) for name in names))


def _read_shown_column(table: Table, name: str, data: Dataset) -> Column:
    """Return a column as written, for the rows of `data`."""
    cells = table.cells[name]
    if cells.dtype.is_nested():
        raise InputError(f'"{name}" holds lists, which cannot be shown')
    row_indices = np.searchsorted(table.row_numbers, data.row_numbers)
    return Column(name, FeatureType.TEXT, to_strings(cells).fill_null("").to_numpy()[row_indices])


def _describe_task(data: Dataset, is_inferred: bool) -> str:
    target, advice = data.target, ""
    description = "numeric"
    if isinstance(target, ClassTarget):
        description = format_count(target.class_count, "class", "classes")
        if is_inferred and target.is_numeric and target.class_count > 2:
            advice = f" If these are quantities, add {format_option('task', 'regress')}."
    return (
        f'Predicting "{target.column.name}" ({description}) from '
        f"{format_count(len(data.columns), 'column')} of {format_count(len(data), 'row')}.{advice}"
    )


def _describe_pipeline(data: Dataset, options: Options, pipeline: FittedPipeline) -> list[str]:
    config = pipeline.config
    parts = [f"k = {pipeline.k}", _WEIGHT_NAMES[pipeline.weights], f"{config.metric} distance"]
    feature_types = {column.feature_type for column in data.columns}
    if feature_types & {FeatureType.NUMBER, FeatureType.DATE, FeatureType.VECTOR}:
        parts.append(f"{'no' if config.scale in ('none', 'radians') else config.scale} scaling")
    if data.has_text:
        parts.append("TF-IDF of words")
    if config.metric_learning in _METRIC_LEARNING_NAMES:
        parts.append(_METRIC_LEARNING_NAMES[config.metric_learning])
    if config.score_ratio:
        parts.append(
            "a fitted score as a coordinate"
            if data.target.class_count < 3
            else "fitted class scores as coordinates"
        )
    if options.balance:
        parts.append("classes weighted equally")
    return [f"Method: {', '.join(parts)}."]
