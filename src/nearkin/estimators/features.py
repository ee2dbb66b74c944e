"""Converting `X` to an array. Numeric data frames bypass scikit-learn's slower conversion."""

import sys
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.sparse import sparray, spmatrix
from sklearn.utils import check_array

from nearkin.metrics.validation import Matrix

type FeaturesLike = ArrayLike | sparray | spmatrix
type _Frame = Any  # A pandas or Polars frame; neither library is imported here.

_MIN_CHUNKED_VALUES = 1 << 22  # A frame of queries with fewer values is converted at once.


@dataclass(frozen=True)
class ChunkedFrame:
    """A data frame as a 2-D array whose slices are converted on demand, to bound memory."""

    frame: _Frame
    dtype: np.dtype
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        row_count, feature_count = self.frame.shape
        return row_count, feature_count

    def __getitem__(self, row_slice: slice) -> np.ndarray:
        indexer = self.frame.iloc if hasattr(self.frame, "iloc") else self.frame
        return _convert_frame(indexer[row_slice], self.dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(_convert_frame(self.frame, self.dtype), dtype, copy=copy)


def _convert_frame(frame: _Frame, dtype: np.dtype) -> np.ndarray:
    return np.asarray(frame.to_numpy(dtype) if hasattr(frame, "iloc") else frame.to_numpy())


def _find_numeric_dtype(X: _Frame) -> np.dtype | None:
    """Return the common type of the columns, if `X` is a frame of numbers that has no nulls."""
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(X, pandas.DataFrame):
        dtypes = set(X.dtypes)
    elif polars and isinstance(X, polars.DataFrame) and X.height * X.width > _MIN_CHUNKED_VALUES:
        if any(c.has_nulls() or c.dtype.to_python() not in (int, float, bool) for c in X):
            return None
        dtypes = {X.head(1).to_numpy().dtype}
    else:
        return None
    is_numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes)
    return np.result_type(*dtypes) if is_numeric and 0 not in X.shape else None


def is_numeric_array(X: object) -> TypeGuard[np.ndarray]:
    """Return whether `X` is a non-empty 2-D NumPy array of real numbers or booleans."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "fiub"


def convert_features(X: object, estimator_name: str, allow_chunks: bool = False) -> Matrix:
    """Return `X` as a 2-D array or a CSR matrix. The index checks its values.

    With `allow_chunks`, a large data frame becomes a `ChunkedFrame`.
    """
    if is_numeric_array(X):
        return X
    if (dtype := _find_numeric_dtype(X)) is not None:
        frame = ChunkedFrame(X, dtype)
        is_large = frame.shape[0] * frame.shape[1] > _MIN_CHUNKED_VALUES
        return frame if allow_chunks and is_large else _convert_frame(X, dtype)
    return check_array(
        np.asarray(X) if isinstance(X, np.matrix) else X,
        accept_sparse="csr",
        ensure_all_finite=False,
        estimator=estimator_name,
        input_name="X",
    )
