"""The four algorithms behind ``DEMassDBSCAN``."""

import math
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse
from sklearn.cluster import DBSCAN

from massest._neighbors._space import MetricSpace
from massest._utils._memory import require_memory
from massest._utils._parallel import Runner
from massest._utils._validation import make_rng
from massest.cluster._hashed_grids import HashedGrids
from massest.cluster._modes import cluster_by_modes
from massest.cluster._predict import (
    GridPredictor,
    NearestCorePredictor,
    RadiusPredictor,
    transpose_to_dense,
)
from massest.cluster._region_merging import (
    RegionClustering,
    merge_dense_regions,
    select_most_stable_clustering,
)
from massest.cluster._rounding import dequantize_features, find_rounding_resolutions
from massest.cluster._sampling import draw_density_sample

# With this tolerance, ten weights of 0.1 reach min_samples=1 in whatever order they are added.
_MASS_TOLERANCE = 1e-12
_MAX_EPS_HINT_QUERIES = 32
# The initial cell width gives the median sample's cell the larger of _MIN_MASS_FACTOR * min_samples
# and _TOTAL_MASS_FACTOR * (total mass) ** (1 / 3). The candidates are multiples of that width.
_MIN_MASS_FACTOR = 1.5
_TOTAL_MASS_FACTOR = 0.6
_CELL_WIDTH_FACTORS = np.geomspace(0.55, 2.5, 7)
_BYTES_PER_CELL = 64


class DBSCANResult(NamedTuple):
    """The values of the fitted attributes of ``DEMassDBSCAN``, and the model for new rows."""

    labels: np.ndarray
    core_indices: np.ndarray
    components: Any
    cluster_eps: np.ndarray
    eps: float
    predictor: RadiusPredictor | NearestCorePredictor | GridPredictor


@dataclass(frozen=True)
class DBSCANAlgorithm(ABC):
    """One way to cluster weighted rows in ``space``, with validated parameters."""

    space: MetricSpace
    min_samples: int
    runner: Runner

    @property
    def min_mass(self) -> float:
        """``min_samples``, less a tolerance for rounding errors in sums of weights."""
        return self.min_samples * (1 - _MASS_TOLERANCE)

    @abstractmethod
    def fit(self, X: Any, weights: np.ndarray) -> DBSCANResult:
        """Cluster the validated rows of X, which have these sample weights."""

    def _exclude_undefined_rows(self, X: Any, weights: np.ndarray) -> np.ndarray:
        """Return the weights, with 0 for each row of zeros under the cosine metric."""
        return np.where(self.space.find_zero_vectors(X), 0.0, weights)


@dataclass(frozen=True)
class ExactDBSCAN(DBSCANAlgorithm):
    """DBSCAN with a numeric ``eps``, on an index that stores no neighbor lists."""

    eps: float

    def fit(self, X: Any, weights: np.ndarray) -> DBSCANResult:
        """Compute scikit-learn's labels, and warn if all of them are noise."""
        labels, core_indices = self._run_dbscan(X, weights)
        if not len(core_indices) and X.shape[0] >= self.min_samples:
            self._warn_all_noise(X)
        components = _take_rows(X, core_indices)
        predictor = RadiusPredictor(
            self.space, components, core_indices, labels[core_indices], self.eps
        )
        cluster_eps = np.full(labels.max() + 1, self.eps)
        return DBSCANResult(labels, core_indices, components, cluster_eps, self.eps, predictor)

    def _run_dbscan(self, X: Any, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the label of each row, and the indices of the core samples."""
        if sparse.issparse(X) and self.eps < 1:
            # scikit-learn puts an empty sparse row at a cosine distance of 1 from itself.
            weights = self._exclude_undefined_rows(X, weights)
        index = self.space.build_radius_index(self.space.embed_samples(X, self.eps), None, self.eps)
        return index.run_dbscan(self.min_mass, weights, self.runner)

    def _warn_all_noise(self, X: Any) -> None:
        """Warn that no row is core, and name the eps that would make half of the rows core."""
        n_samples = X.shape[0]
        X_embedded = self.space.embed_samples(X)
        queries = X_embedded[:: n_samples // _MAX_EPS_HINT_QUERIES + 1]
        index = self.space.build_nearest_index(X_embedded, np.arange(n_samples), None)
        distances, _ = index.query_nearest(queries, self.min_samples, self.runner)
        core_radii = np.sort(distances[:, -1])
        median_eps = float(self.space.from_embedded_distance(core_radii[len(core_radii) // 2]))
        hint = ""
        if self.eps < median_eps < np.inf:
            hint = f" Half of the rows need an eps of about {median_eps:.2g}."
        warnings.warn(
            f"Every row is noise: none has a mass of min_samples={self.min_samples} within "
            f"eps={self.eps:g}.{hint} Raise eps, scale the columns, or use eps='auto'.",
            stacklevel=2,
        )


@dataclass(frozen=True)
class SklearnDBSCAN(ExactDBSCAN):
    """DBSCAN with a numeric ``eps``, delegated to scikit-learn's for a metric that is no norm."""

    estimator: DBSCAN

    def _run_dbscan(self, X: Any, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.estimator.fit(X, sample_weight=weights)
        return self.estimator.labels_, self.estimator.core_sample_indices_


@dataclass(frozen=True)
class AutoEpsDBSCAN(DBSCANAlgorithm):
    """Cluster by the modes of the nearest-neighbor density, with a radius for each cluster."""

    max_samples: float | str
    random_state: Any

    def fit(self, X: Any, weights: np.ndarray) -> DBSCANResult:
        """Find the core samples in a sample of X, and label the other rows by the nearest one."""
        weights = self._exclude_undefined_rows(X, weights)
        sample_indices, mass = draw_density_sample(X, weights, self.max_samples, self.random_state)
        labels = np.full(X.shape[0], -1)
        unique_core_indices = sample_indices
        radii = np.empty(0)
        if len(sample_indices):
            X_embedded = self.space.embed_samples(X[sample_indices])
            modes = cluster_by_modes(
                self.space, X_embedded, sample_indices, mass, self.min_mass, self.runner
            )
            labels[sample_indices] = modes.labels
            unique_core_indices = sample_indices[modes.unique_indices[modes.cores.labels >= 0]]
            radii = modes.cores.radii
        predictor = NearestCorePredictor(
            space=self.space,
            core_samples=X[unique_core_indices],
            core_indices=unique_core_indices,
            core_labels=labels[unique_core_indices],
            radii=radii,
        )
        core_indices = np.flatnonzero(labels >= 0)
        other_indices = np.flatnonzero(labels < 0)
        if len(other_indices):
            labels[other_indices] = predictor.predict(X[other_indices], self.runner)

        cluster_eps = self.space.from_embedded_distance(radii)
        core_eps = np.sort(cluster_eps[labels[core_indices]])
        median_eps = float(core_eps[len(core_eps) // 2]) if len(core_eps) else math.nan
        components = _take_rows(X, core_indices)
        return DBSCANResult(labels, core_indices, components, cluster_eps, median_eps, predictor)


@dataclass(frozen=True)
class GridDBSCAN(DBSCANAlgorithm):
    """DEMass-DBSCAN: merge the cells of random grids that have a mass of ``min_samples``.

    ``eps`` is the width of a cell. ``None`` selects the width whose clusters are the most stable.
    """

    eps: float | None
    n_grids: int
    random_state: Any

    def fit(self, X: Any, weights: np.ndarray) -> DBSCANResult:
        """Cluster X; every row that is not noise counts as a core sample."""
        X_transposed = transpose_to_dense(self.space.embed_samples(X))
        weights = self._exclude_undefined_rows(X, weights)
        total_mass = np.abs(weights).sum()
        max_cells = self.n_grids * min(len(weights), total_mass / self.min_mass)
        advice = "Lower n_estimators or raise min_samples."
        require_memory(_BYTES_PER_CELL * max_cells, f"{self.n_grids:,} grids", advice)

        resolutions = np.zeros(len(X_transposed))
        if self.eps is None:
            resolutions = find_rounding_resolutions(X_transposed)
        X_transposed = dequantize_features(X_transposed, resolutions)
        grids = HashedGrids.draw(X_transposed, self.n_grids, make_rng(self.random_state))
        regions, labels = select_most_stable_clustering(
            self._merge_cells(replace(grids, cell_width=float(width)), X_transposed, weights)
            for width in self._list_cell_widths(grids, X_transposed, weights)
        )
        predictor = GridPredictor(self.space, regions)
        if resolutions.any():  # The labels above are those of the dequantized rows.
            labels = predictor.predict(X, self.runner)

        cell_width = cast(HashedGrids, regions.partition).cell_width
        eps = float(self.space.from_embedded_distance(cell_width)) if self.eps is None else self.eps
        labels = labels.astype(np.intp)
        core_indices = np.flatnonzero(labels >= 0)
        components = _take_rows(X, core_indices)
        cluster_eps = np.full(labels.max() + 1, eps)
        return DBSCANResult(labels, core_indices, components, cluster_eps, eps, predictor)

    def _list_cell_widths(
        self, grids: HashedGrids, X_transposed: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Return the candidate cell widths in ascending order; a numeric eps gives only one."""
        if self.eps is not None:
            return np.array([self.space.to_embedded_distance(self.eps)])
        total_mass = np.abs(weights).sum()
        target_mass = max(
            _MIN_MASS_FACTOR * self.min_mass, _TOTAL_MASS_FACTOR * total_mass ** (1 / 3)
        )
        target_mass = min(target_mass, total_mass / 2)
        return _CELL_WIDTH_FACTORS * grids.find_cell_width(X_transposed, weights, target_mass)

    def _merge_cells(
        self, grids: HashedGrids, X_transposed: np.ndarray, weights: np.ndarray
    ) -> RegionClustering:
        """Find the cells of ``grids`` that have ``min_mass``, and merge those that share a row."""

        def find_dense_keys(grid: int, _: int) -> np.ndarray:
            return grids.find_dense_keys(X_transposed, grid, weights, self.min_mass)

        dense = grids.replace_cells(
            self.runner.map_chunks(find_dense_keys, self.n_grids, 1, "Counting")
        )
        return merge_dense_regions(
            dense, dense.is_occupied, X_transposed, weights, self.min_mass, self.runner
        )


def _take_rows(X: Any, indices: np.ndarray) -> Any:
    """Copy these rows of X. As in scikit-learn, an empty selection is a dense float64 array."""
    if not len(indices):
        return np.empty((0, X.shape[1]))
    return X[indices] if sparse.issparse(X) else X.take(indices, axis=0)
