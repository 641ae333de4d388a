"""
Segments of a real table
========================

A laboratory measured 13 properties of 178 Italian wines, with values from 0.13 to 1,680.
``MassClusterer`` receives the unscaled table, without the grape varieties or their number.
"""

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import load_wine

from massest import MassClusterer
from massest.plot import ClusterScalesDisplay
from massest.rules import describe

wines, grapes = load_wine(return_X_y=True, as_frame=True)
model = MassClusterer().fit(wines)
print(pd.crosstab(grapes.rename("grape"), model.labels_, colnames=["segment"]))

# %%
# The feature importances, and the wines in the two most important features. Opacity shows the
# membership strength, and circles mark the exemplars of each segment.

importances = pd.Series(model.feature_importances_, wines.columns).sort_values()
x, y = importances.index[-2:]

_, (importance_ax, scatter_ax) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
importances.plot.barh(ax=importance_ax, xlabel="Fraction of the variance between segments")
for segment, exemplars in enumerate(model.exemplars_):
    is_member = model.labels_ == segment
    opacity = 0.15 + 0.85 * model.probabilities_[is_member]
    scatter_ax.scatter(x, y, data=wines[is_member], alpha=opacity, label=f"segment {segment}")
    scatter_ax.scatter(*wines.iloc[exemplars][[x, y]].T.values, s=90, c="none", edgecolors="black")
scatter_ax.set(xlabel=x, ylabel=y)
scatter_ax.legend()

# %%
# The best rule for each segment. Of the wines that match it, ``f11`` are in the segment and ``f10``
# are not.

for segment in range(model.n_clusters_):
    print(describe(wines, model.labels_, segment)[["rule", "f11", "f10"]].head(1).to_string())

# %%
# The same wines in fewer and in more segments.

ClusterScalesDisplay.from_estimator(model, wines)
plt.show()
