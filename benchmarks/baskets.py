"""Load basket datasets, and wrap the parts of mlxtend that massest is compared with."""

import gzip
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

# The measures that mlxtend implements. Its zhangs_metric is "zhang" with the antecedent and the
# consequent exchanged, which has the same cost.
SHARED_MEASURES = [
    "coverage", "prevalence", "support", "confidence", "lift", "novelty", "conviction", "zhang",
    "jaccard", "certainty_factor", "kulczynski_2",
]  # fmt: skip


def load_baskets(data_directory: Path, name: str) -> list[list[str]]:
    """Load a basket dataset as one list of item names per basket."""
    with gzip.open(data_directory / "baskets" / f"{name}.txt.gz", "rt") as lines:
        return [line.rstrip("\n").split(",") for line in lines]


def mine_mlxtend_itemsets(baskets: list[list[str]], support: float) -> pd.DataFrame:
    """One-hot encode baskets, and mine the frequent itemsets with mlxtend's FP-growth."""
    from mlxtend.frequent_patterns import fpgrowth
    from mlxtend.preprocessing import TransactionEncoder

    encoder = TransactionEncoder().fit(baskets)
    one_hot = pd.DataFrame(encoder.transform(baskets), columns=encoder.columns_)
    return fpgrowth(one_hot, support, use_colnames=True)


@np.errstate(all="ignore")
def compute_mlxtend_scores(counts: np.ndarray) -> list[np.ndarray]:
    """Evaluate SHARED_MEASURES with mlxtend's formulas, and return one array per measure.

    counts has shape (n_rules, 4), with the columns f11, f10, f01 and f00.
    """
    f11, f10, f01, f00 = counts.T
    n_baskets = f11 + f10 + f01 + f00
    zeros = np.zeros(len(counts))
    supports = f11 / n_baskets, (f11 + f10) / n_baskets, (f11 + f01) / n_baskets
    # The formulas are closures over missing-value counts, which must have one entry per rule.
    for formula in _extract_mlxtend_formulas():
        for name, cell in zip(formula.__code__.co_freevars, formula.__closure__ or (), strict=True):
            if name.startswith("dis"):
                cell.cell_contents = zeros
    return [formula(*supports, *[zeros] * 5) for formula in _extract_mlxtend_formulas()]


@cache
def _extract_mlxtend_formulas() -> list[Callable[..., Any]]:
    """Return mlxtend's measure functions, so that they can be timed without its rule generation.

    They exist only in a local variable of association_rules, so a profiler hook reads that variable
    when the function returns.
    """
    from mlxtend.frequent_patterns import association_rules

    formulas_by_name = {}

    def capture_formulas(frame: Any, event: str, _: Any) -> None:
        if event == "return" and frame.f_code is association_rules.__code__:
            formulas_by_name.update(frame.f_locals["metric_dict"])

    itemsets = mine_mlxtend_itemsets([["a", "b"], ["a"]], 0.5)
    sys.setprofile(capture_formulas)
    try:
        association_rules(itemsets, 2, min_threshold=0)
    finally:
        sys.setprofile(None)
    del formulas_by_name["representativity"]
    return list(formulas_by_name.values())
