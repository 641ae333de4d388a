"""Express scikit-learn's ``metric``, ``p`` and ``metric_params`` as a Minkowski distance."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from massest._neighbors._base_tree_index import to_dense
from massest._utils._serialization import stored
from massest._utils._validation import check_real

# The metrics whose samples are embedded on the unit sphere.
SPHERICAL_METRICS = ("cosine", "haversine")

_NAME_BY_ORDER = {1.0: "manhattan", 2.0: "euclidean", math.inf: "chebyshev"}
_ORDER_BY_NAME = {
    "manhattan": 1.0,
    "cityblock": 1.0,
    "l1": 1.0,
    "euclidean": 2.0,
    "l2": 2.0,
    "chebyshev": math.inf,
    "infinity": math.inf,
}
# The embedding rounds, so a radius grows by this tolerance to keep the pairs exactly at it.
_EMBEDDING_TOLERANCE = 1e-14
# The largest plausible latitude and longitude in radians, with a tolerance for rounded values.
_MAX_RADIANS = np.array([np.pi / 2, 2 * np.pi]) + 1e-3


@stored("minkowski metric")
@dataclass(frozen=True)
class MinkowskiMetric:
    """A metric that is an increasing function of a Minkowski distance between embedded samples.

    Attributes
    ----------
    name : str
        The name that scikit-learn reports as ``effective_metric_``.
    p : float
        The order of the Minkowski distance.
    column_weights : ndarray of shape (n_features,) or None
        The weights ``w`` of a weighted Minkowski metric.
    """

    name: str
    p: float
    column_weights: np.ndarray | None = None

    def embed_samples(self, X: Any) -> Any:
        """Map validated samples to the float64 coordinates in which the metric is Minkowski's.

        The cosine metric normalizes them, and leaves a zero vector at the origin. The haversine
        metric maps them to dense 3-D unit vectors. Weights scale the features by ``w ** (1 / p)``.
        The result is a C-contiguous array, possibly ``X`` itself, or CSR if ``X`` is sparse.
        """
        if sparse.issparse(X):
            X = sparse.csr_array(X, dtype=np.float64, copy=True)
            X.sum_duplicates()
        else:
            X = np.ascontiguousarray(X, dtype=np.float64)
        if self.name == "cosine":
            return _normalize_samples(X)
        if self.name == "haversine":
            return _convert_to_cartesian(X)
        if self.column_weights is None:
            return X
        if len(self.column_weights) != X.shape[1]:
            raise ValueError(
                f"metric_params['w'] has {len(self.column_weights)} weights, "
                f"but X has {X.shape[1]} columns."
            )
        X_weighted = X * self.column_weights ** (1 / self.p)
        return X_weighted.tocsr() if sparse.issparse(X) else X_weighted

    def to_embedded_distance(self, distance: Any) -> Any:
        """Convert a distance in this metric to the distance between embedded samples, rounded up.

        That is ``sqrt(2 * distance)`` for cosine, and ``2 * sin(distance / 2)`` for haversine.
        """
        if self.name == "cosine":
            return np.sqrt(2 * distance + _EMBEDDING_TOLERANCE)
        if self.name == "haversine":
            return 2 * np.sin(np.minimum(distance, np.pi) / 2) + _EMBEDDING_TOLERANCE / 10
        return distance if self.column_weights is None else distance * (1 + _EMBEDDING_TOLERANCE)

    def from_embedded_distance(self, embedded_distance: Any) -> Any:
        """Convert a distance between embedded samples to the distance in this metric."""
        if self.name == "cosine":
            return embedded_distance**2 / 2
        if self.name == "haversine":
            return 2 * np.arcsin(np.minimum(embedded_distance / 2, 1))
        return embedded_distance


def parse_minkowski_metric(
    metric: Any, p: Any, metric_params: dict[str, Any] | None
) -> MinkowskiMetric | None:
    """Validate scikit-learn's three metric arguments, and convert them to a ``MinkowskiMetric``.

    Return None if the metric has no such form, so that scikit-learn must compute it.
    """
    if not isinstance(metric_params, dict | None):
        raise TypeError(f"metric_params must be a dict or None, not {metric_params!r}.")
    if p is not None:
        check_real(p, "p", 0)
    if not isinstance(metric, str):
        return None
    if metric in ("minkowski", "p"):
        return _parse_minkowski_params({"p": p} | (metric_params or {}))
    if metric_params:
        return None
    if metric in SPHERICAL_METRICS:
        return MinkowskiMetric(metric, 2.0)
    if metric in _ORDER_BY_NAME:
        order = _ORDER_BY_NAME[metric]
        return MinkowskiMetric(_NAME_BY_ORDER[order], order)
    return None


def check_metric_input(metric: Any, X: Any) -> Any:
    """Prepare validated samples for a search under ``metric``, and return them.

    A sparse matrix that is not in canonical format is copied, because SciPy and scikit-learn would
    sort its entries in place. Haversine coordinates that are too large for radians give a warning.
    """
    if sparse.issparse(X) and metric != "precomputed" and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    if metric == "haversine" and X.shape[1] == 2:
        magnitudes = abs(to_dense(X))
        if (magnitudes > _MAX_RADIANS).any():
            max_latitude, max_longitude = magnitudes.max(axis=0)
            warnings.warn(
                "metric='haversine' takes latitude and longitude in radians, in that order, but X "
                f"has latitudes up to {max_latitude:.4g} and longitudes up to "
                f"{max_longitude:.4g}. If they are degrees, pass np.radians(X).",
                stacklevel=2,
            )
    return X


def _parse_minkowski_params(params: dict[str, Any]) -> MinkowskiMetric | None:
    """Convert the order ``params["p"]`` and the optional weights ``params["w"]`` to a metric.

    Return None for any other key, for ``p < 1``, and for weights with an infinite ``p``.
    """
    p = 2.0 if params["p"] is None else check_real(params["p"], "p", 0)
    weights = params.get("w")
    has_other_params = bool(params.keys() - {"p", "w"})
    if has_other_params or p < 1 or (weights is not None and p == math.inf):
        return None
    if weights is None:
        return MinkowskiMetric(_NAME_BY_ORDER.get(p, "minkowski"), p)
    weights = np.array(weights, dtype=np.float64)
    if weights.ndim != 1 or not np.all(np.isfinite(weights) & (weights >= 0)):
        raise ValueError("metric_params['w'] must hold one finite, non-negative weight per column.")
    return MinkowskiMetric("minkowski", p, weights)


def _normalize_samples(X: Any) -> Any:
    """Scale each nonzero row to unit Euclidean norm. A sparse ``X`` is modified in place."""
    # Dividing by the largest magnitude first prevents overflow and underflow in the squares.
    if sparse.issparse(X):
        return normalize(normalize(X, norm="max", copy=False), copy=False)
    max_magnitudes = np.abs(X).max(axis=1, keepdims=True)
    return normalize(X / np.where(max_magnitudes > 0, max_magnitudes, 1), copy=False)


def _convert_to_cartesian(X: Any) -> np.ndarray:
    """Convert rows of latitude and longitude, in radians, to 3-D unit vectors."""
    if X.shape[1] != 2:
        raise ValueError(
            "The haversine metric takes 2 columns, latitude and longitude in radians; "
            f"X has {X.shape[1]}."
        )
    latitude, longitude = to_dense(X).T
    cos_latitude = np.cos(latitude)
    return np.column_stack(
        [cos_latitude * np.cos(longitude), cos_latitude * np.sin(longitude), np.sin(latitude)]
    )
