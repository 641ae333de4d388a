"""Derive the rules that have one item as their consequent, from a prefix tree of itemsets.

An itemset Z gives the rule ``Z - {b} => b`` for each allowed consequent b in Z. The rule has

    confidence = count(Z) / count(Z - {b}),    lift = confidence / P(b),

and its improvement (Bayardo, Agrawal and Gunopulos, 1999) is its confidence minus the maximum
confidence of the rules ``A => b`` in which A is a proper subset of its antecedent.
"""

from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from massest._utils._jit import kernel
from massest.rules._mining._constraints import RuleCriteria
from massest.rules._mining._prefix_tree import NODES_PER_CHUNK, ItemsetLayer, PrefixTree
from massest.rules._mining._rule_counts import RuleCounts, concatenate_integers
from massest.rules._mining._rule_set import RuleSet


class _Thresholds(NamedTuple):
    """The rule criteria and the limits on ranks (see ``PrefixTree``), as a kernel takes them."""

    n_consequent_only: int
    n_consequents: int
    confidence_numerator: int
    confidence_denominator: int
    min_improvement: float
    lift_floors: np.ndarray  # Shape (n_items,), float64: the confidence that min_lift requires.


class _RuleLayer(NamedTuple):
    """The selected rules of one length, grouped by antecedent."""

    antecedent_ranks: np.ndarray  # Shape (n_antecedents, length - 1), int32.
    antecedent_counts: np.ndarray  # Shape (n_antecedents,), int64.
    group_sizes: np.ndarray  # Shape (n_antecedents,), int32: the rules of each antecedent.
    consequent_ranks: np.ndarray  # Shape (n_rules,), int32.
    rule_counts: np.ndarray  # Shape (n_rules,), int64.


def derive_item_rules(tree: PrefixTree, criteria: RuleCriteria) -> tuple[RuleSet, RuleCounts]:
    """Derive the rules with a one-item consequent that satisfy ``criteria``, shortest first."""
    item_supports = tree.item_counts / tree.n_baskets
    # The kernel multiplies counts by the denominator, which must not overflow int64.
    min_confidence = criteria.min_confidence.limit_denominator(2**63 // tree.n_baskets)
    thresholds = _Thresholds(
        n_consequent_only=tree.n_consequent_only,
        n_consequents=tree.n_consequents,
        confidence_numerator=min_confidence.numerator,
        confidence_denominator=min_confidence.denominator,
        min_improvement=criteria.compute_improvement_floor(),
        lift_floors=criteria.compute_lift_floors(item_supports),
    )
    if criteria.min_improvement is None:
        max_confidences = np.empty((0, 0))
    else:
        max_confidences = item_supports[:, None]
    rule_layers = []
    n_rules = 0
    for antecedent_layer, layer in pairwise(islice(tree.iter_layers(), 1, None)):
        is_selected, group_sizes, max_confidences = _select_rules(
            layer, antecedent_layer, thresholds, max_confidences
        )
        n_rules += int(group_sizes.sum())
        criteria.check_rule_limits(n_rules)
        rule_layers.append(_group_rules(layer, antecedent_layer, is_selected, group_sizes))
    return _concatenate_rule_layers(rule_layers, tree)


def _select_rules(
    layer: ItemsetLayer,
    antecedent_layer: ItemsetLayer,
    thresholds: _Thresholds,
    previous_max_confidences: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Apply the thresholds to all rules of one layer.

    Returns the outputs ``is_selected``, ``group_sizes`` and ``max_confidences`` of
    ``_apply_thresholds``.
    """
    is_selected = np.zeros(layer.item_ranks.shape, bool)
    group_sizes = np.zeros(len(antecedent_layer.counts), np.int32)
    max_confidences = np.empty(is_selected.shape if len(previous_max_confidences) else (0, 0))
    for start in range(0, len(layer.counts), NODES_PER_CHUNK):
        _apply_thresholds(
            layer,
            antecedent_layer.counts,
            thresholds,
            previous_max_confidences,
            max_confidences,
            is_selected,
            group_sizes,
            start,
            min(start + NODES_PER_CHUNK, len(layer.counts)),
        )
    return is_selected, group_sizes, max_confidences


def _group_rules(
    layer: ItemsetLayer,
    antecedent_layer: ItemsetLayer,
    is_selected: np.ndarray,
    group_sizes: np.ndarray,
) -> _RuleLayer:
    """Group the selected rules of one layer by antecedent, with a counting sort."""
    antecedent_indices = np.flatnonzero(group_sizes > 0)
    next_slots = group_sizes.cumsum(dtype=np.int64)
    n_rules = next_slots[-1]
    next_slots -= group_sizes
    rule_layer = _RuleLayer(
        antecedent_ranks=antecedent_layer.item_ranks.take(antecedent_indices, axis=0),
        antecedent_counts=antecedent_layer.counts[antecedent_indices],
        group_sizes=group_sizes[antecedent_indices],
        consequent_ranks=np.empty(n_rules, np.int32),
        rule_counts=np.empty(n_rules, np.int64),
    )
    for start in range(0, len(layer.counts), NODES_PER_CHUNK):
        stop = min(start + NODES_PER_CHUNK, len(layer.counts))
        _scatter_rules(layer, is_selected, next_slots, rule_layer, start, stop)
    return rule_layer


def _concatenate_rule_layers(
    rule_layers: list[_RuleLayer], tree: PrefixTree
) -> tuple[RuleSet, RuleCounts]:
    """Combine the layers into one rule set and its counts, and convert ranks to item indices."""
    rules = RuleSet(
        tree.items,
        antecedents=tree.decode_itemsets([layer.antecedent_ranks for layer in rule_layers]),
        group_sizes=concatenate_integers([layer.group_sizes for layer in rule_layers], np.int32),
        consequents=concatenate_integers(
            [tree.item_indices.take(layer.consequent_ranks) for layer in rule_layers], np.int32
        ),
    )
    counts = RuleCounts(
        tree.n_baskets,
        rule_counts=concatenate_integers([layer.rule_counts for layer in rule_layers], np.int64),
        antecedent_counts=concatenate_integers(
            [layer.antecedent_counts for layer in rule_layers], np.int64
        ),
        consequent_counts=tree.item_counts[tree.item_indices.argsort()],
    )
    return rules, counts


@kernel(allocates=False)
def _apply_thresholds(
    layer: ItemsetLayer,
    antecedent_counts: np.ndarray,
    thresholds: _Thresholds,
    previous_max_confidences: np.ndarray,
    max_confidences: np.ndarray,
    is_selected: np.ndarray,
    group_sizes: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Test the confidence, lift and improvement of each rule of the itemsets ``start:stop``.

    Entry ``[i, j]`` of the 2-D arrays is for the rule whose consequent is item j of itemset i.

    Parameters
    ----------
    layer : ItemsetLayer
    antecedent_counts : ndarray of shape (n_antecedents,), dtype=int64
        The counts of the previous layer.
    thresholds : _Thresholds
    previous_max_confidences : ndarray of shape (n_antecedents, length - 1) or (0, 0)
        ``max_confidences`` of the previous layer.
    max_confidences : ndarray of shape (n_itemsets, length) or (0, 0), dtype=float64
        Output: the maximum confidence over all subsets of the antecedent, itself included. If it
        is empty, the improvement is not tested.
    is_selected : ndarray of shape (n_itemsets, length), dtype=bool
        Zero-initialized output.
    group_sizes : ndarray of shape (n_antecedents,), dtype=int32
        Incremented for the antecedent of each selected rule.
    start, stop : int
    """
    length = layer.item_ranks.shape[1]
    for row in range(np.uint64(start), np.uint64(stop)):
        count = layer.counts[row]
        # An item that is not allowed in an antecedent comes last, and must be the consequent.
        has_fixed_consequent = layer.item_ranks[row, length - 1] < thresholds.n_consequent_only
        for position in range(length - 1 if has_fixed_consequent else 0, length):
            column = np.uint64(position)
            rank = np.uint32(layer.item_ranks[row, column])
            if rank >= thresholds.n_consequents:
                continue
            antecedent = np.uint32(layer.subset_indices[row, column])
            is_accepted = (
                count * thresholds.confidence_denominator
                >= antecedent_counts[antecedent] * thresholds.confidence_numerator
            )
            is_accepted &= count >= antecedent_counts[antecedent] * thresholds.lift_floors[rank]
            if len(max_confidences):
                baseline = 0.0
                # Removing an earlier item moves the consequent one position to the left.
                for removed in range(position):
                    subset = np.uint32(layer.subset_indices[row, removed])
                    baseline = max(baseline, previous_max_confidences[subset, position - 1])
                for removed in range(position + 1, length):
                    subset = np.uint32(layer.subset_indices[row, removed])
                    baseline = max(baseline, previous_max_confidences[subset, position])
                confidence = count / antecedent_counts[antecedent]
                max_confidences[row, column] = max(baseline, confidence)
                is_accepted &= confidence - baseline > thresholds.min_improvement
            is_selected[row, column] = is_accepted
            group_sizes[antecedent] += is_accepted


@kernel(allocates=False)
def _scatter_rules(
    layer: ItemsetLayer,
    is_selected: np.ndarray,
    next_slots: np.ndarray,
    out: _RuleLayer,
    start: int,
    stop: int,
) -> None:
    """Write the consequent and count of each selected rule to the next slot of its antecedent.

    Parameters
    ----------
    layer : ItemsetLayer
    is_selected : ndarray of shape (n_itemsets, length), dtype=bool
    next_slots : ndarray of shape (n_itemsets of the previous layer,), dtype=int64
        The next free index in ``out`` for each antecedent; updated in place.
    out : _RuleLayer
    start, stop : int
        The range of itemsets to process.
    """
    for row in range(np.uint64(start), np.uint64(stop)):
        for position in range(layer.item_ranks.shape[1]):
            if is_selected[row, position]:
                antecedent = np.uint32(layer.subset_indices[row, position])
                slot = np.uint64(next_slots[antecedent])
                out.consequent_ranks[slot] = layer.item_ranks[row, position]
                out.rule_counts[slot] = layer.counts[row]
                next_slots[antecedent] += 1
