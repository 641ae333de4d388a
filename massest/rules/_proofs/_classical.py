"""The eight classical properties, on tables whose four counts are positive."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import sympy as sp

from massest.rules._measures._scoring import compute_scores
from massest.rules._measures.report import NOT_SATISFIED, SATISFIED, UNDECIDED, Witness
from massest.rules._proofs._algebra import COUNTS, Maximum, differentiate, is_zero
from massest.rules._proofs._deadline import UndecidedError, check_deadline
from massest.rules._proofs._signs import NEGATIVE, POSITIVE, ZERO, compute_signs

_TRIAL_TABLES = np.array(sorted(product((1, 2, 3, 5, 8, 20, 100, 1000), repeat=4), key=sum))
_TRIAL_FACTORS = (2, 3, 5)
_FACTORS = sp.symbols("k1:4", positive=True)
_TOLERANCE = 1e-10


@dataclass(frozen=True)
class _Invariance:
    """The claim that ``transform`` multiplies the measure by ``sign`` on every table."""

    transform: Callable[..., Sequence[Any]]  # It takes the four counts and three free factors.
    sign: int = 1
    required_signs = ZERO

    def transform_tables(self, tables: np.ndarray) -> np.ndarray:
        """Apply ``transform`` to ``tables`` of shape (n_tables, 4), with fixed trial factors."""
        return np.column_stack(np.broadcast_arrays(*self.transform(*tables.T, *_TRIAL_FACTORS)))

    def is_proved(self, measure: sp.Expr) -> bool:
        """Return whether the identity is proved symbolically; False is inconclusive."""
        return is_zero(
            _substitute_counts(measure, self.transform(*COUNTS, *_FACTORS)) - self.sign * measure
        )


@dataclass(frozen=True)
class _Monotonicity:
    """The claim that the measure's derivative along ``direction`` has the required sign."""

    direction: tuple[int, int, int, int]
    required_signs: frozenset[int]
    sign = 1

    def transform_tables(self, tables: np.ndarray) -> np.ndarray:
        """Add ``direction`` to each row of ``tables``."""
        return tables + self.direction

    def is_proved(self, measure: sp.Expr) -> bool:
        """Return whether the sign is certified on every branch; False is inconclusive."""
        components = [
            (size, count) for size, count in zip(self.direction, COUNTS, strict=True) if size
        ]
        return all(
            compute_signs(
                sp.Add(*(size * differentiate(branch, count) for size, count in components))
            )
            == self.required_signs
            for branch in _iter_branches(measure)
        )


_CLAIMS: dict[str, list[_Invariance | _Monotonicity]] = {
    "P1": [_Invariance(lambda a, *_: (0 * a + 1, 1, 1, 1))],
    "P2": [_Monotonicity((1, -1, -1, 1), POSITIVE)],
    "P3": [_Monotonicity((0, 1, 0, -1), NEGATIVE), _Monotonicity((0, 0, 1, -1), NEGATIVE)],
    "O1": [_Invariance(lambda a, b, c, d, *_: (a, c, b, d))],
    "O2": [_Invariance(lambda a, b, c, d, r, s, k: (k * r * s * a, k * r * b, k * s * c, k * d))],
    "O3": [
        _Invariance(lambda a, b, c, d, *_: (c, d, a, b), sign=-1),
        _Invariance(lambda a, b, c, d, *_: (b, a, d, c), sign=-1),
    ],
    "O4": [_Invariance(lambda a, b, c, d, *_: (d, c, b, a))],
    "O5": [_Invariance(lambda a, b, c, d, k, *_: (a, b, c, k * d))],
}


def _make_independent_table(a: Any, b: Any, c: Any, d: Any) -> list[Any]:
    """Return the table (ac, ad, bc, bd), the general form in which A and B are independent."""
    return [a * c, a * d, b * c, b * d]


def _substitute_counts(measure: sp.Expr, table: Sequence[Any]) -> sp.Expr:
    """Substitute the four entries of ``table`` for the counts in ``measure``."""
    check_deadline()
    return measure.xreplace(dict(zip(COUNTS, sp.Tuple(*table), strict=True)))


def _iter_branches(measure: sp.Expr) -> Iterator[sp.Expr]:
    """Yield the smooth expressions that result from choosing one argument of each maximum."""
    check_deadline()
    branch_point = next(sp.ordered(measure.atoms(Maximum)), None)
    if branch_point is None:
        yield measure
    else:
        for branch in branch_point.args:
            yield from _iter_branches(measure.xreplace({branch_point: branch}))


@cache
def _make_trial_pairs(claim: _Invariance | _Monotonicity, is_independent: bool) -> np.ndarray:
    """Return pairs of distinct positive tables that test ``claim``, of shape (n_pairs, 2, 4)."""
    tables = (
        np.column_stack(_make_independent_table(*_TRIAL_TABLES.T))
        if is_independent
        else _TRIAL_TABLES
    )
    pairs = np.stack([tables, claim.transform_tables(tables)], axis=1)
    return pairs[(pairs > 0).all(axis=(1, 2)) & (pairs[:, 0] != pairs[:, 1]).any(axis=1)]


class PropertyCheck:
    """A check of one classical property of one formula.

    The constructor searches numerically for counterexamples, and ``decide_by_proof`` verifies them
    or proves the property.
    """

    def __init__(self, name: str, formula: str) -> None:
        self.name = name
        self.candidates: list[tuple[_Invariance | _Monotonicity, Witness]] = []
        self.has_finite_trials = False
        for claim in _CLAIMS[name]:
            pairs = _make_trial_pairs(claim, is_independent=name == "P1")
            values = compute_scores([formula], pairs.reshape(-1, 4)).reshape(-1, 2)
            finite = np.isfinite(values).all(axis=1)
            self.has_finite_trials |= bool(finite.any())
            self._record_candidates(claim, pairs[finite], values[finite] / 2)

    def _record_candidates(
        self, claim: _Invariance | _Monotonicity, pairs: np.ndarray, half_values: np.ndarray
    ) -> None:
        """Store up to three pairs of tables that appear to violate ``claim``.

        ``half_values`` has shape (n_pairs, 2). The values are halved so that their differences
        cannot overflow.
        """
        differences = half_values[:, 1] - claim.sign * half_values[:, 0]
        is_significant = np.abs(differences) > _TOLERANCE * np.abs(half_values).sum(axis=1)
        violating_rows = np.flatnonzero(
            np.sign(differences) * is_significant != min(claim.required_signs)
        )
        # The smallest tables are the most readable, and the largest difference is the least likely
        # to be a rounding error.
        for row in [
            *violating_rows[:2],
            *violating_rows[np.argsort(-np.abs(differences[violating_rows]), kind="stable")[:1]],
        ]:
            tables = tuple(map(tuple, pairs[row].tolist()))
            self.candidates.append((claim, Witness(tables, tuple((2 * half_values[row]).tolist()))))

    def decide_by_search(self) -> tuple[str, Witness | None]:
        """Return the verdict of the numerical search alone, and any counterexample."""
        if self.candidates:
            return NOT_SATISFIED, self.candidates[-1][1]
        return SATISFIED if self.has_finite_trials else UNDECIDED, None

    def decide_by_proof(self, measure: sp.Expr) -> tuple[str, Witness | None]:
        """Verify a candidate counterexample exactly, or prove the property symbolically.

        Return the verdict and any counterexample, or raise ``UndecidedError``.
        """
        for claim, counterexample in list(self.candidates):
            before, after = (_substitute_counts(measure, table) for table in counterexample.tables)
            exact_signs = compute_signs(after - claim.sign * before)
            if not exact_signs & claim.required_signs:
                return NOT_SATISFIED, counterexample
            if exact_signs == claim.required_signs:
                self.candidates.remove((claim, counterexample))
        subject = (
            _substitute_counts(measure, _make_independent_table(*COUNTS))
            if self.name == "P1"
            else measure
        )
        if self.has_finite_trials and all(claim.is_proved(subject) for claim in _CLAIMS[self.name]):
            return SATISFIED, None
        raise UndecidedError
