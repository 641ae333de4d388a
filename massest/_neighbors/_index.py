"""The interfaces of the neighbor indexes, which the k-d tree and the blocked search implement."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from massest._utils._parallel import Runner

NOISE_LABEL = -1


class NearestIndex(ABC):
    """An index of samples for k-nearest-neighbor queries."""

    @abstractmethod
    def query_nearest(
        self, queries: Any, n_neighbors: int, runner: Runner, max_candidates: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the ``n_neighbors`` nearest indexed samples of each query.

        Parameters
        ----------
        queries : {ndarray, sparse matrix} of shape (n_queries, n_features) or None
            If None, the queries are the indexed samples, and none is its own neighbor.
        n_neighbors : int
            At most the number of samples that can be a neighbor.
        runner : Runner
            Runs the chunks of queries.
        max_candidates : int, default=None
            If given, the index may end a query once it has examined this many samples.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors), dtype=float64
            In ascending order.
        indices : ndarray of shape (n_queries, n_neighbors), dtype=int
            The neighbors. A tie in distance goes to the lower index.
        """


class RadiusIndex(ABC):
    """An index of samples for queries within a fixed radius.

    The neighborhoods can hold ``n_samples ** 2`` pairs in total, so they are never returned. Each
    is reduced during the search, to its total weight or to its minimum label.
    """

    @abstractmethod
    def run_dbscan(
        self, min_weight: float, sample_weight: np.ndarray, runner: Runner
    ) -> tuple[np.ndarray, np.ndarray]:
        """Cluster the indexed samples by DBSCAN, with the radius of the index as ``eps``.

        Parameters
        ----------
        min_weight : float
            The minimum total weight within the radius of a core sample, including its own.
        sample_weight : ndarray of shape (n_samples,), dtype=float64
        runner : Runner
            Runs the chunks of samples.

        Returns
        -------
        labels : ndarray of shape (n_samples,), dtype=intp
            Clusters are numbered in the order of their first core sample. Noise is -1.
        core_indices : ndarray of shape (n_core_samples,), dtype=intp
        """

    @abstractmethod
    def set_labels(self, labels: np.ndarray) -> None:
        """Set the label of each indexed sample, a non-negative integer, for ``query_radius``."""

    @abstractmethod
    def query_radius(self, queries: Any, runner: Runner) -> np.ndarray:
        """Return the minimum label within the radius of each query, or -1 if there is none."""

    def make_radius_query(self, labels: np.ndarray) -> Callable[[Any, Runner], np.ndarray]:
        """Set the labels of the indexed samples, and return the bound ``query_radius`` method."""
        self.set_labels(labels)
        return self.query_radius
