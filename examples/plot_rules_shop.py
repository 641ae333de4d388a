"""
From order lines to a short list of rules
=========================================

A shop sells twenty products. Four associations are planted among otherwise independent purchases.
"""

import numpy as np
import pandas as pd

from massest.plot import RuleDisplay
from massest.rules import RuleMiner, make_baskets

rng = np.random.default_rng(0)
n_samples = 20_000
products = ["tea", "milk", "bread", "butter", "jam", "pasta", "tomatoes", "basil", "cheese"]
products += [f"other {k}" for k in range(11)]
is_purchased = pd.DataFrame(
    rng.random((n_samples, 20)) < rng.uniform(0.1, 0.3, 20), columns=products
)
antecedents = {
    "milk": "tea",
    "jam": "bread & butter",
    "basil": "pasta & tomatoes",
    "cheese": "pasta",
}
for product, antecedent in antecedents.items():
    is_purchased[product] |= is_purchased.eval(antecedent) & (rng.random(n_samples) < 0.6)
order_ids, product_indices = is_purchased.to_numpy().nonzero()
order_lines = pd.DataFrame({"order": order_ids, "product": is_purchased.columns[product_indices]})

baskets = make_baskets(order_lines, basket="order", item="product")

# %%
# Every rule
# ----------
# Thousands of rules reach ``min_support``. Those with a high lift are planted associations, most
# with irrelevant items added.

_ = RuleDisplay.from_estimator(RuleMiner(min_support=0.005).fit(baskets))

# %%
# The short list
# --------------
# A rule must now improve on its generalizations, and be statistically significant. The remaining
# rules come from the planted associations.

miner = RuleMiner(min_support=0.01, min_improvement=0.15).fit(baskets)
print(miner.top_rules(None, false_discovery_rate=0.05).round(2).to_string())
_ = RuleDisplay.from_estimator(miner, kind="graph", n=20, false_discovery_rate=0.05)

# %%
# Recommendations
# ---------------

print(miner.recommend([["tea"], ["pasta", "tomatoes"]]))
