"""Fast, exact k-nearest neighbors, from arrays or straight from a spreadsheet.

Imports are lazy, because scikit-learn, Polars, Matplotlib and Dask take seconds to load.
"""

from nearkin import fork_guard, thread_limits  # noqa: F401  Register fork and threadpoolctl hooks.
from nearkin.errors import InputError
lazy from nearkin import dask as dask
lazy from nearkin import plot as plot
lazy from nearkin.estimators import (
    VALID_METRICS,
    VALID_METRICS_SPARSE,
    BallTree,
    KDTree,
    KernelDensity,
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    KNeighborsRegressorCV,
    KNeighborsTransformer,
    KNNImputer,
    LocalOutlierFactor,
    NearestCentroid,
    NearestNeighbors,
    NeighborhoodComponentsAnalysis,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
    RadiusNeighborsTransformer,
    kneighbors_graph,
    patch_sklearn,
    radius_neighbors_graph,
    sort_graph_by_row_values,
    unpatch_sklearn,
)
lazy from nearkin.model import Model, load, train
lazy from nearkin.recommend import Recommender
lazy from nearkin.tables import read_table
lazy from nearkin.tabular import TabularClassifier, TabularRegressor
lazy from nearkin.unsupervised import find_neighbors, impute_missing, score_outliers
lazy from nearkin.vectors import VectorIndex

__all__ = [
    "VALID_METRICS",
    "VALID_METRICS_SPARSE",
    "BallTree",
    "InputError",
    "KDTree",
    "KNNImputer",
    "KNeighborsClassifier",
    "KNeighborsClassifierCV",
    "KNeighborsRegressor",
    "KNeighborsRegressorCV",
    "KNeighborsTransformer",
    "KernelDensity",
    "LocalOutlierFactor",
    "Model",
    "NearestCentroid",
    "NearestNeighbors",
    "NeighborhoodComponentsAnalysis",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "Recommender",
    "TabularClassifier",
    "TabularRegressor",
    "VectorIndex",
    "find_neighbors",
    "impute_missing",
    "kneighbors_graph",
    "load",
    "patch_sklearn",
    "radius_neighbors_graph",
    "read_table",
    "score_outliers",
    "sort_graph_by_row_values",
    "train",
    "unpatch_sklearn",
]


def __dir__() -> list[str]:
    """Omit `dask`, which tools that inspect every attribute could not import without its extra."""
    return __all__
