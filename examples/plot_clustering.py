"""
Clusters without parameters
===========================

The data has two thin moons, a dense blob, a sparse blob and uniform noise. No single ``eps`` suits
all four clusters, so ``DEMassDBSCAN`` selects one for each.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons

from massest.cluster import DEMassDBSCAN
from massest.plot import ClusterScalesDisplay

rng = np.random.default_rng(0)
X = np.vstack(
    [
        make_moons(1600, noise=0.05, random_state=0)[0],
        rng.normal([0, 2.5], 0.08, (400, 2)),
        rng.normal([4.5, 1.5], 0.6, (400, 2)),
        rng.uniform([-2, -1.5], [7, 4], (80, 2)),
    ]
)

_, axes = plt.subplots(1, 3, figsize=(12, 3), layout="constrained", sharey=True)
for ax, eps in zip(axes, [0.1, 0.4, "auto"], strict=True):
    model = DEMassDBSCAN(eps).fit(X)
    is_noise = model.labels_ < 0
    ax.scatter(*X[is_noise].T, s=4, color="0.7")
    ax.scatter(*X[~is_noise].T, s=4, c=model.labels_[~is_noise] % 7, cmap="tab10", vmax=9)
    ax.set_title(f"eps={eps!r}: {len(model.cluster_eps_)} clusters, {is_noise.mean():.0%} noise")

# %%
# The fitted model has the ``eps`` of each cluster, and predicts the labels of new rows.

print(model.cluster_eps_.round(2))
print(model.predict([[0, 1], [4.5, 1.5], [2, 3.5]]))

# %%
# The clusters at every ``eps``. A stable cluster is a band of constant height over a wide range.

ClusterScalesDisplay.from_estimator(model, X)
plt.show()
