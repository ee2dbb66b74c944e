"""The pipeline from columns to points: its configurations, and fitting one to a dataset."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from nearkin.errors import InputError, format_option
from nearkin.model.dataset import Dataset, Split
from nearkin.model.intervals import ConformalIntervals
from nearkin.model.options import Options
from nearkin.model.voters import Points
from nearkin.parallel import Executor
from nearkin.preprocessing.agop import MAX_AGOP_FEATURES, fit_agop_transform
from nearkin.preprocessing.coordinates import check_latitudes
from nearkin.preprocessing.encoders import (
    TargetEncoder,
    embed_targets,
    fit_encoder,
    is_high_cardinality,
)
from nearkin.preprocessing.metric_learning import (
    NcaTrainingSet,
    fit_linear_transform,
    limit_blas_threads,
)
from nearkin.preprocessing.schema import FeatureType
from nearkin.preprocessing.tfidf import TfidfEncoder
from nearkin.preprocessing.transformer import BLOCK_ROWS, MAX_MIXED_FEATURES, FeatureTransformer
from nearkin.search import resolve_metric
from nearkin.thread_limits import get_default_thread_count
from nearkin.voting.weights import GaussianWeighting, Weighting

NCA_METRICS = ("euclidean", "manhattan")  # The metrics that suit a learned linear transform.
MIN_NCA_ROWS = 40
MAX_NCA_ROWS = 3000
MAX_NCA_CELLS = 1_500_000
MIN_PARALLEL_NCA_ROWS = 500
MIN_HOMOGENEOUS_COLUMNS = 16
MIN_THREADED_BLAS_ROWS = 64
TEXT_SHARES = (0.1, 0.9, 0.99)
# Larger ratios would amplify what a held-out score reveals of its own row's target.
SCORE_RATIOS = (0.25, 0.8, 2.5, 7.0)
MIN_SCORE_ROWS = 100
MAX_SCORE_CLASSES = 32


@dataclass(frozen=True)
class PipelineConfig:
    """How distance is measured.

    Attributes
    ----------
    metric_learning
        "equal" leaves the scaled features as they are, "weighted" learns a weight for each column,
        and "mixed" and "agop" learn a linear map, by NCA and by the average gradient outer product.
    text_share
        The fraction of the total variance that text contributes, beside other columns.
    score_ratio
        The distance that one standard deviation of the target's score spans, over the spread of the
        other coordinates. With 0, scores are not coordinates.
    """

    scale: str
    metric: str
    metric_learning: str = "equal"
    text_share: float = 0.5
    score_ratio: float = 0.0


@dataclass(frozen=True, eq=False)
class FittedPipeline:
    """Everything that was tuned or fitted.

    Attributes
    ----------
    ks, scores
        Each k that was tried, and its accuracy (balanced, with `balance`) or RMSE in tuning.
    intervals
        The prediction intervals of a numeric target; None for classes.
    bandwidth
        That of "gaussian" weights, or else 0.
    prior_weight
        The vote of the class frequencies, where the nearest row's is 1.
    train_scores
        If scores are coordinates, those of the training rows, of the shape (row, score).
    """

    config: PipelineConfig
    transformer: FeatureTransformer
    k: int
    weights: str
    ks: list[int]
    scores: list[float]
    intervals: ConformalIntervals | None
    bandwidth: float = 0.0
    prior_weight: float = 0.0
    train_scores: np.ndarray | None = None

    @property
    def weighting(self) -> Weighting:
        """The vote weights, as the voting package takes them."""
        return GaussianWeighting(self.bandwidth) if self.weights == "gaussian" else self.weights

    def check_features(
        self, data: Dataset, columns: list[np.ndarray], row_numbers: np.ndarray | None = None
    ) -> None:
        """Raise `InputError` if new rows are outside the domain of the metric."""
        if self.config.metric == "haversine":
            check_latitudes(data.columns[0].name, columns[0], row_numbers)

    def compute_column_weights(self, data: Dataset) -> dict[str, float]:
        """Return each column's fraction of the variance of the points, largest first."""
        variances = self.transformer.compute_column_variances(data.values)
        weights = variances / (variances.sum() or 1)
        order = np.argsort(-weights, kind="stable")
        return {data.columns[i].name: float(weights[i]) for i in order}


class PipelineFactory:
    """Lists the configurations for a dataset, and fits their transformers with shared caches."""

    def __init__(self, data: Dataset, options: Options) -> None:
        self._data, self._options = data, options
        self._feature_types = {column.feature_type for column in data.columns}
        self._mixes_text = data.has_text and len(self._feature_types) > 1
        self._target_encoded = [
            i for i, each in enumerate(data.columns) if is_high_cardinality(each)
        ]
        self._base_transformers: dict[str, FeatureTransformer] = {}
        self._linear_transforms: dict[tuple[str, bytes], np.ndarray] = {}
        self._latest_features: dict[str, np.ndarray] = {}

    def list_configs(self) -> list[PipelineConfig]:
        """Return the configurations that the options allow, simplest first."""
        scale, metric, has_text = self._options.scale, self._options.metric, self._data.has_text
        if metric == "haversine":
            if scale not in (None, "none"):
                raise InputError(f"haversine takes degrees: omit {format_option('scale')}")
            return [PipelineConfig("radians", "haversine")]
        if has_text and metric and not resolve_metric(metric).supports_sparse:
            raise InputError(
                f"text cannot be compared by {metric} distance: omit {format_option('metric')}"
            )
        if self._feature_types == {FeatureType.TEXT}:
            if scale not in (None, "none"):
                raise InputError(f"text is not scaled: omit {format_option('scale')}")
            return [PipelineConfig("none", metric or "cosine")]
        is_metric_fixed = bool(metric) or has_text or self._options.is_textbook
        metrics = [metric or NCA_METRICS[0]] if is_metric_fixed else list(NCA_METRICS)
        configs = [PipelineConfig(scale or "robust", name) for name in metrics]
        if scale in (None, "none") and not is_metric_fixed and self._is_homogeneous():
            configs.insert(0, PipelineConfig("none", "cosine"))
        if scale:  # A specified scale is not reweighted.
            return configs
        if self._feature_types & {FeatureType.NUMBER, FeatureType.DATE} and not has_text:
            configs.append(PipelineConfig("standard", metrics[0]))
        if metrics[0] not in NCA_METRICS:
            return [*configs, PipelineConfig("none", metrics[0])]
        return configs + self._list_nca_configs(metrics)

    def list_refinements(self, config: PipelineConfig) -> list[PipelineConfig]:
        """Return the variants of the best configuration to try next: other shares of text."""
        return [replace(config, text_share=share) for share in TEXT_SHARES if self._mixes_text]

    def list_score_configs(self, ranked_configs: list[PipelineConfig]) -> list[PipelineConfig]:
        """Return the variants with score coordinates of the best configuration that can have them.

        Cross-fitted scores would show later rows to earlier ones, so a table with times has none.
        """
        data, options = self._data, self._options
        if options.k or options.scale or data.has_text or data.times is not None:
            return []
        if len(data) < MIN_SCORE_ROWS or data.target.class_count > MAX_SCORE_CLASSES:
            return []
        bases = [c for c in ranked_configs if (c.scale, c.metric) == ("robust", "euclidean")]
        if (
            not bases
            or len(self._fit_base_transformer("robust").column_indices) > MAX_AGOP_FEATURES
        ):
            return []
        return [replace(bases[0], score_ratio=ratio) for ratio in SCORE_RATIOS]

    def is_supervised(self, config: PipelineConfig) -> bool:
        """Return whether the transformer for `config` depends on the targets."""
        return config.metric_learning != "equal" or bool(self._target_encoded)

    def fit_linear_transforms(
        self, modes: Sequence[str], train_sets: list[np.ndarray]
    ) -> list[np.ndarray]:
        """Return the linear transform of each mode of metric learning, on each set of rows.

        They are fitted in parallel, and cached.
        """
        tasks, all_keys = [], []
        for row_indices in train_sets:
            keys = [(mode, row_indices.tobytes()) for mode in modes]
            all_keys += keys
            if missing_keys := set(keys) - self._linear_transforms.keys():
                training_set = self._build_nca_training_set(row_indices)
                tasks += [(key, training_set) for key in sorted(missing_keys)]

        def fit_and_cache_transform(task: tuple[tuple[str, bytes], NcaTrainingSet]) -> None:
            key, rows = task
            if key[0] == "agop":
                self._linear_transforms[key] = fit_agop_transform(rows.features, rows.targets)
            else:
                self._linear_transforms[key] = fit_linear_transform(rows, key[0] == "mixed")

        if tasks:
            with limit_blas_threads():
                Executor().run_tasks(
                    fit_and_cache_transform, tasks, serial=len(self._data) < MIN_PARALLEL_NCA_ROWS
                )
        return [self._linear_transforms[key] for key in all_keys]

    def fit_transformer(
        self, config: PipelineConfig, encoder_indices: np.ndarray, nca_indices: np.ndarray
    ) -> FeatureTransformer:
        """Fit target encoders on the rows `encoder_indices`, and NCA on the rows `nca_indices`."""
        transformer = self.fit_target_encoders(config.scale, encoder_indices)
        if config.metric_learning != "equal":
            (matrix,) = self.fit_linear_transforms([config.metric_learning], [nca_indices])
            transformer = replace(transformer, linear_transform=matrix)
        if not self._mixes_text:
            return transformer
        variances = replace(transformer, text_weight=0.0).compute_column_variances(
            self._data.values
        )
        odds = config.text_share / (1 - config.text_share)
        return replace(transformer, text_weight=float(np.sqrt(odds * variances.sum())) or 1.0)

    def fit_target_encoders(self, scale: str, row_indices: np.ndarray) -> FeatureTransformer:
        """Return the base transformer with its target encoders refitted on some rows."""
        encoders = list(self._fit_base_transformer(scale).encoders)
        for index in self._target_encoded:
            target_encoder = self._create_target_encoder(row_indices)
            encoders[index] = fit_encoder(self._data.columns[index], scale, target_encoder)
        return FeatureTransformer(encoders)

    def transform_rows(self, config: PipelineConfig, transformer: FeatureTransformer) -> Points:
        """Return all rows as points. A small table's features are cached for the next trial."""
        if self._target_encoded or self._data.has_text or len(self._data) > BLOCK_ROWS:
            return transform_columns(transformer, self._data.values)
        if config.scale not in self._latest_features:
            features = np.ascontiguousarray(transformer.encode_features(self._data.values))
            self._latest_features = {config.scale: features}
        with _apply_n_jobs_to_blas(transformer, len(self._data)):
            return transformer.apply_linear_transform(self._latest_features[config.scale])

    def _list_nca_configs(self, metrics: list[str]) -> list[PipelineConfig]:
        if len(self._data) < MIN_NCA_ROWS:
            return []
        column_indices, configs = self._fit_base_transformer("robust").column_indices, []
        if len(np.unique(column_indices)) > 1:
            configs += [PipelineConfig("robust", name, "weighted") for name in metrics]
        if len(column_indices) < 2 or self._data.has_text or "euclidean" not in metrics:
            return configs
        # Scores make NCA's mix redundant, but a specified k or a time rules them out.
        k, has_times = self._options.k, self._data.times is not None
        if (k or has_times) and len(column_indices) <= MAX_MIXED_FEATURES:
            configs.append(PipelineConfig("robust", "euclidean", "mixed"))
        if not k and len(column_indices) <= MAX_AGOP_FEATURES:
            configs.append(PipelineConfig("robust", "euclidean", "agop"))
        return configs

    def _fit_base_transformer(self, scale: str) -> FeatureTransformer:
        """Return the cached transformer that is fitted on all rows, with no linear transform."""
        if scale not in self._base_transformers:
            target_encoder = self._create_target_encoder(np.arange(len(self._data)))
            encoders = [
                TfidfEncoder.fit(column.values)
                if column.feature_type == FeatureType.TEXT
                else fit_encoder(column, scale, target_encoder)
                for column in self._data.columns
            ]
            self._base_transformers[scale] = FeatureTransformer(encoders)
        return self._base_transformers[scale]

    def _create_target_encoder(self, row_indices: np.ndarray) -> TargetEncoder:
        return TargetEncoder(self._data.targets, self._data.target.class_count, row_indices)

    def _build_nca_training_set(self, train_indices: np.ndarray) -> NcaTrainingSet:
        data, transformer = self._data, self._fit_base_transformer("robust")
        column_indices = transformer.column_indices
        size = np.clip(MAX_NCA_CELLS // len(column_indices), 300, MAX_NCA_ROWS)
        sample, weights = data.sample_rows(train_indices, size, self._options.balance)
        features = transformer.encode_features(data.take_values(sample))
        # Cross-fitting: a target encoding that had seen a row's own target would be overrated.
        for split in self._create_inner_splits(train_indices) if self._target_encoded else ():
            is_test = np.isin(sample, train_indices[split.test_indices])
            out_of_fold = self.fit_target_encoders("robust", train_indices[split.train_indices])
            features[is_test] = out_of_fold.encode_features(data.take_values(sample[is_test]))
        targets = embed_targets(data.targets[sample], data.target.class_count, 64)
        return NcaTrainingSet(features, column_indices, targets, data.groups[sample], weights)

    def _create_inner_splits(self, row_indices: np.ndarray) -> list[Split]:
        return replace(self._data, columns=[], times=None).take(row_indices).create_splits(5)

    def _is_homogeneous(self) -> bool:
        """Return whether the table is vectors, or many numbers on one scale, such as pixels."""
        is_wide = len(self._data.columns) >= MIN_HOMOGENEOUS_COLUMNS
        if self._feature_types != {FeatureType.NUMBER} or not is_wide:
            return FeatureType.VECTOR in self._feature_types
        variances = self._fit_base_transformer("none").compute_column_variances(self._data.values)
        return bool(variances.max() <= 100 * np.median(variances))


def transform_columns(
    transformer: FeatureTransformer, columns: list[np.ndarray], scores: np.ndarray | None = None
) -> Points:
    """Return parsed columns as points, on no more threads than `n_jobs` allows."""
    with _apply_n_jobs_to_blas(transformer, len(columns[0])):
        return transformer.transform(columns, scores)


def _apply_n_jobs_to_blas(
    transformer: FeatureTransformer, row_count: int
) -> AbstractContextManager[None]:
    """Return a context that keeps the product with a linear map off BLAS's own threads."""
    has_matrix = transformer.linear_transform.ndim == 2 or transformer.score_model is not None
    uses_blas = has_matrix and row_count >= MIN_THREADED_BLAS_ROWS
    if uses_blas and Executor().thread_count < get_default_thread_count():
        return limit_blas_threads()
    return nullcontext()
