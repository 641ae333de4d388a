"""Array routines that replace a NumPy function for reproducibility or for speed."""

import numpy as np

from massest._utils._jit import kernel


def sum_over_features(terms: np.ndarray) -> np.ndarray:
    """Sum an array of shape (n_features, n_samples) over its features, in sequential order.

    ``np.sum`` switches to pairwise summation if there is one sample, which would make the rounding
    of a score depend on the batch size.
    """
    return sum(terms, np.zeros(terms.shape[1]))


@kernel(allocates=False)
def find_bin_indices(lower_edges: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Write ``max(searchsorted(lower_edges, values, side="right") - 1, 0)`` to ``out``.

    All binary searches advance in lockstep without branches, so that the inner loop vectorizes.

    Parameters
    ----------
    lower_edges : ndarray of shape (n_bins,), dtype=float64
        Ascending.
    values : ndarray of shape (n_values,), dtype=float64
    out : ndarray of shape (n_values,), dtype=uint32
    """
    for i in range(len(values)):
        out[i] = 0
    n_candidates = len(lower_edges)
    while n_candidates > 1:
        half = np.uint32(n_candidates // 2)
        for i in range(len(values)):
            is_in_upper_half = lower_edges[np.uint32(out[i] + half)] <= values[i]
            out[i] += half * np.uint32(is_in_upper_half)
        n_candidates -= n_candidates // 2
