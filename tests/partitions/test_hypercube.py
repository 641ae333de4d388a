"""The hypercube partition equals its reference implementation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from massest._partitions._hypercube import build_hypercubes
from massest._partitions._partition import compute_log_masses, compute_masses
from massest._partitions._subsamples import Subsamples
from tests.naive import density as naive


def make_subsamples(X_transposed) -> Subsamples:
    return Subsamples(X_transposed, np.ones(len(X_transposed)), 7, 100, np.random.default_rng(1))


@pytest.mark.parametrize("n_features", [1, 3, 40])
@pytest.mark.parametrize("n_centers", [None, 50])
@pytest.mark.parametrize("decimals", [0, 6])
def test_mass_is_the_count_in_the_cube(n_features, n_centers, decimals):
    rng = np.random.default_rng(0)
    X_transposed = 20 * rng.normal(size=(n_features, 2)) @ rng.normal(size=(2, 200))
    X_transposed = X_transposed.round(decimals).astype(np.float32)
    subsamples = make_subsamples(X_transposed)
    cubes, counts = build_hypercubes(subsamples, n_centers)
    assert cubes.radii.shape == (7, n_centers or 10)

    queries = np.hstack([X_transposed[:, :40], 3 * X_transposed[:, :20]])
    estimator_cubes = map(naive.compute_half_widths, cubes.centers)
    estimators = list(zip(estimator_cubes, X_transposed.T[subsamples.row_indices], strict=True))
    expected = np.array(
        [[naive.count_in_containing_cube(x, *model)[0] for model in estimators] for x in queries.T]
    )
    assert expected.any()
    assert_array_equal(compute_masses(cubes, counts).look_up_values(queries), expected)
    expected_log_mass = np.log2(expected + 0.5).mean(axis=1)
    assert_allclose(
        compute_log_masses(cubes, counts).compute_mean(queries), expected_log_mass, atol=1e-12
    )


def test_duplicate_rows_are_counted_in_one_cube():
    X_transposed = np.ones((2, 100), dtype=np.float32)
    masses = compute_masses(*build_hypercubes(make_subsamples(X_transposed)))
    assert_allclose(masses.compute_mean(X_transposed), 100)


def test_early_rejection_on_wide_data_equals_brute_force():
    rng = np.random.default_rng(0)
    prototypes = rng.random((80, 6)) * (rng.random((80, 6)) < 0.1)
    X_transposed = prototypes.take(rng.integers(6, size=200), axis=1)
    X_transposed = (X_transposed + rng.normal(0, 0.03, (80, 200))).astype(np.float32)
    cubes, _ = build_hypercubes(Subsamples(X_transposed, np.ones(80), 5, 64, rng), 4)
    distances = np.abs(X_transposed.T[None, None] - cubes.centers[:, :, None]).max(axis=3)
    is_inside = distances < cubes.radii[:, :, None]
    expected = np.where(is_inside.any(axis=1), is_inside.argmax(axis=1), 4)
    assert 0.1 < np.mean(expected < 4) < 0.9
    assert_array_equal(cubes.apply(X_transposed) % 5, expected)
