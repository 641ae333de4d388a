"""Speed of scoring and ranking rules, compared with arules and mlxtend."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from mlxtend.frequent_patterns import association_rules

from benchmarks.baskets import (
    SHARED_MEASURES,
    compute_mlxtend_scores,
    load_baskets,
    mine_mlxtend_itemsets,
)
from benchmarks.measurement import measure_best_time
from benchmarks.report import Table, format_duration, format_speedup
from massest.rules import MeasureRankingTransformer, RuleMiner

N_RULES = 1_000_000
ARULES_SECONDS_PER_SCORE = 0.45 / (100_000 * 44)


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the time per rule and measure, and the comparison with mlxtend."""
    baskets = load_baskets(data_directory, "groceries")
    rules = RuleMiner(3).fit(baskets).rules_
    frame = rules.iloc[np.random.default_rng(0).choice(len(rules), N_RULES)]
    counts = np.ascontiguousarray(frame[["f11", "f10", "f01", "f00"]])
    table = Table(
        "fit_transform on rules drawn from Groceries, on one thread. arules (R) is not run here: "
        "its figure, 0.45 s for 100,000 rules and its 44 cheapest measures, was recorded on an "
        "older, slower machine, so that ratio overstates the speed-up.",
        ["measures", "output", "rules", "time", "per rule and measure", "against arules"],
    )
    for measures, n_measures, output, input_format, X in [
        ("paper", 50, "score", "array", counts),
        ("paper", 50, "score", "frame", frame),
        ("all", 56, "score", "array", counts),
        ("paper", 50, "rank", "array", counts[:100_000]),
    ]:
        seconds = measure_best_time(
            partial(MeasureRankingTransformer(measures, output).fit_transform, X)
        )
        seconds_per_score = seconds / len(X) / n_measures
        ratio = (
            format_speedup(seconds_per_score, ARULES_SECONDS_PER_SCORE)
            if output == "score"
            else "-"
        )
        table.add_row(
            n_measures,
            output,
            f"{len(X):,}, {input_format}",
            format_duration(seconds),
            format_duration(seconds_per_score),
            ratio,
        )
    yield table

    itemsets = mine_mlxtend_itemsets(baskets, 0.001)
    list_mlxtend_rules = partial(association_rules, itemsets, len(baskets), min_threshold=0)
    table = Table(
        f"The {len(SHARED_MEASURES)} measures that mlxtend has. Its public call scores "
        "rules only while it lists them, and massest is given the resulting table. The second row "
        "times just the supports and the NumPy formulas inside that call, with no input checks, "
        "against our whole call.",
        ["mlxtend's", "rules", "massest", "mlxtend", "ratio"],
    )
    ranker = MeasureRankingTransformer(SHARED_MEASURES, "score", n_baskets=len(baskets))
    for name, X, peer_call in [
        ("association_rules", list_mlxtend_rules(), list_mlxtend_rules),
        ("formulas alone", counts, partial(compute_mlxtend_scores, counts)),
    ]:
        our_time = measure_best_time(partial(ranker.fit_transform, X))
        seconds = measure_best_time(peer_call)
        table.add_row(
            name,
            f"{len(X):,}",
            format_duration(our_time),
            format_duration(seconds),
            format_speedup(our_time, seconds),
        )
    yield table
