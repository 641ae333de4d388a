"""Two-sample tests that need only the counts or the moments of each sample."""

from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr, xlogy


def compare_proportions(
    first_count: Any, first_size: Any, second_count: Any, second_size: Any
) -> np.ndarray:
    """Return the two-sided p-value that an event is equally frequent in two samples, elementwise.

    This is the G-test of a 2 x 2 table, ``G = 2 * sum(O * log(O / E))``, with Yates's continuity
    correction, which keeps it close to Fisher's exact test for small counts.
    """
    first_count, first_size, second_count, second_size = np.broadcast_arrays(
        first_count, first_size, second_count, second_size
    )
    pooled = (first_count + second_count) / np.maximum(first_size + second_size, 1)
    excess = first_count - pooled * first_size
    excess = np.sign(excess) * np.maximum(np.abs(excess) - 0.5, 0)
    statistic = np.zeros(pooled.shape)
    for expected, deviation in (
        (pooled * first_size, excess),
        ((1 - pooled) * first_size, -excess),
        (pooled * second_size, -excess),
        ((1 - pooled) * second_size, excess),
    ):
        observed = np.maximum(expected + deviation, 0)
        statistic += 2 * xlogy(observed, observed / np.maximum(expected, 1e-300))
    return chdtrc(1, np.maximum(statistic, 0))


def compute_product_moments(variables: np.ndarray) -> np.ndarray:
    """Return the mean and the variance of the product of each pair of centered variables.

    ``variables`` has shape (n_variables, n_samples), and the result (2, n_variables, n_variables).
    The means are the covariance matrix.
    """
    n_samples = variables.shape[1]
    centered = variables - variables.mean(axis=1, keepdims=True)
    covariances = centered @ centered.T / n_samples
    squares = np.square(centered, out=centered)
    variances = squares @ squares.T / n_samples - covariances**2
    return np.array([covariances, np.maximum(variances, 0)])


def compare_covariances(
    first_moments: np.ndarray, first_size: int, second_moments: np.ndarray, second_size: int
) -> np.ndarray:
    """Return the two-sided p-value that each pair of variables has one covariance in two samples.

    The moments come from ``compute_product_moments``, for variables within [-1, 1]. This is a
    z-test with a continuity correction. It takes the larger of Welch's and the pooled variance, as
    either is too low for a rare product in one of the samples.
    """
    first_covariances, first_variances = first_moments.astype(float)
    second_covariances, second_variances = second_moments.astype(float)
    welch = first_variances / first_size + second_variances / second_size
    pooled = first_variances / second_size + second_variances / first_size
    # A sample covariance is biased by about 1 / size, and one row moves it by about as much.
    correction = 1 / min(first_size, second_size)
    differences = np.maximum(np.abs(first_covariances - second_covariances) - correction, 0)
    return 2 * ndtr(-differences / np.sqrt(np.maximum(welch, pooled) + 1e-300))
