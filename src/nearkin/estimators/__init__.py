"""The scikit-learn contract: a drop-in for `sklearn.neighbors`.

The names that have no neighbor search to speed up are scikit-learn's own.
"""

lazy from sklearn.neighbors import (
    VALID_METRICS,
    VALID_METRICS_SPARSE,
    KernelDensity,
    NearestCentroid,
    NeighborhoodComponentsAnalysis,
    sort_graph_by_row_values,
)

from nearkin.estimators.sklearn_import import import_neighbors
lazy from nearkin.estimators.classification import KNeighborsClassifier, RadiusNeighborsClassifier
lazy from nearkin.estimators.cross_validation import KNeighborsClassifierCV, KNeighborsRegressorCV
lazy from nearkin.estimators.graphs import kneighbors_graph, radius_neighbors_graph
lazy from nearkin.estimators.imputation import KNNImputer
lazy from nearkin.estimators.outliers import LocalOutlierFactor
lazy from nearkin.estimators.patching import patch_sklearn, unpatch_sklearn
lazy from nearkin.estimators.regression import KNeighborsRegressor, RadiusNeighborsRegressor
lazy from nearkin.estimators.trees import BallTree, KDTree
lazy from nearkin.estimators.unsupervised import (
    KNeighborsTransformer,
    NearestNeighbors,
    RadiusNeighborsTransformer,
)

import_neighbors()

__all__ = [
    "VALID_METRICS",
    "VALID_METRICS_SPARSE",
    "BallTree",
    "KDTree",
    "KNNImputer",
    "KNeighborsClassifier",
    "KNeighborsClassifierCV",
    "KNeighborsRegressor",
    "KNeighborsRegressorCV",
    "KNeighborsTransformer",
    "KernelDensity",
    "LocalOutlierFactor",
    "NearestCentroid",
    "NearestNeighbors",
    "NeighborhoodComponentsAnalysis",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "patch_sklearn",
    "radius_neighbors_graph",
    "sort_graph_by_row_values",
    "unpatch_sklearn",
]
