"""Speed of mining with a fixed consequent, closed and maximal itemsets, and pruning."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import fim

from benchmarks.baskets import load_baskets
from benchmarks.measurement import measure_interleaved_times
from benchmarks.report import Table, format_duration, format_speedup
from massest.rules import RuleMiner

SUPPORTS = {"groceries": (0.0005, 0.005), "mushroom": (0.1, 0.3), "adult": (0.005, 0.05)}
CONFIDENCE = 0.5
PYFIM_ALGORITHMS = (fim.eclat, fim.fpgrowth)


def mine_rules(baskets: list[list[str]], support: float, **options: Any) -> Any:
    """Mine the rules of baskets with RuleMiner, which receives options."""
    return RuleMiner(support, CONFIDENCE, max_rules=None, **options).fit(baskets).rules_


def mine_pyfim_rules(
    algorithm: Any, baskets: list[list[str]], support: float, consequent: str
) -> Any:
    """Mine the rules that have the given consequent with a pyfim algorithm."""
    options = {"zmin": 2, "report": "ab", "mode": "o", "appear": {None: "a", consequent: "c"}}
    return algorithm(baskets, "r", supp=100 * support, conf=100 * CONFIDENCE, **options)


def mine_itemsets(baskets: list[list[str]], support: float, itemset_type: str) -> Any:
    """Mine the "closed" or "maximal" itemsets with RuleMiner."""
    return RuleMiner(support, max_rules=None).fit(baskets).itemsets(itemset_type)


def mine_pyfim_itemsets(
    algorithm: Any, baskets: list[list[str]], support: float, itemset_type: str
) -> Any:
    """Mine the "closed" or "maximal" itemsets with a pyfim algorithm."""
    return algorithm(baskets, itemset_type[0], supp=100 * support)


def compare_with_pyfim(our_call: Any, peer_calls: list[Any], columns: list[str]) -> list[str]:
    """Return table cells: the result count, equality on columns, both times and their ratio.

    The peer's time is that of the fastest of peer_calls.
    """
    result = our_call()
    expected = peer_calls[0]()
    comparable = result.query("support < 1") if "support" in result else result
    our_rows = zip(*(comparable[name] for name in columns), strict=True)
    is_same = convert_to_set(our_rows) == convert_to_set(expected)
    our_time, *peer_times = measure_interleaved_times(our_call, *peer_calls)
    times = (
        format_duration(our_time),
        format_duration(min(peer_times)),
        format_speedup(our_time, min(peer_times)),
    )
    return [f"{len(result):,}", "yes" if is_same else "no", *times]


def convert_to_set(rows: Any) -> set[tuple[Any, ...]]:
    """Return the set of each row's first three fields, with item tuples as frozensets."""
    return {
        tuple(frozenset(value) if isinstance(value, tuple) else value for value in row[:3])
        for row in rows
    }


def select_consequent(baskets: list[list[str]]) -> str:
    """Return the most frequent item with a support below 0.5."""
    itemsets = RuleMiner(0.2, max_length=2).fit(baskets).itemsets().query("support < 0.5")
    singletons = itemsets[itemsets["items"].map(len) == 1]
    (item,) = singletons.nlargest(1, "count")["items"].item()
    return item


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the comparison with pyfim, and the effect of min_improvement."""
    comparison_table = Table(
        "From lists of strings to the finished table, on one thread, beside the faster of pyfim's "
        f"Eclat and FP-growth. Rules have a confidence of {CONFIDENCE} and a fixed consequent: "
        "the most common item that is in under half of the baskets. Same says whether the two "
        "find the same sets with the same counts, but for a set that is in every basket, which "
        "pyfim omits. Times are the best of nine, interleaved.",
        ["baskets", "support", "output", "count", "same", "massest", "pyfim", "ratio"],
    )
    pruning_table = Table(
        f"Mining at a confidence of {CONFIDENCE}, without and with min_improvement=0.",
        ["baskets", "support", "rules", "time", "rules, pruned", "time, pruned"],
    )
    for name, supports in SUPPORTS.items():
        baskets = load_baskets(data_directory, name)
        item = select_consequent(baskets)
        for support in supports:
            our_call = partial(mine_rules, baskets, support, consequents=[item])
            peer_calls = [
                partial(mine_pyfim_rules, peer, baskets, support, item) for peer in PYFIM_ALGORITHMS
            ]
            cells = compare_with_pyfim(our_call, peer_calls, ["consequent", "antecedent", "f11"])
            comparison_table.add_row(name, str(support), "rules", *cells)
            for itemset_type in ("closed", "maximal"):
                our_call = partial(mine_itemsets, baskets, support, itemset_type)
                peer_calls = [
                    partial(mine_pyfim_itemsets, peer, baskets, support, itemset_type)
                    for peer in PYFIM_ALGORITHMS
                ]
                comparison_table.add_row(
                    name,
                    str(support),
                    itemset_type,
                    *compare_with_pyfim(our_call, peer_calls, ["items", "count"]),
                )
        calls = [
            partial(mine_rules, baskets, supports[0], min_improvement=threshold)
            for threshold in (None, 0)
        ]
        cells = []
        for call, seconds in zip(calls, measure_interleaved_times(*calls), strict=True):
            cells += [f"{len(call()):,}", format_duration(seconds)]
        pruning_table.add_row(name, str(supports[0]), *cells)
    yield comparison_table
    yield pruning_table
