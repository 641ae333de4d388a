"""A decision tree that holds a smoothed histogram of its target in each node."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from massest._conditional._forest import Forest
from massest._conditional._grower import BinnedFeatures, ForestSettings, GrownForest, grow_forest
from massest._conditional._splitter import Target
from massest._utils._jit import kernel
from massest._utils._serialization import stored
from massest.density._value_bins import ValueBins, estimate_bin_probabilities

# Smaller leaves and lower gains give draws that look more real, and that copy more training rows.
_MIN_SAMPLES_LEAF = 5
_TREE_SETTINGS = ForestSettings(
    n_trees=1,
    max_samples_per_tree=8192,
    max_depth=16,
    max_nodes=1023,
    max_steps_per_tree=2**17,
    max_predictors=24,
    predictors_per_node=24,
    min_screening_gain=4.0,
    min_split_gain=2.0,
    min_welch_statistic=0.0,
)
_MAX_TABLE_SIZE = 2**20  # Nodes times bins.
# The candidates for the three smoothing parameters.
_NOVELTY_WEIGHTS = np.array([0.01, 0.2, 1, 3, 10, 50], np.float32)
_PARENT_WEIGHTS = np.array([0.1, 1, 5, 30], np.float32)
_BANDWIDTHS = (0.008, 0.04)
# The smoothing maximizes the sum of log(P(bin | node) + _OUTLIER_WEIGHT * P(bin)). At 0, a few
# unpredictable samples select a smoothing that widens every node, and draws look less real.
_OUTLIER_WEIGHT = 0.7
# In nats. A tree with less has fitted noise. It is negative, so a rare relation that the validation
# samples lack survives.
_MIN_VALIDATION_GAIN = -0.5
_N_SINKHORN_ITERATIONS = 8


class TrainingSet(NamedTuple):
    """What every tree of one model is fitted on.

    Attributes
    ----------
    predictors : BinnedFeatures
    is_validation : ndarray of shape (n_samples,), dtype=bool
        The samples that select the smoothing.
    is_training : ndarray of shape (n_samples,), dtype=bool
        The samples that grow the trees: all but the validation samples and their duplicates.
    """

    predictors: BinnedFeatures
    is_validation: np.ndarray
    is_training: np.ndarray


@stored("histogram tree")
@dataclass(frozen=True)
class HistogramTree:
    """The distribution of one binned target, given the predictors' bins.

    In a node with ``n`` samples, of which ``c[b]`` are in bin b,

        P(b | node) = (c[b] + novelty_weight * T * Q(b)) / (n + novelty_weight * T)
        Q(b) = ((c @ K)[b] + parent_weight * P(b | parent)) / (n + parent_weight)

    This is Witten-Bell smoothing, except that ``T`` is the sum of ``1 / c[b]`` over the occupied
    bins and not their number, so a bin that a large node never saw stays improbable. ``K`` spreads
    each count over nearby bins. For categories, ``Q`` is the parent's distribution alone. The root
    has the marginal distribution.

    Attributes
    ----------
    bins : ValueBins
    forest : Forest or None
        One tree, or None if no predictor is informative.
    parents : ndarray of shape (n_nodes,), dtype=uint32
    entries, entry_counts : ndarray of shape (n_entries,), dtype=uint32
        Each ``node * n_bins + bin`` at which samples end their descent, and their number.
    novelty_weight, parent_weight, bandwidth : float
    """

    bins: ValueBins
    forest: Forest | None
    parents: np.ndarray
    entries: np.ndarray
    entry_counts: np.ndarray
    novelty_weight: float = 1.0
    parent_weight: float = 1.0
    bandwidth: float = 1.0

    @classmethod
    def fit(
        cls,
        values: np.ndarray,
        bins: ValueBins,
        candidates: np.ndarray,
        training_set: TrainingSet,
        rng: np.random.Generator,
    ) -> tuple["HistogramTree", "HistogramTree"]:
        """Grow a tree on the ``candidates`` among the predictors, and select its smoothing.

        Samples at which ``values`` is NaN are ignored. The tree is returned twice: with the counts
        of the training samples, to be evaluated on the validation samples, and with all counts.
        """
        is_observed = ~np.isnan(values)
        indices = bins.find_indices(values)
        training_rows = np.flatnonzero(is_observed & training_set.is_training)
        grown = _grow_tree(indices, bins, candidates, training_set.predictors, training_rows, rng)
        no_entries = np.empty(0, np.uint32)
        if grown is None:
            tree = cls(bins, None, np.zeros(1, np.uint32), no_entries, no_entries)
        else:
            tree = cls(bins, grown.forest, grown.parents, no_entries, no_entries)
        nodes = tree.apply(training_set.predictors.bins)
        entries = nodes * np.uint32(bins.n_bins) + indices

        validation_rows = np.flatnonzero(is_observed & training_set.is_validation)
        tree = tree._count_entries(entries[training_rows])
        tree, gain = tree._select_smoothing(nodes[validation_rows], indices[validation_rows])
        if gain < _MIN_VALIDATION_GAIN:
            return cls.fit(values, bins, candidates[:0], training_set, rng)
        return tree, tree._count_entries(entries[is_observed])

    def _count_entries(self, entries: np.ndarray) -> "HistogramTree":
        """Return a copy that counts samples with these values of ``node * n_bins + bin``."""
        entries, counts = np.unique(entries, return_counts=True)
        return replace(self, entries=entries, entry_counts=counts.astype(np.uint32))

    @cached_property
    def _levels(self) -> list[slice]:
        """The nodes at each depth below the root, which are consecutive."""
        levels = []
        start = 1
        while start < len(self.parents):
            stop = int(np.searchsorted(self.parents, start))
            levels.append(slice(start, stop))
            start = stop
        return levels

    def _compute_counts(self) -> np.ndarray:
        """Count the samples that pass through each node, as an (n_nodes, n_bins) array."""
        counts = np.zeros((len(self.parents), self.bins.n_bins), np.float32)
        counts.ravel()[self.entries] = self.entry_counts
        for level in reversed(self._levels):
            counts[self.parents[level][::2]] += counts[level][::2] + counts[level][1::2]
        return counts

    def _select_smoothing(
        self, nodes: np.ndarray, indices: np.ndarray
    ) -> tuple["HistogramTree", float]:
        """Return a copy with the smoothing that best predicts the bins ``indices`` in ``nodes``.

        The second result is its gain over the marginal distribution, in nats.
        """
        if not nodes.any():
            return self, 0.0
        counts = self._compute_counts()
        marginal = estimate_bin_probabilities(self.marginal_counts)
        sizes = counts.sum(axis=1)
        rarities = _sum_reciprocals(counts)
        # The candidates are on the axes (novelty weight, bandwidth, parent weight, sample).
        novelty_weights = _NOVELTY_WEIGHTS[:, None, None, None]
        parent_weights = _PARENT_WEIGHTS[:, None]
        spread_counts = None
        if not self.bins.is_categorical:
            spread_counts = np.array([counts @ make_transitions(marginal, h) for h in _BANDWIDTHS])
        path = [nodes]
        while path[-1].any():
            path.append(self.parents[path[-1]])

        probabilities = marginal[indices].astype(np.float32)
        for ancestors in reversed(path[:-1]):
            backoff = probabilities
            if spread_counts is not None:
                backoff = spread_counts[:, None, ancestors, indices] + parent_weights * backoff
                backoff /= sizes[ancestors] + parent_weights
            pseudocounts = novelty_weights * rarities[ancestors]
            smoothed = counts[ancestors, indices] + pseudocounts * backoff
            smoothed /= sizes[ancestors] + pseudocounts
            probabilities = np.where(ancestors > 0, smoothed, probabilities)
        probabilities += _OUTLIER_WEIGHT * marginal[indices]
        log_likelihoods = np.log(probabilities).sum(axis=-1)
        best = np.unravel_index(log_likelihoods.argmax(), log_likelihoods.shape)
        tree = replace(
            self,
            novelty_weight=float(_NOVELTY_WEIGHTS[best[0]]),
            bandwidth=_BANDWIDTHS[best[1]],
            parent_weight=float(_PARENT_WEIGHTS[best[2]]),
        )
        baseline = np.log((1 + _OUTLIER_WEIGHT) * marginal[indices]).sum()
        return tree, float(log_likelihoods[best] - baseline)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """``P(bin | node)``, as an array of shape (n_nodes, n_bins)."""
        counts = self._compute_counts()
        sizes = counts.sum(axis=1, keepdims=True)
        pseudocounts = self.novelty_weight * _sum_reciprocals(counts)[:, None]
        probabilities = np.empty(counts.shape)
        probabilities[0] = estimate_bin_probabilities(self.marginal_counts)
        spread_counts = None
        if self._levels and not self.bins.is_categorical:
            spread_counts = counts @ make_transitions(probabilities[0], self.bandwidth)
        for level in self._levels:
            backoff = probabilities[self.parents[level]]
            if spread_counts is not None:
                backoff = spread_counts[level] + self.parent_weight * backoff
                backoff /= sizes[level] + self.parent_weight
            probabilities[level] = counts[level] + pseudocounts[level] * backoff
            probabilities[level] /= probabilities[level].sum(axis=1, keepdims=True)
        return probabilities

    @cached_property
    def _cumulative_probabilities(self) -> np.ndarray:
        """The probability below each edge, as an array of shape (n_nodes, n_bins + 1)."""
        cumulative = np.zeros((len(self.parents), self.bins.n_bins + 1))
        np.cumsum(self.probabilities, axis=1, out=cumulative[:, 1:])
        return cumulative / cumulative[:, -1:]

    @cached_property
    def marginal_counts(self) -> np.ndarray:
        """The number of samples in each bin."""
        return np.bincount(self.entries % self.bins.n_bins, self.entry_counts, self.bins.n_bins)

    def apply(self, predictor_bins: np.ndarray) -> np.ndarray:
        """Return the uint32 node of each sample, from its (n_features, n_samples) bins."""
        n_samples = predictor_bins.shape[1]
        if self.forest is None:
            return np.zeros(n_samples, np.uint32)
        return self.forest.apply(predictor_bins, np.arange(n_samples))[0]

    def compute_densities(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Compute the density of each value in its node. It is 0 outside the bins and at NaN."""
        indices = self.bins.find_indices(values)
        densities = self.probabilities[nodes, indices] / self.bins.volumes[indices]
        return np.where(self.bins.contains(values), densities, 0)

    def compute_cdf(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Compute the probability below each value in its node."""
        indices = self.bins.find_indices(values)
        fractions = ((values - self.bins.edges[indices]) / self.bins.volumes[indices]).clip(0, 1)
        below = self._cumulative_probabilities[nodes, indices]
        return below + fractions * self.probabilities[nodes, indices]

    def draw_values(
        self, nodes: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw one value in each of ``nodes``. Return the values and their uint32 bin indices."""
        values = rng.random(len(nodes))
        indices = np.empty(len(nodes), np.uint32)
        _invert_cdfs(
            self._cumulative_probabilities, self.bins.draw_intervals, nodes, values, indices
        )
        return self.bins.round_values(values), indices


def _grow_tree(
    indices: np.ndarray,
    bins: ValueBins,
    candidates: np.ndarray,
    predictors: BinnedFeatures,
    rows: np.ndarray,
    rng: np.random.Generator,
) -> GrownForest | None:
    """Grow one tree on ``rows`` that predicts their category, or the rank of their number."""
    if len(rows) < 2 * _MIN_SAMPLES_LEAF or not len(candidates) or bins.n_bins == 1:
        return None
    if bins.is_categorical:
        target = Target(indices.astype(np.float32), bins.n_bins, False)
    else:
        ranks = _compute_midranks(np.bincount(indices[rows], minlength=bins.n_bins) / len(rows))
        target = Target(ranks.astype(np.float32)[indices], 0, False)
    max_nodes = min(_TREE_SETTINGS.max_nodes, _MAX_TABLE_SIZE // bins.n_bins)
    settings = _TREE_SETTINGS._replace(max_nodes=max_nodes)
    return grow_forest(predictors, candidates, target, rows, _MIN_SAMPLES_LEAF, rng, settings)


def _sum_reciprocals(counts: np.ndarray) -> np.ndarray:
    """Sum ``1 / count`` over the occupied bins of each row of ``counts``."""
    return (np.minimum(counts, 1) / np.maximum(counts, 1)).sum(axis=1)


def _compute_midranks(probabilities: np.ndarray) -> np.ndarray:
    """Compute the cumulative probability at the middle of each bin."""
    return np.cumsum(probabilities) - probabilities / 2


def make_transitions(marginal: np.ndarray, bandwidth: float) -> np.ndarray:
    """Make the (n_bins, n_bins) transition matrix that spreads a count over bins of similar rank.

    Entry (a, b) is proportional to ``marginal[b] * exp(-|rank[a] - rank[b]| / bandwidth)``, so
    spikes and empty intervals persist. Sinkhorn scaling makes ``marginal`` stationary.
    """
    ranks = (_compute_midranks(marginal) / bandwidth).astype(np.float32)
    marginal = marginal.astype(np.float32)
    similarities = np.exp(-np.minimum(np.abs(ranks[:, None] - ranks), 30))
    factors = np.ones_like(marginal)
    for _ in range(_N_SINKHORN_ITERATIONS):
        factors = np.sqrt(factors / (similarities @ (factors * marginal)))
    transitions = similarities * (factors * marginal)
    return transitions / transitions.sum(axis=1, keepdims=True)


@kernel(allocates=False)
def _invert_cdfs(
    cumulative_probabilities: np.ndarray,
    intervals: np.ndarray,
    nodes: np.ndarray,
    values: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Replace each uniform value by that quantile of its node's histogram, and write its bin.

    All binary searches advance in lockstep without branches, so that their loads overlap.

    Parameters
    ----------
    cumulative_probabilities : ndarray of shape (n_nodes, n_bins + 1), dtype=float64
        Each row ascends from 0 to 1.
    intervals : ndarray of shape (n_bins, 2), dtype=float64
        The start and the width of each bin.
    nodes : ndarray of shape (n_samples,), dtype=uint32
    values : ndarray of shape (n_samples,), dtype=float64
        In [0, 1). Modified in place.
    indices : ndarray of shape (n_samples,), dtype=uint32
        The output.
    """
    for i in range(len(values)):
        indices[i] = 0
    n_candidates = len(intervals)
    while n_candidates > 1:
        half = np.uint32(n_candidates // 2)
        for i in range(len(values)):
            boundary = cumulative_probabilities[nodes[i], np.uint32(indices[i] + half)]
            indices[i] += half * np.uint32(boundary <= values[i])
        n_candidates -= n_candidates // 2
    for i in range(len(values)):
        below = cumulative_probabilities[nodes[i], indices[i]]
        above = cumulative_probabilities[nodes[i], np.uint32(indices[i] + 1)]
        fraction = (values[i] - below) / (above - below)
        values[i] = intervals[indices[i], 0] + fraction * intervals[indices[i], 1]
