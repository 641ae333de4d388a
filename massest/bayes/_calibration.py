"""Calibrate class log densities by temperature scaling with one offset per class."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

_LOG_INVERSE_TEMPERATURE_BOUNDS = (-1.5, 2.5)
_L2_PENALTY = 2.0  # It keeps the calibration near the identity unless many samples disagree.
_TOLERANCE = 1e-4


def fit_calibration(log_densities: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """Minimize the log loss of ``softmax(inverse_temperature * (log_densities + offsets))``.

    All classes have the same total weight, so that the priors enter through Bayes' rule alone. A
    class with one sample has no leave-one-out density, so it gets no weight and an offset of 0.

    Parameters
    ----------
    log_densities : ndarray of shape (n_samples, n_classes)
        Each sample is left out of the density of its own class.
    labels : ndarray of shape (n_samples,)
        Class indices. Every class occurs.

    Returns
    -------
    inverse_temperature : float
    offsets : ndarray of shape (n_classes,)
    """
    n_samples = len(labels)
    class_counts = np.bincount(labels)
    is_calibrated = class_counts > 1
    sample_weight = np.where(is_calibrated, class_counts.mean() / class_counts, 0)[labels]
    true_class_entries = np.arange(n_samples), labels

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Evaluate the objective at the log inverse temperature followed by the offsets."""
        inverse_temperature = np.exp(parameters[0])
        scores = log_densities + parameters[1:]
        log_probabilities = log_softmax(inverse_temperature * scores, axis=1)
        log_loss = -np.sum(sample_weight * log_probabilities[true_class_entries])
        loss = log_loss + _L2_PENALTY * np.sum(parameters**2)

        score_gradients = np.exp(log_probabilities)
        score_gradients[true_class_entries] -= 1
        score_gradients *= inverse_temperature * sample_weight[:, None]
        offset_gradients = np.where(is_calibrated, score_gradients.sum(axis=0), 0)
        gradient = np.append(np.sum(score_gradients * scores), offset_gradients)
        gradient += 2 * _L2_PENALTY * parameters
        return loss / n_samples, gradient / n_samples

    bounds = [_LOG_INVERSE_TEMPERATURE_BOUNDS, *[(None, None)] * len(class_counts)]
    result = minimize(
        compute_loss_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=_TOLERANCE
    )
    return float(np.exp(result.x[0])), result.x[1:]
