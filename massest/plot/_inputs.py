"""Input and Axes handling that the displays have in common."""

from typing import Any

from sklearn.pipeline import Pipeline

from massest._preprocessing._table import Table

# Names and labels are the user's text, in which a dollar sign does not open a formula.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def unwrap_pipeline(estimator: Any, X: Any) -> tuple[Any, Any]:
    """Return a Pipeline's final estimator, and ``X`` transformed by the preceding steps.

    Any other estimator is returned with ``X`` unchanged.
    """
    while isinstance(estimator, Pipeline):
        X = estimator[:-1].transform(X) if len(estimator) > 1 and X is not None else X
        estimator = estimator[-1]
    return estimator, X


def get_feature_names(table: Table) -> list[str]:
    """Return the column names as strings, or "x0", "x1", ... if the table has none."""
    return list(map(str, table.column_names or (f"x{j}" for j in range(table.n_columns))))


def get_or_create_axes(ax: Any) -> Any:
    """Return ``ax``, or the Axes of a new figure if it is None."""
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1] if ax is None else ax
