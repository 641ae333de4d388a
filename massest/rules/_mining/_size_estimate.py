"""Estimate the size of the result of a long search, so that one that is too large fails early.

This is Knuth's (1975) unbiased estimate of the size of a search tree. A small sample of rules is
followed from each length to the next, with exact counts on all baskets. A rule with k items in its
antecedent extends k shorter rules, so

    n_rules(k) = n_rules(k - 1) * (mean number of frequent extensions) / k.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from massest.rules._mining._constraints import SearchConstraints
from massest.rules._mining._eclat import (
    BasketIndex,
    allocate_bitset_buffer,
    count_items,
    filter_tidlist,
    get_tidlist,
)
from massest.rules._mining._prefix_tree import PrefixTree

_SAMPLE_SIZE = 32
# The search fails if the minimum of the first k estimates exceeds the limit by the k-th factor. So
# one estimate far above the limit is enough, and near the limit several must agree.
_SAFETY_FACTORS = (8, 3, 1.5, 1.2, 1.1, 1.0)


class ExtensionCounts(NamedTuple):
    """Basket counts for a sample of rules."""

    antecedent_counts: np.ndarray  # Shape (n_rules,).
    rule_counts: np.ndarray  # Shape (n_rules,): the antecedent with the consequent.
    extension_counts: np.ndarray  # Shape (n_rules, n_items): the whole rule with each item.


class ResultSize(NamedTuple):
    """A number of itemsets and a number of rules."""

    n_itemsets: float
    n_rules: float

    def exceeds_limit(self, limit: "ResultSize") -> bool:
        """Return whether either number is above its limit."""
        return self.n_itemsets > limit.n_itemsets or self.n_rules > limit.n_rules


# Applies ``count_rule_extensions`` to all baskets, whether they are in memory or in Dask.
ExtensionCounter = Callable[[np.ndarray], ExtensionCounts]


def check_estimated_size(
    count_extensions: ExtensionCounter, tree: PrefixTree, constraints: SearchConstraints
) -> None:
    """Raise a ``SizeLimitError`` if repeated estimates exceed the limit on itemsets or rules."""
    criteria = constraints.rule_criteria
    limit = ResultSize(constraints.max_itemsets, criteria.max_rules or np.inf)
    if tree.n_consequents == 0 or np.isinf(limit).all():
        return
    rng = np.random.default_rng(0)
    min_estimate = ResultSize(np.inf, np.inf)
    for factor in _SAFETY_FACTORS:
        scaled_limit = ResultSize(factor * limit.n_itemsets, factor * limit.n_rules)
        estimate = estimate_result_size(count_extensions, tree, constraints, scaled_limit, rng)
        min_estimate = ResultSize(*np.minimum(min_estimate, estimate))
        if not min_estimate.exceeds_limit(limit):
            return
        if min_estimate.exceeds_limit(scaled_limit):
            constraints.check_itemset_count(min_estimate.n_itemsets, "seem to be")
            criteria.check_rule_count(float(f"{min_estimate.n_rules:.2g}"), "an estimated")
            return


def estimate_result_size(
    count_extensions: ExtensionCounter,
    tree: PrefixTree,
    constraints: SearchConstraints,
    stop_above: ResultSize,
    rng: np.random.Generator,
) -> ResultSize:
    """Estimate the numbers of frequent itemsets and of rules, from one random sample of rules.

    Longer rules are not counted once either number exceeds ``stop_above``. With
    ``min_improvement`` or ``min_lift``, which the counts of one rule cannot decide, the number of
    rules is 0. Only one-item consequents are counted, which is a lower bound if others are allowed.
    """
    criteria = constraints.rule_criteria
    # Each row has the rank of a consequent, followed by the ranks of its antecedent.
    rules = _sample_stratified(np.arange(tree.n_consequents), rng)[:, None]
    n_candidates = float(tree.n_consequents)  # The frequent rules of the current length.
    n_itemsets = 0.0
    n_rules = 0.0
    while True:
        counts = count_extensions(rules)
        # An itemset occurs once among the candidates for each item that can be its consequent.
        n_rules_per_itemset = np.count_nonzero(rules < tree.n_consequents, axis=1)
        n_rules_per_itemset[rules[:, 0] < tree.n_consequent_only] = 1
        n_itemsets += n_candidates * float(np.mean(1 / n_rules_per_itemset))
        if criteria.min_improvement is None and criteria.min_lift is None:
            n_confident = sum(
                antecedent_count > 0 and rule_count >= criteria.min_confidence * antecedent_count
                for antecedent_count, rule_count in zip(
                    counts.antecedent_counts.tolist(), counts.rule_counts.tolist(), strict=True
                )
            )
            n_rules += n_candidates * n_confident / _SAMPLE_SIZE
        estimate = ResultSize(n_itemsets, n_rules)

        is_frequent = counts.extension_counts >= constraints.min_count
        is_frequent[np.arange(_SAMPLE_SIZE)[:, None], rules] = False
        is_frequent[:, : tree.n_consequent_only] = False
        extensions = np.flatnonzero(is_frequent)
        length = rules.shape[1]
        if length == tree.max_length or len(extensions) == 0 or estimate.exceeds_limit(stop_above):
            return estimate
        n_candidates *= len(extensions) / _SAMPLE_SIZE / length
        rule_indices, added_ranks = np.divmod(_sample_stratified(extensions, rng), len(tree.items))
        rules = np.column_stack([rules[rule_indices], added_ranks])


def count_rule_extensions(index: BasketIndex, rules: np.ndarray) -> ExtensionCounts:
    """Count the baskets that contain each rule's antecedent, the rule, and the rule with each item.

    A row of ``rules`` has the rank of the consequent, followed by the ranks of the antecedent. An
    empty antecedent gets the count 0.
    """
    n_items = len(index.tidlist_offsets) - 1
    counts = ExtensionCounts(
        antecedent_counts=np.zeros(len(rules), np.int64),
        rule_counts=np.zeros(len(rules), np.int64),
        extension_counts=np.zeros((len(rules), n_items), np.int64),
    )
    tidlist_buffer = np.empty(index.common_masks.shape[1], np.int32)
    bitsets = allocate_bitset_buffer(index)
    for rule_index, (consequent, *antecedent) in enumerate(rules.tolist()):
        # Start from the shortest tidlist, and add the consequent last.
        first_rank, *other_ranks = [*sorted(antecedent, reverse=True), consequent]
        tidlist = get_tidlist(index, first_rank)
        for rank in other_ranks:
            counts.antecedent_counts[rule_index] = len(tidlist)
            tidlist = tidlist_buffer[: filter_tidlist(index, tidlist, rank, tidlist_buffer)]
        counts.rule_counts[rule_index] = len(tidlist)
        if len(tidlist):
            count_items(index, tidlist, bitsets, counts.extension_counts[rule_index])
    return counts


def _sample_stratified(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one value from each of ``_SAMPLE_SIZE`` equal strata of ``values``."""
    quantiles = (np.arange(_SAMPLE_SIZE) + rng.random(_SAMPLE_SIZE)) / _SAMPLE_SIZE
    return values[(quantiles * len(values)).astype(np.intp)]
