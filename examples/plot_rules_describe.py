"""
Describing a group of rows with rules
=====================================

``describe`` turns labels into rules that a person can check. Here some orders are refunded by
chance, and two segments of orders are refunded nearly always.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from massest.rules import describe

rng = np.random.default_rng(0)
n_samples = 20_000
orders = pd.DataFrame(
    {
        "amount": rng.lognormal(5.5, 0.9, n_samples).round(),
        "country": rng.choice(list("ABCDE"), n_samples),
        "order_date": pd.Timestamp("2024-01-01")
        + pd.to_timedelta(rng.integers(0, 365, n_samples), "D"),
        "age": np.where(rng.random(n_samples) < 0.1, np.nan, rng.integers(18, 80, n_samples)),
    }
)
is_high_risk = orders.eval(
    "(amount > 912 and country == 'C') or (order_date > '2024-11-20' and age.isna())",
    engine="python",
)
is_refunded = rng.random(n_samples) < np.where(is_high_risk, 0.9, 0.005)

rules = describe(orders, is_refunded, target=True)

_, ax = plt.subplots(figsize=(8, 2.2), layout="constrained")
ax.barh(rules["rule"], rules["f11"], label="refunded")
ax.barh(rules["rule"], rules["f10"], left=rules["f11"], label="not refunded", color="0.75")
ax.set(xlabel="Orders that meet the rule", ylim=(len(rules) - 0.5, -0.5))
ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
print(rules.to_string())
