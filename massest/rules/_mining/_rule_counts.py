"""The counts of mined rules in compact form, and their expansion to contingency tables."""

from typing import NamedTuple

import numpy as np

from massest._utils._jit import kernel
from massest.rules._mining._rule_set import RuleSet


class RuleCounts(NamedTuple):
    """The numbers of baskets behind a ``RuleSet``, in a third of the memory of its tables.

    Attributes
    ----------
    n_baskets : int
    rule_counts : ndarray of shape (n_rules,), dtype=int64
        The baskets that contain both sides of each rule.
    antecedent_counts : ndarray of shape (n_antecedents,), dtype=int64
    consequent_counts : ndarray, dtype=int64
        Indexed by ``RuleSet.consequents``.
    """

    n_baskets: int
    rule_counts: np.ndarray
    antecedent_counts: np.ndarray
    consequent_counts: np.ndarray

    def make_contingency_tables(self, rules: RuleSet) -> np.ndarray:
        """Return f11, f10, f01 and f00 of each rule, as a column-major (n_rules, 4) array."""
        tables = np.empty((4, len(self.rule_counts)), np.int64)
        _write_contingency_tables(self, rules.group_sizes, rules.consequents, tables)
        return tables.T


def concatenate_integers(arrays: list[np.ndarray], dtype: type[np.integer]) -> np.ndarray:
    """Concatenate 1-D arrays into one of ``dtype``. An empty list gives an empty array."""
    return np.concatenate([np.empty(0, dtype), *arrays], dtype=dtype)


@kernel(allocates=False)
def _write_contingency_tables(
    counts: RuleCounts, group_sizes: np.ndarray, consequents: np.ndarray, out: np.ndarray
) -> None:
    """Write f11, f10, f01 and f00 of each rule to the columns of ``out``.

    Parameters
    ----------
    counts : RuleCounts
    group_sizes, consequents : ndarray, dtype=int32
        The fields of the ``RuleSet``.
    out : ndarray of shape (4, n_rules), dtype=int64
    """
    rule = np.uint64(0)
    for group in range(len(group_sizes)):
        antecedent_count = counts.antecedent_counts[group]
        for _ in range(group_sizes[group]):
            f11 = counts.rule_counts[rule]
            f01 = counts.consequent_counts[np.uint32(consequents[rule])] - f11
            out[0, rule] = f11
            out[1, rule] = antecedent_count - f11
            out[2, rule] = f01
            out[3, rule] = counts.n_baskets - antecedent_count - f01
            rule += np.uint64(1)
