"""Select the clusters of ``MassClusterer``: density modes, or communities of a graph."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from massest._preprocessing._feature_stats import compute_resolution
from massest._utils._parallel import Runner
from massest.cluster._candidates import (
    Candidate,
    CommunityCandidate,
    ModeCandidate,
    select_candidate,
)
from massest.cluster._cluster_model import EUCLIDEAN_SPACE, ClusterModel
from massest.cluster._communities import MAX_GRAPH_SAMPLES, IsolationGraph, SpectralEmbedding
from massest.cluster._feature_weights import (
    compute_feature_scales,
    compute_feature_weights,
    find_continuous_features,
)
from massest.cluster._modes import MIN_CLUSTER_SAMPLES, ModeClustering, cluster_by_modes
from massest.cluster._stability import draw_halves

_MAX_WEIGHTING_SAMPLES = 4096
_MAX_COMMUNITIES = 20
# With at most this many columns, or below this intrinsic dimension, a sample is dense enough to
# show every saddle.
_MAX_LOW_DIMENSIONAL_COLUMNS = 3
_MAX_LOW_INTRINSIC_DIMENSION = 2.5
# Without a saddle, communities must exceed the quality that a Gaussian reaches by this factor.
_MIN_QUALITY_RATIO = 1.2


class _FeatureScaling(NamedTuple):
    """The weighted features in which clusters are sought.

    Attributes
    ----------
    features : ndarray of shape (n_selected,)
        The indices of the encoded features with a positive weight.
    factors : ndarray of shape (n_selected,)
        The multiplier of each.
    rounding_variance : float
        The squared distance that two rows with equal discrete features would have on average, if
        each value were uniform within its resolution: ``sum((resolution * factor) ** 2) / 6``.
    n_columns, n_discrete_columns : int
        The number of input columns behind those features, and of the discrete ones among them.
    has_structure : bool
        Whether any column is significantly multimodal or dependent on another.
    """

    features: np.ndarray
    factors: np.ndarray
    rounding_variance: float
    n_columns: int
    n_discrete_columns: int
    has_structure: bool


@dataclass(frozen=True)
class ClusterSelector:
    """The parameters of one fit of ``MassClusterer``. ``min_size`` counts sampled rows."""

    n_clusters: int | None
    min_size: float
    n_partitions: int
    rng: np.random.Generator
    runner: Runner

    def fit_model(
        self, X_transposed: np.ndarray, feature_columns: np.ndarray
    ) -> tuple[ClusterModel, np.ndarray]:
        """Weight the features, select clusters, and return their model and stability.

        Parameters
        ----------
        X_transposed : ndarray of shape (n_features, n_samples)
            The encoded sample, in random order.
        feature_columns : ndarray of shape (n_features,)
            The input column of each feature.
        """
        scaling = self._fit_scaling(X_transposed[:, :_MAX_WEIGHTING_SAMPLES], feature_columns)
        factors = scaling.factors
        X = np.multiply(X_transposed[scaling.features].T, factors, order="C", dtype=np.float64)
        halves = draw_halves(len(X), self.rng)
        mode_candidate = ModeCandidate(X, halves, self._cluster_by_modes)
        n_modes = mode_candidate.modes.cores.n_clusters
        are_modes_valid = n_modes > 0 if self.n_clusters is None else n_modes == self.n_clusters
        is_low_dimensional = (
            scaling.n_columns <= _MAX_LOW_DIMENSIONAL_COLUMNS
            or mode_candidate.modes.dimension < _MAX_LOW_INTRINSIC_DIMENSION
        )
        are_modes_sufficient = scaling.n_discrete_columns <= 1 and (
            is_low_dimensional or not scaling.has_structure
        )

        selected: Candidate = mode_candidate
        if not (are_modes_sufficient and are_modes_valid):
            X_graph = X[:MAX_GRAPH_SAMPLES]
            graph = self._build_graph(X_graph, scaling.rounding_variance)
            has_saddles = are_modes_valid and n_modes > 1
            candidates: list[Candidate] = [mode_candidate] if has_saddles else []
            candidates += self._list_communities(X, graph, halves, scaling, has_saddles)
            selected = select_candidate(candidates, graph, n_modes)

        sample_indices, cores = selected.find_core_samples()
        is_core = cores.labels >= 0
        # The final labels are ordered by size, and leave out the clusters that are too small.
        stability = np.zeros(cores.n_clusters)
        candidate_labels = selected.labels[sample_indices[is_core]]
        stability[cores.labels[is_core]] = selected.cluster_stability[candidate_labels]
        model = ClusterModel(
            features=scaling.features,
            factors=factors,
            core_samples=X[sample_indices[is_core]],
            core_labels=cores.labels[is_core],
            membership_strength=cores.membership_strength[is_core],
            radii=cores.radii,
            is_low_dimensional=is_low_dimensional,
        )
        return model, stability

    def _fit_scaling(
        self, X_transposed: np.ndarray, feature_columns: np.ndarray
    ) -> _FeatureScaling:
        """Compute each feature's factor: sqrt(weight / features in its column) / scale."""
        column_fractions = 1 / np.bincount(feature_columns)[feature_columns]
        scales = compute_feature_scales(X_transposed)
        is_continuous = find_continuous_features(X_transposed)
        weights = compute_feature_weights(X_transposed, feature_columns, is_continuous)
        has_structure = bool(weights.any())
        n_continuous_columns = np.sum(column_fractions[is_continuous])
        if not has_structure:
            # Independent categorical columns would make a cluster of each combination.
            omits_discrete = is_continuous.any() and self.n_clusters is None
            weights = is_continuous if omits_discrete else scales < np.inf
        elif 0 < n_continuous_columns <= _MAX_LOW_DIMENSIONAL_COLUMNS:
            # A few continuous columns may be coordinates, which unequal weights would distort.
            weights[is_continuous] = weights[is_continuous].max()
        factors = np.sqrt(weights * column_fractions) / scales
        features = np.flatnonzero(factors) if factors.any() else np.arange(1)
        discrete_features = features[~is_continuous[features]]
        rounding_variance = 0.0
        for feature in discrete_features[scales[discrete_features] < np.inf]:
            resolution = compute_resolution(np.unique(X_transposed[feature]).astype(np.float64))
            rounding_variance += (resolution * factors[feature]) ** 2 / 6
        return _FeatureScaling(
            features=features,
            factors=factors[features],
            rounding_variance=rounding_variance,
            n_columns=round(column_fractions[features].sum()),
            n_discrete_columns=round(column_fractions[discrete_features].sum()),
            has_structure=has_structure,
        )

    def _cluster_by_modes(self, X: np.ndarray, sample_fraction: float) -> ModeClustering:
        """Find the density modes of X, which is this fraction of the sample."""
        row_indices = np.arange(len(X))
        mass = np.ones(len(X))
        min_size = self.min_size * sample_fraction
        return cluster_by_modes(
            EUCLIDEAN_SPACE, X, row_indices, mass, min_size, self.runner, self.n_clusters
        )

    def _list_communities(
        self,
        X: np.ndarray,
        graph: IsolationGraph,
        halves: list[np.ndarray],
        scaling: _FeatureScaling,
        has_saddles: bool,
    ) -> list[CommunityCandidate]:
        """List the spectral clusterings of ``graph``, which holds the first rows of X.

        Without ``n_clusters``, the first one is a single cluster. It is the only one if neither a
        saddle of the density nor a comparison with a Gaussian shows that X has clusters.
        """
        min_size = self.min_size * graph.n_samples / len(X)
        if self.n_clusters is not None:
            n_clusters = min(self.n_clusters, graph.n_unique)
            embedding = SpectralEmbedding(lambda: graph, n_clusters, self.rng)
            labelings = [embedding.find_communities(n_clusters)]
            if self.min_size <= MIN_CLUSTER_SAMPLES:  # n_clusters overrides the default size only.
                min_size = 1
        elif scaling.has_structure:
            labelings = self._list_spectral_clusterings(graph, min_size)
            if not (has_saddles or self._exceeds_gaussian_quality(X, graph, labelings, min_size)):
                labelings = labelings[:1]
        else:
            labelings = [np.zeros(graph.n_samples, dtype=np.intp)]

        max_clusters = max(int(labels.max()) + 1 for labels in labelings)
        half_embeddings = []
        for half in halves:
            indices = half[half < graph.n_samples]
            build_graph = partial(self._build_graph, X[indices])
            half_embeddings.append(
                (indices, SpectralEmbedding(build_graph, max_clusters, self.rng))
            )
        return [
            CommunityCandidate(labels, graph, half_embeddings, min_size) for labels in labelings
        ]

    def _exceeds_gaussian_quality(
        self, X: np.ndarray, graph: IsolationGraph, labelings: list[np.ndarray], min_size: float
    ) -> bool:
        """Return whether a labeling clearly beats the best one of a Gaussian shaped like X."""
        reference = self._build_graph(_sample_gaussian_reference(X[: graph.n_samples], self.rng))
        reference_labelings = self._list_spectral_clusterings(reference, min_size)
        reference_quality = max(map(reference.score_clustering, reference_labelings))
        return max(map(graph.score_clustering, labelings)) > _MIN_QUALITY_RATIO * reference_quality

    def _build_graph(self, X: np.ndarray, rounding_variance: float = 0.0) -> IsolationGraph:
        n_clusters = self.n_clusters or 2
        return IsolationGraph.build(X, self.n_partitions, n_clusters, self.rng, rounding_variance)

    def _list_spectral_clusterings(
        self, graph: IsolationGraph, min_size: float
    ) -> list[np.ndarray]:
        """List a single cluster, and the spectral clusterings with no cluster below min_size."""
        n_samples = graph.n_samples
        max_clusters = min(_MAX_COMMUNITIES, int(n_samples / max(min_size, 2)), graph.n_unique)
        embedding = SpectralEmbedding(lambda: graph, max_clusters, self.rng)
        labelings = map(embedding.find_communities, range(2, max_clusters + 1))
        single_cluster = np.zeros(n_samples, dtype=np.intp)
        return [single_cluster, *(y for y in labelings if np.bincount(y).min() >= min_size)]


def _sample_gaussian_reference(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample a Gaussian with as many rows and the same principal variances as X."""
    left_vectors, singular_values, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    orthonormal_noise, _ = np.linalg.qr(rng.normal(size=left_vectors.shape))
    return orthonormal_noise * singular_values
