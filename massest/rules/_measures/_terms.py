"""Represent a formula as a ratio of products of counts, for both scoring and proofs.

Probabilities are the readable way to write a measure and a poor way to compute one:
``P(AB) - P(A) * P(B)`` leaves rounding noise at independence, which breaks ties and turns 0/0 into
infinity. So sums go over a common denominator and cancel exactly, here into
``(f11 * f00 - f10 * f01) / N**2``, and division comes last. Only N is cancelled between numerator
and denominator, so 0/0 stays undefined.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, reduce
from operator import or_

from massest.rules._measures import _polynomial as poly

MAX_DEGREE = 100
MAX_CONSTANT_BITS = 256
_MAX_EXPANDED_DEGREE = 6
_MAX_UNDIVIDED_DEGREE = 12  # Products of this many counts stay far from overflow.


@dataclass(frozen=True)
class Factor:
    """A polynomial in the counts, or a function of terms."""

    operation: str  # polynomial, sum, power, log, exp, abs, max, min or fisher
    arguments: tuple["Term", ...] = ()
    polynomial: poly.Polynomial = ()
    exponent: Fraction = Fraction(1)

    @cached_property
    def degree(self) -> float:
        """The total degree in the counts; for a function, that of its arguments."""
        if self.polynomial:
            return max(sum(powers) for powers, _ in self.polynomial)
        argument_degree = max([1, *(term.degree for term in self.arguments)])
        return argument_degree * max(1, abs(float(self.exponent)))


@dataclass(frozen=True)
class Term:
    """The value ``coefficient * N**total_exponent * product(numerator) / product(denominator)``."""

    coefficient: Fraction = Fraction(1)
    total_exponent: int = 0
    numerator: tuple[Factor, ...] = ()
    denominator: tuple[Factor, ...] = ()

    def __post_init__(self) -> None:
        if max(map(int.bit_length, self.coefficient.as_integer_ratio())) > MAX_CONSTANT_BITS:
            raise ValueError(f"a constant takes more than {MAX_CONSTANT_BITS} bits")
        if self.degree > MAX_DEGREE:
            raise ValueError(f"its powers and products pass the limit of degree {MAX_DEGREE}")

    @cached_property
    def degree(self) -> float:
        """The larger of the total degrees of the numerator and the denominator."""
        numerator, denominator = (
            sum(f.degree for f in factors) for factors in (self.numerator, self.denominator)
        )
        return max(
            numerator + max(self.total_exponent, 0), denominator + max(-self.total_exponent, 0)
        )

    @property
    def is_number(self) -> bool:
        return not (self.total_exponent or self.numerator or self.denominator)

    def __neg__(self) -> "Term":
        return replace(self, coefficient=-self.coefficient)

    def __mul__(self, other: "Term") -> "Term":
        if not self.is_number and self.degree + other.degree > _MAX_UNDIVIDED_DEGREE:
            self = _wrap_as_factor(self)
            other = _wrap_as_factor(other)
        return Term(
            self.coefficient * other.coefficient,
            self.total_exponent + other.total_exponent,
            self.numerator + other.numerator,
            self.denominator + other.denominator,
        )

    def __truediv__(self, other: "Term") -> "Term":
        if other.coefficient == 0:
            raise ValueError("it divides by zero on every table")
        if other.coefficient < 0:  # x/0 takes the sign of x, so the divisor keeps its sign.
            other = _wrap_as_factor(other)
        return self * Term(
            1 / other.coefficient, -other.total_exponent, other.denominator, other.numerator
        )


def _wrap_as_factor(term: Term) -> Term:
    """Wrap ``term`` in a single factor, so that it is evaluated before any outer operation."""
    if term.is_number or (term == Term(numerator=term.numerator[:1])):
        return term
    return Term(numerator=(Factor("sum", (term,)),))


def from_polynomial(polynomial: poly.Polynomial) -> Term:
    """Convert a polynomial to a ``Term``, factoring out its content and ``COMMON_FACTORS``."""
    if not polynomial:
        return Term(Fraction(0))
    divisors = []
    for factor in poly.COMMON_FACTORS:
        quotient = poly.divide_exactly(polynomial, factor)
        while quotient is not None:
            divisors.append(factor)
            polynomial = quotient
            quotient = poly.divide_exactly(polynomial, factor)
    content = math.gcd(*(coefficient for _, coefficient in polynomial))
    if all(coefficient < 0 for _, coefficient in polynomial):
        content = -content
    divisors.append(tuple((powers, coefficient // content) for powers, coefficient in polynomial))
    numerator = [p for p in divisors if p not in (poly.TOTAL, poly.make_constant(1))]
    factors = tuple(Factor("polynomial", polynomial=p) for p in numerator)
    return Term(Fraction(content), divisors.count(poly.TOTAL), factors)


def add_terms(terms: Sequence[Term]) -> Term:
    """Return the sum of ``terms``: one exact fraction if possible, else a "sum" factor."""
    if len(terms) == 1:
        return terms[0]
    return add_exactly(terms) or apply_function("sum", terms)


def add_exactly(terms: Sequence[Term]) -> Term | None:
    """Add ``terms`` over a common denominator, with exact cancellation.

    Return None if that could change an infinite value, lose accuracy or exceed the degree limit.
    """
    denominator: Counter[Factor] = reduce(or_, (Counter(term.denominator) for term in terms))
    # Another denominator can be 0 on an ordinary table, where inf + inf would turn into 0/0.
    if any(factor.polynomial not in poly.MARGINS for factor in denominator):
        return None
    total_exponent = min(term.total_exponent for term in terms)
    common_multiple = math.lcm(*(term.coefficient.denominator for term in terms))
    monomials: poly.Polynomial = ()
    for term in terms:
        factors = [*term.numerator, *(denominator - Counter(term.denominator)).elements()]
        polynomials = [factor.polynomial for factor in factors]
        n_totals = term.total_exponent - total_exponent
        if (
            not all(polynomials)
            or sum(map(poly.has_negative_coefficient, polynomials))
            > 1  # Expanding (a - b)**2 loses digits.
            or sum(factor.degree for factor in factors) + n_totals > _MAX_EXPANDED_DEGREE
        ):
            return None
        coefficient = poly.make_constant(int(term.coefficient * common_multiple))
        monomials += reduce(
            poly.multiply_polynomials, polynomials + [poly.TOTAL] * n_totals, coefficient
        )
    multiplier = Term(
        Fraction(1, common_multiple), total_exponent, denominator=tuple(denominator.elements())
    )
    return from_polynomial(poly.collect_monomials(monomials)) * multiplier


def raise_to_power(base: Term, exponent: Fraction) -> Term:
    """Return the term ``base ** exponent``; small integer powers become products."""
    if exponent < 0:
        return Term() / raise_to_power(base, -exponent)
    if exponent.denominator == 1 and (exponent <= 2 or base.is_number):
        return reduce(Term.__mul__, [base] * int(exponent), Term())
    if exponent != Fraction(1, 2):
        return Term(numerator=(Factor("power", (base,), exponent=exponent),))
    root = Factor(
        "power", (replace(base, total_exponent=base.total_exponent % 2),), exponent=exponent
    )
    return Term(total_exponent=base.total_exponent // 2, numerator=(root,))


def apply_function(function: str, arguments: Iterable[Term]) -> Term:
    """Return the term that applies the named ``function``, such as "log", to ``arguments``."""
    arguments = tuple(arguments)
    total_exponent = 0
    if function in ("sum", "max", "min", "abs"):  # A common power of N is factored out.
        total_exponent = min(term.total_exponent for term in arguments)
        arguments = tuple(
            replace(term, total_exponent=term.total_exponent - total_exponent) for term in arguments
        )
    return Term(total_exponent=total_exponent, numerator=(Factor(function, arguments),))
