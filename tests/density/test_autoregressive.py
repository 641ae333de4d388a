"""The autoregressive density follows its equations, and its draws follow its scores."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from massest import DEMassDensity
from massest._conditional._grower import BinnedFeatures
from massest.density._histogram_tree import HistogramTree, TrainingSet, make_transitions
from massest.density._value_bins import ValueBins, estimate_bin_probabilities
from tests.naive.density import compute_node_probabilities


def fit_density(X):
    return DEMassDensity(n_estimators=8, random_state=0).fit(X)


@pytest.mark.parametrize("is_categorical", [False, True])
def test_histogram_tree_matches_the_witten_bell_recursion(is_categorical):
    rng = np.random.default_rng(0)
    predictor_bins = rng.integers(1, 7, (2, 600)).astype(np.uint16)
    values = predictor_bins.sum(axis=0) + rng.integers(3, size=600).astype(float)
    bins = ValueBins.from_numbers(values, 2, 14, 1e-9, (1, 1, 2))
    if is_categorical:
        bins = ValueBins.from_categories(np.ones(15))
    predictors = BinnedFeatures(predictor_bins, np.array([8, 8]), np.array([False, True]))
    is_validation = np.arange(600) < 100
    training_set = TrainingSet(predictors, is_validation, ~is_validation)
    _, tree = HistogramTree.fit(values, bins, np.arange(2), training_set, rng)

    counts = np.zeros(tree.probabilities.shape)
    for node, index in zip(tree.apply(predictor_bins), bins.find_indices(values), strict=True):
        counts[0, index] += 1
        while node:
            counts[node, index] += 1
            node = tree.parents[node]
    marginal = estimate_bin_probabilities(counts[0])
    transitions = None if is_categorical else make_transitions(marginal, tree.bandwidth)
    smoothing = transitions, tree.novelty_weight, tree.parent_weight
    expected = [
        compute_node_probabilities(node, tree.parents, counts, marginal, *smoothing)
        for node in range(len(counts))
    ]
    assert len(expected) > 20
    assert_allclose(tree.probabilities, expected, rtol=1e-5)

    nodes = rng.integers(len(counts), size=1000).astype(np.uint32)
    _, indices = tree.draw_values(nodes, np.random.default_rng(1))
    uniforms = np.random.default_rng(1).random((1000, 1))
    assert_array_equal(indices, (tree.probabilities[nodes].cumsum(axis=1) <= uniforms).sum(axis=1))


def test_transitions_keep_the_marginal_distribution():
    marginal = np.random.default_rng(0).dirichlet(np.full(50, 0.5))
    assert_allclose(marginal @ make_transitions(marginal, 0.04), marginal, rtol=0.01)


@pytest.mark.parametrize("is_product", [False, True])
def test_frequencies_of_draws_equal_the_scores_on_a_lattice(is_product):
    rng = np.random.default_rng(0)
    first, second = rng.integers(2, 12, (2, 3000))
    combined = first * second if is_product else first + 3 * second
    third = np.where(rng.random(3000) < 0.2, 0, combined + rng.integers(-1, 2, 3000))
    model = fit_density(np.column_stack([first, second, third]))
    assert model._density.autoregressive.feature_models[-1].residual_weight > 0
    shape = 13, 13, 140
    grid = np.indices(shape).reshape(3, -1).T
    probabilities = np.exp(model.score_samples(grid))
    assert probabilities.sum() == pytest.approx(1, abs=0.005)
    draws = model.sample(400_000, random_state=0)
    frequencies = np.bincount(np.ravel_multi_index(draws.T, shape), minlength=len(grid)) / 400_000
    assert np.abs(frequencies - probabilities).sum() / 2 < 0.025


@pytest.mark.parametrize("transform", [np.positive, np.exp])
def test_draws_follow_the_scores_around_a_continuous_relation(transform):
    rng = np.random.default_rng(0)
    x = rng.integers(10, 30, 3000).astype(float)
    noise = np.where(x < 20, 0.01, 0.05) * rng.uniform(-1, 1, 3000)
    X = np.column_stack([x, transform(np.log(x) + noise if transform is np.exp else x + noise)])
    model = fit_density(X)
    assert model._density.weight > 0.9
    draws = model.sample(200_000, random_state=0)
    for value in (12, 25):
        nodes = np.linspace(value - 10, value + 10, 100_001)
        densities = np.exp(model.score_samples(np.column_stack([0 * nodes + value, nodes])))
        cdf = densities.cumsum() * (nodes[1] - nodes[0])
        selected = draws[draws[:, 0] == value, 1]
        assert cdf[-1] == pytest.approx(len(selected) / len(draws), rel=0.05)
        assert np.abs(stats.ecdf(selected).cdf.evaluate(nodes) - cdf / cdf[-1]).max() < 0.025


def test_density_of_business_days_sums_to_one():
    days = pd.bdate_range("2024-01-01", periods=150)
    model = fit_density(pd.DataFrame({"day": np.random.default_rng(0).choice(days, 3000)}))
    grid = pd.date_range("2023-06-01", "2025-06-01")
    probabilities = 86_400 * np.exp(model.score_samples(pd.DataFrame({"day": grid})))
    assert probabilities.sum() == pytest.approx(1, abs=0.03)
    assert probabilities[grid.day_of_week > 4].sum() < 0.01


def test_unseen_category_leaves_the_relations_of_its_row_in_the_score():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(100, size=(2000, 2)), columns=["a", "b"])
    frame = frame.assign(total=frame["a"] + frame["b"], group=rng.choice(["x", "y"], 2000))
    model = fit_density(frame)
    differences = model.score_samples(frame.assign(group="z")) - model.score_samples(frame)
    assert np.median(differences) == pytest.approx(np.log(0.01 / 1000), abs=0.5)


def test_normal_data_needs_no_autoregressive_component():
    X = np.random.default_rng(0).normal(size=(3000, 4)).cumsum(axis=1)
    assert fit_density(X)._density.autoregressive is None
