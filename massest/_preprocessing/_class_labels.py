"""Validate and encode class labels of any type."""

from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from massest._preprocessing._columns import NUMBER, factorize, is_missing, read_value

_MISSING_LABEL_MESSAGE = "y contains NaN or another missing label. Drop those rows or label them."


def encode_class_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes of ``y``, and the index of each label among them.

    Labels may be any values that can be hashed and sorted, such as the intervals of ``pd.cut``.
    Missing labels, fractions and a mix of types raise ValueError.
    """
    if y is None:
        raise ValueError("A classifier requires y to be passed, but the target y is None.")
    if np.ma.is_masked(y):
        raise ValueError(_MISSING_LABEL_MESSAGE)
    labels = np.asarray(y)
    if labels.dtype.kind in "SU" and isinstance(y, list | tuple):
        # Beside text, NumPy turns NaN and numbers into text, so validate the original objects.
        _factorize_labels(np.array(y, dtype=object).ravel())
    if labels.ndim != 1:
        labels = column_or_1d(labels, warn=True)
    if labels.dtype == object:
        codes, unique_labels = _factorize_labels(labels)
        classes, class_indices = np.unique(unique_labels, return_inverse=True)
        codes = class_indices[codes]
    else:
        classes = np.unique(labels)
        codes = np.searchsorted(classes, labels)
    if (classes != classes).any():
        raise ValueError(_MISSING_LABEL_MESSAGE)
    is_float = classes.dtype.kind in "fc"
    if is_float and not (np.isfinite(classes) & (classes == classes.round())).all():
        raise ValueError(
            "Unknown label type: continuous. y holds fractions or infinity, not classes; for "
            "regression, put MassSpaceTransformer before a regressor."
        )
    return classes, codes


def merge_classes(classes: np.ndarray, later_classes: np.ndarray) -> np.ndarray:
    """Return the sorted union of two non-empty arrays of classes, which must be of one type."""
    if _get_label_type(classes[0]) != _get_label_type(later_classes[0]):
        raise ValueError(
            f"y holds labels such as {later_classes[0]!r} where earlier ones were like "
            f"{classes[0]!r}. Use one type of label throughout."
        )
    return np.union1d(classes, later_classes)


def _factorize_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Validate an object array of labels; return the code of each, and the unique labels.

    Hashing is faster than sorting every object. Unique labels that are numbers get a numeric dtype.
    """
    try:
        codes, unique_labels = factorize(labels.tolist())
    except TypeError:
        raise TypeError("y must hold one hashable label for each row.") from None
    if any(map(is_missing, unique_labels)):
        raise ValueError(_MISSING_LABEL_MESSAGE)
    label_types = set(map(_get_label_type, unique_labels))
    if len(label_types) > 1:
        raise ValueError(f"y mixes {' and '.join(sorted(label_types))}. Use one type of label.")
    if label_types == {NUMBER}:
        return codes, np.array(unique_labels)
    try:
        sorted(unique_labels)
    except TypeError as error:
        raise TypeError(f"The labels in y cannot be sorted: {error}. Use text.") from None
    return codes, np.fromiter(unique_labels, dtype=object)


def _get_label_type(label: Any) -> str:
    """Return the column type of a label or, for any other object, the name of its class."""
    try:
        return read_value(label)[0]
    except TypeError:
        return type(label).__name__
