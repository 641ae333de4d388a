"""The symmetric logarithm, as formats 2 and 3 define it."""

from typing import Any

import numpy as np


def symlog(x: Any) -> Any:
    """Compute ``x`` where ``|x| <= 1``, and ``sign(x) * (1 + log|x|)`` elsewhere."""
    magnitude = np.abs(x)
    return np.copysign(np.minimum(magnitude, 1) + np.log(np.maximum(magnitude, 1)), x)


def invert_symlog(y: Any) -> Any:
    """Return the ``x`` whose ``symlog`` is ``y``, with ``|y|`` limited as in float32."""
    magnitude = np.minimum(np.abs(y), 1 + np.log(1e38))
    return np.copysign(np.minimum(magnitude, 1) * np.exp(np.maximum(magnitude, 1) - 1), y)
