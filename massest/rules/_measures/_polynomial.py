"""Polynomials in a rule's four counts, with exact coefficients."""

from collections import defaultdict
from collections.abc import Iterable
from operator import add, sub

CELLS = ("f11", "f10", "f01", "f00")

# Pairs of the four cells' exponents and a coefficient, the leading monomial first.
Polynomial = tuple[tuple[tuple[int, ...], int], ...]


def collect_monomials(monomials: Iterable[tuple[tuple[int, ...], int]]) -> Polynomial:
    """Sum like monomials, drop zero coefficients and sort in decreasing lexicographic order."""
    totals: dict[tuple[int, ...], int] = defaultdict(int)
    for exponents, coefficient in monomials:
        totals[exponents] += coefficient
    return tuple(sorted((item for item in totals.items() if item[1]), reverse=True))


def make_cell_sum(cells: Iterable[int]) -> Polynomial:
    """Return the polynomial that is the sum of the counts with indices ``cells``."""
    return collect_monomials((tuple(int(i == cell) for i in range(4)), 1) for cell in cells)


def make_constant(value: int) -> Polynomial:
    """Return the constant polynomial ``value``."""
    return collect_monomials([((0, 0, 0, 0), value)])


def multiply_polynomials(left: Polynomial, right: Polynomial) -> Polynomial:
    """Return the product of two polynomials."""
    return collect_monomials((tuple(map(add, p, q)), a * b) for p, a in left for q, b in right)


def divide_exactly(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    """Divide by a monic ``divisor``; return the quotient, or None if there is a remainder."""
    result = []
    while dividend:
        leading_exponents, coefficient = dividend[0]
        exponents = tuple(map(sub, leading_exponents, divisor[0][0]))
        if min(exponents) < 0:
            return None
        result.append((exponents, coefficient))
        dividend = collect_monomials(
            dividend + multiply_polynomials(((exponents, -coefficient),), divisor)
        )
    return tuple(result)


def has_negative_coefficient(polynomial: Polynomial) -> bool:
    """Return whether any coefficient is negative."""
    return any(coefficient < 0 for _, coefficient in polynomial)


TOTAL = make_cell_sum(range(4))
MARGINS = tuple(map(make_cell_sum, [(0, 1), (2, 3), (0, 2), (1, 3)]))
DETERMINANT = collect_monomials([((1, 0, 0, 1), 1), ((0, 1, 1, 0), -1)])
COMMON_FACTORS = (TOTAL, DETERMINANT, *MARGINS, *(make_cell_sum([cell]) for cell in range(4)))
