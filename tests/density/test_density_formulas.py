"""The parts of DEMassDensity agree with literal implementations and with library routines."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtri

from massest._partitions._lca import compute_path_sums
from massest._partitions._subsamples import Subsamples
from massest.density._adaptive import grow_unit_cube_trees
from massest.density._array_utils import find_bin_indices
from massest.density._normal import (
    compute_normal_cdf,
    compute_normal_log_density,
    invert_normal_cdf_in_place,
    whiten_scores,
)
from massest.density._smoothing import ValidationSet, compute_leaf_size, select_smoothing
from tests.density.datasets import fit_density, make_samples
from tests.naive.density import compute_grid_density, compute_smoothed_density


@pytest.mark.parametrize("level", [1, 4])
def test_demass_is_the_mean_of_histograms_on_its_work_spaces(level):
    X = make_samples("lognormal", 300, 3)
    queries = make_samples("lognormal", 40, 3, seed=1) - 0.2
    queries[0] = -1000
    model = fit_density(X, "demass", n_estimators=5, level=level)
    scaling = model._density.coordinate_map.scaling
    lows = scaling.center + scaling.scale * model._density.box_density.box_trees.low
    highs = scaling.center + scaling.scale * model._density.box_density.box_trees.high
    # On each feature, a work space ends at either the minimum or the maximum.
    assert (np.isclose(lows, X.min(axis=0), atol=1e-5) ^ np.isclose(highs, X.max(axis=0))).all()
    work_spaces = list(zip(lows, highs, strict=True))
    expected = [
        np.mean([compute_grid_density(x, X, low, high, level) for low, high in work_spaces])
        for x in queries
    ]
    assert_allclose(np.exp(model.score_samples(queries)), expected, rtol=1e-4)


@pytest.mark.parametrize("smoothing", [0.1, 3.0])
def test_smoothed_and_leave_one_out_densities_match_their_definition(smoothing):
    rng = np.random.default_rng(0)
    X_transposed = rng.beta(2, 5, (2, 60)).astype(np.float32)
    X = X_transposed.T
    subsamples = Subsamples(X_transposed, np.ones(2), 3, len(X), rng)
    leaf_size = compute_leaf_size(smoothing, len(X))
    box_trees, counts = grow_unit_cube_trees(subsamples, 12, [], leaf_size=1)

    def compute_expected(x, X_train):
        trees = box_trees.trees
        return np.mean(
            [
                compute_smoothed_density(x, X_train, trees, root, smoothing, leaf_size)
                for root in trees.roots
            ]
        )

    validation_set = ValidationSet.from_subsamples(subsamples, np.arange(60), np.arange(60))
    _, log_ratios = select_smoothing(box_trees, counts, validation_set, smoothing)
    expected = [compute_expected(x, np.delete(X, i, axis=0)) for i, x in enumerate(X)]
    assert_allclose(np.exp(log_ratios), expected)

    pruned, counts = box_trees.prune(counts, leaf_size, split_penalty=-1)
    node_ratios = np.exp(pruned.compute_log_ratios(counts, smoothing))
    actual = node_ratios[pruned.trees.apply(X_transposed)].mean(axis=0)
    assert_allclose(actual, [compute_expected(x, X) for x in X])


def test_thresholds_on_scores_are_equivalent_to_thresholds_on_the_unit_cube():
    density = fit_density(make_samples("curved", 3000, 3))._density.box_density
    scores = np.random.default_rng(1).normal(0, 2, (3, 2000))
    for component in density.components:
        whitened = whiten_scores(scores, component.whitening_matrix)
        leaves = component.box_trees.trees.apply(compute_normal_cdf(whitened).astype(np.float32))
        expected = np.log(np.exp(component.log_ratios[leaves]).mean(axis=0))
        actual = component.compute_log_density(scores, np.empty((0, 2000)))
        actual -= compute_normal_log_density(whitened) + component.log_determinant
        assert np.mean(np.isclose(actual, expected)) > 0.995  # The rest round across a threshold.


@pytest.mark.parametrize("distribution", ["lognormal", "uniform"])
def test_marginal_transform_is_invertible(distribution):
    marginals = fit_density(make_samples(distribution, 3000, 2))._density.box_density.marginals
    expected = np.random.default_rng(1).standard_cauchy((2, 2000))
    actual, _ = marginals.transform(expected)
    marginals.invert_in_place(actual)
    assert_allclose(actual, expected, atol=1e-7)


def test_leaf_frequencies_of_samples_equal_the_leaf_probabilities():
    model = fit_density(make_samples("bimodal", 2000, 2), n_estimators=1, smoothing=0.5)
    (component,) = model._density.box_density.components
    box_trees = component.box_trees
    trees = box_trees.trees
    n_nodes = len(trees.left_child)
    cumulative_probabilities = box_trees.compute_cumulative_probabilities(component.log_ratios)
    samples = box_trees.draw_samples(cumulative_probabilities, 400_000, np.random.default_rng(0))
    counts = np.bincount(trees.apply(samples.astype(np.float32))[0], minlength=n_nodes)
    log_volumes = compute_path_sums(trees, np.log(box_trees.volume_fractions.clip(1e-300)))
    expected = np.exp(component.log_ratios + log_volumes)
    leaves = np.flatnonzero(trees.left_child == np.arange(n_nodes))
    assert len(leaves) > 10
    assert_allclose(counts[leaves] / 400_000, expected[leaves], atol=3e-3)


@pytest.mark.parametrize("n_bins", [1, 2, 7, 64])
def test_bin_indices_match_searchsorted(n_bins):
    values = np.random.default_rng(0).beta(0.5, 0.5, 10_000)
    edges = np.linspace(0.1, 0.9, n_bins)
    actual = np.empty(len(values), np.uint32)
    find_bin_indices(edges, values, actual)
    assert_array_equal(actual, np.maximum(edges.searchsorted(values, "right") - 1, 0))


def test_interpolated_normal_quantiles_match_ndtri():
    values = np.random.default_rng(0).beta(0.5, 0.5, 10_000)
    expected = ndtri(values)
    invert_normal_cdf_in_place(values)
    assert_allclose(values, expected, atol=1e-4)
