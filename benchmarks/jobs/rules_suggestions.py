"""Whether suggest_measures puts first the tied measures whose top rules recur in new baskets."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from benchmarks.baskets import load_baskets
from benchmarks.report import Table
from massest.rules import MeasureRankingTransformer, RuleMiner, suggest_measures

SETTINGS = [("groceries", 0.002), ("groceries", 0.01), ("mushroom", 0.3), ("adult", 0.02)]
N_TOP_RULES = 10
N_SPLITS = 3


def compute_recurrence(rules: pd.DataFrame, held_out: pd.DataFrame, keys: list[str]) -> np.ndarray:
    """Return, for each measure, the fraction of its top rules that are on top in held-out counts.

    Ties are broken at random, independently in the two tables.
    """
    rng = np.random.default_rng(0)
    top_rules = []
    for table in (rules, held_out):
        order = rng.permutation(len(table))
        ranks = np.asarray(MeasureRankingTransformer(keys).fit_transform(table))[order]
        top_rules.append(order[ranks.argsort(axis=0, kind="stable")[:N_TOP_RULES]].T)
    return np.array(
        [np.isin(first, second).mean() for first, second in zip(*top_rules, strict=True)]
    )


def evaluate_split(baskets: list[list[str]], support: float, seed: int) -> list[float]:
    """Return the figures of one table row, for one random split of the baskets into halves."""
    shuffled = [baskets[row] for row in np.random.default_rng(seed).permutation(len(baskets))]
    miner = RuleMiner(support, max_length=4).fit(shuffled[::2])
    advice = suggest_measures(miner)
    advice = advice[~advice["reason"].str.contains("varies among independent items")]
    suitability = advice["suitability"].round(9)
    tied_keys = advice["measure"][suitability == suitability.mode().max()].tolist()
    recurrence = compute_recurrence(miner.rules_, miner.transform(shuffled[1::2]), tied_keys)
    correlation = spearmanr(-np.arange(len(tied_keys)), recurrence).statistic
    return [len(tied_keys), recurrence[:3].mean(), recurrence.mean(), correlation]


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the recurrence of the top rules within the largest tie, for each of SETTINGS."""
    table = Table(
        "Rules of up to four items are mined from half of the baskets. A measure's recurrence is "
        f"the fraction of its {N_TOP_RULES} best rules that are also the best on the other half. "
        "Within the largest group of measures that have P1 and equal suitability: the recurrence "
        "of the first three suggestions and of all, and its rank correlation with the suggested "
        f"order. Means of {N_SPLITS} splits.",
        ["baskets", "support", "tied measures", "first three", "all", "correlation"],
    )
    for name, support in SETTINGS:
        baskets = load_baskets(data_directory, name)
        results = [evaluate_split(baskets, support, seed) for seed in range(N_SPLITS)]
        n_tied, *figures = np.mean(results, axis=0)
        table.add_row(name, str(support), f"{n_tied:.0f}", *figures)
    yield table
