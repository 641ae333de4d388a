"""The classifiers compute the documented formulas, and are accurate."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_classification
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

from massest import DEMassBayes, MassBayes
from massest._partitions._path_encoding import PathEncodedTrees, round_to_lattice
from massest._partitions._subsamples import Subsamples
from massest.bayes import demass
from massest.bayes._calibration import fit_calibration
from massest.bayes._equalization import HistogramEqualizer
from massest.bayes._subsamples import StratifiedSubsamples
from tests.naive import trees as naive

X, y = make_classification(90, 8, n_informative=4, n_classes=3, weights=[0.6, 0.3], random_state=0)
X_TRAIN, X_TEST = np.split(X, [70])
Y_TRAIN = y[:70]
DEFAULT_MODELS = pytest.mark.parametrize(
    "model", [MassBayes(random_state=0), DEMassBayes(random_state=0)], ids=repr
)


def encode_rows(model, X):
    """Return the features that the model's trees split, of shape (n_features, n_samples)."""
    X_transposed = model._encoder.encode(X).points
    if isinstance(model, DEMassBayes):
        return model._equalizer.transform(X_transposed)
    return X_transposed


def find_paths(model, trees, root, X):
    X_transposed = encode_rows(model, X)
    if isinstance(trees, PathEncodedTrees):
        X_transposed = round_to_lattice(X_transposed, trees.lattice_origin, trees.lattice_spacing)
    return [naive.find_path(trees, root, x) for x in X_transposed.T]


@pytest.mark.parametrize(("partition", "level"), [("guided", None), ("grid", None), ("grid", 1)])
def test_mass_bayes_matches_its_definition(partition, level):
    model = MassBayes(partition, n_estimators=4, level=level, random_state=0).fit(X_TRAIN, Y_TRAIN)
    trees = model._class_masses.trees
    class_counts = np.bincount(Y_TRAIN)
    likelihoods = np.full((len(X_TEST), 3), 0.2 / len(X_TRAIN))
    for root in trees.roots:
        training_paths = find_paths(model, trees, root, X_TRAIN)
        for i, path in enumerate(find_paths(model, trees, root, X_TEST)):
            masses = naive.compute_grid_masses(path, training_paths, Y_TRAIN)
            likelihoods[i] += masses / (masses @ class_counts if partition == "guided" else 1)
    joint = likelihoods * class_counts
    assert_allclose(model.predict_proba(X_TEST), joint / joint.sum(axis=1)[:, None], rtol=1e-5)


def test_guided_leaves_are_pure():
    assert MassBayes(n_estimators=1, random_state=0).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("level", [None, 5, 24])
def test_class_densities_and_leave_one_out_densities_match_their_definition(level, monkeypatch):
    calibration_calls = []

    def record_calibration(log_densities, labels):
        calibration_calls.append((log_densities, labels))
        return fit_calibration(log_densities, labels)

    monkeypatch.setattr(demass, "fit_calibration", record_calibration)
    monkeypatch.setattr(demass, "MAX_SMALL_CLASS_SIZE", 0)
    model = DEMassBayes(n_estimators=3, level=level, random_state=0).fit(X_TRAIN, Y_TRAIN)
    log_densities = model._compute_log_densities(encode_rows(model, X_TEST))
    ((leave_one_out, labels),) = calibration_calls
    assert len(model._large_classes) == 3
    for label, node_log_densities in model._large_classes.items():
        trees = node_log_densities.partition
        expected = []
        expected_leave_one_out = []
        for root in trees.roots:
            paths = find_paths(model, trees, root, X_TRAIN[label == Y_TRAIN])
            test_paths = find_paths(model, trees, root, X_TEST)
            expected.append([naive.compute_log_density(path, paths, 0.1) for path in test_paths])
            expected_leave_one_out.append(
                [
                    naive.compute_log_density(path, paths[:i] + paths[i + 1 :], 0.1)
                    for i, path in enumerate(paths)
                ]
            )
        assert_allclose(log_densities[:, label], np.mean(expected, axis=0), atol=1e-5)
        assert_allclose(
            np.sort(leave_one_out[labels == label, label]),
            np.sort(np.mean(expected_leave_one_out, axis=0)),
            atol=1e-5,
        )


@pytest.mark.parametrize("level", [None, 5])
@pytest.mark.parametrize("max_samples", [4, 20, 70])
def test_small_classes_give_the_same_probabilities_as_trees(level, max_samples, monkeypatch):
    labels = np.append(Y_TRAIN[:-1], 3)
    model = DEMassBayes(n_estimators=7, max_samples=max_samples, level=level, random_state=0)
    actual = model.fit(X_TRAIN, labels).predict_proba(X)
    assert model._small_classes is not None
    monkeypatch.setattr(demass, "MAX_SMALL_CLASS_SIZE", 0)
    assert_allclose(actual, model.fit(X_TRAIN, labels).predict_proba(X), atol=1e-5)


def test_stored_paths_of_a_small_class_end_at_their_leaves():
    model = DEMassBayes(n_estimators=20, random_state=0).fit(X[:4], [0, 0, 1, 1])
    for first, second in model._small_classes.paths[:2].T.tolist():
        n_bits_after_leaf = (first ^ second).bit_length() - 1
        assert first % 2**n_bits_after_leaf == second % 2**n_bits_after_leaf == 0


def test_thousands_of_classes_give_a_small_pickle():
    rng = np.random.default_rng(0)
    labels = np.arange(6000) % 2000
    X = rng.normal(size=(2000, 10))[labels] + rng.normal(size=(6000, 10)) / 10
    model = DEMassBayes(random_state=0).fit(X[:4000], labels[:4000])
    assert model.score(X[-200:], labels[-200:]) > 0.95
    assert len(pickle.dumps(model)) < 2e6


def test_paths_over_the_memory_limit_are_rejected(monkeypatch):
    monkeypatch.setattr("massest._utils._memory.memory_limit", lambda: 2e7)
    X = np.random.default_rng(0).normal(size=(4000, 2))
    with pytest.raises(ValueError, match="Lower n_estimators"):
        DEMassBayes().fit(X, np.arange(4000) % 1000)


def test_calibration_recovers_a_known_temperature_and_offset():
    labels = np.arange(20_000) % 2
    x = np.random.default_rng(0).normal(labels)
    log_densities = np.column_stack([-(x**2) / 2, -((x - 1) ** 2) / 2])
    inverse_temperature, offsets = fit_calibration(log_densities / 2 + [0, 0.4], labels)
    assert_allclose([inverse_temperature, offsets[0] - offsets[1]], [2, 0.4], rtol=0.06)


def test_stratified_subsamples_have_the_class_sizes_and_no_repeats():
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 2, 3], 500, p=[0.9, 0.07, 0.03])
    class_sizes = np.array([20, 0, 20, 5])
    subsamples = Subsamples(np.zeros((1, 500), np.float32), np.ones(1), 30, 45, rng)
    row_indices = StratifiedSubsamples.stratify(subsamples, labels, class_sizes).row_indices
    for tree_rows in row_indices:
        assert_array_equal(labels[tree_rows], np.repeat(range(4), class_sizes))
        assert len(set(tree_rows)) == 45
    assert len(np.unique(row_indices)) > 300


@DEFAULT_MODELS
def test_accuracy_on_digits(model):
    assert cross_val_score(model, *load_digits(return_X_y=True), cv=3).mean() > 0.92


@DEFAULT_MODELS
def test_probabilities_are_calibrated_after_stratified_subsampling(model):
    rng = np.random.default_rng(0)
    labels = (rng.random(60_000) < 0.1).astype(int)
    X = rng.normal(size=(60_000, 4)) + np.outer(labels, [2, 0, 0, 0])
    actual = model.fit(X[:50_000], labels[:50_000]).predict_proba(X[50_000:])[:, 1]
    expected = 1 / (1 + 9 * np.exp(2 - 2 * X[50_000:, 0]))
    assert log_loss(labels[50_000:], actual) < 1.15 * log_loss(labels[50_000:], expected)
    assert_allclose(actual.mean(), 0.1, atol=0.015)


def test_guided_splits_are_more_robust_to_irrelevant_columns_than_grids():
    X = np.random.default_rng(0).normal(size=(1500, 60))
    labels = X[:, 0] + X[:, 1] > 0
    guided, grid = (
        MassBayes(partition, random_state=0).fit(X[:1000], labels[:1000])
        for partition in ("guided", "grid")
    )
    assert guided.score(X[1000:], labels[1000:]) > 0.92 > grid.score(X[1000:], labels[1000:])


def test_equalizer_is_a_weighted_sum_of_the_cdf_and_the_value():
    X_transposed = np.random.default_rng(0).lognormal(size=(2, 801)).astype(np.float32)
    X_equalized = HistogramEqualizer.fit(X_transposed).transform(X_transposed)
    probabilities = np.linspace(0, 1, 9)
    for values, actual in zip(X_transposed, X_equalized, strict=True):
        cdf = np.interp(values, np.quantile(values, probabilities), probabilities)
        assert_allclose(actual, 0.7 * cdf + 0.3 * values / np.ptp(values), atol=1e-5)
