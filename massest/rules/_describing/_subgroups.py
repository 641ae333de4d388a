"""Beam search for the conjunction of conditions that best separates the target rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from massest.rules._describing._conditions import ColumnFormatter, Condition, compute_coverage_mask
from massest.rules._measures._fisher import compute_log_fisher_p
from massest.rules._measures._scoring import compute_sort_keys
from massest.rules._measures.catalogue import MEASURES, Measure

Rule = tuple[Condition, ...]

_BEAM_WIDTH = 4
# The beam search tries this many thresholds per column; the final refinement tries all of them.
_N_COARSE_THRESHOLDS = 128
_MAX_CATEGORIES_PER_CONDITION = 4
_SIGNIFICANCE_LEVEL = 0.05
# The approximate number of independent conditions per column, for the Bonferroni correction.
_TESTS_PER_COLUMN = 50
# Covered rows are separated if their distance to the others exceeds this fraction of the range.
_MIN_RELATIVE_SEPARATION = 0.2
# A condition must exclude this fraction of the non-target rows that the other conditions cover.
_MIN_EXCLUDED_FRACTION = 0.05


class _Candidates(NamedTuple):
    """Candidate conditions with one column and operator.

    ``hits`` counts the target rows that each candidate covers, and ``sizes`` all rows that it
    covers.
    """

    column: int
    operator: str
    values: Any  # For a threshold, the two adjacent values between which it lies.
    hits: np.ndarray
    sizes: np.ndarray


@dataclass(frozen=True)
class BeamSearch:
    """A beam search over the rows of ``columns``, of shape (n_features, n_samples).

    It keeps the best rules by both ``measure`` and phi, because ``measure`` alone may favor tiny
    subgroups.
    """

    columns: np.ndarray
    is_target: np.ndarray
    weights: tuple[float, float]  # The sample weights of target and non-target rows.
    formatters: Sequence[ColumnFormatter]
    measure: Measure
    min_hits: int
    max_length: int
    is_first: bool = True

    @property
    def objectives(self) -> list[Measure]:
        """The measures that rank candidates: the requested one, and then phi."""
        return [self.measure, MEASURES["phi"]]

    def exclude_covered_rows(self, rule: Rule) -> "BeamSearch":
        """Return a search over the rows that ``rule`` does not cover."""
        is_uncovered = ~compute_coverage_mask(rule, self.columns)
        columns = self.columns.compress(is_uncovered, axis=1)
        return replace(
            self, columns=columns, is_target=self.is_target[is_uncovered], is_first=False
        )

    def find_best_rule(self) -> Rule:
        """Return the best rule without a redundant condition, or () if none is significant."""
        candidates: dict[Rule, np.ndarray] = {}
        beam: list[Rule] = [()]
        for _ in range(2 * self.max_length):  # A column can take two bounds.
            extensions = dict(pair for rule in beam for pair in self._iter_extensions(rule))
            beam = self._select_beam(extensions)
            candidates |= extensions
        refined_rules = {self._refine_rule(rule) for rule in self._select_beam(candidates)} - {()}
        ranked = (
            (self._compute_rule_keys(rule), len(rule), str(rule), rule) for rule in refined_rules
        )
        return min(ranked, default=[()])[-1]

    def _select_beam(self, rules: dict[Rule, np.ndarray]) -> list[Rule]:
        """Select the top rules by each objective, at most one per set of columns and operators."""
        beam = []
        for objective in (0, 1):
            best_by_signature: dict[frozenset[Any], Rule] = {}
            for rule in sorted(rules, key=lambda rule: tuple(rules[rule][objective:])):
                best_by_signature.setdefault(
                    frozenset((condition.column, condition.operator) for condition in rule), rule
                )
            beam += list(best_by_signature.values())[:_BEAM_WIDTH]
        return list(dict.fromkeys(beam))

    def _compute_keys(self, hits: Any, sizes: Any) -> np.ndarray:
        """Return sort keys of shape (2, n_rules) for the measure and phi; lower is better.

        A rule gets NaN if it has fewer than ``min_hits`` target rows or its phi is not positive.
        """
        n_hits = np.count_nonzero(self.is_target)
        n_rows = len(self.is_target)
        cells = [hits, sizes - hits, n_hits - hits, n_rows - n_hits - sizes + hits]
        counts = np.column_stack(cells) * np.tile(self.weights, 2)
        keys = compute_sort_keys(self.objectives, counts)
        keys[:, ~((keys[1] < 0) & (hits >= self.min_hits))] = np.nan
        return keys

    def count_coverage(self, rule: Iterable[Condition]) -> tuple[int, int]:
        """Return the numbers of target rows and of all rows that ``rule`` covers."""
        is_covered = compute_coverage_mask(rule, self.columns)
        return int(np.count_nonzero(is_covered & self.is_target)), int(np.count_nonzero(is_covered))

    def _compute_rule_keys(self, rule: Rule) -> tuple[float, ...]:
        """Return the sort keys of one rule for the measure and phi; lower is better."""
        return tuple(self._compute_keys(*self.count_coverage(rule))[:, 0])

    def _compute_adjusted_p_values(
        self, hits: Any, sizes: Any, parent_hits: int, parent_size: int, n_conditions: int = 1
    ) -> np.ndarray:
        """Return Bonferroni-adjusted Fisher p-values for ``hits`` target rows among ``sizes``.

        The subgroups are compared with a parent group of ``parent_size`` rows, of which
        ``parent_hits`` are target rows.
        """
        cells = hits, sizes - hits, parent_hits - hits, parent_size - parent_hits - sizes + hits
        return (
            np.exp(compute_log_fisher_p(*np.atleast_1d(*cells)))
            * float(_TESTS_PER_COLUMN * len(self.columns)) ** n_conditions
        )

    def _iter_extensions(self, rule: Rule) -> Iterator[tuple[Rule, np.ndarray]]:
        """Yield each rule, with its sort keys, that improves on ``rule`` by one more condition."""
        used_columns = {condition.column for condition in rule}
        allowed_columns = (
            range(len(self.columns))
            if len(used_columns) < self.max_length
            else sorted(used_columns)
        )
        used_signatures = {(condition.column, condition.operator) for condition in rule}
        options = [
            option
            for option in self._iter_candidates(rule, allowed_columns, _N_COARSE_THRESHOLDS)
            if (option.column, option.operator) not in used_signatures
        ]
        size = self.count_coverage(rule)[1]
        parent_keys = self._compute_rule_keys(rule)
        for condition, keys in self._iter_best_conditions(options, size, objectives=(0, 1)):
            if not (keys >= parent_keys).all():
                yield (*rule, condition), keys

    def _iter_best_conditions(
        self, options: list[_Candidates], size: int, objectives: Sequence[int]
    ) -> Iterator[tuple[Condition, np.ndarray]]:
        """Yield the best condition of each candidate group per objective, with its sort keys.

        Only conditions that cover fewer than ``size`` rows are considered.
        """
        if not options:
            return
        hits = np.concatenate([option.hits for option in options])
        sizes = np.concatenate([option.sizes for option in options])
        keys = self._compute_keys(hits, sizes)
        ends = np.cumsum([len(option.hits) for option in options])
        for option, option_keys in zip(options, np.split(keys, ends[:-1], axis=1), strict=True):
            usable = np.flatnonzero(~np.isnan(option_keys[0]) & (option.sizes < size))
            best_indices = {
                usable[np.lexsort(option_keys[objective:, usable][::-1])[0]]
                for objective in objectives
                if usable.size
            }
            for best_index in sorted(best_indices):
                value = option.values[best_index]
                if option.operator in (">", "<="):
                    value = self.formatters[option.column].choose_threshold(*value.tolist())
                yield Condition(option.column, option.operator, value), option_keys[:, best_index]

    def _iter_candidates(
        self, rule: Rule, columns: Iterable[int], n_cuts: int
    ) -> Iterator[_Candidates]:
        """Yield candidate conditions on ``columns``, counted on the rows covered by ``rule``."""
        mask = compute_coverage_mask(rule, self.columns)
        rows = np.flatnonzero(mask)
        target_rows = np.flatnonzero(mask & self.is_target)
        for column in columns:
            values, targets = (self.columns[column].take(part) for part in (rows, target_rows))
            values.sort()
            targets.sort()
            size = np.searchsorted(values, np.nan)
            hits = np.searchsorted(targets, np.nan)
            if size < len(values):
                missing_counts = np.array([[len(targets) - hits], [len(values) - size]])
                yield _Candidates(column, "is missing", [None], *missing_counts)
                yield _Candidates(
                    column, "is not missing", [None], np.array([hits]), np.array([size])
                )
            if hits and self.formatters[column].categories is None:
                yield from _iter_threshold_candidates(column, values[:size], targets[:hits], n_cuts)
            elif hits:
                yield from self._iter_category_candidates(column, values[:size], targets[:hits])

    def _iter_category_candidates(
        self, column: int, values: np.ndarray, targets: np.ndarray
    ) -> Iterator[_Candidates]:
        """Yield the equality, inequality and set conditions for a categorical column.

        ``values`` and ``targets`` are the category codes of all rows and of the target rows.
        """
        sizes = np.bincount(values.astype(np.intp))
        codes = np.flatnonzero(sizes)
        hits = np.bincount(targets.astype(np.intp), minlength=len(sizes))[codes]
        sizes = sizes[codes]
        yield _Candidates(column, "in", list(zip(codes.tolist())), hits, sizes)
        if len(codes) > 2:
            yield _Candidates(
                column, "!=", codes.tolist(), len(targets) - hits, len(values) - sizes
            )
        # A set contains only categories that are individually significant.
        enriched = np.flatnonzero(
            self._compute_adjusted_p_values(hits, sizes, len(targets), len(values))
            < _SIGNIFICANCE_LEVEL
        )
        enriched = enriched[np.argsort(-hits[enriched] / sizes[enriched], kind="stable")]
        enriched = enriched[: min(_MAX_CATEGORIES_PER_CONDITION, max(len(codes) - 2, 0))]
        sets = [
            tuple(sorted(codes[enriched[:stop]].tolist())) for stop in range(2, len(enriched) + 1)
        ]
        yield _Candidates(
            column, "in", sets, np.cumsum(hits[enriched])[1:], np.cumsum(sizes[enriched])[1:]
        )

    def _refine_rule(self, rule: Rule) -> Rule:
        """Optimize each condition and prune redundant ones; return () if the rule is rejected."""
        while rule:
            for index in [*range(len(rule))] * min(len(rule), 2):
                rule = self._optimize_condition(rule, index)
            redundancies = [self._compute_redundancy(rule, index) for index in range(len(rule))]
            redundant = [(value, index) for index, value in enumerate(redundancies) if value > 0]
            if not redundant:
                return rule if self._is_acceptable(rule) else ()
            rule = _remove_condition(rule, max(redundant)[1])
        return rule

    def _is_exact_separation(self, rule: Rule, hits: int, size: int) -> bool:
        """Return whether ``rule`` is exact and simple enough to skip the significance test.

        It must cover only target rows, and either cover all of them with few conditions or be one
        threshold that lies far from the other rows.
        """
        if hits < size:
            return False
        # A few conditions can isolate any small set of rows, so each needs about three hits.
        is_simple = 3 * len(rule) <= hits + 1
        if is_simple and self.is_first and hits == np.count_nonzero(self.is_target):
            return True
        if len(rule) > 1 or rule[0].operator not in (">", "<="):
            return False
        values = self.columns[rule[0].column]
        is_covered = compute_coverage_mask(rule, self.columns)
        low = np.nanmin(values[~is_covered])
        high = np.nanmax(values[~is_covered])
        separation = np.maximum(values[is_covered] - high, low - values[is_covered]).min()
        return bool(separation > _MIN_RELATIVE_SEPARATION * (high - low))

    def _is_acceptable(self, rule: Rule) -> bool:
        """Return whether ``rule`` has valid sort keys and is significant or an exact separation."""
        coverage = self.count_coverage(rule)
        p_value = self._compute_adjusted_p_values(
            *coverage, *self.count_coverage(()), n_conditions=len(rule)
        )[0]
        is_usable = not np.isnan(self._compute_rule_keys(rule)[0])
        return is_usable and (
            p_value < _SIGNIFICANCE_LEVEL or self._is_exact_separation(rule, *coverage)
        )

    def _optimize_condition(self, rule: Rule, index: int) -> Rule:
        """Return ``rule`` with the value of condition ``index`` optimized, given the others."""
        others = _remove_condition(rule, index)
        all_options = self._iter_candidates(others, [rule[index].column], len(self.is_target))
        same_operator = [
            option for option in all_options if option.operator == rule[index].operator
        ]
        best_conditions = self._iter_best_conditions(
            same_operator, self.count_coverage(others)[1], objectives=(0,)
        )
        best = min(best_conditions, key=lambda candidate: tuple(candidate[1]), default=None)
        return (*others[:index], best[0], *others[index:]) if best else rule

    def _compute_redundancy(self, rule: Rule, index: int) -> float:
        """Score the redundancy of condition ``index``; it is pruned if the score is positive."""
        others = _remove_condition(rule, index)
        hits, size = self.count_coverage(rule)
        parent_hits, parent_size = self.count_coverage(others)
        if self._compute_rule_keys(others) <= self._compute_rule_keys(rule):
            return np.inf
        if size - hits >= (1 - _MIN_EXCLUDED_FRACTION) * (parent_size - parent_hits):
            return np.inf
        if self._is_exact_separation(rule, hits, size):
            return 0
        return (
            float(self._compute_adjusted_p_values(hits, size, parent_hits, parent_size)[0])
            - _SIGNIFICANCE_LEVEL
        )


def _remove_condition(rule: Rule, index: int) -> Rule:
    """Return ``rule`` without the condition at ``index``."""
    return rule[:index] + rule[index + 1 :]


def _iter_threshold_candidates(
    column: int, values: np.ndarray, targets: np.ndarray, n_cuts: int
) -> Iterator[_Candidates]:
    """Yield the ``>`` and ``<=`` candidates adjacent to at most ``n_cuts`` target values.

    ``values`` and ``targets`` are the sorted non-missing values of all rows and of the target rows.
    """
    cut_values = np.unique(
        targets[np.linspace(0, len(targets) - 1, min(n_cuts, len(targets))).astype(int)]
    )
    for operator, side in ((">", "left"), ("<=", "right")):
        sizes = np.searchsorted(values, cut_values, side)  # type: ignore[call-overload]
        sizes = sizes[(sizes > 0) & (sizes < len(values))]
        intervals = np.column_stack([values[sizes - 1], values[sizes]])
        hits = np.searchsorted(targets, intervals[:, 1])
        if operator == ">":
            hits = len(targets) - hits
            sizes = len(values) - sizes
        yield _Candidates(column, operator, intervals, hits, sizes)
