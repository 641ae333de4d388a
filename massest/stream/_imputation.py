"""Nearest-neighbor imputation of quantized rows, from the rows of a window."""

import numpy as np

from massest._utils._jit import internal_kernel
from massest.stream._quantization import MAX_QUANTIZED_VALUE, MISSING_CODE

_MAX_DONORS = 256  # More candidates give closer donors, and take longer to compare.
_MAX_FEATURE_DISTANCE = MAX_QUANTIZED_VALUE // 4  # The cap on one feature's part in a distance.
_VALUE_BITS = 16
_VALUE_MASK = (1 << _VALUE_BITS) - 1
_NO_DONOR = 2**62


@internal_kernel(allocates=True)
def impute_missing(
    quantized: np.ndarray, n_rows: int, donors: np.ndarray, n_donors: int, rotate_ties: bool
) -> None:
    """Replace each ``MISSING_CODE`` by the median of the three nearest donors that have a value.

    The distance is the sum of the capped absolute differences over the row's observed features.

    Parameters
    ----------
    quantized : ndarray of shape (n_features, >= n_rows), dtype=uint16
        Modified in place.
    n_rows : int
    donors : ndarray of shape (n_features, >= n_donors), dtype=uint16
        The first ``_MAX_DONORS`` are compared. Later ones are used if none of those has a value.
    n_donors : int
    rotate_ties : bool
        Whether each row breaks ties in another order. The rows of the window itself must, or they
        would all get the same value. Scored rows must not, or a score would depend on the batch.
    """
    n_compared = min(n_donors, _MAX_DONORS)
    distances = np.empty(n_compared, np.int32)
    for i in range(n_rows):
        has_distances = False
        for feature in range(len(quantized)):
            if quantized[feature, i] != MISSING_CODE:
                continue
            if not has_distances:
                _compute_distances(quantized, i, donors, distances)
                has_distances = True
            rotation = i if rotate_ties else 0
            quantized[feature, i] = _find_median_of_nearest(
                donors[feature, :n_donors], distances, rotation
            )


@internal_kernel
def _compute_distances(
    quantized: np.ndarray, row_index: int, donors: np.ndarray, out: np.ndarray
) -> None:
    """Write the capped Manhattan distance from one row to each of the first donors to ``out``.

    Parameters
    ----------
    quantized : ndarray of shape (n_features, n_rows), dtype=uint16
        The missing values of row ``row_index`` are skipped.
    row_index : int
    donors : ndarray of shape (n_features, >= n_compared), dtype=uint16
    out : ndarray of shape (n_compared,), dtype=int32
    """
    for donor in range(len(out)):
        out[donor] = 0
    for feature in range(len(quantized)):
        value = np.int32(quantized[feature, row_index])
        if value != MISSING_CODE:
            for donor in range(len(out)):
                difference = abs(np.int32(donors[feature, donor]) - value)
                out[donor] += min(difference, _MAX_FEATURE_DISTANCE)


@internal_kernel
def _find_median_of_nearest(donor_values: np.ndarray, distances: np.ndarray, rotation: int) -> int:
    """Return the median value of the three nearest donors, or the nearest one's if there are fewer.

    Parameters
    ----------
    donor_values : ndarray of shape (n_donors,), dtype=uint16
        One feature. Donors with ``MISSING_CODE`` are skipped.
    distances : ndarray of shape (n_compared,), dtype=int32
        The distances of the first donors.
    rotation : int
        Added to the donor's index, modulo ``_MAX_DONORS``, to break ties.
    """
    # A key holds the rank in its high bits and the value in its low bits.
    first = _NO_DONOR
    second = _NO_DONOR
    third = _NO_DONOR
    donor = 0
    while donor < len(distances) or (donor < len(donor_values) and first == _NO_DONOR):
        distance = distances[min(donor, len(distances) - 1)]
        rank = _MAX_DONORS * distance + (donor + rotation) % _MAX_DONORS
        value = donor_values[donor]
        key = rank << _VALUE_BITS | value if value != MISSING_CODE else _NO_DONOR
        third = min(third, max(second, key))
        second = min(second, max(first, key))
        first = min(first, key)
        donor += 1
    if third == _NO_DONOR:
        return first & _VALUE_MASK
    low = min(first & _VALUE_MASK, second & _VALUE_MASK)
    high = max(first & _VALUE_MASK, second & _VALUE_MASK)
    return max(low, min(high, third & _VALUE_MASK))
