"""Validating `y` and the sample weights, and encoding class labels."""

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array

from nearkin.errors import InputError
from nearkin.estimators.parameters import PACKAGE_PREFIXES, ClassWeight
from nearkin.estimators.sklearn_internals import check_sample_weight
from nearkin.kernels.labels import mark_labels
from nearkin.memory import check_memory
from nearkin.metrics.validation import MAX_MAGNITUDE, is_sparse

type Classes = list[np.ndarray]  # The sorted labels of each output.

_BYTES_PER_TARGET = 20  # The value, its class index and the voter's copies of that.


class TargetBatch(NamedTuple):
    """The targets of one call of `fit` or `partial_fit`.

    `values` holds numeric targets, or (with `classes`) a column of class indices for each output.
    `weights` is the sample weights times any explicit class weights.
    """

    values: np.ndarray
    weights: np.ndarray | None
    classes: Classes | None = None

    @property
    def valid_mask(self) -> np.ndarray | None:
        """Which rows can be neighbors; None for all."""
        return None if self.weights is None else self.weights > 0

    def reindex_classes(self, classes: Classes | None) -> np.ndarray:
        """Return `values` as indices into `classes`, which must include this batch's classes."""
        if self.classes is None or classes is None or self.classes is classes:
            return self.values
        outputs = zip(classes, self.classes, self.values.T, strict=True)
        return np.column_stack(
            [np.searchsorted(new, old).astype(np.int32)[codes] for new, old, codes in outputs]
        )


def concatenate_batches(batches: Sequence[TargetBatch], classes: Classes | None) -> TargetBatch:
    """Return the rows of all `batches` as one batch, whose class indices refer to `classes`."""
    values = [batch.reindex_classes(classes) for batch in batches]
    if len(batches) == 1:
        return TargetBatch(values[0], batches[0].weights, classes)
    weights = None
    if any(batch.weights is not None for batch in batches):
        weights = np.concatenate(
            [np.ones(len(b.values)) if b.weights is None else b.weights for b in batches]
        )
    return TargetBatch(np.concatenate(values), weights, classes)


class TargetSpec(NamedTuple):
    """The estimator parameters that decide how `y` is validated and encoded."""

    estimator_name: str
    is_regression: bool
    class_weight: ClassWeight = None

    def validate_targets(self, y: ArrayLike | None, row_count: int) -> np.ndarray:
        """Return `y` as an array of shape (row_count,) or (row_count, output_count)."""
        if y is None:
            raise InputError(
                f"{self.estimator_name} requires y to be passed, but the target y is None"
            )
        targets = _convert_targets(y)
        if len(targets) != row_count or targets.size == 0:
            raise InputError(
                "Found input variables with inconsistent numbers of samples: "
                f"{[row_count, len(targets)]}"
            )
        if self.is_regression:
            if targets.dtype.kind in "mM":
                targets = np.where(np.isnat(targets), np.nan, targets.astype(float))
            targets = np.array(targets, np.float64)
        elif targets.ndim == 2 and targets.shape[1] == 1:
            warnings.warn(
                "A column-vector y was passed when a 1d array was expected. Please change the "
                "shape of y to (n_samples,), for example using ravel().",
                DataConversionWarning,
                skip_file_prefixes=PACKAGE_PREFIXES,
            )
            targets = targets[:, 0]
        if targets.dtype.kind in "fmM" and not (is_finite := np.isfinite(targets)).all():
            index = tuple(np.argwhere(~is_finite)[0])
            value_name = "NaN" if np.isnan(targets[index]) else "infinity"
            raise InputError(f"Input y contains {value_name} at row {index[0]} (counting from 0).")
        return targets

    def create_batch(self, targets: np.ndarray, sample_weight: ArrayLike | None) -> TargetBatch:
        """Encode the result of `validate_targets`, and combine sample and class weights."""
        weights = check_sample_weight(sample_weight, len(targets))
        if self.is_regression:
            _check_magnitudes(np.abs(targets).reshape(len(targets), -1).max(axis=1), weights)
            return TargetBatch(targets, weights)
        columns = targets.reshape(len(targets), -1).T
        classes, codes = map(list, zip(*map(encode_labels, columns), strict=True))
        if isinstance(self.class_weight, dict | list):
            class_weights = _expand_class_weights(self.class_weight, classes, codes)
            weights = class_weights if weights is None else weights * class_weights
        if weights is not None:
            _check_magnitudes(np.ones(len(targets)), weights)
        values = codes[0][:, None] if len(codes) == 1 else np.column_stack(codes)
        return TargetBatch(values, weights, classes)

    def check_complete_fit(self, valid_row_count: int, classes: Classes | None) -> None:
        """Raise for the errors that `partial_fit` allows, since later rows could resolve them."""
        if valid_row_count == 0:
            raise InputError("All weights are zero: at least one row needs a weight above zero.")
        if not isinstance(self.class_weight, dict | list):
            return
        mappings = [self.class_weight] if isinstance(self.class_weight, dict) else self.class_weight
        for mapping, labels in zip(mappings, classes or [], strict=False):
            present = set(labels.tolist())
            # An unknown key, together with a class that has no weight, is probably a misspelling.
            if len(present) > 1 and mapping.keys() - present and present - mapping.keys():
                raise InputError(
                    f"class_weight names {list(mapping)}, but the classes are {labels.tolist()}"
                )


def check_target_shape(target_shape: tuple[int, ...], fitted_shape: tuple[int, ...]) -> None:
    """Raise unless the targets of `partial_fit` have the outputs of the earlier targets."""
    if target_shape != fitted_shape:
        raise InputError(
            f"y.shape[1:] is {target_shape}, which does not match the earlier targets' "
            f"{fitted_shape}"
        )


def _convert_targets(y: object) -> np.ndarray:
    if type(y) is np.ndarray and y.ndim in (1, 2) and y.dtype.kind in "fiubSUmMO":
        return y
    if isinstance(y, list | tuple) and str in (types := set(map(type, y))) and len(types) > 1:
        y = np.array(y, object)  # NumPy would convert a NaN among strings to the label "nan".
    if is_sparse(y):  # Each output is a column of its own in the voter.
        check_memory(math.prod(y.shape) * _BYTES_PER_TARGET, "a dense copy of the sparse y")
        y = y.toarray()
    y = np.asarray(y) if isinstance(y, np.matrix) else y
    targets: np.ndarray = check_array(
        y, ensure_2d=False, dtype=None, ensure_all_finite=False, input_name="y"
    )
    return targets


def _check_magnitudes(max_abs_targets: np.ndarray, weights: np.ndarray | None) -> None:
    """Apply the voter's limit to one batch, before it is merged with the earlier batches."""
    magnitudes = np.maximum(max_abs_targets, 1)
    if weights is not None:
        magnitudes = np.minimum(magnitudes, 2 * MAX_MAGNITUDE) * np.clip(
            weights, 1, 2 * MAX_MAGNITUDE
        )
    if not magnitudes.max() <= MAX_MAGNITUDE:
        raise InputError(
            f"y and sample_weight must be finite and within ±{MAX_MAGNITUDE:g}, and so must their "
            f"products; see row {magnitudes.argmax()} (counting from 0). Rescale them."
        )


def _encode_object_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Encode by hashing, because NumPy sorts objects one Python comparison at a time."""
    values = labels.tolist()
    distinct = dict.fromkeys(values)
    for label in distinct:
        if label is None or (label != label) is True or type(label).__name__ == "NAType":
            row_index = next(index for index, value in enumerate(values) if value is label)
            raise InputError(
                f"Input y contains NaN (missing label) at row {row_index} (counting from 0)."
            )
    try:
        class_indices = {label: index for index, label in enumerate(sorted(distinct))}
    except TypeError:
        type_names = " and ".join(sorted({type(label).__name__ for label in distinct}))
        raise InputError(f"y mixes labels of type {type_names}; convert them to one type") from None
    codes = np.fromiter(map(class_indices.__getitem__, values), np.int32, len(values))
    return np.fromiter(class_indices, object, len(class_indices)), codes


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes of one output, and each label's index among them."""
    if labels.dtype.kind == "i":
        codes, is_present = np.empty(len(labels), np.int32), np.zeros(len(labels) + 1, np.uint8)
        max_label = mark_labels(np.ascontiguousarray(labels, np.int64), codes, is_present)
        if max_label >= 0:
            (classes,) = is_present[: max_label + 1].nonzero()
            if len(classes) <= max_label:
                class_indices = np.empty(max_label + 1, np.int32)
                class_indices[classes] = np.arange(len(classes))
                codes = class_indices.take(labels)
            return classes.astype(labels.dtype), codes
    if labels.dtype == object:
        classes, codes = _encode_object_labels(labels)
    else:
        classes = np.unique(labels)
        codes = np.searchsorted(classes, labels).astype(np.int32)
    if classes.dtype.kind in "fO" and any(isinstance(c, float) and c % 1 for c in classes.tolist()):
        raise InputError(
            "Unknown label type: continuous. y has fractional numbers; use a regressor for those, "
            "or pass the labels as strings."
        )
    return classes, codes


def encode_declared_classes(
    classes: Iterable[object] | None, is_multioutput: bool
) -> Classes | None:
    """Return the `classes` argument of `partial_fit` as the sorted labels of each output."""
    if classes is None:
        return None
    outputs = classes if is_multioutput else [classes]
    return [encode_labels(np.asarray(labels))[0] for labels in outputs]


def _merge_labels(existing: np.ndarray, added: np.ndarray) -> np.ndarray:
    if len(added) == 0:
        return existing
    if isinstance(existing[0], str) != isinstance(added[0], str):
        raise InputError("y mixes string labels with others; convert them to one type")
    return np.union1d(existing, added)


def merge_classes(existing: Classes | None, added: Classes | None) -> Classes | None:
    """Return the union of the labels of each output: `existing` itself if nothing is new."""
    if existing is None or added is None:
        return existing or added
    merged = [_merge_labels(*pair) for pair in zip(existing, added, strict=True)]
    pairs = zip(merged, existing, strict=True)
    is_same = all((new.shape, new.dtype) == (old.shape, old.dtype) for new, old in pairs)
    return existing if is_same else merged


def _expand_class_weights(
    class_weight: dict[object, float] | list[dict[object, float]],
    classes: Classes,
    codes: list[np.ndarray],
) -> np.ndarray:
    """Return the weight of each row: the product of its classes' weights over the outputs."""
    mappings = [class_weight] if isinstance(class_weight, dict) else class_weight
    if len(mappings) != len(classes):
        raise InputError(f"class_weight needs one mapping for each of y's {len(classes)} outputs")
    weights = np.ones(len(codes[0]))
    for mapping, labels, column in zip(mappings, classes, codes, strict=True):
        class_weights = np.array([mapping.get(label, 1) for label in labels.tolist()], np.float64)
        if not ((class_weights >= 0) & (class_weights < np.inf)).all():
            raise InputError("class_weight must not have negative or NaN weights, or infinite ones")
        weights *= class_weights[column]
    return weights
