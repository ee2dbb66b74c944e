"""Tables without a target: nearest rows, imputation and outliers."""

from nearkin.unsupervised.imputation import impute_missing
from nearkin.unsupervised.neighbors import find_neighbors
from nearkin.unsupervised.outliers import score_outliers

__all__ = ["find_neighbors", "impute_missing", "score_outliers"]
