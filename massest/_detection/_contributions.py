"""Distribute a score, or a penalty, among the features of each sample."""

import numpy as np

MIN_EVIDENCE_SURPRISAL = 4.0  # In nats. A lower marginal surprisal is no evidence of an error.
MIN_WEIGHT = np.float32(1e-10)  # Added to weights, so that their sum is never 0.
_MIN_EVIDENCE = 1e-6
_EVIDENCE_POWER = 4  # A higher power concentrates the losses more on the likeliest cause.


def distribute_by_weight(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Split each sample's total among its features in proportion to non-negative ``weights``.

    ``totals`` has shape (n_samples,). ``weights`` and the result are (n_features, n_samples).
    """
    weights = weights + MIN_WEIGHT
    return weights * (totals / weights.sum(axis=0, dtype=np.float64))


def redistribute_losses(
    contributions: np.ndarray, evidence: np.ndarray, penalty: np.ndarray
) -> np.ndarray:
    """Move the negative contributions and the penalty to the features that are likeliest wrong.

    Each feature receives a part in proportion to ``(evidence + loss) ** 4``, where its loss is the
    magnitude of its contribution if that is negative.

    Parameters
    ----------
    contributions : ndarray of shape (n_features, n_samples)
    evidence : ndarray of shape (n_features, n_samples)
        Non-negative, in nats.
    penalty : ndarray of shape (n_samples,)

    Returns
    -------
    contributions : ndarray of shape (n_features, n_samples)
        Each sample's sum is its original sum minus its penalty.
    """
    losses = np.maximum(-contributions, 0)
    evidence = evidence + losses + _MIN_EVIDENCE
    weights = (evidence / evidence.max(axis=0)) ** _EVIDENCE_POWER
    total_loss = losses.sum(axis=0) + penalty
    return contributions + losses - total_loss * weights / weights.sum(axis=0)
