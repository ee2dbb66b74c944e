"""Encoding columns as points without a target, so that only equal rows are at distance 0."""

from collections.abc import Sequence

import numpy as np
lazy from scipy.sparse import csr_array, hstack

from nearkin.errors import InputError, format_option
from nearkin.formatting import format_names
from nearkin.metrics.validation import Matrix, is_sparse
from nearkin.preprocessing.coordinates import check_latitudes
from nearkin.preprocessing.encoders import SCALES, NumericEncoder, VectorEncoder
from nearkin.preprocessing.row_hashing import compute_content_order
from nearkin.preprocessing.schema import Column, FeatureType
from nearkin.preprocessing.tfidf import TfidfEncoder
from nearkin.preprocessing.transformer import FeatureTransformer
from nearkin.search import resolve_metric
from nearkin.unsupervised.columns import find_missing_values

EARTH_RADIUS_KILOMETERS = 6371.0088  # The mean radius of the WGS 84 ellipsoid.
MAX_DENSE_LEVELS = 64  # A category with more levels is a sparse block.
# Sparse blocks up to this total width are searched as dense: that is faster beside dense features.
MAX_DENSIFIED_FEATURES = 512
MAX_DENSIFIED_CELLS = 2**26
# A feature that is 0 in both rows changes no distance of these metrics.
_PADDABLE_METRICS = ("euclidean", "sqeuclidean", "minkowski", "manhattan", "chebyshev", "cosine")


class ColumnEncoder:
    """Maps one column to a block of features, by the statistics of the reference rows."""

    def __init__(self, column: Column, scale: str) -> None:
        self._column, self._has_missing_indicator = column, False
        values = column.values
        if column.feature_type == FeatureType.TEXT:
            self._tfidf = TfidfEncoder.fit(values)
        elif column.feature_type == FeatureType.VECTOR:
            # A sum depends on the order of its terms.
            encoder = VectorEncoder.fit(values[compute_content_order([values])], scale)
            self._transformer = FeatureTransformer([encoder])
        elif column.feature_type != FeatureType.CATEGORY:
            numeric_encoder = NumericEncoder.fit(values, scale)
            self._transformer = FeatureTransformer([numeric_encoder])
            self._has_missing_indicator = numeric_encoder.has_missing_indicator

    def encode(self, values: np.ndarray) -> tuple[Matrix, np.ndarray]:
        """Return the block, and each row's squared norm in features that the reference lacks.

        Those are an unseen category, an unseen word, and the indicator of a missing number.
        """
        if self._column.feature_type == FeatureType.TEXT:
            return self._encode_texts(values)
        if self._column.feature_type == FeatureType.CATEGORY:
            return self._encode_categories(values)
        is_unseen = find_missing_values(self._column, values) & (not self._has_missing_indicator)
        return self._transformer.transform([values]), is_unseen.astype(np.float64)

    def _encode_categories(self, codes: np.ndarray) -> tuple[Matrix, np.ndarray]:
        level_count, is_seen = len(self._column.levels), codes >= 0
        if level_count <= MAX_DENSE_LEVELS:
            return (codes[:, None] == np.arange(level_count)).astype(np.float64), 1.0 - is_seen
        entries = np.ones(is_seen.sum()), (np.flatnonzero(is_seen), codes[is_seen])
        return csr_array(entries, shape=(len(codes), level_count)), 1.0 - is_seen

    def _encode_texts(self, texts: np.ndarray) -> tuple[Matrix, np.ndarray]:
        """Unseen words count in the norm: otherwise "Ann Lee" would duplicate "Ann"."""
        encoder, known_count = self._tfidf, len(self._tfidf.vocabulary)
        if texts is not self._column.values:
            unseen = sorted(set(TfidfEncoder.fit(texts).vocabulary) - set(encoder.vocabulary))
            idf = np.append(encoder.idf, np.full(len(unseen), encoder.idf.max(initial=1)))
            encoder = TfidfEncoder([*encoder.vocabulary, *unseen], idf)
        vectors = encoder.encode(texts)
        # At the origin, a text without words would be nearer to every text than any other is.
        is_empty = csr_array((np.diff(vectors.indptr) == 0)[:, None].astype(np.float64))
        block = hstack([vectors[:, :known_count], is_empty], format="csr")
        return block, vectors[:, known_count:].power(2) @ np.ones(vectors.shape[1] - known_count)


class FeatureSpace:
    """The metric and the encoders of a reference table.

    Attributes
    ----------
    distance_unit : float
        The factor from the metric's distances to the user's: kilometers per radian, or 1.
    """

    def __init__(self, columns: list[Column], metric: str, scale: str | None) -> None:
        self.columns, self.metric = columns, resolve_metric(metric)
        feature_types = {column.feature_type for column in columns}
        if scale not in (None, *SCALES):
            raise InputError(
                f'{format_option("scale")} must be one of {", ".join(SCALES)}, not "{scale}"'
            )
        self._is_geographic = metric == "haversine"
        if self._is_geographic and scale not in (None, "none"):
            raise InputError(f"haversine takes degrees: omit {format_option('scale')}")
        is_unscaled = feature_types in ({FeatureType.TEXT}, {FeatureType.VECTOR})
        self._scale = scale or ("none" if is_unscaled else "standard")
        self.distance_unit = EARTH_RADIUS_KILOMETERS if self._is_geographic else 1.0
        encoder_scale = "radians" if self._is_geographic else self._scale
        self._encoders = [ColumnEncoder(column, encoder_scale) for column in columns]
        self._is_sparse = requires_sparse(columns)
        if self._is_sparse and not self.metric.supports_sparse:
            raise InputError(
                f"text and categories with hundreds of values cannot be compared by {metric} "
                f"distance: omit {format_option('metric')}, or add them to "
                f"{format_option('ignore')}"
            )

    def describe(self) -> str:
        """Return a note that names the features, the metric and the unit of distance."""
        names = format_names([column.name for column in self.columns])
        if self._is_geographic:
            return f"Comparing {names} by haversine distance, in kilometers."
        unscaled_types = FeatureType.TEXT, FeatureType.CATEGORY
        is_scaled = any(column.feature_type not in unscaled_types for column in self.columns)
        scaling = f", with {'no' if self._scale == 'none' else self._scale} scaling" * is_scaled
        return f"Comparing {names} by {self.metric.name} distance{scaling}."

    def find_valid_rows(self, values: Sequence[np.ndarray], row_numbers: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that have a value, or under haversine both coordinates."""
        pairs = zip(self.columns, values, strict=True)
        is_missing = np.array([find_missing_values(*pair) for pair in pairs])
        if self._is_geographic:
            check_latitudes(self.columns[0].name, values[0], row_numbers)
            return np.asarray(~is_missing.any(axis=0))
        return np.asarray(~is_missing.all(axis=0))

    def encode_reference(self) -> list[Matrix]:
        """Return each column's block of features for the reference rows."""
        pairs = zip(self._encoders, self.columns, strict=True)
        return [encoder.encode(column.values)[0] for encoder, column in pairs]

    def encode_queries(self, values: Sequence[np.ndarray]) -> tuple[list[Matrix], np.ndarray]:
        """Return each column's block, and each row's norm in features that the reference lacks."""
        blocks, squares = zip(
            *map(ColumnEncoder.encode, self._encoders, values, strict=True), strict=True
        )
        return list(blocks), np.sqrt(sum(squares))

    def build_points(self, blocks: list[Matrix], unseen_norms: np.ndarray | None = None) -> Matrix:
        """Concatenate `blocks` and, where the metric allows a further feature, `unseen_norms`."""
        if unseen_norms is not None and self.metric.name in _PADDABLE_METRICS:
            blocks = [*blocks, unseen_norms[:, None]]
        return stack_blocks(blocks, self._is_sparse)


def requires_sparse(columns: Sequence[Column]) -> bool:
    """Return whether the points of `columns` are a sparse matrix."""
    width = sum(len(each.levels) for each in columns if len(each.levels) > MAX_DENSE_LEVELS)
    return (
        any(column.feature_type == FeatureType.TEXT for column in columns)
        or width > MAX_DENSIFIED_FEATURES
        or width * len(columns[0].values) > MAX_DENSIFIED_CELLS
    )


def stack_blocks(blocks: Sequence[Matrix], as_sparse: bool) -> Matrix:
    """Concatenate dense and sparse blocks of features."""
    if as_sparse:
        return hstack(list(map(csr_array, blocks)), format="csr")
    return np.hstack([block.toarray() if is_sparse(block) else block for block in blocks])
