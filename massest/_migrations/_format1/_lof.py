"""The converter for ``DEMassLOF``."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from massest._migrations._migration import FORMAT_1_TO_2
from massest._utils._serialization import COMPONENT_KEY, State

_MAX_COORDINATE = 1e140  # Both formats clip to this, so that squared distances stay finite.


@FORMAT_1_TO_2.register("DEMassLOF")
def _convert_lof(state: State) -> State:
    """Add the parameters of ``algorithm="demass"``, and convert the fitted model."""
    state = state | {"n_estimators": 50, "max_samples": 1024}
    if "_model" not in state:
        return state
    model = state["_model"]
    n_neighbors = state["n_neighbors_"]
    if isinstance(model, dict):
        return state | {"_model": _convert_factors(model, state["_training"]["X"], n_neighbors)}
    return state | {"_model": _convert_sklearn_model(model, n_neighbors)}


def _convert_sklearn_model(model: Any, n_neighbors: int) -> State:
    """Extract the k-distances and reachability densities of an unpickled ``LocalOutlierFactor``.

    The attribute names are part of the pickle, so the installed scikit-learn cannot change them.
    """
    attributes = vars(model)
    return {
        COMPONENT_KEY: "original factors",
        "k": n_neighbors,
        "radii": attributes["_distances_fit_X_"][:, n_neighbors - 1].copy(),
        "densities": attributes["_lrd"],
    }


def _convert_factors(model: State, X: Any, n_neighbors: int) -> State:
    """Reorder the k-distances and densities of the unique rows by first occurrence in ``X``.

    Format 1 centered dense rows and sorted them by the leaves of its index. It kept sparse rows
    in their original order, and stored no center for them.
    """
    index = model["places"]
    unit = index["unit"]
    is_sparse = index["centre"] is None
    embedded = _embed_rows(X, index["metric"])
    order: slice | np.ndarray = slice(None)
    if is_sparse:
        inverse_indices = _number_unique_rows(embedded)
    else:
        embedded = embedded.toarray() if sparse.issparse(embedded) else embedded
        with np.errstate(over="ignore"):
            scaled = (embedded / unit).clip(-_MAX_COORDINATE, _MAX_COORDINATE)
        inverse_indices = _number_unique_rows(scaled)
        first_indices = np.unique(inverse_indices, return_index=True)[1]
        centered = scaled[first_indices] - index["centre"] / unit
        order = KDTree(index["index"]["points"]).query(centered)[1]
    unique_rows = {
        COMPONENT_KEY: "distinct points",
        "X": X,
        "metric": index["metric"],
        "is_sparse": is_sparse,
        "unit": unit,
        "homes": inverse_indices,
        "max_candidates": None,
    }
    return {
        COMPONENT_KEY: "outlier factors",
        "points": unique_rows,
        "k": n_neighbors,
        "radii": model["radii"][order],
        "densities": model["densities"][order],
    }


def _embed_rows(X: Any, metric: State) -> Any:
    """Map the rows of ``X`` to the float64 vectors between which ``metric`` is a p-norm."""
    if sparse.issparse(X):
        X = sparse.csr_array(X, dtype=np.float64, copy=True)
        X.sum_duplicates()
    else:
        X = np.asarray(X, dtype=np.float64)
    if metric["name"] == "cosine":
        return _embed_directions(X)
    if metric["name"] == "haversine":
        latitude, longitude = (X.toarray() if sparse.issparse(X) else X).T
        radius = np.cos(latitude)
        return np.column_stack(
            [radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)]
        )
    if metric["column_weights"] is None:
        return X
    return X * metric["column_weights"] ** (1 / metric["p"])


def _embed_directions(X: Any) -> sparse.csr_array:
    """Scale each row to unit length, and append a column that is 1 for the all-zero rows."""
    X = sparse.csr_array(X)
    X.eliminate_zeros()
    n_samples = X.shape[0]
    row_sizes = np.diff(X.indptr)
    row_indices = np.repeat(np.arange(n_samples), row_sizes)
    # Dividing by the largest magnitude first keeps the squares from overflowing.
    X.data /= abs(X).max(axis=1).toarray().ravel()[row_indices]
    X.data /= np.sqrt(np.bincount(row_indices, X.data**2, n_samples))[row_indices]
    is_zero_row = sparse.csr_array((row_sizes == 0)[:, None], dtype=np.float64)
    return sparse.csr_array(sparse.hstack([X, is_zero_row]))


def _number_unique_rows(X: Any) -> np.ndarray:
    """Return the int32 index of each row among the unique rows, in order of first occurrence."""
    X = sparse.csr_array(X)
    X.eliminate_zeros()
    X.sort_indices()
    unique_indices: dict[bytes, int] = {}
    inverse_indices = np.empty(X.shape[0], dtype=np.int32)
    for row_index in range(X.shape[0]):
        entries = slice(X.indptr[row_index], X.indptr[row_index + 1])
        key = X.indices[entries].tobytes() + X.data[entries].tobytes()
        inverse_indices[row_index] = unique_indices.setdefault(key, len(unique_indices))
    return inverse_indices
