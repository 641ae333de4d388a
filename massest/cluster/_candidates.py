"""The candidate clusterings of ``MassClusterer``, and the score that selects one of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from massest._neighbors._graph import compute_expected_coverage
from massest.cluster._communities import IsolationGraph, SpectralEmbedding
from massest.cluster._cores import CoreSamples
from massest.cluster._modes import ModeClustering
from massest.cluster._stability import compute_cluster_stability

# Stability beyond this earns nothing, or the coarsest split of a table would always win.
_SUFFICIENT_STABILITY = 0.9
# The exponent of the stability is the number of scored samples over this. The halves of a small
# table are too small to reproduce even its true clusters.
_SAMPLES_PER_STABILITY_EXPONENT = 512
# This breaks near ties in favor of fewer clusters, which makes refits agree more often.
_COMPLEXITY_EXPONENT = 0.1
# The score of a candidate with fewer clusters than the density has modes is multiplied by this.
# The silhouette alone is indifferent to a small, well separated cluster.
_MERGED_MODES_FACTOR = 0.9


class Candidate(ABC):
    """A clustering of the first samples of a table, which can be repeated on subsamples."""

    labels: np.ndarray

    @abstractmethod
    def iterate_refits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the sample indices of each subsample, and the labels from clustering it alone."""

    @abstractmethod
    def find_core_samples(self) -> tuple[np.ndarray, CoreSamples]:
        """Return sample indices, and the core samples among them with their final labels."""

    @cached_property
    def cluster_stability(self) -> np.ndarray:
        """The result of ``compute_cluster_stability`` for ``labels``."""
        return compute_cluster_stability(self.labels, self.iterate_refits())


class ModeCandidate(Candidate):
    """The density modes of X. ``cluster(X, fraction)`` finds those of a fraction of the samples."""

    def __init__(
        self,
        X: np.ndarray,
        halves: list[np.ndarray],
        cluster: Callable[[np.ndarray, float], ModeClustering],
    ) -> None:
        self._X = X
        self._halves = halves
        self._cluster = cluster
        self.modes = cluster(X, 1)
        self.labels = self.modes.labels

    def iterate_refits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for indices in self._halves:
            yield indices, self._cluster(self._X[indices], 0.5).labels

    def find_core_samples(self) -> tuple[np.ndarray, CoreSamples]:
        return self.modes.unique_indices, self.modes.cores


@dataclass
class CommunityCandidate(Candidate):
    """A spectral clustering of an isolation graph.

    Attributes
    ----------
    labels : ndarray of shape (n_graph_samples,)
        Consecutive labels without noise.
    graph : IsolationGraph
    half_embeddings : list of (ndarray, SpectralEmbedding)
        The sample indices of each subsample, and the embedding of a graph of its own.
    min_size : float
        A smaller community becomes noise.
    """

    labels: np.ndarray
    graph: IsolationGraph
    half_embeddings: list[tuple[np.ndarray, SpectralEmbedding]]
    min_size: float

    def iterate_refits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        n_clusters = self.labels.max() + 1
        for indices, embedding in self.half_embeddings:
            if n_clusters == 1:
                yield indices, self.labels[indices]
            else:
                yield indices, embedding.find_communities(n_clusters)

    def find_core_samples(self) -> tuple[np.ndarray, CoreSamples]:
        return np.arange(len(self.labels)), self.graph.find_core_samples(self.labels, self.min_size)


def compute_quality(labels: np.ndarray, graph: IsolationGraph) -> float:
    """Compute silhouette times modularity, on the samples of ``graph`` that are not noise."""
    labels = labels[: graph.n_samples]
    indices = np.flatnonzero(labels >= 0)
    if 0 < len(indices) < len(labels):
        graph = graph.select_samples(indices)
    return graph.score_clustering(labels[indices])


def select_candidate(
    candidates: Sequence[Candidate], graph: IsolationGraph, n_modes: int
) -> Candidate:
    """Return the candidate with the highest score, or the first of those that tie.

    With ``p`` the fractions of the samples in each cluster, and ``n`` the samples of ``graph``::

        score = quality * sum(p ** 2) ** 0.1 * min(stability / 0.9, 1) ** (n / 512)

    ``stability`` is the mean over the clusters, weighted by ``p``. It is costly, so it is computed
    only for the candidates that the other factors leave a chance to win. A candidate with fewer
    than ``n_modes`` clusters loses a tenth of its score.
    """
    upper_bounds = []
    for candidate in candidates:
        concentration = compute_expected_coverage(candidate.labels[candidate.labels >= 0])
        quality = compute_quality(candidate.labels, graph)
        if candidate.labels.max() + 1 < n_modes:
            quality *= _MERGED_MODES_FACTOR
        upper_bounds.append(quality * concentration**_COMPLEXITY_EXPONENT)

    exponent = graph.n_samples / _SAMPLES_PER_STABILITY_EXPONENT
    best_candidate = candidates[0]
    best_score = 0.0
    for index in np.argsort(-np.array(upper_bounds), kind="stable"):
        if upper_bounds[index] <= best_score:
            break
        candidate = candidates[index]
        stability = candidate.cluster_stability[candidate.labels[candidate.labels >= 0]].mean()
        score = upper_bounds[index] * min(stability / _SUFFICIENT_STABILITY, 1) ** exponent
        if score > best_score:
            best_candidate = candidate
            best_score = score
    return best_candidate
