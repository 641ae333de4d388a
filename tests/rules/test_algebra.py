"""Compare the symbolic operations that the proofs use with those of sympy."""

import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from massest.rules._measures.catalogue import parse_measure_formula
from massest.rules._proofs._algebra import (
    COUNTS,
    _evaluate_at_test_point,
    build_expression,
    differentiate,
)
from massest.rules._proofs._factoring import factor_rational_function
from massest.rules._proofs._rates import (
    _decide_by_subdivision,
    _find_symmetries,
    decide_rate_property,
)

A, B, C, _ = COUNTS
ATOMS = st.sampled_from([A, B, C, A - B, A + C, A * B - 1, sp.S(2), sp.Rational(-1, 3)])
RATIOS = st.recursive(
    ATOMS,
    lambda operands: st.one_of(
        st.builds(sp.Add, operands, operands),
        st.builds(sp.Mul, operands, operands),
        st.builds(lambda x, y: x - y**2, operands, operands),
        st.builds(sp.Pow, operands.filter(lambda x: sp.cancel(x) != 0), st.sampled_from([-1, -2])),
    ),
    max_leaves=6,
)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(RATIOS, ATOMS)
def test_factorization_matches_sympy(ratio, other):
    for value in (ratio, sp.expand(sp.numer(ratio) * other), ratio - sp.expand(ratio)):
        assert factor_rational_function(value) == sp.factor(value) or factor_rational_function(
            value
        ) == sp.factor(sp.cancel(value))


def test_division_by_unsimplified_zero_is_not_finite():
    zero = (A + B) ** 2 - A**2 - 2 * A * B - B**2
    assert factor_rational_function(zero) == 0
    assert (
        factor_rational_function(1 / zero) == sp.zoo
        and factor_rational_function(A + 1 / zero) == sp.nan
    )


@pytest.mark.parametrize("key", ["phi", "j_measure", "zhang", "yules_y", "kappa"])
def test_derivatives_match_sympy(key):
    measure = build_expression(parse_measure_formula(f"exp(support) * {key}"))
    point = dict(zip(COUNTS, map(sp.Float, (3, 5, 7, 20)), strict=True))
    for count in COUNTS:
        actual, expected = (
            x.xreplace(point) for x in (differentiate(measure, count), measure.diff(count))
        )
        assert float(actual) == pytest.approx(float(expected))


@pytest.mark.parametrize("key", ["phi", "j_measure", "zhang", "yules_y"])
def test_point_value_matches_sympy(key):
    measure = build_expression(parse_measure_formula(f"exp(support) * {key}"))
    point = {count: sp.Float(str(_evaluate_at_test_point(count)), 60) for count in COUNTS}
    assert (
        abs(measure.xreplace(point).evalf(60) - sp.Float(str(_evaluate_at_test_point(measure)), 60))
        < 1e-50
    )


@pytest.mark.parametrize("at_zero", [False, True])
@pytest.mark.parametrize("key", ["lift", "kappa", "gini_index", "goodman_kruskal"])
def test_symmetry_reduction_preserves_verdicts(key, at_zero):
    measure = build_expression(parse_measure_formula(key))
    assert len(_find_symmetries(measure)) > 1
    for cell in range(4):
        verdict, counterexample = decide_rate_property(measure, cell, at_zero)
        assert verdict == _decide_by_subdivision(measure, cell, at_zero)[0]
        assert not counterexample or counterexample.tables[0][cell] == (
            0 if at_zero else float("inf")
        )
