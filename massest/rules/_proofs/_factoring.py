"""Factor a ratio of polynomials, several times faster than ``sympy.factor``.

``sympy.factor`` rebuilds expressions at every step. Here subexpressions stay sparse polynomials,
and a product is expanded only as far as a sum requires.
"""

import math
from collections import Counter
from functools import cache, lru_cache
from typing import Any

import sympy as sp
from sympy.polys.rings import PolyElement, PolyRing

from massest.rules._proofs._deadline import UndecidedError, check_deadline

# These limits bound the duration of one uninterruptible call into sympy. Higher limits decide more
# formulas, and let a proof run further past its deadline.
_MAX_MONOMIAL_PRODUCTS = 200_000
_MAX_EXPANDED_TERMS = 5000
_MAX_GCD_DENSE_SIZE = 100_000
_MAX_FACTORIZATION_DENSE_SIZE = 10_000

# A rational coefficient, and the exponent of each irreducible factor.
Factorization = tuple[Any, Counter[PolyElement]]


def factor_rational_function(value: sp.Expr) -> sp.Expr:
    """Factor ``value``, which has only sums, products and integer powers of symbols and numbers."""
    symbols = sorted((atom for atom in value.atoms() if not atom.is_Rational), key=str)
    ring = _get_ring(len(symbols))
    factorizations = {
        symbol: (sp.S.One, Counter({generator: 1}))
        for symbol, generator in zip(symbols, ring.gens, strict=True)
    }

    def factorize(subexpression: sp.Expr) -> Factorization:
        """Return the factorization of ``subexpression``, with memoization."""
        check_deadline()
        if subexpression.is_Rational:
            return subexpression, Counter()
        if subexpression not in factorizations:
            if subexpression.is_Pow:
                number, powers = factorize(subexpression.base)
                raised = {base: k * int(subexpression.exp) for base, k in powers.items()}
                factorizations[subexpression] = number**subexpression.exp, Counter(raised)
            else:
                combine = _multiply_factorizations if subexpression.is_Mul else _add_factorizations
                factorizations[subexpression] = combine(
                    list(map(factorize, subexpression.args)), ring
                )
        return factorizations[subexpression]

    number, powers = factorize(value)
    factor_product = sp.Mul(*(base.as_expr(*symbols) ** k for base, k in powers.items() if k))
    would_distribute = factor_product.is_Add and number.is_Rational and number not in (-1, 0, 1)
    return sp.Mul(number, factor_product, evaluate=not would_distribute)


def check_expanded_size(value: sp.Expr) -> None:
    """Raise ``UndecidedError`` if ``value`` has too many terms for sympy to expand it quickly."""
    if _count_expanded_terms(value) > _MAX_EXPANDED_TERMS:
        raise UndecidedError


def _count_expanded_terms(value: sp.Expr) -> int:
    """Count the terms in the expansion of ``value``, before like terms are collected."""
    if value.is_Add:
        return sum(map(_count_expanded_terms, value.args))
    if value.is_Mul:
        return math.prod(map(_count_expanded_terms, value.args))
    if value.is_Pow:
        exponent = int(abs(value.exp))
        return math.comb(_count_expanded_terms(value.base) + exponent - 1, exponent)
    return 1


def _multiply_polynomials(left: PolyElement, right: PolyElement) -> PolyElement:
    """Return ``left * right``, or raise ``UndecidedError`` if the operands are too large."""
    check_deadline()
    if len(left) * len(right) > _MAX_MONOMIAL_PRODUCTS:
        raise UndecidedError
    return left * right


def _check_dense_size(polynomial: PolyElement, max_size: int) -> None:
    """Raise ``UndecidedError`` if the product of (degree + 1) over the variables is too large.

    This is the size of the dense representation, on which the cost of sympy's GCD and
    factorization depends.
    """
    check_deadline()
    if math.prod(degree + 1 for degree in polynomial.degrees()) > max_size:
        raise UndecidedError


@cache
def _get_ring(n_symbols: int) -> PolyRing:
    """Return the ring of integer polynomials in ``n_symbols`` variables."""
    return PolyRing([f"x{k}" for k in range(n_symbols)], sp.ZZ)


def _multiply_factorizations(operands: list[Factorization], _: PolyRing) -> Factorization:
    """Multiply factorizations by adding their exponents."""
    powers: Counter[PolyElement] = Counter()
    for _number, operand_powers in operands:
        powers.update(operand_powers)
    return sp.Mul(*(number for number, _powers in operands)), powers


def _add_factorizations(operands: list[Factorization], ring: PolyRing) -> Factorization:
    """Add factorizations: extract the common factors, expand the remainder and factor its sum."""
    if not all(number.is_Rational for number, _ in operands):  # An operand has a zero denominator.
        return sp.nan, Counter()
    operands = [operand for operand in operands if operand[0]]
    bases = dict.fromkeys(base for _, powers in operands for base in powers)
    common = Counter({base: min(powers[base] for _, powers in operands) for base in bases})
    common_denominator = math.lcm(*(number.q for number, _ in operands))
    total = ring.zero
    for number, powers in operands:
        summand = ring(number.p * common_denominator // number.q)
        for base, common_exponent in common.items():
            for _ in range(powers[base] - common_exponent):
                summand = _multiply_polynomials(summand, base)
        total += summand
    if not total:
        return sp.S.Zero, Counter()
    content, sum_factors = _factor_polynomial(total)
    common.update(sum_factors)
    return sp.Rational(content, common_denominator), common


@lru_cache(maxsize=4096)
def _factor_polynomial(polynomial: PolyElement) -> tuple[int, dict[PolyElement, int]]:
    """Return the integer content of ``polynomial`` and the exponent of each irreducible factor."""
    ring = polynomial.ring
    min_exponents = tuple(map(min, zip(*polynomial, strict=True)))
    content = math.gcd(*polynomial.values()) * (1 if polynomial.LC > 0 else -1)
    primitive = polynomial.quo_term((min_exponents, content))
    powers = {generator: k for generator, k in zip(ring.gens, min_exponents, strict=True) if k}
    exponents_by_variable = list(zip(*primitive, strict=True))
    for x, exponents in zip(ring.gens, exponents_by_variable, strict=True):
        if max(exponents) == 1:  # In a x + b, every factor but one divides both a and b.
            _check_dense_size(primitive, _MAX_GCD_DENSE_SIZE)
            common_divisor = primitive.coeff_wrt(x, 1).gcd(primitive.coeff_wrt(x, 0))
            common_divisor *= 1 if common_divisor.LC > 0 else -1
            return content, powers | _factor_polynomial(common_divisor)[1] | {
                primitive.exquo(common_divisor): 1
            }
    if len(primitive) > 1:
        _check_dense_size(primitive, _MAX_FACTORIZATION_DENSE_SIZE)
        unused_variables = [
            x
            for x, exponents in zip(ring.gens, exponents_by_variable, strict=True)
            if not any(exponents)
        ]
        factors = primitive.set_ring(ring.drop(*unused_variables)).factor_list()[1]
        powers |= {base.set_ring(ring): k for base, k in factors}
    return content, powers
