"""Speed of rule mining from lists of items, compared with pyfim and mlxtend."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import fim
from mlxtend.frequent_patterns import association_rules

from benchmarks.baskets import load_baskets, mine_mlxtend_itemsets
from benchmarks.measurement import measure_best_time, measure_interleaved_times
from benchmarks.report import Table, format_duration, format_speedup
from massest.rules import RuleMiner

SETTINGS = [
    ("groceries", 0.0005, 0.2),
    ("groceries", 0.01, 0.2),
    ("mushroom", 0.2, 0.8),
    ("mushroom", 0.4, 0.8),
    ("adult", 0.01, 0.8),
    ("adult", 0.05, 0.8),
    ("adult", 0.2, 0.8),
]


def count_massest_rules(baskets: list[list[str]], support: float, confidence: float) -> int:
    """Mine rules with RuleMiner, and return their count."""
    return len(RuleMiner(support, confidence).fit(baskets).rules_)


def count_pyfim_rules(baskets: list[list[str]], support: float, confidence: float) -> int:
    """Mine rules with pyfim, and return their count."""
    # Mode "o" applies the support to the whole rule, as massest and mlxtend do.
    options = {"zmin": 2, "report": "ab", "mode": "o"}
    return len(fim.arules(baskets, supp=100 * support, conf=100 * confidence, **options))


def count_mlxtend_rules(baskets: list[list[str]], support: float, confidence: float) -> int:
    """Mine rules with mlxtend, and return the count of those with a one-item consequent."""
    itemsets = mine_mlxtend_itemsets(baskets, support)
    rules = association_rules(itemsets, len(baskets), min_threshold=confidence)
    return int((rules["consequents"].map(len) == 1).sum())


PEERS = {"pyfim": count_pyfim_rules, "mlxtend": count_mlxtend_rules}


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the rule counts and times for each (dataset, support, confidence) of SETTINGS."""
    table = Table(
        "From lists of strings to the finished table of rules, on one thread, beside pyfim (C) "
        "and mlxtend (FP-growth). mlxtend also finds longer consequents, which are not counted "
        "here. Where rules are few, much of the time goes on reading the Python strings. Times "
        "are the best of nine, interleaved; mlxtend's is of one run.",
        ["baskets", "support", "confidence", "rules", "massest", "peer", "its rules", "its time",
         "ratio"],
    )  # fmt: skip
    for name, *thresholds in SETTINGS:
        arguments = (load_baskets(data_directory, name), *thresholds)
        our_time, peer_time = measure_interleaved_times(
            partial(count_massest_rules, *arguments), partial(count_pyfim_rules, *arguments)
        )
        peer_times = {"pyfim": peer_time}
        if (name, *thresholds) == SETTINGS[0]:
            peer_times["mlxtend"] = measure_best_time(
                partial(count_mlxtend_rules, *arguments), is_warm=True
            )
        our_cells = [f"{count_massest_rules(*arguments):,}", format_duration(our_time)]
        for peer_name, peer_time in peer_times.items():
            n_peer_rules = PEERS[peer_name](*arguments)
            peer_cells = [peer_name, f"{n_peer_rules:,}", format_duration(peer_time)]
            table.add_row(
                name,
                *map(str, thresholds),
                *our_cells,
                *peer_cells,
                format_speedup(our_time, peer_time),
            )
    yield table
