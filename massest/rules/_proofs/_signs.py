"""Certify the sign of an expression whose symbols, other than ``REAL``, are at least 1."""

from functools import lru_cache, reduce

import sympy as sp
from sympy.core.evalf import PrecisionExhausted

from massest.rules._proofs._algebra import (
    Maximum,
    differentiate,
    factor_expression,
    is_finite,
    is_zero,
)
from massest.rules._proofs._deadline import UndecidedError, check_deadline
from massest.rules._proofs._factoring import check_expanded_size

# The signs that an expression may take. A computed set is a superset of the true one.
Signs = frozenset[int]
POSITIVE = frozenset({1})
ZERO = frozenset({0})
NEGATIVE = frozenset({-1})
ANY = POSITIVE | ZERO | NEGATIVE

# A positive real symbol, which unlike the counts can be less than 1.
REAL = sp.Symbol("x", positive=True)

# A higher limit merges more logarithms, into polynomials that are slower to factor.
_MAX_MERGED_EXPONENT = 4
# This limit bounds the duration of one uninterruptible numerical evaluation by sympy.
_MAX_EVALUATION_COST = 5000
# After cancellation, sympy evaluates the terms of a sum again at a higher precision.
_EVALUATIONS_PER_SUM = 3


@lru_cache(maxsize=4096)
def compute_signs(value: sp.Expr) -> Signs:
    """Return a superset of the signs (-1, 0, 1) that ``value`` takes over its symbols' domain."""
    check_deadline()
    if value.is_number:
        return _compute_number_sign(value)
    possible_signs = compute_structural_signs(value)
    if len(possible_signs) == 1:
        return possible_signs
    return possible_signs & _propagate_signs(factor_expression(value), thorough=True)


def compute_structural_signs(value: sp.Expr) -> Signs:
    """Return a superset of the signs of ``value`` from its structure alone, without factoring."""
    return _propagate_signs(value, thorough=False)


@lru_cache(maxsize=16384)
def _estimate_evaluation_cost(value: sp.Expr) -> int:
    """Estimate the number of expression nodes that ``value.evalf`` visits, repeats included."""
    argument_cost = sum(map(_estimate_evaluation_cost, value.args))
    return 1 + (_EVALUATIONS_PER_SUM * argument_cost if value.is_Add else argument_cost)


def _compute_number_sign(value: sp.Expr) -> Signs:
    """Return the sign of a constant expression, or ``ANY`` if evaluation cannot certify it."""
    check_deadline()
    if value.is_Rational:
        return frozenset({(value.p > 0) - (value.p < 0)})
    if _estimate_evaluation_cost(value) > _MAX_EVALUATION_COST:
        raise UndecidedError
    value = value.replace(Maximum, sp.Max)
    try:
        approximation = value.evalf(30, strict=True, maxn=300)
    except PrecisionExhausted:
        return ZERO if is_zero(value) else ANY
    if not (is_finite(approximation) and approximation.is_Number):
        return ANY
    return POSITIVE if approximation > 0 else NEGATIVE if approximation < 0 else ZERO


@lru_cache(maxsize=16384)
def _propagate_signs(value: sp.Expr, thorough: bool) -> Signs:
    """Propagate sets of signs up the expression tree.

    If ``thorough`` is True, also apply polynomial, logarithm and square-root bounds to sums of
    mixed sign.
    """
    check_deadline()
    if value.is_Rational or (thorough and value.is_number):
        return _compute_number_sign(value)
    if value.is_Symbol or isinstance(value, sp.exp):
        return POSITIVE
    if isinstance(value, sp.log):
        return compute_signs(value.args[0] - 1) if thorough or value.is_number else ANY
    if not (value.is_Add or value.is_Mul or value.is_Pow):
        return ANY
    argument_signs = [_propagate_signs(argument, thorough) for argument in value.args]
    if value.is_Mul:
        return reduce(_multiply_signs, argument_signs)
    if value.is_Pow:
        if value.exp.is_negative and 0 in argument_signs[0]:  # There may be a pole.
            return ANY
        return argument_signs[0] if value.exp.is_odd else frozenset(map(abs, argument_signs[0]))
    possible_signs = reduce(_add_signs, argument_signs)
    if thorough and possible_signs == ANY:
        return (
            _bound_polynomial_sign(value) & _bound_logarithm_sign(value) & _bound_root_sign(value)
        )
    return possible_signs


def _multiply_signs(left: Signs, right: Signs) -> Signs:
    """Return the possible signs of a product, given those of its two operands."""
    return frozenset(a * b for a in left for b in right)


def _add_signs(left: Signs, right: Signs) -> Signs:
    """Return the possible signs of a sum, given those of its two operands."""
    if -1 in _multiply_signs(left, right):
        return ANY
    return frozenset(a or b for a in left for b in right)


def _bound_polynomial_sign(value: sp.Expr) -> Signs:
    """Bound the sign of a polynomial by its coefficients after substituting 1 + u, u >= 0."""
    symbols = list(sp.ordered(value.free_symbols - {REAL}))
    if not symbols or not value.is_polynomial(*symbols):
        return ANY
    shifted = value.xreplace({symbol: symbol + 1 for symbol in symbols})
    check_expanded_size(shifted)
    terms = sp.Poly(shifted, *symbols).terms()
    return reduce(
        _add_signs, (compute_signs(c) | ZERO if any(p) else compute_signs(c) for p, c in terms)
    )


def _split_linear(value: sp.Expr, subexpression: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
    """Return (a, b) such that ``value = a + b * subexpression``, or None if it is nonlinear."""
    symbol = sp.Dummy()
    substituted = value.xreplace({subexpression: symbol})
    weight = differentiate(substituted, symbol)
    return None if weight.has(symbol) else (substituted.xreplace({symbol: sp.S.Zero}), weight)


def _bound_logarithm_sign(value: sp.Expr) -> Signs:
    """Bound the sign of rest + weight * log(r) with the inequality 1 - 1/r <= log r <= r - 1."""
    rest = value
    weight = sp.S.Zero
    ratio = sp.S.One
    for log in sorted(sp.ordered(value.atoms(sp.log)), key=lambda log: log.is_number):
        linear = _split_linear(rest, log)
        if linear is None:
            continue
        remainder, log_weight = linear
        weight = weight or log_weight
        if not weight:
            continue
        # Logarithms with proportional weights merge: w log(x) + k w log(y) = w log(x y**k).
        exponent = factor_expression(log_weight / weight)
        if exponent.is_Rational and abs(exponent.p) <= _MAX_MERGED_EXPONENT:
            rest = remainder
            ratio *= log.args[0] ** exponent
    if ratio == 1:
        return ANY
    possible_signs = _add_signs(
        compute_signs(rest), _multiply_signs(compute_signs(weight), compute_signs(ratio - 1))
    )
    if possible_signs != ANY:
        return possible_signs
    if compute_signs(weight) not in (POSITIVE, NEGATIVE):
        return ANY
    lower_bound = rest + weight * (1 - 1 / ratio)
    upper_bound = rest + weight * (ratio - 1)
    if compute_signs(weight) == NEGATIVE:
        lower_bound, upper_bound = upper_bound, lower_bound
    # The bounds are attained only at r = 1.
    slack_signs = POSITIVE if 0 not in compute_signs(ratio - 1) else POSITIVE | ZERO
    return _add_signs(compute_signs(lower_bound), slack_signs) & _add_signs(
        compute_signs(upper_bound), _multiply_signs(slack_signs, NEGATIVE)
    )


def _bound_root_sign(value: sp.Expr) -> Signs:
    """Bound the sign of a + b sqrt(r), which is that of a (a² - b² r) if a b < 0."""
    roots = [power for power in sp.ordered(value.atoms(sp.Pow)) if power.exp == sp.S.Half]
    linear = _split_linear(value, roots[0]) if roots else None
    if linear is None:
        return ANY
    rest, weight = linear
    if _multiply_signs(compute_signs(rest), compute_signs(weight)) != NEGATIVE:
        return _add_signs(
            compute_signs(rest), _multiply_signs(compute_signs(weight), compute_signs(roots[0]))
        )
    return _multiply_signs(compute_signs(rest), compute_signs(rest**2 - weight**2 * roots[0].base))
