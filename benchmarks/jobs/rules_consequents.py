"""Speed and agreement of mining with consequents of any length, compared with mlxtend."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd
from mlxtend.frequent_patterns import association_rules

from benchmarks.baskets import load_baskets, mine_mlxtend_itemsets
from benchmarks.measurement import measure_best_time
from benchmarks.report import Table, format_duration, format_speedup
from massest.rules import RuleMiner

MIN_SUPPORT = 0.001
MIN_CONFIDENCES = (0.0, 0.2, 0.5)


def mine_massest_rules(baskets: list[list[str]], confidence: float) -> pd.DataFrame:
    """Return RuleMiner's table of rules, with no limit on the length of a consequent."""
    return RuleMiner(MIN_SUPPORT, confidence, max_consequent_length=None).fit(baskets).rules_


def mine_mlxtend_rules(baskets: list[list[str]], confidence: float) -> pd.DataFrame:
    """Return mlxtend's table of rules."""
    itemsets = mine_mlxtend_itemsets(baskets, MIN_SUPPORT)
    return association_rules(itemsets, len(baskets), min_threshold=confidence)


def count_differences(
    rules: pd.DataFrame, peer_rules: pd.DataFrame, confidence: float
) -> list[int]:
    """Count the rules that only mlxtend has, and those that only massest has.

    The latter are two counts: the rules above the minimum confidence, and those exactly at it.
    """
    keys = pd.Series(
        zip(rules["antecedent"].map(frozenset), rules["consequent"].map(frozenset), strict=True)
    )
    peer_keys = set(zip(peer_rules["antecedents"], peer_rules["consequents"], strict=True))
    is_extra = ~keys.map(peer_keys.__contains__)
    is_at_threshold = rules["f11"] / (rules["f11"] + rules["f10"]) == confidence
    return [
        len(peer_keys - set(keys)),
        (is_extra & ~is_at_threshold).sum(),
        (is_extra & is_at_threshold).sum(),
    ]


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the differences between the rules, and the times, for each of MIN_CONFIDENCES."""
    table = Table(
        f"Groceries at a support of {MIN_SUPPORT}, with max_consequent_length=None, from lists of "
        "strings to the table of rules, on one thread. Missing and extra rules are relative to "
        "mlxtend's. The extra rules whose confidence is exactly the minimum, which mlxtend loses "
        "to rounding, are counted separately.",
        ["confidence", "rules", "missing", "extra", "extra at the minimum", "massest", "mlxtend",
         "ratio"],
    )  # fmt: skip
    baskets = load_baskets(data_directory, "groceries")
    for confidence in MIN_CONFIDENCES:
        mine_rules = partial(mine_massest_rules, baskets, confidence)
        mine_peer_rules = partial(mine_mlxtend_rules, baskets, confidence)
        rules = mine_rules()
        differences = count_differences(rules, mine_peer_rules(), confidence)
        our_time = measure_best_time(mine_rules)
        peer_time = measure_best_time(mine_peer_rules, is_warm=True)
        table.add_row(
            str(confidence),
            *(f"{count:,}" for count in [len(rules), *differences]),
            format_duration(our_time),
            format_duration(peer_time),
            format_speedup(our_time, peer_time),
        )
    yield table
