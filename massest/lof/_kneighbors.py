"""The neighbor queries that ``LocalOutlierFactor`` inherits from ``KNeighborsMixin``."""

from typing import Any

from sklearn.neighbors import NearestNeighbors
from sklearn.utils.metaestimators import available_if


def _check_has_neighbors(estimator: Any) -> bool:
    """Raise an ``AttributeError`` if the estimator's ``algorithm`` stores no training rows."""
    if estimator.algorithm == "demass":
        raise AttributeError("algorithm='demass' stores no rows, so it cannot find neighbors.")
    return True


class NeighborQueriesMixin:
    """Provide ``kneighbors`` and ``kneighbors_graph`` by delegating to a ``NearestNeighbors``."""

    def _get_nearest_neighbors(self) -> NearestNeighbors:
        """Return a ``NearestNeighbors`` that is fitted on the training rows.

        Subclasses must implement this method.
        """
        raise NotImplementedError

    def _validate_samples(self, X: Any, reset: bool = False) -> Any:
        """Convert ``X`` to an array or a CSR matrix, and record or check its columns.

        Subclasses must implement this method.
        """
        raise NotImplementedError

    @available_if(_check_has_neighbors)
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the exact nearest training rows. The first call builds scikit-learn's index.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), default=None
            The queries. By default they are the training rows, and none is its own neighbor.
        n_neighbors : int, default=None
            The number of neighbors of each query. By default, the constructor's value.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Nearest first. Present only if ``return_distance`` is true.
        indices : ndarray of shape (n_queries, n_neighbors)
            The indices of the training rows.
        """
        index = self._get_nearest_neighbors()
        queries = None if X is None else self._validate_samples(X)
        return index.kneighbors(queries, n_neighbors, return_distance)

    @available_if(_check_has_neighbors)
    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return the graph that connects each query to its exact nearest training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), default=None
            The queries. By default they are the training rows, and none is its own neighbor.
        n_neighbors : int, default=None
            The number of neighbors of each query. By default, the constructor's value.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether an edge has the weight 1 or the distance.

        Returns
        -------
        sparse matrix of shape (n_queries, n_samples_fit)
            The graph, in CSR format.
        """
        index = self._get_nearest_neighbors()
        queries = None if X is None else self._validate_samples(X)
        return index.kneighbors_graph(queries, n_neighbors, mode)
