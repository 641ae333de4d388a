"""Find the sums and products that hold exactly among columns, and solve them for missing cells."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from massest._conditional._layout import FeatureInfo
from massest._conditional._linear import MIN_REGRESSION_SAMPLES, fit_linear_relations
from massest._conditional._terms import invert_terms, make_terms
from massest._preprocessing._symlog import symlog
from massest._utils._serialization import stored
from massest.impute._domains import Domains

_MIN_SEARCH_SAMPLES = 128
_MAX_CANDIDATE_SCALE = 0.1  # In standard deviations of the target. Looser fits are not examined.
_MIN_EXACT_FRACTION = 0.85  # The other rows are presumed to have errors.
_N_TRIMMING_ITERATIONS = 3
_LINEAR_RANGE = 2.0**100  # A term that is scaled down by this factor is linear in any table.
_STEP_TOLERANCE = 0.6  # Rounding moves a value by half a step, and blurs the coefficients a little.
_RELATIVE_TOLERANCE = 1e-5  # In standard deviations, for a column that has no step.


@stored("exact relation")
@dataclass(frozen=True)
class ExactRelation:
    """The equation ``intercept + sum_k coefficients[k] * terms[k](x) = 0``, evaluated in float64.

    Attributes
    ----------
    terms : ndarray of shape (n_terms,), dtype=TERM_DTYPE
        One for each column of the relation.
    coefficients : ndarray of shape (n_terms,)
    intercept : float
    is_solvable : ndarray of shape (n_terms,), dtype=bool
        Whether the other columns determine this one to its step. An amount determines its rounded
        tax, but the tax does not determine the amount.
    """

    terms: np.ndarray
    coefficients: np.ndarray
    intercept: float
    is_solvable: np.ndarray

    @property
    def columns(self) -> np.ndarray:
        """The column of each term."""
        return self.terms["feature"]

    def solve(self, term_index: int, values: np.ndarray) -> np.ndarray:
        """Solve for one term's column, given ``values`` of shape (n_terms, n_samples).

        The result is NaN where another term is undefined, as the logarithm of 0 is.
        """
        summands = self.coefficients[:, None] * _evaluate_terms(self.terms, values)
        summands[term_index] = self.intercept
        return invert_terms(self.terms[term_index], -sum(summands) / self.coefficients[term_index])


def find_exact_relations(
    X_transposed: np.ndarray,
    X_completed: np.ndarray,
    info: FeatureInfo,
    columns: np.ndarray,
    steps: np.ndarray,
) -> list[ExactRelation]:
    """Return the linear relations among the numeric ``columns`` that hold up to rounding.

    A missing value hides a small term from forward selection, so the search uses the rows with the
    fewest, as they are in ``X_completed``. Each candidate is then verified on observed values.
    """
    missing_counts = np.isnan(X_transposed[columns]).sum(axis=0)
    n_rows = max(np.count_nonzero(missing_counts == missing_counts.min()), _MIN_SEARCH_SAMPLES)
    rows = np.argsort(missing_counts, kind="stable")[:n_rows]
    # For a discrete target the fit includes the point masses, which an exact relation must hold at.
    is_discrete = np.ones(len(X_transposed), bool)
    candidates = fit_linear_relations(X_completed[:, rows], info, columns, is_discrete)
    relations: list[ExactRelation] = []
    for candidate in sorted(candidates.values(), key=lambda candidate: candidate.scale):
        terms = np.append(candidate.target_term, candidate.terms)
        is_new = not any(np.isin(known.columns, terms["feature"]).all() for known in relations)
        if is_new and candidate.scale < _MAX_CANDIDATE_SCALE:
            coefficients = np.append(-1.0, np.ones(len(candidate.terms)))
            initial = ExactRelation(terms, coefficients, candidate.intercept, np.empty(0, bool))
            relation = _fit_relation(terms, initial, X_transposed, steps)
            if relation is not None:
                relations.append(relation)
    relations = _find_collinear_sums(relations, X_transposed, info, steps) + relations
    # Where two relations determine a cell, the one that no rounding blurs comes first.
    return sorted(relations, key=lambda relation: not relation.is_solvable.all())


def _find_collinear_sums(
    relations: list[ExactRelation], X_transposed: np.ndarray, info: FeatureInfo, steps: np.ndarray
) -> list[ExactRelation]:
    """Return the exact sums that extend one of ``relations`` by a rounded multiple of a term.

    Forward selection takes ``total = amount + tax`` for ``total = 1.07 * amount``, which is
    sometimes a cent off.
    """
    sums = []
    rounded = [pair for pair in relations if len(pair.terms) == 2 and not pair.is_solvable.all()]
    for pair, relation in product(rounded, relations):
        columns = np.union1d(relation.columns, pair.columns)
        if len(columns) == len(relation.columns) + 1:
            medians = info.stats["median"][columns]
            terms = make_terms(columns, medians, np.full(len(columns), 1 / _LINEAR_RANGE))
            terms["weight"] = _LINEAR_RANGE
            extended = _fit_relation(terms, relation, X_transposed, steps)
            if extended is not None and extended.is_solvable.all():
                sums.append(extended)
    return sums


def _fit_relation(
    terms: np.ndarray, initial: ExactRelation, X_transposed: np.ndarray, steps: np.ndarray
) -> ExactRelation | None:
    """Regress the first term on the others, and return the relation if it determines a column.

    The method is least trimmed squares, starting from the rows that ``initial`` fits best.
    """
    term_values = _evaluate_terms(terms, X_transposed[terms["feature"]])
    is_complete = ~np.isnan(term_values).any(axis=0)
    if np.count_nonzero(is_complete) < MIN_REGRESSION_SAMPLES:
        return None
    y = term_values[0, is_complete]
    design = np.column_stack([term_values[1:, is_complete].T, np.ones(len(y))])
    initial_values = X_transposed[np.ix_(initial.columns, is_complete)]
    residuals = initial.solve(0, initial_values) - initial_values[0]
    for _ in range(_N_TRIMMING_ITERATIONS):
        inliers = np.argsort(np.abs(residuals), kind="stable")[: int(_MIN_EXACT_FRACTION * len(y))]
        coefficients = np.linalg.lstsq(design[inliers], y[inliers], rcond=None)[0]
        residuals = y - design @ coefficients
    signed_coefficients = np.append(-1, coefficients[:-1])
    relation = ExactRelation(terms, signed_coefficients, float(coefficients[-1]), np.empty(0, bool))

    values = X_transposed[np.ix_(relation.columns, is_complete)]
    solutions = np.array([relation.solve(index, values) for index in range(len(terms))])
    steps = steps[terms["feature"], None]
    spreads = values.std(axis=1, keepdims=True)
    tolerances = np.where(steps > 0, _STEP_TOLERANCE * steps, _RELATIVE_TOLERANCE * spreads)
    is_exact = np.abs(solutions - values) <= tolerances
    # Columns that are almost always 0 satisfy any relation, so the other values are what counts.
    is_atypical = values != np.median(values, axis=1, keepdims=True)
    exact_counts = is_exact.astype(float) @ is_atypical.T
    is_solvable = (exact_counts > _MIN_EXACT_FRACTION * is_atypical.sum(axis=1)).all(axis=1)
    return replace(relation, is_solvable=is_solvable) if is_solvable.any() else None


def _evaluate_terms(terms: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Evaluate term k on ``values[k]`` in float64, which resolves the cents of a large total."""
    terms = terms[:, None]
    results = terms["weight"] * symlog((values - terms["origin"]) * terms["inverse_scale"])
    is_sentinel = (values[..., None] == terms["sentinels"]).any(axis=2)
    return np.where(is_sentinel | (values < terms["lower_limit"]), np.nan, results)


def enforce_relations(
    relations: list[ExactRelation], domains: Domains, X_filled: np.ndarray, is_missing: np.ndarray
) -> None:
    """Change the ``is_missing`` cells of ``X_filled``, in place, so that the relations hold.

    This is constraint propagation. A relation with one unknown cell determines it. When none is
    left, one column keeps its estimates and propagation continues. A column that no relation can
    be solved for is the first to do so, and then the narrowest, so a total follows from its parts.
    """
    is_unknown = is_missing.copy()
    widths = domains.maximums - domains.minimums
    columns = {column for relation in relations for column in relation.columns}
    outputs = {
        column for relation in relations for column in relation.columns[relation.is_solvable]
    }
    _propagate(relations, domains, X_filled, is_unknown)
    is_estimated = is_unknown.copy()
    for relation in relations:
        if not relation.is_solvable.all():
            _solve_rounded_relation(relation, domains, X_filled, is_unknown)
            _propagate(relations, domains, X_filled, is_unknown)
    for column in sorted(columns, key=lambda column: (column in outputs, widths[column])):
        if is_unknown[column].any():
            is_unknown[column] = False
            _propagate(relations, domains, X_filled, is_unknown)
    for relation in relations:
        _restore_ranges(relation, domains, X_filled, is_estimated)


def _solve_rounded_relation(
    relation: ExactRelation, domains: Domains, X_filled: np.ndarray, is_unknown: np.ndarray
) -> None:
    """Solve for each unknown cell whose estimate contradicts a rounded result; update both arrays.

    A tax does not determine its amount, but it rules out most amounts.
    """
    result_index = int(relation.is_solvable.argmax())
    values = X_filled[relation.columns]
    errors = np.abs(relation.solve(result_index, values) - values[result_index])
    is_violated = errors > _STEP_TOLERANCE * domains.steps[relation.columns[result_index]]
    is_violated &= is_unknown[relation.columns].sum(axis=0) == 1
    for index in np.flatnonzero(~relation.is_solvable).tolist():
        column = relation.columns[index]
        rows = _solve_rows(relation, index, domains, X_filled, is_violated & is_unknown[column])
        is_unknown[column, rows] = False


def _restore_ranges(
    relation: ExactRelation, domains: Domains, X_filled: np.ndarray, is_estimated: np.ndarray
) -> None:
    """Clip each solution that rests on estimates, and let those absorb the difference, in place.

    Where the relation and the ranges cannot both hold, the relation does.
    """
    widths = (domains.maximums - domains.minimums)[relation.columns]
    order = np.argsort(-widths, kind="stable")
    order = order[relation.is_solvable[order] & ~domains.is_date[relation.columns[order]]]
    is_violated = np.zeros(X_filled.shape[1], bool)
    for index, column in zip(order, relation.columns[order], strict=True):
        _solve_rows(relation, index, domains, X_filled, is_violated & is_estimated[column])
        clipped = X_filled[column].clip(domains.minimums[column], domains.maximums[column])
        is_clipped = (clipped != X_filled[column]) & is_estimated[column]
        X_filled[column, is_clipped] = clipped[is_clipped]
        is_violated |= is_clipped
    for index, column in zip(order, relation.columns[order], strict=True):
        _solve_rows(relation, index, domains, X_filled, is_violated & is_estimated[column])
        is_violated &= ~is_estimated[column]


def _propagate(
    relations: list[ExactRelation], domains: Domains, X_filled: np.ndarray, is_unknown: np.ndarray
) -> None:
    """Solve each relation that has one unknown cell, until none has. Both arrays are updated."""
    has_progress = True
    while has_progress:
        has_progress = False
        for relation in relations:
            has_one_unknown = is_unknown[relation.columns].sum(axis=0) == 1
            for index in np.flatnonzero(relation.is_solvable).tolist():
                column = relation.columns[index]
                is_selected = has_one_unknown & is_unknown[column]
                solved_rows = _solve_rows(relation, index, domains, X_filled, is_selected)
                is_unknown[column, solved_rows] = False
                has_progress |= len(solved_rows) > 0


def _solve_rows(
    relation: ExactRelation,
    term_index: int,
    domains: Domains,
    X_filled: np.ndarray,
    is_selected: np.ndarray,
) -> np.ndarray:
    """Write one term's solution, rounded to its column's step, to ``X_filled``.

    Return the indices of the rows written: those under ``is_selected`` with a finite solution.
    """
    rows = np.flatnonzero(is_selected)
    if not len(rows):
        return rows
    column = relation.columns[term_index]
    solutions = relation.solve(term_index, X_filled[np.ix_(relation.columns, rows)])
    is_defined = np.isfinite(solutions)
    X_filled[column, rows[is_defined]] = domains.round_column(column, solutions[is_defined])
    return rows[is_defined]
