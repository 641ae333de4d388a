"""One component of the adaptive density: a normal density times a correction learned by trees."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from massest._partitions._partition import RegionValues
from massest._utils._serialization import stored
from massest.density._box_trees import BoxTrees
from massest.density._normal import (
    CDF_MARGIN,
    compute_normal_log_density,
    invert_normal_cdf_in_place,
    whiten_scores,
)


@stored("mixture component")
@dataclass(frozen=True)
class MixtureComponent:
    """The density ``|det W| * phi(W z) * r(Phi(W z), c)`` of normal scores z and categories c.

    phi and Phi are the standard normal density and CDF. Phi maps the whitened scores to the unit
    cube, on which the trees estimate the density r.

    Attributes
    ----------
    whitening_matrix : ndarray of shape (n_numeric_features, n_numeric_features) or None
        W, as float32. None stands for the identity.
    box_trees : BoxTrees
        Trees on the unit cube.
    log_ratios : ndarray of shape (n_nodes,)
        The logarithm of r in each node.
    """

    whitening_matrix: np.ndarray | None
    box_trees: BoxTrees
    log_ratios: np.ndarray

    @cached_property
    def log_determinant(self) -> float:
        """The logarithm of ``|det W|``."""
        if self.whitening_matrix is None:
            return 0.0
        return np.linalg.slogdet(self.whitening_matrix.astype(np.float64)).logabsdet

    @cached_property
    def _inverse_whitening_matrix(self) -> np.ndarray | None:
        if self.whitening_matrix is None:
            return None
        return np.linalg.inv(self.whitening_matrix.astype(np.float64))

    @cached_property
    def _ratios(self) -> RegionValues:
        """The trees' density r, with the numeric thresholds converted to whitened scores.

        That saves evaluating the normal CDF for each sample.
        """
        trees = self.box_trees.trees
        probabilities = np.where(trees.threshold > CDF_MARGIN, np.minimum(trees.threshold, 1), 0)
        is_numeric = trees.feature < self.box_trees.n_numeric_features
        thresholds = np.where(is_numeric, ndtri(probabilities), trees.threshold)
        return RegionValues(replace(trees, threshold=thresholds), np.exp(self.log_ratios))

    @cached_property
    def _cumulative_probabilities(self) -> np.ndarray:
        return self.box_trees.compute_cumulative_probabilities(self.log_ratios)

    def compute_log_density(self, scores: np.ndarray, categorical: np.ndarray) -> np.ndarray:
        """Compute the log density of samples, given as columns of scores and of categories."""
        whitened = whiten_scores(scores, self.whitening_matrix)
        ratios = self._ratios.compute_mean(np.vstack([whitened, categorical], dtype=np.float32))
        return compute_normal_log_density(whitened) + self.log_determinant + np.log(ratios)

    def draw_samples(self, n_samples: int, rng: np.random.Generator) -> np.ndarray:
        """Draw samples as columns, with the normal scores above the categorical coordinates."""
        X_transposed = self.box_trees.draw_samples(self._cumulative_probabilities, n_samples, rng)
        numeric = X_transposed[: self.box_trees.n_numeric_features]
        invert_normal_cdf_in_place(numeric.ravel())
        if self._inverse_whitening_matrix is not None:
            numeric[:] = self._inverse_whitening_matrix @ numeric
        return X_transposed
