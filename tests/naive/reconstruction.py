"""A literal ridge reconstruction of one sample from its nearest neighbors."""

import numpy as np

from massest._detection._reconstruction import N_NEIGHBORS
from massest._detection._reconstruction_kernels import N_NEAREST, RIDGE


def score_and_reconstruct(model, sample):
    """Return the score and the reconstruction of one sample under a fitted ``Reconstruction``."""
    query = (sample.astype(float) - model.feature_means) * model.inverse_scales
    list_index = np.linalg.norm(model.centers - query, axis=1).argmin()
    candidates = model.reference_samples[model.candidate_lists[list_index]].astype(float)
    distances = np.linalg.norm(candidates - query, axis=1)
    nearest = np.argsort(distances)[: min(N_NEIGHBORS, len(model.reference_samples) - 1)]
    centroid = candidates[nearest].mean(axis=0)
    offsets = candidates[nearest] - centroid
    ridge = RIDGE * np.square(offsets).sum(axis=1).mean() * np.eye(len(offsets))
    coefficients = np.linalg.solve(offsets @ offsets.T + ridge, offsets @ (query - centroid))
    reconstructed = centroid + coefficients @ offsets
    errors = [distances[nearest[:N_NEAREST]].mean(), np.linalg.norm(query - reconstructed)]
    standardized = (np.log(errors + model.error_floors) - model.log_means) / model.log_stds
    return -standardized.max(), reconstructed / model.inverse_scales + model.feature_means
