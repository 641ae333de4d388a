"""The fitted state of a miner, and the ranking and testing of its rules."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from scipy.stats import false_discovery_control

from massest._utils._parallel import Runner
from massest._utils._serialization import stored
from massest.rules._measures._scoring import compute_sort_keys
from massest.rules._measures.catalogue import MEASURES, Measure
from massest.rules._mining._baskets import argsort_codes
from massest.rules._mining._constraints import RuleCriteria
from massest.rules._mining._derivation import derive_item_rules
from massest.rules._mining._input_format import InputFormat
from massest.rules._mining._itemset_derivation import derive_itemset_rules
from massest.rules._mining._prefix_tree import PrefixTree
from massest.rules._mining._rule_counts import RuleCounts
from massest.rules._mining._rule_set import RuleSet


@stored("mining result")
@dataclass(frozen=True)
class MiningResult:
    """The frequent itemsets, from which the rules are derived on first use.

    Attributes
    ----------
    tree : PrefixTree or None
        None for a model of format 1, which stored its rules but not its itemsets.
    rule_criteria : RuleCriteria
    input_format : InputFormat
    library : str or None
        The data frame library that the training input asks for in output tables.
    stored_rules : tuple or None
        The values of ``rules`` and ``contingency_tables``, if there is no tree.
    """

    tree: PrefixTree | None
    rule_criteria: RuleCriteria
    input_format: InputFormat
    library: str | None
    stored_rules: tuple[RuleSet, np.ndarray] | None = None

    @property
    def rules(self) -> RuleSet:
        return (self.stored_rules or self._derived_rules)[0]

    @cached_property
    def contingency_tables(self) -> np.ndarray:
        """The counts f11, f10, f01 and f00 of the rules, as shape (n_rules, 4)."""
        return self.make_contingency_tables()

    def make_contingency_tables(self) -> np.ndarray:
        """Return ``contingency_tables`` as a new column-major array that the caller may modify."""
        if self.stored_rules is not None:
            return self.stored_rules[1].copy("F")
        rules, counts = self._derived_rules
        return counts.make_contingency_tables(rules)

    @cached_property
    def _derived_rules(self) -> tuple[RuleSet, RuleCounts]:
        if self.rule_criteria.has_itemset_consequents:
            return derive_itemset_rules(self.get_tree(), self.rule_criteria)
        return derive_item_rules(self.get_tree(), self.rule_criteria)

    @cached_property
    def table_cache(self) -> dict[str | None, Any]:
        """The table of rules in each library that it was requested in."""
        return {}

    @cached_property
    def _recommendation_cache(self) -> dict[Measure, tuple[RuleSet, np.ndarray]]:
        return {}

    def get_tree(self) -> PrefixTree:
        """Return the prefix tree, or raise a ``ValueError`` if it was not stored."""
        if self.tree is None:
            raise ValueError("This RuleMiner was stored without its itemsets. Fit it again.")
        return self.tree

    def select_top_rules(
        self, measure: Measure, n: int | None, false_discovery_rate: float | None, runner: Runner
    ) -> np.ndarray:
        """Return the indices of the ``n`` best rules by ``measure``, best first; None gives all.

        Ties go to the rule with the higher support, and then to the shorter antecedent. With
        a ``false_discovery_rate``, only the significant rules are considered.
        """
        tables = self.contingency_tables
        if false_discovery_rate is None:
            indices = np.arange(len(tables))
            keys = compute_sort_keys([measure], tables, runner)[0]
        else:
            indices = self._find_significant_rules(false_discovery_rate, runner)
            keys = compute_sort_keys([measure], tables[indices], runner)[0]
        if n is not None and n < len(keys):
            # The negated comparison keeps every rule if the cutoff is NaN.
            is_contender = ~(keys > np.partition(keys, n)[n])
            indices = indices[is_contender]
            keys = keys[is_contender]
        return indices[_argsort_with_tiebreaker(keys, -tables[:, 0].take(indices))[:n]]

    def rank_recommendation_rules(
        self, measure: Measure, runner: Runner
    ) -> tuple[RuleSet, np.ndarray]:
        """Return the rules to recommend by, and the rank of each by ``measure``; 0 is the best.

        A rule with several items in its consequent becomes one rule of equal rank for each item.
        The best sellers are added as rules with an empty antecedent, and rank below all others.
        """
        if measure not in self._recommendation_cache:
            order = self.select_top_rules(measure, None, None, runner)
            mined_ranks = np.empty(len(order), np.int32)
            mined_ranks[order] = np.arange(len(order))
            item_rules, source_rules = self.rules.split_consequents()
            best_sellers = self._find_best_sellers()
            best_seller_ranks = len(order) + np.arange(len(best_sellers), dtype=np.int32)
            self._recommendation_cache[measure] = (
                item_rules.prepend_unconditional_rules(best_sellers),
                np.concatenate([best_seller_ranks, mined_ranks[source_rules]]),
            )
        return self._recommendation_cache[measure]

    def _find_best_sellers(self) -> np.ndarray:
        """Return the consequents whose support reaches ``min_confidence``, most frequent first.

        An attribute table has none, because the items of one column exclude each other.
        """
        if self.tree is None or self.input_format.attributes is not None:
            return np.empty(0, np.int32)
        counts = self.tree.item_counts[: self.tree.n_consequents]
        min_count = math.ceil(self.rule_criteria.min_confidence * self.tree.n_baskets)
        n_best_sellers = np.count_nonzero(counts >= min_count)
        return self.tree.item_indices[np.argsort(-counts, kind="stable")[:n_best_sellers]]

    def _find_significant_rules(self, false_discovery_rate: float, runner: Runner) -> np.ndarray:
        """Return the indices of the rules that pass Benjamini-Hochberg on Fisher's exact test.

        The search keeps the candidates that happened to occur most often, so all candidates count
        as tested: each frequent itemset with each consequent that could have extended it.
        """
        tree = self.get_tree()
        tables = self.contingency_tables
        if len(tables) == 0:
            return np.empty(0, np.intp)
        n_consequents = len(tree.items) - tree.n_consequent_only
        if self.rule_criteria.has_itemset_consequents:
            max_length = self.rule_criteria.max_consequent_length
            n_consequents = max(n_consequents, tree.n_consequents)
            n_consequents += _count_multi_item_consequents(tree, max_length)
        n_tests = max(tree.compute_size().n_extensible_itemsets * n_consequents, len(tables))
        p_values = np.exp(compute_sort_keys([MEASURES["fishers_exact_test"]], tables, runner)[0])
        # Scaling is equivalent to appending a p-value of 1 for each candidate that is not a rule.
        scaled_p_values = np.fmin(p_values * (n_tests / len(tables)), 1)
        return np.flatnonzero(false_discovery_control(scaled_p_values) <= false_discovery_rate)


def _count_multi_item_consequents(tree: PrefixTree, max_length: int | None) -> int:
    """Count the frequent itemsets of 2 to ``max_length`` items, all allowed in a consequent."""
    layers = islice(tree.iter_layers(), 2, None if max_length is None else max_length + 1)
    return sum(int((layer.item_ranks[:, 0] < tree.n_consequents).sum()) for layer in layers)


def _argsort_with_tiebreaker(keys: np.ndarray, tiebreakers: np.ndarray) -> np.ndarray:
    """Compute ``np.lexsort([tiebreakers, keys])``, in steps short enough for Ctrl-C to work."""
    order = np.arange(len(keys))
    for values in (tiebreakers, keys):
        _, dense_ranks = np.unique(values, return_inverse=True)
        order = order[argsort_codes(dense_ranks[order])]
    return order
