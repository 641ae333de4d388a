"""
Half-space mass as a data depth
===============================

With ``partition="hyperplane"``, mass is the mean fraction of the rows on a point's side of a random
hyperplane. It has one mode for any distribution, and decreases in every direction from there. The
deepest row is a multivariate median: a distant cluster shifts it less than it shifts the mean.
Half-space *trees* are local instead, and have a mode at each cluster.
"""

import matplotlib.pyplot as plt
import numpy as np

from massest import MassEstimator

rng = np.random.default_rng(0)
main_cluster = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 850)
X = np.vstack([main_cluster, rng.normal([9, -4], 0.4, (150, 2))])
x, y = np.meshgrid(np.linspace(-4, 11, 150), np.linspace(-6, 4, 100))

models = {
    "Hyperplanes: a depth": MassEstimator("hyperplane", n_estimators=5000, random_state=0),
    "Half-space trees: local mass": MassEstimator(n_estimators=500, average="log", random_state=0),
}
_, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
for ax, (name, model) in zip(axes, models.items(), strict=True):
    mass = model.fit(X).score_samples(np.column_stack([x.ravel(), y.ravel()]))
    ax.contourf(x, y, mass.reshape(x.shape), levels=12, cmap="Blues")
    ax.scatter(*X.T, s=2, color="black", alpha=0.4)
    ax.set_title(name)

deepest = X[models["Hyperplanes: a depth"].score_samples(X).argmax()]
axes[0].scatter(*deepest, marker="*", s=150, color="gold", label="deepest row")
axes[0].scatter(*X.mean(axis=0), marker="X", s=70, color="tab:red", label="mean")
axes[0].legend()
