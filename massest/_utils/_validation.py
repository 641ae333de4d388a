"""Check and resolve the parameters that estimators share."""

import inspect
import math
from collections.abc import Callable, Collection, Iterable
from functools import cache
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, check_scalar


def check_count(value: Any, name: str, minimum: int = 1, maximum: int | None = None) -> int:
    """Validate that parameter ``name`` is an integer in ``[minimum, maximum]``, and return it."""
    if isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {value}.")
    return int(check_scalar(value, name, Integral, min_val=minimum, max_val=maximum))


def check_real(
    value: Any, name: str, low: float | None = None, high: float | None = None, closed: str = "both"
) -> float:
    """Validate that parameter ``name`` is a number from ``low`` to ``high``; return it as a float.

    A bound of None is infinite. ``closed`` says which bounds are included: ``"left"``,
    ``"right"``, ``"both"`` or ``"neither"``.
    """
    check_scalar(
        value,
        name,
        Real,
        min_val=-math.inf if low is None else low,
        max_val=math.inf if high is None else high,
        include_boundaries=closed,
    )
    if math.isnan(value):
        raise ValueError(f"{name} must be a number, not NaN.")
    return float(value)


def check_choice(value: Any, name: str, choices: Collection[str]) -> str:
    """Validate that parameter ``name`` is one of the strings ``choices``, and return it."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def check_contamination(value: Any) -> float | None:
    """Validate ``contamination``; return it as a fraction in (0, 0.5], or None for ``"auto"``."""
    if isinstance(value, str):
        check_choice(value, "contamination, if not a number,", ("auto",))
        return None
    return check_real(value, "contamination", 0, 0.5, closed="right")


def resolve_sample_size(value: Any, n_rows: int) -> int:
    """Convert ``max_samples``, a count or a fraction, to a count of at most ``n_rows``."""
    if isinstance(value, Integral):
        return min(check_count(value, "max_samples"), n_rows)
    return max(1, int(check_real(value, "max_samples", 0, 1, closed="right") * n_rows))


def make_rng(random_state: Any) -> np.random.Generator:
    """Make a NumPy ``Generator`` from None, an integer, a ``RandomState`` or a ``Generator``."""
    if isinstance(random_state, Integral | np.random.Generator):
        return np.random.default_rng(random_state)  # type: ignore[arg-type]
    return np.random.default_rng(check_random_state(random_state).randint(2**31, size=4))


def reject_unused_parameters(estimator: BaseEstimator, names: Iterable[str], mode: str) -> None:
    """Raise a ``ValueError`` if one of the parameters ``names`` differs from its default.

    ``mode`` is the setting under which they have no effect, such as ``'algorithm="demass"'``.
    """
    signature = _get_init_signature(type(estimator).__init__)
    for name in names:
        value = getattr(estimator, name)
        default = signature.parameters[name].default
        if value is not default and not (np.isscalar(value) and value == default):
            raise ValueError(
                f"{name}={value!r} has no effect with {mode}. Leave it at its default, {default!r}."
            )


@cache
def _get_init_signature(init: Callable[..., None]) -> inspect.Signature:
    """Return the signature of ``init``, cached because inspection is as slow as a small fit."""
    return inspect.signature(init)
