"""Quality of recommendations, false discovery control, and rules as features."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline

from benchmarks.baskets import load_baskets
from benchmarks.measurement import measure_best_time
from benchmarks.report import Table, format_duration
from massest.rules import RuleFeatures, RuleMiner

SEEDS = range(5)
Baskets = list[list[str]]


def split_leave_one_out(baskets: Baskets, seed: int) -> tuple[Baskets, Baskets, list[str]]:
    """Split baskets 80/20, and remove one random item from each test basket of two or more.

    Return the training baskets, the reduced test baskets, and the removed items.
    """
    rng = np.random.default_rng(seed)
    shuffled = [rng.permutation(baskets[row]).tolist() for row in rng.permutation(len(baskets))]
    n_train = len(baskets) * 4 // 5
    held_out = [basket for basket in shuffled[n_train:] if len(basket) > 1]
    return (
        shuffled[:n_train],
        [basket[1:] for basket in held_out],
        [basket[0] for basket in held_out],
    )


def recommend_most_frequent(train_baskets: Baskets, query_baskets: Baskets) -> Baskets:
    """Recommend for each query basket the five most frequent training items that it lacks."""
    ranked = Counter(item for basket in train_baskets for item in basket).most_common()
    return [[item for item, _ in ranked if item not in basket][:5] for basket in query_baskets]


def compute_hit_rate(recommended_items: Baskets, hidden_items: list[str]) -> float:
    """Return the fraction of baskets whose hidden item is among their recommendations."""
    pairs = zip(recommended_items, hidden_items, strict=True)
    return float(np.mean([item in recommended for recommended, item in pairs]))


def benchmark_recommendations(baskets: Baskets) -> Table:
    """Tabulate the hit rate of RuleMiner.recommend and of a popularity baseline."""
    table = Table(
        "Rules are mined from four fifths of Groceries. One item is hidden in each other basket of "
        "two or more, and a hit is that item among five offered. The best sellers are the five "
        "that the basket lacks. Means of five splits.",
        ["support", "recommend", "best sellers", "splits won", "time per basket"],
    )
    splits = [split_leave_one_out(baskets, seed) for seed in SEEDS]
    baseline_rates = np.array(
        [
            compute_hit_rate(recommend_most_frequent(train_baskets, query_baskets), hidden_items)
            for train_baskets, query_baskets, hidden_items in splits
        ]
    )
    for support in (0.01, 0.005, 0.002, 0.001):
        hit_rates = []
        for train_baskets, query_baskets, hidden_items in splits:
            miner = RuleMiner(support).fit(train_baskets)
            hit_rates.append(compute_hit_rate(miner.recommend(query_baskets), hidden_items))
        seconds = measure_best_time(partial(miner.recommend, query_baskets)) / len(query_baskets)
        table.add_row(
            str(support),
            np.mean(hit_rates),
            baseline_rates.mean(),
            sum(hit_rates > baseline_rates),
            format_duration(seconds),
        )
    return table


def benchmark_false_discoveries(baskets: Baskets) -> Table:
    """Tabulate the rules that pass false discovery control, on real and permuted baskets."""
    table = Table(
        "Rules at a support of 0.001, and those significant at a false discovery rate of 0.05. "
        "Shuffled gives each item to as many baskets as before, at random, so that every rule is "
        "false; its figures are totals over 20 shuffles.",
        ["baskets", "rules", "significant"],
    )
    item_matrix = CountVectorizer(analyzer=list, binary=True).fit_transform(baskets).toarray() > 0
    shuffles = (np.random.default_rng(seed).permuted(item_matrix, axis=0) for seed in range(20))
    for name, matrices in [("Groceries", [item_matrix]), ("shuffled", shuffles)]:
        miners = [RuleMiner(0.001).fit(X) for X in matrices]
        n_significant = sum(
            len(miner.top_rules(None, false_discovery_rate=0.05)) for miner in miners
        )
        table.add_row(name, f"{sum(len(miner.rules_) for miner in miners):,}", f"{n_significant:,}")
    return table


def benchmark_rule_features(data_directory: Path) -> Table:
    """Tabulate the ROC-AUC of logistic regression on single items and on RuleFeatures."""
    table = Table(
        "ROC AUC of a logistic regression that predicts one item from a basket's others, over five "
        "folds: on one column for each item, and on RuleFeatures with its defaults.",
        ["baskets", "item", "single items", "RuleFeatures"],
    )
    targets = {"groceries": "whole milk", "mushroom": "Class=poisonous", "adult": "sex=Male"}
    for name, target in targets.items():
        baskets = load_baskets(data_directory, name)
        column = target.split("=")[0]
        X = [[item for item in basket if item.split("=")[0] != column] for basket in baskets]
        y = [target in basket for basket in baskets]
        folds = StratifiedKFold(shuffle=True, random_state=0)
        scores = []
        for encoder in (CountVectorizer(analyzer=list, binary=True), RuleFeatures()):
            pipeline = make_pipeline(encoder, LogisticRegression(max_iter=1000))
            scores.append(cross_val_score(pipeline, X, y, cv=folds, scoring="roc_auc").mean())
        table.add_row(name, target, *scores)
    return table


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the tables of recommendations, false discoveries and rule features."""
    groceries = load_baskets(data_directory, "groceries")
    yield benchmark_recommendations(groceries)
    yield benchmark_false_discoveries(groceries)
    yield benchmark_rule_features(data_directory)
