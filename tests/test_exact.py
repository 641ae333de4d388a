"""exact_mass equals the recursive definition of one-dimensional mass."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from massest import exact_mass
from tests.naive.mass import compute_exact_mass

VALUES = np.array([0, 1, 3, 6, 10.0])


def test_level_one_mass_equals_the_published_example():
    x = np.array([-2, 0.5, 1, 7, 9])
    counts = np.array([[1, 2, 3, 4], [4, 2, 3, 4], [4, 3, 3, 4], [4, 3, 2, 4], [4, 3, 2, 1]])
    assert_allclose(exact_mass(x), counts @ (np.diff(x) / np.ptp(x)))


@pytest.mark.parametrize(
    ("level", "expected"),
    [
        (1, [3.0, 3.3, 3.5, 3.2, 2.0]),
        (2, [1.633333, 2.088889, 2.047619, 1.633333, 0.763492]),
        (3, [0.666667, 1.044444, 0.904762, 0.566667, 0.150794]),
    ],
)
def test_mass_equals_reference_values(level, expected):
    assert_allclose(exact_mass(VALUES, level), expected, atol=1e-6)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.integers(-9, 9), min_size=2, max_size=7).filter(lambda v: len(set(v)) > 1),
    st.integers(1, 4),
)
def test_mass_equals_the_recursion_in_input_order(values, level):
    expected = [compute_exact_mass(x, values, level) for x in values]
    assert_allclose(exact_mass(values, level), expected, atol=1e-12)


def test_result_is_independent_of_chunk_size(monkeypatch):
    expected = exact_mass(VALUES, 3)
    monkeypatch.setattr("massest._partitions._exact_1d._ENTRIES_PER_CHUNK", 10)
    assert exact_mass(VALUES, 3).tolist() == expected.tolist()


def test_interpolated_mass_equals_the_closed_form():
    at = np.linspace(-12, 20, 65)
    closed_form = 5 - np.abs(at[:, None] - VALUES).sum(axis=1) / 10
    assert_allclose(exact_mass(VALUES, at=at), np.maximum(closed_form, 0), atol=1e-12)


@pytest.mark.parametrize("level", [1, 2])
def test_mass_is_invariant_to_scale_and_shift(level):
    for transformed in (VALUES * 1e-200, (VALUES - 5) * 3e307, VALUES + 1.7e9):
        assert_allclose(exact_mass(transformed, level), exact_mass(VALUES, level))


def test_constant_values_have_the_full_mass():
    assert exact_mass([4, 4, 4], 2).tolist() == [3, 3, 3]


def test_invalid_input_raises_value_error():
    with pytest.raises(ValueError, match="above the limit"):
        exact_mass(np.arange(1_000_000), level=2)
    with pytest.raises(ValueError, match="NaN"):
        exact_mass([1, np.nan])
    with pytest.raises(ValueError, match="one column"):
        exact_mass(np.eye(3))
    with pytest.raises(ValueError, match="level"):
        exact_mass(VALUES, 0)
