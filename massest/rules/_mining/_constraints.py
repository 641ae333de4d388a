"""The constraints on itemsets and rules, and the limits on their number."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from fractions import Fraction
from numbers import Integral
from typing import Any

import numpy as np

from massest._utils._memory import require_memory
from massest._utils._serialization import stored
from massest._utils._validation import check_count, check_real
from massest.rules._mining._prefix_tree import NODE_DTYPE, PrefixTree

# Node indices are int32. The margin covers the nodes that a search adds between two checks.
_MAX_NODES = 2**31 - 2**24
_UNLIMITED_LENGTH = 2**31
_MAX_DENOMINATOR = 10**9
_N_SUGGESTED_ITEMS = 4
_BYTES_PER_RULE = 200
# The rounding error of a difference of two confidences. An exact tie is not an improvement.
_IMPROVEMENT_TOLERANCE = 4e-16
# The relative rounding error of a lift. A rule exactly at min_lift is kept.
_LIFT_TOLERANCE = 1e-15
_SIZE_ADVICE = "Raise min_support, set max_length or consequents, or raise max_rules"


class SizeLimitError(ValueError):
    """The constraints admit more itemsets or rules than the limit allows."""


@stored("rule criteria")
@dataclass(frozen=True)
class RuleCriteria:
    """The criteria by which rules are derived from frequent itemsets. None means no limit."""

    min_confidence_ratio: tuple[int, int] = (0, 1)  # Numerator and denominator.
    min_improvement: float | None = None
    max_rules: int | None = None
    min_lift: float | None = None
    max_consequent_length: int | None = 1

    @property
    def has_itemset_consequents(self) -> bool:
        """Whether a consequent is an itemset, as opposed to one item."""
        return self.max_consequent_length != 1

    @property
    def min_confidence(self) -> Fraction:
        return Fraction(*self.min_confidence_ratio)

    def check_rule_count(self, n_rules: float, qualifier: str = "at least") -> None:
        """Raise a ``SizeLimitError`` if ``n_rules`` exceeds ``max_rules``.

        ``qualifier`` precedes the number in the message, and says how certain it is.
        """
        if self.max_rules is not None and n_rules > self.max_rules:
            raise SizeLimitError(
                f"These settings give {qualifier} {n_rules:,.0f} rules, more than "
                f"max_rules={self.max_rules:,}. {_SIZE_ADVICE}; min_confidence, min_lift and "
                "min_improvement also leave fewer. For itemsets alone, set max_rules=None."
            )

    def check_rule_limits(self, n_rules: int) -> None:
        """Raise a ``ValueError`` if ``n_rules`` rules exceed ``max_rules`` or the memory limit."""
        self.check_rule_count(n_rules)
        advice = "Raise min_support or min_confidence."
        require_memory(_BYTES_PER_RULE * n_rules, f"{n_rules:,} rules", advice)

    def compute_lift_floors(self, consequent_supports: np.ndarray) -> np.ndarray:
        """Return the confidence at which a rule reaches ``min_lift``, for each consequent.

        Lift is confidence / P(consequent), so this is ``min_lift * consequent_supports``.
        """
        return (self.min_lift or 0.0) * (1 - _LIFT_TOLERANCE) * consequent_supports

    def compute_improvement_floor(self) -> float:
        """Return ``min_improvement`` plus the rounding error of a difference of confidences."""
        return (self.min_improvement or 0.0) + _IMPROVEMENT_TOLERANCE


@dataclass(frozen=True)
class SearchConstraints:
    """The constraints on the search for frequent itemsets. None means no constraint.

    The search uses the thresholds of ``rule_criteria`` only to estimate the number of rules.
    """

    min_count: int
    max_length: int | None = None
    antecedents: frozenset[Any] | None = None
    consequents: frozenset[Any] | None = None
    max_itemsets: float = math.inf
    rule_criteria: RuleCriteria = field(default_factory=RuleCriteria)

    def count_terminal_items(self, tree: PrefixTree) -> int:
        """Return the number of lowest ranks whose nodes the search does not extend.

        An item that is not allowed in an antecedent ends an itemset, unless a consequent can have
        several items.
        """
        return 0 if self.rule_criteria.has_itemset_consequents else tree.n_consequent_only

    def check_itemset_count(self, n_itemsets: float, verb: str = "are") -> None:
        """Raise a ``SizeLimitError`` if ``n_itemsets`` exceeds ``max_itemsets``.

        ``verb`` precedes "frequent" in the message, and says how certain the number is.
        """
        if n_itemsets > self.max_itemsets:
            raise SizeLimitError(
                f"More than {self.max_itemsets:,} itemsets {verb} frequent, which is the limit for "
                f"max_rules={self.rule_criteria.max_rules}. {_SIZE_ADVICE}. For closed or maximal "
                "itemsets alone, set max_rules=None."
            )

    def check_node_count(self, n_nodes: int, verb: str = "are") -> None:
        """Raise a ``SizeLimitError`` if ``n_nodes`` exceeds ``max_itemsets`` or the int32 range."""
        self.check_itemset_count(n_nodes, verb)
        if n_nodes > _MAX_NODES:
            raise SizeLimitError(
                f"More than {_MAX_NODES:,} itemsets {verb} frequent. Raise min_support."
            )


def create_prefix_tree(
    items: list[Any], item_counts: np.ndarray, constraints: SearchConstraints
) -> tuple[PrefixTree, np.ndarray]:
    """Select and rank the frequent items that the constraints allow.

    Returns
    -------
    tree : PrefixTree
        A tree that has its items, but no nodes yet.
    item_codes : ndarray of shape (n_frequent_items,)
        The index into ``items`` of the item of each rank.
    """
    codes = _sort_by_item(np.flatnonzero(item_counts >= constraints.min_count).tolist(), items)

    def is_allowed(allowed_items: frozenset[Any] | None) -> np.ndarray:
        if allowed_items is None:
            return np.ones(len(codes), bool)
        return np.array([items[code] in allowed_items for code in codes], bool)

    is_antecedent = is_allowed(constraints.antecedents)
    is_consequent = is_allowed(constraints.consequents)
    is_used = is_antecedent | is_consequent
    codes = codes[is_used]
    sort_keys = [-item_counts[codes], is_antecedent[is_used], ~is_consequent[is_used]]
    item_indices = np.lexsort(sort_keys).astype(np.int32)
    tree = PrefixTree(
        items=[items[code] for code in codes.tolist()],
        item_indices=item_indices,
        n_consequent_only=int(np.count_nonzero(is_consequent & ~is_antecedent)),
        n_consequents=int(np.count_nonzero(is_consequent)),
        max_length=min(constraints.max_length or _UNLIMITED_LENGTH, _UNLIMITED_LENGTH),
        nodes=np.empty(0, NODE_DTYPE),
    )
    return tree, codes[item_indices]


def _sort_by_item(codes: list[int], items: list[Any]) -> np.ndarray:
    """Sort indices into ``items`` by the item, or by its repr if the items are not comparable."""
    try:
        codes = sorted(codes, key=items.__getitem__)
    except TypeError:
        codes = sorted(codes, key=lambda code: repr(items[code]))
    return np.array(codes, np.intp)


def check_min_support(min_support: Any) -> int | Fraction:
    """Validate ``min_support``; return a number of baskets as int, or a fraction as Fraction."""
    if isinstance(min_support, Integral) and int(min_support) > 0:
        return check_count(min_support, "min_support")
    if not 0 < check_real(min_support, "min_support") <= 1:
        raise ValueError(
            "min_support must be a fraction of the baskets, above 0 and at most 1.0, or a whole "
            f"number of them; got {min_support}. For every rule that occurs at all, pass 1."
        )
    return check_fraction(min_support, "min_support")


def resolve_min_count(min_support: int | Fraction, n_baskets: int) -> int:
    """Convert the result of ``check_min_support`` to the minimum count of a frequent itemset."""
    if isinstance(min_support, Fraction):
        return max(1, math.ceil(min_support * n_baskets))
    return min(min_support, n_baskets + 1)


def check_fraction(value: Any, name: str) -> Fraction:
    """Validate a float in [0, 1], and return the ratio that it stands for.

    For example, 0.07 gives 7/100, and ``5 / 7`` gives 5/7. Thresholds are compared as ratios, so
    that rounding cannot drop a rule that is exactly at a threshold.
    """
    number = check_real(value, name, 0, 1)
    # The shortest decimal form of a float32 is what the user wrote.
    exact_value = str(value) if isinstance(value, np.floating) else number
    return Fraction(exact_value).limit_denominator(_MAX_DENOMINATOR)


def check_min_lift(min_lift: Any) -> float | None:
    """Validate ``min_lift``, and return it as a float or None."""
    if min_lift is None:
        return None
    number = check_real(min_lift, "min_lift", 0, closed="left")
    # The shortest decimal form of a float32 is what the user wrote.
    return float(str(min_lift)) if isinstance(min_lift, np.floating) else number


def resolve_allowed_items(
    requested: Any, parameter_name: str, items: list[Any], items_by_column: dict[Any, list[str]]
) -> frozenset[Any] | None:
    """Expand ``antecedents`` or ``consequents`` to a set of items; None allows every item.

    ``requested`` is an item, a column name, or an iterable of those. A column name stands for all
    items of that column. An unknown entry gives a warning, or a ``ValueError`` if all are unknown.
    """
    if requested is None:
        return None
    is_single_entry = isinstance(requested, str | bytes) or not isinstance(requested, Iterable)
    entries = [requested] if is_single_entry else list(requested)
    known_entries = {*items, *items_by_column}
    unknown_entries = [entry for entry in entries if entry not in known_entries]
    if unknown_entries:
        suggestions = _suggest_items(unknown_entries[0], [*items, *items_by_column])
        message = (
            f"{parameter_name} has {unknown_entries[0]!r}, which is in no basket. The items "
            f"include {', '.join(map(repr, suggestions))}."
        )
        if len(unknown_entries) == len(entries):
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)
    return frozenset(item for entry in entries for item in items_by_column.get(entry, [entry]))


def _suggest_items(unknown_item: Any, items: list[Any]) -> list[Any]:
    """Return a few items whose spelling is close to ``unknown_item``, or else the first few."""
    item_by_text = {str(item).lower(): item for item in items}
    matches = get_close_matches(
        str(unknown_item).lower(), item_by_text, n=_N_SUGGESTED_ITEMS, cutoff=0.4
    )
    return [item_by_text[text] for text in matches or list(item_by_text)[:_N_SUGGESTED_ITEMS]]
