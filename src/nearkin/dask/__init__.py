"""Exact k-NN on training rows that are spread over the workers of a Dask cluster."""

try:
    from nearkin.dask.classification import KNeighborsClassifier
    from nearkin.dask.regression import KNeighborsRegressor
    from nearkin.dask.unsupervised import NearestNeighbors
except ImportError as error:
    raise ImportError(
        f'nearkin.dask needs the extra "dask": pip install "nearkin[dask]" ({error})'
    ) from error

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]
