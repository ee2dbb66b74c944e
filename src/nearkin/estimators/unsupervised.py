"""The estimators that find neighbors without targets."""

from typing import Self

from sklearn import neighbors

from nearkin.estimators.features import FeaturesLike
from nearkin.estimators.outputs import Graph
from nearkin.estimators.parameters import MetricLike, MetricParameters, select_constraints
from nearkin.estimators.queries import KNeighborsMixin, RadiusNeighborsMixin


class NearestNeighbors(KNeighborsMixin, RadiusNeighborsMixin, neighbors.NearestNeighbors):
    """Exact search for the k nearest training rows, or for those within a radius.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbors, k.
    radius : float, default=1.0
        The largest distance of a neighbor, inclusive.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        The k-d tree (either tree name) or the scan; "auto" chooses from the data. It affects speed,
        never results.
    leaf_size : int, default=30
        Scales the size of the tree's leaves. It affects speed, never results.
    metric : str, callable or DistanceMetric, default="minkowski"
        A scikit-learn metric, "precomputed", or a function of two rows.
    p : float, default=2
        The Minkowski power: 1 is Manhattan, 2 Euclidean and infinity Chebyshev.
    metric_params : dict, optional
        Keyword arguments of the metric, such as "w", "V" or "VI".
    n_jobs : int, optional
        The number of threads. None and -1 use every core available to the process.
    verbose : bool, default=False
        Whether to report the progress of searches on standard error.
    device : {"cpu", "cuda"}, default="cpu"
        "cuda" searches dense rows by Euclidean or cosine distance on an NVIDIA GPU, with the same
        results. It needs the extra `gpu`, and overrides `algorithm`.
    recall : float, optional
        Allows a faster k-neighbors search that finds at least this share of the true neighbors, on
        average; see `measured_recall_`. Distances stay exact. By default the search is exact.

    Attributes
    ----------
    effective_metric_ : str or callable
        The metric in use, such as "euclidean" for "minkowski" with p=2.
    effective_metric_params_ : dict
        Its keyword arguments.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of `X`, if it has names and all are strings.
    n_samples_fit_ : int
        The number of training rows.

    Examples
    --------
    >>> NearestNeighbors(n_neighbors=2).fit([[0], [3], [4]]).kneighbors([[5]])
    (array([[1., 2.]]), array([[2, 1]]))
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: MetricParameters | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        device: str = "cpu",
        recall: float | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device
        self.recall = recall

    _parameter_constraints = select_constraints(__init__)

    def fit(self, X: FeaturesLike, y: object = None) -> Self:
        """Store a copy of the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. A large memory map is not copied.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> NearestNeighbors().fit([[0], [3], [4]]).n_samples_fit_
        3
        """
        self._fit_index(X)
        return self

    def partial_fit(self, X: FeaturesLike, y: object = None) -> Self:
        """Append training rows, whose indices follow those of the earlier rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to append.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> NearestNeighbors().partial_fit([[0], [3]]).partial_fit([[4]]).kneighbors([[5]], 1)
        (array([[1.]]), array([[2]]))
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X)
        self._set_index(self._extend_index(self._validate_features(X, reset=False)))
        return self


class KNeighborsTransformer(KNeighborsMixin, neighbors.KNeighborsTransformer):
    """Transformer from rows to the graph of their k nearest training rows.

    A distance graph has `n_neighbors + 1` neighbors, since a training row is its own nearest.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph holds distances or ones.
    n_neighbors : int, default=5
        The number of neighbors, k.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        The k-d tree (either tree name) or the scan; "auto" chooses from the data. It affects speed,
        never results.
    leaf_size : int, default=30
        Scales the size of the tree's leaves. It affects speed, never results.
    metric : str, callable or DistanceMetric, default="minkowski"
        A scikit-learn metric, "precomputed", or a function of two rows.
    p : float, default=2
        The Minkowski power: 1 is Manhattan, 2 Euclidean and infinity Chebyshev.
    metric_params : dict, optional
        Keyword arguments of the metric, such as "w", "V" or "VI".
    n_jobs : int, optional
        The number of threads. None and -1 use every core available to the process.
    verbose : bool, default=False
        Whether to report the progress of searches on standard error.
    device : {"cpu", "cuda"}, default="cpu"
        "cuda" searches dense rows by Euclidean or cosine distance on an NVIDIA GPU, with the same
        results. It needs the extra `gpu`, and overrides `algorithm`.
    recall : float, optional
        Allows a faster k-neighbors search that finds at least this share of the true neighbors, on
        average; see `measured_recall_`. Distances stay exact. By default the search is exact.

    Attributes
    ----------
    effective_metric_ : str or callable
        The metric in use, such as "euclidean" for "minkowski" with p=2.
    effective_metric_params_ : dict
        Its keyword arguments.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of `X`, if it has names and all are strings.
    n_samples_fit_ : int
        The number of training rows.

    Examples
    --------
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [3], [4]]).toarray().tolist()
    [[0.0, 3.0, 0.0], [0.0, 0.0, 1.0], [0.0, 1.0, 0.0]]
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: MetricParameters | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        device: str = "cpu",
        recall: float | None = None,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device
        self.recall = recall

    _parameter_constraints = select_constraints(__init__)

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def fit(self, X: FeaturesLike, y: object = None) -> Self:
        """Store a copy of the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. A large memory map is not copied.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> KNeighborsTransformer().fit([[0], [3], [4]]).n_samples_fit_
        3
        """
        self._fit_index(X)
        return self

    def transform(self, X: FeaturesLike) -> Graph:
        """Compute the graph that links each row of `X` to its nearest training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
            The queries.

        Returns
        -------
        sparse matrix of shape (n_queries, n_samples_fit)
            The graph, in CSR format.

        Examples
        --------
        >>> KNeighborsTransformer(n_neighbors=1).fit([[0], [3], [4]]).transform([[5]]).toarray()
        array([[0., 2., 1.]])
        """
        return self.kneighbors_graph(
            X, int(self.n_neighbors) + (self.mode == "distance"), self.mode
        )


class RadiusNeighborsTransformer(RadiusNeighborsMixin, neighbors.RadiusNeighborsTransformer):
    """Transformer from rows to the graph of the training rows within a radius.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph holds distances or ones.
    radius : float, default=1.0
        The largest distance of a neighbor, inclusive.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        The k-d tree (either tree name) or the scan; "auto" chooses from the data. It affects speed,
        never results.
    leaf_size : int, default=30
        Scales the size of the tree's leaves. It affects speed, never results.
    metric : str, callable or DistanceMetric, default="minkowski"
        A scikit-learn metric, "precomputed", or a function of two rows.
    p : float, default=2
        The Minkowski power: 1 is Manhattan, 2 Euclidean and infinity Chebyshev.
    metric_params : dict, optional
        Keyword arguments of the metric, such as "w", "V" or "VI".
    n_jobs : int, optional
        The number of threads. None and -1 use every core available to the process.
    verbose : bool, default=False
        Whether to report the progress of searches on standard error.

    Attributes
    ----------
    effective_metric_ : str or callable
        The metric in use, such as "euclidean" for "minkowski" with p=2.
    effective_metric_params_ : dict
        Its keyword arguments.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of `X`, if it has names and all are strings.
    n_samples_fit_ : int
        The number of training rows.

    Examples
    --------
    >>> RadiusNeighborsTransformer(radius=2).fit_transform([[0], [3], [4]]).toarray().tolist()
    [[0.0, 0.0, 0.0], [0.0, 0.0, 1.0], [0.0, 1.0, 0.0]]
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: MetricParameters | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.mode = mode
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.verbose = verbose

    _parameter_constraints = select_constraints(__init__)

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def fit(self, X: FeaturesLike, y: object = None) -> Self:
        """Store a copy of the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. A large memory map is not copied.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> RadiusNeighborsTransformer().fit([[0], [3], [4]]).n_samples_fit_
        3
        """
        self._fit_index(X)
        return self

    def transform(self, X: FeaturesLike) -> Graph:
        """Compute the graph that links each row of `X` to the training rows within the radius.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
            The queries.

        Returns
        -------
        sparse matrix of shape (n_queries, n_samples_fit)
            The graph, in CSR format.

        Examples
        --------
        >>> RadiusNeighborsTransformer(radius=2).fit([[0], [3], [4]]).transform([[5]]).toarray()
        array([[0., 2., 1.]])
        """
        return self.radius_neighbors_graph(X, mode=self.mode, sort_results=True)
