"""Decide UNAI and UNZR for one cell.

Each pattern of zeros among the other three counts is a face, analyzed separately. If a sign
depends on the table, the face is divided: x > y becomes the substitution x -> x + y, after which
every symbol again ranges over the positive integers. A verdict is given only when every region is
certified, or a table that refutes the property has been checked exactly.
"""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations, compress, permutations, product

import sympy as sp

from massest.rules._measures.report import NOT_SATISFIED, PARTIAL, SATISFIED, Witness
from massest.rules._proofs._algebra import (
    COUNTS,
    Maximum,
    differentiate,
    factor_expression,
    is_finite,
    is_zero,
    to_public_expression,
)
from massest.rules._proofs._deadline import UndecidedError, check_deadline
from massest.rules._proofs._series import AmbiguousSignError, UndefinedError, compute_limit
from massest.rules._proofs._signs import (
    ANY,
    NEGATIVE,
    POSITIVE,
    REAL,
    ZERO,
    compute_signs,
    compute_structural_signs,
)

# The sign of the derivative that UNZR requires for each cell.
_EXPECTED_SIGNS = (1, -1, -1, 1)
_MARGINS = ({0, 1}, {2, 3}, {0, 2}, {1, 3})
_TRIAL_COUNTS = (1, 2, 3, 10, 100, 10**5)
# A search that has not finished after this many regions is undecided.
_MAX_REGIONS = 300


def compute_derivative_limit(measure: sp.Expr, cell: int, at_zero: bool) -> sp.Expr:
    """Return the limit of the derivative for ``cell`` as its count tends to 0 or infinity.

    The other three counts are positive. The result is NaN if the limit is undefined.
    """
    try:
        value, is_infinite = compute_limit(measure, COUNTS[cell], at_zero, of_derivative=True)
    except UndefinedError:
        return sp.nan
    if not is_infinite:
        return to_public_expression(factor_expression(value))
    direction = (
        min(compute_signs(value))
        if len(compute_signs(value)) == 1
        else sp.sign(factor_expression(value))
    )
    return to_public_expression(direction * sp.oo)


def decide_rate_property(measure: sp.Expr, cell: int, at_zero: bool) -> tuple[str, Witness | None]:
    """Return the verdict on UNZR (``at_zero``) or UNAI for ``cell``, and any counterexample.

    Cells in which the measure is symmetric use the same cached proof.
    """
    symmetries = _find_symmetries(measure)
    if at_zero:
        symmetries = [
            permutation
            for permutation in symmetries
            if _EXPECTED_SIGNS[permutation[cell]] == _EXPECTED_SIGNS[cell]
        ]
    permutation = min(symmetries, key=lambda permutation: permutation[cell])
    verdict, counterexample = _decide_by_subdivision(measure, permutation[cell], at_zero)
    if counterexample:
        counterexample = counterexample._replace(
            tables=(tuple(counterexample.tables[0][k] for k in permutation),)
        )
    return verdict, counterexample


@lru_cache(maxsize=64)
def _find_symmetries(measure: sp.Expr) -> list[tuple[int, ...]]:
    """Return the permutations of the cells that preserve the margins and the expression."""

    def permute_cells(order: tuple[int, ...]) -> sp.Expr:
        """Return the measure with its cells permuted, in canonical form."""
        check_deadline()
        permuted = measure.xreplace({COUNTS[k]: COUNTS[index] for k, index in enumerate(order)})
        return permuted.replace(Maximum, Maximum.from_arguments)

    orders = [order for order in permutations(range(4)) if order[0] + order[3] == 3]
    original = permute_cells(orders[0])
    return [order for order in orders if permute_cells(order) == original]


@lru_cache(maxsize=64)
def _decide_by_subdivision(
    measure: sp.Expr, cell: int, at_zero: bool
) -> tuple[str, Witness | None]:
    """Decide UNZR or UNAI for one cell by a breadth-first subdivision of every face.

    Return the verdict and any counterexample, or raise ``UndecidedError``.
    """
    search = _SignSearch(cell, at_zero)
    count = COUNTS[cell]
    regions: deque[_Region] = deque()
    is_complete = True
    for zeros in _iter_feasible_zero_sets(cell, at_zero):
        try:
            face = _restrict_to_face(
                measure.xreplace({count: REAL}), [COUNTS[other] for other in zeros]
            )
        except UndecidedError:
            is_complete = False
            continue
        face = face.xreplace({REAL: count})
        table = sp.Tuple(*(0 if other in zeros else COUNTS[other] for other in range(4)))
        if is_finite(face):
            regions.append(_Region(face, face, table))
    for _ in range(_MAX_REGIONS):
        if search.counterexample or not regions:
            break
        try:
            regions += search.examine_region(regions.popleft())
        except UndecidedError:
            is_complete = False
    if search.counterexample:
        return NOT_SATISFIED, search.counterexample
    if regions or not is_complete or not search.table_by_sign:
        raise UndecidedError
    if not at_zero or 0 not in search.table_by_sign:
        return SATISFIED, None
    return PARTIAL if len(search.table_by_sign) == 2 else NOT_SATISFIED, search.table_by_sign[0]


def _iter_feasible_zero_sets(cell: int, at_zero: bool) -> Iterator[set[int]]:
    """Yield each set of other cells that can be 0 while all four margins stay positive."""
    others = [other for other in range(4) if other != cell]
    for zero_mask in product([False, True], repeat=3):
        zeros = set(compress(others, zero_mask))
        if not any(margin <= zeros | ({cell} if at_zero else set()) for margin in _MARGINS):
            yield zeros


def _restrict_to_face(measure: sp.Expr, zeros: list[sp.Symbol]) -> sp.Expr:
    """Set the counts ``zeros`` to 0; return ``zoo`` if the result depends on their order."""
    forward = backward = measure
    for first, last in zip(zeros, reversed(zeros), strict=True):
        forward = _substitute_zero(forward, first)
        backward = _substitute_zero(backward, last)
    if forward == backward or (is_finite(forward + backward) and is_zero(forward - backward)):
        return forward
    return sp.zoo


@lru_cache(maxsize=16384)
def _substitute_zero(value: sp.Expr, count: sp.Symbol) -> sp.Expr:
    """Substitute 0 for ``count``, taking the limit of indeterminate forms such as 0 log 0."""
    check_deadline()
    if value == count:
        return sp.S.Zero
    if not value.has(count):
        return value
    arguments = [_substitute_zero(argument, count) for argument in value.args]
    if all(map(is_finite, arguments)):
        has_pole = isinstance(value, sp.log) or (value.is_Pow and value.exp < 0)
        if has_pole and 0 in compute_structural_signs(arguments[0]) and is_zero(arguments[0]):
            return sp.zoo
        return value.func(*arguments)
    try:
        result, is_infinite = compute_limit(value, count, at_zero=True)
    except UndefinedError:
        return sp.zoo
    return sp.zoo if is_infinite else result


@dataclass(frozen=True)
class _Region:
    """A subset of a face, parametrized by symbols that range over the positive integers."""

    face: sp.Expr  # The measure itself, in the counts.
    value: sp.Expr  # In the region's symbols, with any chosen branches of a maximum.
    table: sp.Tuple  # The counts, in the region's symbols.
    depth: int = 0

    def substitute(self, old: sp.Expr, new: sp.Expr) -> "_Region":
        """Return the subregion in which ``old`` is replaced by ``new``."""
        value, table = (expr.xreplace({old: new}) for expr in (self.value, self.table))
        return _Region(self.face, value, table, self.depth + 1)


@dataclass
class _SignSearch:
    """The signs that the limit of the derivative for ``cell`` takes on the tables tried so far."""

    cell: int
    at_zero: bool
    table_by_sign: dict[int, Witness] = field(
        default_factory=dict
    )  # One table per sign of the limit.

    @property
    def counterexample(self) -> Witness | None:
        """A table on which the limit has a sign that violates the property, or None."""
        violating_signs = [-_EXPECTED_SIGNS[self.cell]] if self.at_zero else [1, -1]
        return next(
            (self.table_by_sign[sign] for sign in violating_signs if sign in self.table_by_sign),
            None,
        )

    def examine_region(self, region: _Region) -> list[_Region]:
        """Record the signs of the limit in ``region``, and return the subregions left to decide."""
        check_deadline()
        symbols = [s for s in COUNTS if s != COUNTS[self.cell] and region.table.has(s)]
        branch_point = None
        possible_signs = ANY
        try:
            value, is_infinite = compute_limit(
                region.value, COUNTS[self.cell], self.at_zero, of_derivative=True
            )
            possible_signs = (
                ANY if is_infinite and 0 in compute_signs(value) else compute_signs(value)
            )
        except UndefinedError:
            return []
        except AmbiguousSignError as ambiguity:
            value = ambiguity.value
            branch_point = ambiguity.branch_point
        if not possible_signs.issubset(self.table_by_sign):
            self.evaluate_point(region, dict.fromkeys(symbols, 1))
        if self.counterexample or possible_signs.issubset(self.table_by_sign):
            return []
        ambiguous_factor = _find_ambiguous_factor(value)
        if (
            not ambiguous_factor.is_number
            and ambiguous_factor.is_polynomial()
            and sp.total_degree(ambiguous_factor) == 1
        ):
            return _split_region(region, *_select_split_symbols(ambiguous_factor))
        for point in _find_point_per_sign(value, symbols):
            self.evaluate_point(region, point)
        if possible_signs.issubset(self.table_by_sign):
            return []
        if branch_point is not None:  # The derivative is that of one argument of the maximum.
            return [region.substitute(branch_point, branch) for branch in branch_point.args]
        if not symbols:
            raise UndecidedError
        pairs = [*combinations(symbols, 2)] or [(symbols[0],)]
        return _split_region(region, *pairs[region.depth % len(pairs)])

    def evaluate_point(self, region: _Region, point: dict[sp.Symbol, int]) -> None:
        """Compute the exact limit at one ``point`` of ``region``, and record the table by sign."""
        check_deadline()
        count = COUNTS[self.cell]
        table = region.table.xreplace({symbol: sp.Integer(n) for symbol, n in point.items()})
        ray = region.face.xreplace(dict(zip(COUNTS, table, strict=True)))
        with suppress(UndefinedError, UndecidedError):
            value, is_infinite = compute_limit(ray, count, self.at_zero, of_derivative=True)
            if len(compute_signs(value)) == 1:
                (sign,) = compute_signs(value)
                limit_count = 0 if self.at_zero else math.inf
                counts = tuple(limit_count if entry == count else int(entry) for entry in table)
                derivative_limit = sign * math.inf if is_infinite else float(value) if sign else 0.0
                self.table_by_sign.setdefault(sign, Witness((counts,), (derivative_limit,)))


def _find_ambiguous_factor(value: sp.Expr) -> sp.Expr:
    """Return a factor of ``value`` whose sign is not certified; log(x) is reduced to x - 1."""
    for factor in sp.Mul.make_args(factor_expression(value)):
        base = factor.base if factor.is_Pow else factor
        if compute_signs(base) not in (POSITIVE, NEGATIVE):
            return _find_ambiguous_factor(base.args[0] - 1) if isinstance(base, sp.log) else base
    return value


def _select_split_symbols(linear: sp.Expr) -> list[sp.Symbol]:
    """Return two counts whose coefficients in ``linear`` differ in sign, or one if none do."""
    weights = {symbol: differentiate(linear, symbol) for symbol in COUNTS if linear.has(symbol)}
    symbol_by_sign = {compute_signs(weight): symbol for symbol, weight in weights.items()}
    return list(symbol_by_sign.values())[:2]


def _split_region(region: _Region, x: sp.Symbol, y: sp.Expr = sp.S.One) -> list[_Region]:
    """Split ``region`` into the subregions x = y, x > y and, unless y is 1, x < y."""
    subregions = [region.substitute(x, y), region.substitute(x, x + y)]
    return subregions if y == 1 else [*subregions, region.substitute(y, x + y)]


def _find_point_per_sign(value: sp.Expr, symbols: list[sp.Symbol]) -> list[dict[sp.Symbol, int]]:
    """Search a small grid of counts for one assignment of ``symbols`` per sign of ``value``."""
    point_by_sign: dict[frozenset[int], dict[sp.Symbol, int]] = {}
    for counts in sorted(product(_TRIAL_COUNTS, repeat=len(symbols)), key=sum):
        point = dict(zip(symbols, map(sp.Integer, counts), strict=True))
        number = value.xreplace(point)
        if is_finite(number):
            point_by_sign.setdefault(compute_signs(number), point)
        if {POSITIVE, NEGATIVE} <= point_by_sign.keys():
            break
    return [point_by_sign[sign] for sign in (POSITIVE, NEGATIVE, ZERO) if sign in point_by_sign]
