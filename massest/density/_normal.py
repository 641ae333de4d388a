"""The standard normal distribution of normal scores, and their whitening."""

import math

import numpy as np
from scipy.special import ndtr, ndtri

from massest._partitions._projection import project_rows
from massest._utils._jit import kernel
from massest.density._array_utils import sum_over_features

CDF_MARGIN = 2.0**-24  # A probability this far from 0 and 1 stays inside (0, 1) in float32.
_QUANTILE_TABLE = ndtri(np.linspace(0, 1, 4097))
_TAIL_PROBABILITY = 1 / 128  # Interpolating the table is inaccurate beyond this.
_MIN_PROBABILITY = 1e-16

_MAX_WHITENED_FEATURES = 512  # Whitening takes quadratic time per sample.
_SHRINKAGE_CANDIDATES = np.geomspace(1e-6, 1, 19)
_MIN_LEVERAGE_COMPLEMENT = 1e-12


def compute_normal_cdf(scores: np.ndarray) -> np.ndarray:
    """Compute the standard normal CDF, clipped to stay inside (0, 1) in float32."""
    return ndtr(scores).clip(CDF_MARGIN, 1 - CDF_MARGIN)


def invert_normal_cdf_in_place(probabilities: np.ndarray) -> None:
    """Overwrite a 1-D array of probabilities with standard normal quantiles, accurate to 1e-4.

    It interpolates a table for speed, and calls ``ndtri`` only in the tails.
    """
    is_in_tail = (probabilities < _TAIL_PROBABILITY) | (probabilities > 1 - _TAIL_PROBABILITY)
    tail_indices = np.flatnonzero(is_in_tail)
    tail_quantiles = ndtri(probabilities[tail_indices].clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
    _interpolate_quantiles(probabilities, _QUANTILE_TABLE)
    probabilities[tail_indices] = tail_quantiles


@kernel(allocates=False)
def _interpolate_quantiles(probabilities: np.ndarray, table: np.ndarray) -> None:
    """Replace each probability by its linearly interpolated quantile.

    Parameters
    ----------
    probabilities : ndarray of shape (n_values,), dtype=float64
        Modified in place. Values within ``_TAIL_PROBABILITY`` of 0 or 1 are clipped first.
    table : ndarray of shape (n_quantiles,), dtype=float64
        The quantiles at equidistant probabilities from 0 to 1.
    """
    for i in range(len(probabilities)):
        probability = min(max(probabilities[i], _TAIL_PROBABILITY), 1 - _TAIL_PROBABILITY)
        position = probability * (len(table) - 1)
        index = np.uint32(position)
        slope = table[np.uint32(index + 1)] - table[index]
        probabilities[i] = table[index] + (position - index) * slope


def compute_normal_log_density(scores: np.ndarray) -> np.ndarray:
    """Compute the multivariate standard normal log density of each column of ``scores``."""
    return -(sum_over_features(scores**2) + len(scores) * math.log(2 * math.pi)) / 2


def whiten_scores(scores: np.ndarray, whitening_matrix: np.ndarray | None) -> np.ndarray:
    """Return ``whitening_matrix @ scores``, or ``scores`` itself if the matrix is None."""
    if whitening_matrix is None:
        return scores
    return project_rows(scores.astype(np.float32), whitening_matrix).astype(np.float64)


def fit_whitening_matrices(
    scores: np.ndarray, validation_indices: np.ndarray, multiplicities: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Fit the ZCA and PCA whitening matrices of the normal scores.

    The covariance is shrunk toward the identity, by the amount that maximizes the leave-one-out
    Gaussian likelihood of the validation samples (computed with the Sherman-Morrison formula).

    Parameters
    ----------
    scores : ndarray of shape (n_features, n_samples)
    validation_indices : ndarray of shape (n_validation_samples,)
    multiplicities : ndarray of shape (n_validation_samples,)
        The number of copies of each validation sample, which are left out together.

    Returns
    -------
    whitening_matrices : list of ndarray of shape (n_features, n_features), dtype=float32
        Empty if there are fewer than 2 or more than ``_MAX_WHITENED_FEATURES`` features.
    optimism : ndarray of shape (n_validation_samples,)
        Each validation sample's in-sample log-likelihood minus its leave-one-out one.
    """
    n_features, n_samples = scores.shape
    if not 1 < n_features <= _MAX_WHITENED_FEATURES:
        return [], np.zeros(len(validation_indices))
    eigenvalues, eigenvectors = np.linalg.eigh(scores @ scores.T / n_samples)
    # The arrays below have one row for each shrinkage candidate.
    data_weights = 1 - _SHRINKAGE_CANDIDATES[:, None]
    variances = data_weights * np.maximum(eigenvalues, 0) + (1 - data_weights)
    squared_distances = (1 / variances) @ (eigenvectors.T @ scores[:, validation_indices]) ** 2
    leverages = data_weights * squared_distances * multiplicities / n_samples
    complements = np.maximum(1 - leverages, _MIN_LEVERAGE_COMPLEMENT)
    optimism = (squared_distances / complements - squared_distances + np.log(complements)) / 2
    losses = (squared_distances / 2 + optimism).mean(axis=1) + np.log(variances).sum(axis=1) / 2
    best = losses.argmin()
    pca_matrix = (eigenvectors / np.sqrt(variances[best])).T
    zca_matrix = eigenvectors @ pca_matrix
    matrices = [np.array(matrix, np.float32, order="C") for matrix in (zca_matrix, pca_matrix)]
    return matrices, optimism[best]
