"""The values that sampling may produce in each numeric feature."""

from dataclasses import dataclass

import numpy as np

from massest._utils._jit import kernel
from massest._utils._serialization import stored

# A feature is restricted to [low, high]. If stride is not 0, it is also restricted to the decimal
# lattice (offset + k * stride) / denominator for integer k, where denominator is a power of 10.
CONSTRAINT_DTYPE = np.dtype(
    [(name, np.float64) for name in ("low", "high", "denominator", "stride", "offset")]
)

_RANGE_MARGIN = 0.1  # How far a drawn value may exceed the training range, as a fraction of it.
_MAX_DECIMALS = 6
_N_SCREENING_VALUES = 16  # A few values reject most denominators without a pass over all of them.
_MAX_EXACT_INTEGER = 2**52
_POINT_MASS_TOLERANCE = 1e-9  # Relative to the feature's scale.


@stored("support")
@dataclass(frozen=True)
class Support:
    """The range, decimal lattice and point masses of each numeric feature.

    Attributes
    ----------
    constraints : ndarray of shape (n_numeric_features,), dtype=CONSTRAINT_DTYPE
    point_masses : ndarray of shape (n_numeric_features, n_point_masses), dtype=float64
        Padded with NaN.
    """

    constraints: np.ndarray
    point_masses: np.ndarray

    @classmethod
    def fit(cls, X_transposed: np.ndarray, point_masses: np.ndarray) -> "Support":
        """Infer the constraints from training values, of which each feature has at least one."""
        constraints = [_infer_constraint(values[~np.isnan(values)]) for values in X_transposed]
        return cls(np.array(constraints, CONSTRAINT_DTYPE), np.ascontiguousarray(point_masses))

    def project(
        self,
        X_scaled: np.ndarray,
        center: np.ndarray,
        scale: np.ndarray,
        features: np.ndarray,
        row_indices: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Write the supported values nearest to ``center + scale * X_scaled`` to ``out``.

        ``X_scaled[j, i]`` goes to ``out[row_indices[i], features[j]]``, and is overwritten.
        ``center`` and ``scale`` have one entry for each column of ``out``.
        """
        _project_onto_support(
            X_scaled, center, scale, self.constraints, self.point_masses, features, row_indices, out
        )


@np.errstate(over="ignore")
def _infer_constraint(values: np.ndarray) -> tuple[float, float, float, float, float]:
    """Infer the fields of ``CONSTRAINT_DTYPE`` from one feature's observed values.

    A minimum or maximum that occurs more than once is a hard bound. Any other is extended by
    ``_RANGE_MARGIN`` of the range, but at most halfway to 0, so that the feature keeps its sign.
    """
    bounds = np.array([values.min(), values.max()])
    is_unique = np.count_nonzero(values == bounds[:, None], axis=1) == 1
    margins = np.where(is_unique, _RANGE_MARGIN * bounds[1] - _RANGE_MARGIN * bounds[0], 0)
    extends_toward_zero = [bounds[0] >= 0, bounds[1] <= 0]
    margins = np.where(extends_toward_zero, np.minimum(margins, np.abs(bounds) / 2), margins)
    denominator, stride = _find_decimal_lattice(values)
    if not stride:
        low, high = np.nan_to_num(bounds + margins * [-1, 1])
        return low, high, 1, 0, 0
    integer_margins = margins * denominator // stride * stride
    low, high = np.round(bounds * denominator) + integer_margins * [-1, 1]
    return low / denominator, high / denominator, denominator, stride, low


def _find_decimal_lattice(values: np.ndarray) -> tuple[float, float]:
    """Find the smallest power of 10 that makes all ``values`` integers, and those integers' stride.

    The stride is the greatest common divisor of their differences, or 0 if there is no such power.
    Unlike a feature's resolution it is exact, so that a drawn value prints with the same decimals.
    """
    for denominator in 10.0 ** np.arange(_MAX_DECIMALS + 1):
        subsets = values[:_N_SCREENING_VALUES], values
        if all((np.round(x * denominator) / denominator == x).all() for x in subsets):
            integers = np.round(values * denominator)
            if np.abs(integers).max() < _MAX_EXACT_INTEGER:
                return denominator, np.gcd.reduce((integers - integers[0]).astype(np.int64))
    return 1, 0


@kernel(allocates=False)
def _project_onto_support(
    X_scaled: np.ndarray,
    centers: np.ndarray,
    scales: np.ndarray,
    constraints: np.ndarray,
    point_masses: np.ndarray,
    features: np.ndarray,
    row_indices: np.ndarray,
    out: np.ndarray,
) -> None:
    """Unscale and clip each value, round it to the lattice or a point mass, and write it to out.

    Parameters
    ----------
    X_scaled : ndarray of shape (n_numeric_features, n_samples), dtype=float64
        Overwritten.
    centers, scales : ndarray of shape (n_features,), dtype=float64
    constraints : ndarray of shape (n_numeric_features,), dtype=CONSTRAINT_DTYPE
    point_masses : ndarray of shape (n_numeric_features, n_point_masses), dtype=float64
        Padded with NaN.
    features : ndarray of shape (n_numeric_features,), dtype=intp
        The column of ``out`` for each numeric feature.
    row_indices : ndarray of shape (n_samples,), dtype=intp
        The row of ``out`` for each sample.
    out : ndarray of shape (n_samples, n_features), dtype=float64
    """
    for index in range(len(X_scaled)):
        values = X_scaled[index]
        feature = np.uintp(features[index])
        center = centers[feature]
        scale = scales[feature]
        low = constraints[index]["low"]
        high = constraints[index]["high"]
        for i in range(len(values)):
            values[i] = min(max(center + scale * values[i], low), high)

        stride = constraints[index]["stride"]
        if stride:
            denominator = constraints[index]["denominator"]
            offset = constraints[index]["offset"]
            for i in range(len(values)):
                n_strides = np.rint((values[i] * denominator - offset) / stride)
                # Adding 0.0 turns -0.0 into 0.0.
                values[i] = (offset + stride * n_strides) / denominator + 0.0
        else:
            tolerance = _POINT_MASS_TOLERANCE * scale
            for point_mass in point_masses[index]:
                if not np.isnan(point_mass):
                    for i in range(len(values)):
                        is_close = abs(values[i] - point_mass) < tolerance
                        values[i] = point_mass if is_close else values[i]

        for i in range(len(values)):
            out[np.uintp(row_indices[i]), feature] = values[i]
