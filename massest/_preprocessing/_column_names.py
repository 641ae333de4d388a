"""Check the column names that scikit-learn does not: numbers, dates and tuples."""

from typing import Any

from massest._preprocessing._columns import is_missing


def are_strings(names: list[Any]) -> bool:
    """Return whether every column name is a string."""
    return all(isinstance(name, str) for name in names)


def check_non_string_names(names: list[Any] | None, fitted_names: list[Any] | None) -> None:
    """Raise ValueError if columns were reordered or renamed, and either list is not all strings.

    Every other difference is left to scikit-learn: that between two lists of strings, in the number
    of columns, or between names and none. Against strings, pandas' default 0, 1, 2, ... is none.
    """
    if names is None or fitted_names is None or len(names) != len(fitted_names):
        return
    non_string_lists = [listed for listed in (names, fitted_names) if not are_strings(listed)]
    if non_string_lists in ([], [list(range(len(names)))]):
        return
    for column, (name, fitted_name) in enumerate(zip(names, fitted_names, strict=True)):
        if not _are_equal(name, fitted_name):
            raise ValueError(
                "The columns must have the same names, in the same order, as in fit. Column "
                f"{column} is named {name!r}, but was named {fitted_name!r}."
            )


def _are_equal(first: Any, second: Any) -> bool:
    """Compare two names, or the tuples of a MultiIndex, taking missing values as equal."""
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_are_equal, first, second))
    if is_missing(first) or is_missing(second):
        return is_missing(first) and is_missing(second)
    return bool(first == second)
