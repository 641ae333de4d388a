"""Principal component analysis, exact for few features and randomized for many."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

# More power iterations capture slightly more variance, at two more matrix products each.
_N_POWER_ITERATIONS = 1


def compute_principal_components(
    X_centered: np.ndarray, n_components: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the leading principal components, in ascending order of variance.

    Parameters
    ----------
    X_centered : ndarray of shape (n_samples, n_features), dtype=float32 or float64
        Finite, with a mean of 0 in each feature.
    n_components : int
        If it is at least ``n_features``, all components come from the eigendecomposition of the
        covariance matrix. Otherwise a randomized SVD gives ``min(n_components, n_samples)``.
    rng : Generator
        Seeds the randomized SVD.

    Returns
    -------
    variances : ndarray of shape (n_returned,), dtype=float64
    components : ndarray of shape (n_features, n_returned), dtype=float64
        The orthonormal directions, as columns.
    """
    n_samples, n_features = X_centered.shape
    if n_features <= n_components:
        covariance = (X_centered.T @ X_centered).astype(np.float64) / n_samples
        variances, components = np.linalg.eigh(covariance)
        return variances, components

    _, singular_values, right_vectors = randomized_svd(
        X_centered,
        n_components,
        n_oversamples=0,
        n_iter=_N_POWER_ITERATIONS,
        power_iteration_normalizer="QR",
        transpose=False,
        flip_sign=False,
        random_state=int(rng.integers(2**32)),
    )
    variances = singular_values[::-1].astype(np.float64) ** 2 / n_samples
    return variances, right_vectors[::-1].T.astype(np.float64)
