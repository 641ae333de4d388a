"""
Detecting and explaining anomalies
==================================

The price of an order depends on its weight, and five orders are anomalous. The detector accepts the
data frame without preprocessing, including its categories and missing values.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from massest import DEMassDensity, MassAnomalyDetector
from massest.plot import ExplanationDisplay, MassDisplay, ScoreDisplay

rng = np.random.default_rng(0)
weight = np.concatenate([rng.normal(center, 1.2, 700) for center in (5, 10, 17)])
orders = pd.DataFrame(
    {
        "weight": weight,
        "price": 20 + 4 * weight + rng.normal(0, 3, len(weight)),
        "days": rng.poisson(4, len(weight)) * np.where(rng.random(len(weight)) < 0.1, np.nan, 1),
        "country": rng.choice(["DE", "FR", "IT"], len(weight)),
    }
)
orders.loc[:4, ["weight", "price"]] = [[5, 88], [17, 45], [11, 95], [24, 85], [13, 38]]

detector = MassAnomalyDetector(random_state=0).fit(orders)

_, axes = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained", width_ratios=[5, 4, 3])
MassDisplay.from_estimator(detector, orders, ["weight", "price"], ax=axes[0])
ScoreDisplay.from_estimator(detector, orders, ax=axes[1])
ExplanationDisplay.from_estimator(detector, orders, ax=axes[2])
for ax, title in zip(axes, ["Mass", "Scores", "Contributions"], strict=True):
    ax.set_title(title)

# %%
# The same display draws a density, along one column or over two.

_, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
for ax, columns in zip(axes, [["weight"], ["weight", "price"]], strict=True):
    density = DEMassDensity(random_state=0).fit(orders[columns])
    MassDisplay.from_estimator(density, orders[columns], ax=ax)
plt.show()
