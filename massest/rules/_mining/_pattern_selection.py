"""Select, among the frequent itemsets, the patterns that ``RuleFeatures`` turns into columns."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import column_or_1d

from massest._preprocessing._class_labels import encode_class_labels
from massest._utils._dask import is_dask
from massest._utils._memory import require_memory
from massest._utils._parallel import Runner
from massest.rules._measures._scoring import compute_sort_keys
from massest.rules._measures.catalogue import Measure
from massest.rules._mining._baskets import Baskets
from massest.rules._mining._dataset import Dataset, sum_over_blocks
from massest.rules._mining._prefix_tree import PrefixTree
from massest.rules._mining._rule_set import RuleSet

# An integer target with more distinct values than this is continuous.
_MAX_INTEGER_CLASSES = 50


class _Candidates(NamedTuple):
    """The frequent itemsets, shortest first.

    Attributes
    ----------
    itemsets : ndarray of shape (n_candidates, max_length)
        In the form of ``PrefixTree.decode_itemsets``.
    counts : ndarray of shape (1 + n_candidates,)
        The count of the empty itemset, followed by those of the candidates.
    subset_indices : list of ndarray of shape (n_candidates_of_length, length)
        For each length, the indices into ``counts`` of each candidate's immediate subsets.
    """

    itemsets: np.ndarray
    counts: np.ndarray
    subset_indices: list[np.ndarray]

    @classmethod
    def from_tree(cls, tree: PrefixTree) -> "_Candidates":
        """List all itemsets of a prefix tree."""
        layers = list(tree.iter_layers())
        layer_offsets = np.cumsum([0, *(len(layer.counts) for layer in layers)])
        return cls(
            itemsets=tree.decode_itemsets([layer.item_ranks for layer in layers[1:]]),
            counts=np.concatenate([layer.counts for layer in layers]),
            subset_indices=[
                layer.subset_indices + previous_offset
                for layer, previous_offset in zip(layers[1:], layer_offsets, strict=False)
            ],
        )

    def compute_subset_minimum(self, values: np.ndarray) -> np.ndarray:
        """Return, for each candidate, the minimum of ``values`` over its immediate subsets.

        ``values`` is aligned with ``counts``. NaN is ignored.
        """
        minima = (np.fmin.reduce(values[indices], axis=1) for indices in self.subset_indices)
        return np.concatenate([values[:0], *minima])


def select_patterns(
    tree: PrefixTree, dataset: Dataset, y: Any, measure: Measure, n_patterns: int, runner: Runner
) -> RuleSet:
    """Select up to ``n_patterns`` itemsets of the tree, as ``RuleFeatures`` documents.

    The patterns are the antecedents of the returned rule set, shortest first.
    """
    candidates = _Candidates.from_tree(tree)
    if y is None:
        rankings = [_rank_by_distinctness(candidates)]
    else:
        all_patterns = _make_pattern_set(tree.items, candidates.itemsets)
        class_sizes, pattern_counts = _count_patterns_by_class(all_patterns, dataset, y, runner)
        rankings = []
        for class_size, counts in zip(class_sizes, pattern_counts, strict=True):
            rankings += _rank_by_measure(candidates, np.append(class_size, counts), measure)
    selected = _select_round_robin(rankings, n_patterns)
    return _make_pattern_set(tree.items, candidates.itemsets[selected]).drop_unused_items()


def _make_pattern_set(items: list[Any], itemsets: np.ndarray) -> RuleSet:
    """Represent each itemset as the rule ``itemset => its first item``, which has its support."""
    return RuleSet(items, itemsets, np.ones(len(itemsets), np.int32), itemsets[:, 0].copy())


def _fit_class_encoder(y: Any) -> tuple[int, Callable[[Any], np.ndarray]]:
    """Return the number of classes, and a function that maps any block of ``y`` to class codes.

    A continuous target has two classes: up to its median, and above it.
    """
    if np.ma.is_masked(y):
        raise ValueError("y contains masked labels. Drop those rows or label them.")
    # Only the distinct labels and their median are taken from here, so the row order is irrelevant.
    labels = column_or_1d(np.asarray(y.compute() if is_dask(y) else y), warn=True)
    is_numeric = labels.dtype.kind in "iuf" and np.isfinite(labels).all()
    if is_numeric and ((labels % 1).any() or len(np.unique(labels)) > _MAX_INTEGER_CLASSES):
        # The upper class must not be empty, even if the median is the maximum.
        second_largest = labels[labels < labels.max()].max(initial=labels.min())
        threshold = min(np.median(labels), second_largest)
        return 2, lambda block: (np.asarray(block).ravel() > threshold).astype(np.intp)
    classes, _ = encode_class_labels(labels)

    def encode_labels(block: Any) -> np.ndarray:
        block_classes, block_codes = encode_class_labels(np.asarray(block).ravel())
        return classes.searchsorted(block_classes)[block_codes]

    return len(classes), encode_labels


def _count_patterns_by_class(
    patterns: RuleSet, dataset: Dataset, y: Any, runner: Runner
) -> tuple[np.ndarray, np.ndarray]:
    """Count the baskets of each class, and those among them that contain each pattern.

    Returns
    -------
    class_sizes : ndarray of shape (n_classes,)
    pattern_counts : ndarray of shape (n_classes, n_patterns)
    """
    if dataset.baskets is not None and is_dask(y):
        raise TypeError("y is a Dask collection, and X is not. Call compute() on their frame.")
    n_classes, encode_labels = _fit_class_encoder(y)
    require_memory(40 * n_classes * len(patterns.antecedents), "The counts", "Raise min_support.")

    def count_block(baskets: Baskets, labels: Any, runner: Runner) -> tuple[np.ndarray, np.ndarray]:
        class_codes = encode_labels(labels)
        if len(class_codes) != len(baskets):
            raise ValueError(f"X has {len(baskets)} baskets, but y has {len(class_codes)} labels.")
        pattern_counts = [
            patterns.count_supports(baskets.take_rows(np.flatnonzero(class_codes == code)), runner)
            for code in range(n_classes)
        ]
        return np.bincount(class_codes, minlength=n_classes), np.array(pattern_counts)

    if dataset.baskets is not None:
        return count_block(dataset.baskets, y, runner)
    class_sizes, pattern_counts = sum_over_blocks(
        partial(count_block, runner=Runner()), dataset.X, dataset.input_format.read_baskets, y
    )
    return class_sizes, pattern_counts


def _rank_by_distinctness(candidates: _Candidates) -> np.ndarray:
    """Order the candidates by how much their column differs from zero and from their subsets'.

    The distinctness is ``min(count, minimum count of a subset - count)``. Candidates for which it
    is 0 are omitted.
    """
    counts = candidates.counts[1:]
    distinctness = np.minimum(counts, candidates.compute_subset_minimum(candidates.counts) - counts)
    return _argsort_where(-distinctness, distinctness > 0)


def _rank_by_measure(
    candidates: _Candidates, class_counts: np.ndarray, measure: Measure
) -> tuple[np.ndarray, np.ndarray]:
    """Order the candidates for one class by their score, and by their gain over their subsets.

    The score is ``measure`` of the rule ``candidate => class``. ``class_counts`` is like
    ``candidates.counts``, for the baskets of the class alone. A candidate is omitted if it occurs
    in the same baskets as a subset, or if it has several items and no gain.
    """
    n_baskets = candidates.counts[0]
    class_size = class_counts[0]

    def compute_pattern_keys(f11: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Score the rules so that the best has the lowest key."""
        cells = [f11, counts - f11, class_size - f11, n_baskets - class_size - counts + f11]
        return compute_sort_keys([measure], np.maximum(0, np.column_stack(cells)))[0]

    keys = compute_pattern_keys(class_counts, candidates.counts)
    baselines = candidates.compute_subset_minimum(keys)
    keys = keys[1:]
    # The baseline of a single item is its score if it were independent of the class.
    n_items = len(candidates.subset_indices[0]) if candidates.subset_indices else 0
    item_counts = candidates.counts[1 : n_items + 1]
    baselines[:n_items] = compute_pattern_keys(item_counts * (class_size / n_baskets), item_counts)
    has_gain = (keys < baselines) | np.isnan(baselines)
    has_gain[:n_items] = True  # A single item may matter only in combination with others.
    is_distinct = candidates.compute_subset_minimum(candidates.counts) > candidates.counts[1:]
    is_eligible = has_gain & is_distinct
    with np.errstate(invalid="ignore"):
        return _argsort_where(keys, is_eligible), _argsort_where(keys - baselines, is_eligible)


def _argsort_where(keys: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the indices at which ``mask`` is True, in stable order of ascending key."""
    return np.flatnonzero(mask)[keys[mask].argsort(kind="stable")]


def _select_round_robin(rankings: list[np.ndarray], n: int) -> np.ndarray:
    """Take one index from each ranking in turn until ``n`` are distinct, and return them sorted."""
    rounds = np.concatenate([np.arange(min(n, len(ranking))) for ranking in rankings])
    indices = np.concatenate([ranking[:n] for ranking in rankings])[rounds.argsort(kind="stable")]
    distinct_indices = list(dict.fromkeys(indices.tolist()))
    return np.sort(np.array(distinct_indices[:n], np.intp))
