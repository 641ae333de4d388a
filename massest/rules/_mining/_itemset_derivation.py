"""Derive the rules whose consequents are itemsets, from a prefix tree of frequent itemsets.

An itemset Z gives the rule ``Z - B => B`` for each non-empty proper subset B. Consequents grow by
one item at a time (Agrawal and Srikant, 1994). Moving an item into the consequent cannot raise the
confidence, so only the rules that reach ``min_confidence`` are grown.

An itemset is identified by its length and its row in the ``ItemsetLayer`` of that length.
``_derivation`` covers one-item consequents with kernels, which are several times faster.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from massest.rules._mining._baskets import argsort_codes
from massest.rules._mining._constraints import RuleCriteria
from massest.rules._mining._prefix_tree import PrefixTree
from massest.rules._mining._rule_counts import RuleCounts, concatenate_integers
from massest.rules._mining._rule_set import RuleSet

# Bounds the temporary memory, and the time between two checks for Ctrl-C.
_MAX_CANDIDATES_PER_CHUNK = 2**20


class _RuleBatch(NamedTuple):
    """Rules whose antecedents have one length, and whose consequents have one length.

    The arrays have shape (n_rules,), and hold rows of the layers of the respective lengths.
    """

    antecedent_length: int
    consequent_length: int
    antecedents: np.ndarray
    consequents: np.ndarray
    itemsets: np.ndarray  # The union of the two sides.

    @property
    def length(self) -> int:
        return self.antecedent_length + self.consequent_length

    def take_rules(self, indices: np.ndarray) -> "_RuleBatch":
        """Return the rules at ``indices``."""
        return self._replace(
            antecedents=self.antecedents[indices],
            consequents=self.consequents[indices],
            itemsets=self.itemsets[indices],
        )


def derive_itemset_rules(tree: PrefixTree, criteria: RuleCriteria) -> tuple[RuleSet, RuleCounts]:
    """Derive the rules that satisfy ``criteria``, with every consequent stored as an itemset.

    The rules are grouped by antecedent. Shorter antecedents, and then consequents, come first.
    """
    generator = _RuleGenerator(tree, criteria)
    batches = []
    n_rules = 0
    for batch in generator.iter_batches():
        n_rules += len(batch.itemsets)
        criteria.check_rule_limits(n_rules)
        batches.append(batch)
    return generator.merge_batches(batches)


class _RuleGenerator:
    """Enumerates the rules of a prefix tree, with all its layers in memory."""

    def __init__(self, tree: PrefixTree, criteria: RuleCriteria) -> None:
        self.tree = tree
        self.criteria = criteria
        # Counts are multiplied by the denominator, which must not overflow int64.
        self.min_confidence = criteria.min_confidence.limit_denominator(2**63 // tree.n_baskets)
        self.layers = list(tree.iter_layers())
        self.layer_offsets = np.cumsum([0, *(len(layer.counts) for layer in self.layers)])
        # child_keys[k] has ``parent * n_items + last rank`` for each row of layer k + 1, ascending.
        self.child_keys = [
            np.arange(len(parents.counts)).repeat(np.diff(parents.child_offsets)) * len(tree.items)
            + children.item_ranks[:, -1]
            for parents, children in zip(self.layers, self.layers[1:], strict=False)
        ]

    def iter_batches(self) -> Iterator[_RuleBatch]:
        """Yield all rules that satisfy the criteria, in batches of bounded size."""
        for length, layer in enumerate(self.layers[2:], start=2):
            max_consequent_length = min(self.criteria.max_consequent_length or length, length - 1)
            max_batch_size = math.comb(length, min(max_consequent_length, length // 2))
            chunk_size = max(1, _MAX_CANDIDATES_PER_CHUNK // max_batch_size)
            for start in range(0, len(layer.counts), chunk_size):
                itemsets = np.arange(start, min(start + chunk_size, len(layer.counts)))
                batch = _RuleBatch(length, 0, itemsets, np.zeros_like(itemsets), itemsets)
                # The items that are not allowed in a consequent come first in an itemset.
                first_positions = (layer.item_ranks[itemsets] >= self.tree.n_consequents).sum(1)
                while len(batch.itemsets) and batch.consequent_length < max_consequent_length:
                    batch, first_positions = self._grow_consequents(batch, first_positions)
                    yield self._filter_rules(batch)

    def _grow_consequents(
        self, batch: _RuleBatch, first_positions: np.ndarray
    ) -> tuple[_RuleBatch, np.ndarray]:
        """Move each antecedent item from ``first_positions`` on to the consequent, in turn.

        Returns the new rules that reach ``min_confidence``, and the position that each item had.
        Moving the items in order of position generates each consequent once.
        """
        layer = self.layers[batch.antecedent_length]
        sources, positions = _expand_ranges(first_positions, batch.antecedent_length)
        flat_indices = batch.antecedents[sources] * np.int64(batch.antecedent_length) + positions
        antecedents = layer.subset_indices.take(flat_indices)
        itemsets = batch.itemsets[sources]
        rule_counts = self.layers[batch.length].counts[itemsets]
        antecedent_counts = self.layers[batch.antecedent_length - 1].counts.take(antecedents)
        kept = np.flatnonzero(
            rule_counts * self.min_confidence.denominator
            >= antecedent_counts * self.min_confidence.numerator
        )
        moved_ranks = layer.item_ranks.take(flat_indices[kept])
        keys = batch.consequents[sources[kept]] * len(self.tree.items) + moved_ranks
        grown_batch = _RuleBatch(
            antecedent_length=batch.antecedent_length - 1,
            consequent_length=batch.consequent_length + 1,
            antecedents=antecedents[kept],
            consequents=self.child_keys[batch.consequent_length].searchsorted(keys),
            itemsets=itemsets[kept],
        )
        return grown_batch, positions[kept]

    def _filter_rules(self, batch: _RuleBatch) -> _RuleBatch:
        """Keep the rules that satisfy ``antecedents``, ``min_lift`` and ``min_improvement``."""
        if self.tree.n_consequent_only:
            lowest_ranks = self.layers[batch.antecedent_length].item_ranks[batch.antecedents, -1]
            batch = batch.take_rules(np.flatnonzero(lowest_ranks >= self.tree.n_consequent_only))
        if self.criteria.min_lift is not None:
            consequent_counts = self.layers[batch.consequent_length].counts[batch.consequents]
            floors = self.criteria.compute_lift_floors(consequent_counts / self.tree.n_baskets)
            batch = batch.take_rules(np.flatnonzero(self._compute_confidences(batch) >= floors))
        if self.criteria.min_improvement is not None:
            batch = batch.take_rules(self._find_improving_rules(batch))
        return batch

    def _compute_confidences(self, batch: _RuleBatch) -> np.ndarray:
        """Return count(antecedent and consequent) / count(antecedent) for each rule."""
        rule_counts = self.layers[batch.length].counts[batch.itemsets]
        return rule_counts / self.layers[batch.antecedent_length].counts[batch.antecedents]

    def _find_improving_rules(self, batch: _RuleBatch) -> np.ndarray:
        """Return the indices of the rules whose improvement exceeds ``min_improvement``.

        The proper subsets of each antecedent are visited longest first, until one has a confidence
        that the rule does not exceed by enough.
        """
        confidences = self._compute_confidences(batch)
        floor = self.criteria.compute_improvement_floor()
        is_improving = np.ones(len(confidences), bool)
        # Each entry has subrules, the rule that each belongs to, and its first removable position.
        stack = [(batch, np.arange(len(confidences)), np.zeros(len(confidences), np.intp))]
        while stack:
            subrules, rule_indices, first_positions = stack.pop()
            sources, positions = _expand_ranges(first_positions, subrules.antecedent_length)
            subrules = self._remove_antecedent_items(subrules.take_rules(sources), positions)
            rule_indices = rule_indices[sources]
            improvements = confidences[rule_indices] - self._compute_confidences(subrules)
            is_improving[rule_indices[improvements <= floor]] = False
            pending = np.flatnonzero(
                is_improving[rule_indices] & (positions < subrules.antecedent_length)
            )
            chunk_size = _MAX_CANDIDATES_PER_CHUNK // batch.length
            for start in range(0, len(pending), chunk_size):
                chunk = pending[start : start + chunk_size]
                stack.append((subrules.take_rules(chunk), rule_indices[chunk], positions[chunk]))
        return np.flatnonzero(is_improving)

    def _remove_antecedent_items(self, batch: _RuleBatch, positions: np.ndarray) -> _RuleBatch:
        """Return the rules without the item at ``positions[i]`` of the antecedent of rule i."""
        antecedent_layer = self.layers[batch.antecedent_length]
        layer = self.layers[batch.length]
        removed_ranks = antecedent_layer.item_ranks[batch.antecedents, positions]
        is_removed = layer.item_ranks[batch.itemsets] == removed_ranks[:, None]
        return batch._replace(
            antecedent_length=batch.antecedent_length - 1,
            antecedents=antecedent_layer.subset_indices[batch.antecedents, positions],
            itemsets=layer.subset_indices[batch.itemsets, is_removed.argmax(axis=1)],
        )

    def merge_batches(self, batches: list[_RuleBatch]) -> tuple[RuleSet, RuleCounts]:
        """Combine the batches into one rule set, grouped by antecedent, and its counts."""
        offsets = self.layer_offsets
        antecedents, antecedent_counts, antecedent_indices = self._decode_distinct_itemsets(
            [batch.antecedents + offsets[batch.antecedent_length] for batch in batches]
        )
        consequents, consequent_counts, consequent_indices = self._decode_distinct_itemsets(
            [batch.consequents + offsets[batch.consequent_length] for batch in batches]
        )
        rule_counts = concatenate_integers(
            [self.layers[batch.length].counts[batch.itemsets] for batch in batches], np.int64
        )
        # The batches are ordered by the length of the rule, which a stable sort preserves.
        order = argsort_codes(antecedent_indices)
        group_sizes = np.bincount(antecedent_indices).astype(np.int32)
        rules = RuleSet(
            self.tree.items, antecedents, group_sizes, consequent_indices[order], consequents
        )
        counts = RuleCounts(
            self.tree.n_baskets, rule_counts[order], antecedent_counts, consequent_counts
        )
        return rules, counts

    def _decode_distinct_itemsets(
        self, id_arrays: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Find the distinct itemsets among arrays of IDs, which are ``layer_offsets[k] + row``.

        Returns
        -------
        itemsets : ndarray of shape (n_distinct, max_length), dtype=int32
            In the form of ``PrefixTree.decode_itemsets``, shortest first.
        counts : ndarray of shape (n_distinct,), dtype=int64
        inverse_indices : ndarray of shape (n_ids,), dtype=int32
            The row of ``itemsets`` for each ID.
        """
        ids = concatenate_integers(id_arrays, np.int64)
        is_used = np.zeros(self.layer_offsets[-1], bool)
        is_used[ids] = True
        rank_arrays = []
        counts = []
        for layer, mask in zip(
            self.layers, np.split(is_used, self.layer_offsets[1:-1]), strict=True
        ):
            rank_arrays.append(layer.item_ranks.compress(mask, axis=0))
            counts.append(layer.counts[mask])
        inverse_indices = is_used.cumsum(dtype=np.int32)[ids] - 1
        return self.tree.decode_itemsets(rank_arrays), np.concatenate(counts), inverse_indices


def _expand_ranges(starts: np.ndarray, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Return every pair (i, j) with ``starts[i] <= j < stop``, as two arrays sorted by i and j."""
    lengths = stop - starts
    sources = np.arange(len(starts)).repeat(lengths)
    return sources, np.arange(len(sources)) + (stop - lengths.cumsum())[sources]
