"""Compute limits from truncated series, which is much faster than ``sympy.limit``.

A series is in powers of a small t > 0. Its coefficients may hold log(1/t), which grows more slowly
than any power. Every step that needs a sign gets a certified one, or raises ``AmbiguousSignError``.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, lru_cache, reduce
from typing import Any

import sympy as sp

from massest.rules._proofs._algebra import (
    Maximum,
    differentiate,
    factor_expression,
    is_finite,
    is_zero,
)
from massest.rules._proofs._deadline import UndecidedError, check_deadline
from massest.rules._proofs._signs import NEGATIVE, POSITIVE, compute_signs, compute_structural_signs


class AmbiguousSignError(UndecidedError):
    """The sign of ``value`` depends on the counts.

    ``branch_point`` is the ``Maximum`` whose larger argument that sign selects, if there is one.
    """

    def __init__(self, value: sp.Expr, branch_point: sp.Expr | None = None) -> None:
        self.value = value
        self.branch_point = branch_point


class UndefinedError(Exception):
    """The expression has no finite real value here."""


class _TruncationError(Exception):
    """All computed terms have canceled, so the series needs more terms."""


@dataclass(frozen=True)
class Series:
    """A truncated series sum(c * t**p) + O(t**order), with rational exponents p."""

    terms: tuple[tuple[Any, sp.Expr], ...]  # (exponent, coefficient), by increasing exponent.
    order: Any = math.inf  # The exponent of the first unknown term.

    @classmethod
    def from_terms(cls, terms: Iterable[tuple[Any, sp.Expr]], order: Any = math.inf) -> "Series":
        """Build a series, summing terms of equal exponent and dropping those from ``order`` on."""
        check_deadline()
        groups = defaultdict(list)
        for exponent, coefficient in terms:
            check_deadline()
            if exponent < order:
                groups[exponent].append(coefficient)
        sums = ((exponent, sp.Add(*groups[exponent])) for exponent in sorted(groups))
        return cls(tuple(term for term in sums if term[1] is not sp.S.Zero), order)

    @property
    def min_exponent(self) -> Any:
        """The lowest exponent, or ``order`` if there are no terms."""
        return self.terms[0][0] if self.terms else self.order

    def __add__(self, other: "Series") -> "Series":
        return Series.from_terms(self.terms + other.terms, min(self.order, other.order))

    def multiply_by_monomial(self, shift: Any, factor: Any) -> "Series":
        """Return the series multiplied by ``factor * t**shift``."""
        return Series.from_terms(
            ((p + shift, factor * c) for p, c in self.terms), self.order + shift
        )

    def drop_leading_zeros(self, max_exponent: float = math.inf) -> "Series":
        """Drop leading terms whose coefficients simplify to 0, up to ``max_exponent``."""
        terms = self.terms
        while terms and terms[0][0] <= max_exponent and 0 in compute_structural_signs(terms[0][1]):
            if not is_zero(terms[0][1]):
                break
            terms = terms[1:]
        return Series(terms, self.order)


@dataclass(frozen=True)
class _Expansion:
    """Series arithmetic as ``variable`` tends to 0 or infinity, keeping ``width`` powers of t.

    t is ``variable`` if ``at_zero`` is True, and ``1 / variable`` otherwise.
    """

    variable: sp.Symbol
    at_zero: bool
    width: int

    @property
    def log_symbol(self) -> sp.Symbol:
        """The symbol that represents log(1/t)."""
        return _get_log_symbol(self.variable)

    def __call__(self, value: sp.Expr) -> Series:
        """Return the series of ``value``, with memoization."""
        return _expand_cached(self, value)

    def expand(self, value: sp.Expr) -> Series:
        """Expand ``value`` as a series in t, recursively over its arguments."""
        check_deadline()
        if value == self.variable:
            return Series(((1 if self.at_zero else -1, sp.S.One),))
        if value.is_Atom:
            if not is_finite(value):
                raise UndefinedError
            return Series.from_terms([(0, value)])
        if value.is_Add:
            return reduce(Series.__add__, map(self, value.args))
        if value.is_Mul:
            return reduce(self.multiply, map(self, value.args))
        if value.is_Pow:
            return self.expand_power(self(value.base), value.exp)
        if isinstance(value, sp.log):
            return self.expand_logarithm(self(value.args[0]))
        if isinstance(value, sp.exp):
            return self.expand_exponential(self(value.args[0]))
        if isinstance(value, Maximum):
            return self.select_maximum(self(value.args[0]), self(value.args[1]), value)
        if isinstance(value, sp.Abs):  # sympy writes the root of a square this way.
            return self.select_maximum(self(value.args[0]), self(-value.args[0]), None)
        raise UndecidedError

    def multiply(self, left: Series, right: Series) -> Series:
        """Multiply two series, and truncate the product to ``width`` powers of t."""
        order = min(left.order + right.min_exponent, right.order + left.min_exponent)
        truncation_order = left.min_exponent + right.min_exponent + self.width
        if (
            left.terms
            and right.terms
            and left.terms[-1][0] + right.terms[-1][0] >= truncation_order
        ):
            order = min(order, truncation_order)
        pairs = ((p + q, a * b) for p, a in left.terms for q, b in right.terms if p + q < order)
        return Series.from_terms(pairs, order)

    def is_positive(self, coefficient: sp.Expr, branch_point: sp.Expr | None = None) -> bool:
        """Return whether ``coefficient`` is positive (True) or negative (False) as t tends to 0.

        Raise ``AmbiguousSignError`` if neither is certified.
        """
        if compute_signs(coefficient) not in (POSITIVE, NEGATIVE) and coefficient.has(
            self.log_symbol
        ):
            coefficient = _find_leading_term(
                coefficient, self.log_symbol, at_zero=False, for_limit=False
            )[1]
        if compute_signs(coefficient) not in (POSITIVE, NEGATIVE):
            raise AmbiguousSignError(coefficient, branch_point)
        return compute_signs(coefficient) == POSITIVE

    def split_leading_term(self, series: Series) -> tuple[Any, sp.Expr, Series]:
        """Return (p, c, u) such that ``series`` is c t**p (1 + u), where u tends to 0."""
        if not series.terms:
            raise UndefinedError if series.order == math.inf else _TruncationError
        (exponent, leading_coefficient), *rest = series.terms
        return (
            exponent,
            leading_coefficient,
            Series(tuple(rest), series.order).multiply_by_monomial(
                -exponent, 1 / leading_coefficient
            ),
        )

    def sum_power_series(self, remainder: Series, coefficient: Callable[[int], Any]) -> Series:
        """Return the truncated power series sum(coefficient(k) * remainder**k) over k >= 0."""
        total = Series.from_terms([(0, sp.S.One * coefficient(0))])
        power = remainder
        if remainder.min_exponent == math.inf:
            return total
        for k in range(1, math.ceil(self.width / remainder.min_exponent)):
            total += power.multiply_by_monomial(0, coefficient(k))
            power = self.multiply(power, remainder)
        return total + Series((), min(self.width, remainder.order))

    def expand_power(self, base: Series, exponent: sp.Rational) -> Series:
        """Raise a series to a rational power, with the binomial series."""
        if exponent.is_Integer and exponent > 0:
            return reduce(self.multiply, [base] * int(exponent))
        base = base.drop_leading_zeros()
        if exponent > 0 and base.min_exponent == math.inf:
            return base
        start, leading_coefficient, remainder = self.split_leading_term(base)
        if not self.is_positive(leading_coefficient) and not exponent.is_Integer:
            raise UndefinedError
        binomial = self.sum_power_series(remainder, lambda k: sp.binomial(exponent, k))
        return binomial.multiply_by_monomial(
            start * Fraction(exponent.p, exponent.q), leading_coefficient**exponent
        )

    def expand_logarithm(self, argument: Series) -> Series:
        """Return the series of log(argument), with the Taylor series of log(1 + u)."""
        argument = argument.drop_leading_zeros()
        if argument.min_exponent == math.inf:  # log(0) may be part of 0 log 0, which is defined.
            raise UndecidedError
        start, leading_coefficient, remainder = self.split_leading_term(argument)
        if not self.is_positive(leading_coefficient):
            raise UndefinedError
        constant_term = (
            sp.log(factor_expression(leading_coefficient)) - sp.Rational(start) * self.log_symbol
        )
        return self.sum_power_series(
            remainder, lambda k: sp.Rational(-((-1) ** k), k) if k else constant_term
        )

    def expand_exponential(self, argument: Series) -> Series:
        """Return the series of exp(argument); raise ``UndecidedError`` if it diverges."""
        argument = argument.drop_leading_zeros(max_exponent=0)
        if argument.order <= 0 and not argument.terms:
            raise _TruncationError
        if argument.min_exponent < 0:
            if self.is_positive(argument.terms[0][1]):
                raise UndecidedError
            return Series((), self.width)  # It decays faster than every power of t.
        constant_term = dict(argument.terms).get(0, sp.S.Zero)
        if constant_term.has(self.log_symbol):
            raise UndecidedError
        remainder = Series(
            argument.terms[1:] if constant_term != 0 else argument.terms, argument.order
        )
        return self.sum_power_series(remainder, lambda k: 1 / sp.factorial(k)).multiply_by_monomial(
            0, sp.exp(constant_term)
        )

    def select_maximum(self, left: Series, right: Series, branch_point: sp.Expr | None) -> Series:
        """Return whichever of two series is larger as t tends to 0."""
        difference = (left + right.multiply_by_monomial(0, -1)).drop_leading_zeros()
        if not difference.terms:
            return left + difference
        return left if self.is_positive(difference.terms[0][1], branch_point) else right

    def differentiate(self, series: Series) -> Series:
        """Differentiate ``series`` term by term with respect to ``variable``."""
        sign = 1 if self.at_zero else -1
        terms = (
            (p - sign, sign * (sp.Rational(p) * c - differentiate(c, self.log_symbol)))
            for p, c in series.terms
        )
        return Series.from_terms(terms, series.order - sign)


# Faces, regions and measures have most of their subexpressions in common.
_expand_cached = lru_cache(maxsize=32768)(_Expansion.expand)


@cache
def _get_log_symbol(variable: sp.Symbol) -> sp.Symbol:
    """Return the unique dummy symbol for log(1/t) in the expansions in ``variable``."""
    return sp.Dummy("L", positive=True)


def _find_leading_term(
    value: sp.Expr, variable: sp.Symbol, at_zero: bool, for_limit: bool, of_derivative: bool = False
) -> tuple[Any, sp.Expr]:
    """Return the exponent and coefficient of the leading term of ``value`` or its derivative.

    The exponent is negative if the term diverges. With ``for_limit``, a term that tends to 0 is
    returned as (1, 0). The series is lengthened until a term survives cancellation.
    """
    for width in (2, 4, 8) if at_zero and of_derivative else (1, 2, 4, 8):
        expansion = _Expansion(variable, at_zero, width)
        try:
            series = expansion(value)
        except _TruncationError:
            continue
        series = expansion.differentiate(series) if of_derivative else series
        series = series.drop_leading_zeros(0 if for_limit else math.inf)
        if series.min_exponent == math.inf or (for_limit and series.min_exponent > 0):
            return 1, sp.S.Zero
        if series.terms:
            exponent, leading_coefficient = series.terms[0]
            if leading_coefficient.has(expansion.log_symbol):
                log_exponent, leading_coefficient = _find_leading_term(
                    leading_coefficient, expansion.log_symbol, False, for_limit and exponent == 0
                )
                return exponent or log_exponent, leading_coefficient
            return exponent, leading_coefficient
    raise UndecidedError


@lru_cache(maxsize=4096)
def compute_limit(
    value: sp.Expr, variable: sp.Symbol, at_zero: bool, of_derivative: bool = False
) -> tuple[sp.Expr, bool]:
    """Return (limit, is_infinite) for ``value`` as ``variable`` tends to 0 or to infinity.

    With ``of_derivative``, take the limit of the derivative with respect to ``variable``. An
    infinite limit is returned as its leading coefficient, which has the limit's sign wherever it is
    not 0.
    """
    exponent, leading_coefficient = _find_leading_term(
        value, variable, at_zero, for_limit=True, of_derivative=of_derivative
    )
    return leading_coefficient, exponent < 0
