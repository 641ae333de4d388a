"""Conditions on a table's columns, and their formatting in the original units."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from massest.rules._formatting import ValueFormatter


class Condition(NamedTuple):
    """A test on one column. A missing value passes only "is missing"."""

    column: int
    operator: str  # >, <=, in, !=, is missing or is not missing
    value: Any = None  # A threshold, a tuple of category codes, or one code.

    def evaluate(self, values: np.ndarray) -> np.ndarray:
        """Return the boolean mask of the ``values`` that satisfy the condition."""
        match self.operator:
            case ">":
                return values > self.value
            case "<=":
                return values <= self.value
            case "in":
                return np.logical_or.reduce([values == code for code in self.value])
            case "!=":
                return (values != self.value) & ~np.isnan(values)
        return np.isnan(values) == (self.operator == "is missing")


def compute_coverage_mask(conditions: Iterable[Condition], columns: np.ndarray) -> np.ndarray:
    """Return the mask of the rows that satisfy all conditions; ``columns`` is transposed X."""
    mask = np.ones(columns.shape[1], bool)
    for condition in conditions:
        mask &= condition.evaluate(columns[condition.column])
    return mask


@dataclass(frozen=True)
class ColumnFormatter(ValueFormatter):
    """Format the conditions on one column with its name, categories and units."""

    name: str
    categories: list[str] | None
    two_values: tuple[float, float] | None  # The values of a binary column.

    def choose_threshold(self, low: float, high: float) -> float:
        """Return the roundest number in [low, high) that stays below ``high`` in float32."""
        stop = max(low / 2 + high / 2, min(0.001 * low + 0.999 * high, high - 2e-7 * abs(high)))
        candidates = self.iter_roundings(low / 2 + stop / 2)
        return float(next((candidate for candidate in candidates if low <= candidate < stop), low))

    def format_conditions(self, conditions: list[Condition]) -> str:
        """Format all of a rule's conditions on this column, as in ``1 < x <= 5``."""
        values = {condition.operator: condition.value for condition in conditions}
        if values.keys() == {">", "<="}:
            low, high = (self.format_value(values[sign]) for sign in (">", "<="))
            return f"{low} < {self.name} <= {high}"
        return " and ".join(
            f"{self.name} {self._format_predicate(*item)}" for _, *item in conditions
        )

    def _format_predicate(self, operator: str, value: Any) -> str:
        """Format the text that follows the column name, such as ``> 5`` or ``in {a, b}``."""
        if value is None:
            return operator
        if self.categories is None:
            if self.two_values:
                return f"= {self.format_value(self.two_values[operator == '>'])}"
            return f"{operator} {self.format_value(value)}"
        names = sorted(self.categories[code] or '""' for code in np.atleast_1d(value))
        if len(names) > 1:
            return f"in {{{', '.join(names)}}}"
        return f"{'=' if operator == 'in' else operator} {names[0]}"
