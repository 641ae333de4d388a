"""Lloyd's k-means algorithm, for a few iterations from given centers.

scikit-learn's ``KMeans`` takes about 1 ms on 1,000 rows, mostly for validation and thread setup.
The default anomaly detector calls k-means six times, which would add a fifth to its fit.
"""

import numpy as np

from massest._utils._jit import kernel


def run_kmeans(
    X: np.ndarray, initial_centers: np.ndarray, max_iter: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run Lloyd's algorithm until it converges or reaches ``max_iter``, dropping empty clusters.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features), dtype=float32 or float64
    initial_centers : ndarray of shape (n_initial_clusters, n_features)
    max_iter : int
        At least 1.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features), with the dtype of ``X``
        The mean of each cluster.
    labels : ndarray of shape (n_samples,), dtype=intp
        The cluster of each sample, from 0 to ``n_clusters - 1``.
    """
    X = np.ascontiguousarray(X)
    centers = initial_centers
    labels = np.empty(0, np.intp)
    for _ in range(max_iter):
        # The nearest center maximizes x.c - |c|**2 / 2.
        similarities = X @ centers.T
        similarities -= np.square(centers).sum(axis=1) / 2
        nearest = similarities.argmax(axis=1)
        if np.array_equal(nearest, labels):
            break
        sizes = np.bincount(nearest)
        labels = (np.cumsum(sizes > 0) - 1)[nearest]
        sizes = sizes[sizes > 0]
        sums = np.zeros((len(sizes), X.shape[1]))
        _sum_by_cluster(X, labels, sums)
        centers = (sums / sizes[:, None]).astype(X.dtype)
    return centers, labels


@kernel(allocates=False)
def _sum_by_cluster(X: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    """Add each sample to the row of ``sums`` that its label selects.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features), dtype=float32 or float64
    labels : ndarray of shape (n_samples,), dtype=intp
        In [0, n_clusters).
    sums : ndarray of shape (n_clusters, n_features), dtype=float64
        Incremented in place.
    """
    for i in range(len(X)):
        cluster = np.uintp(labels[i])
        for feature in range(X.shape[1]):
            sums[cluster, feature] += X[i, feature]
