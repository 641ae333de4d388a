"""The threshold on the surprisal of one test, and the penalty for exceeding it."""

import math
from typing import Any

import numpy as np

from massest._utils._jit import jitable

_BASE_THRESHOLD = 6.3  # In nats. A higher one gives fewer false alarms, and finds fewer errors.
_PENALTY_SLOPE = 2.0  # The penalty for each nat of a small exceedance.
_PENALTY_KNEE = 5.0  # In nats. The penalty for a larger exceedance grows logarithmically.


@jitable
def compute_surprisal_threshold(n_tests: int) -> float:
    """Return the Bonferroni-corrected surprisal threshold for ``n_tests`` tests, in nats.

    The significance level of each test is ``exp(-6.3) / (n_tests + 2)``, where ``exp(-6.3)`` is
    about 0.0018.
    """
    return _BASE_THRESHOLD + math.log(n_tests + 2)


@jitable
def compute_penalty(exceedance: Any) -> Any:
    """Compute the score penalty ``10 * log(1 + exceedance / 5)`` of a scalar or an array.

    ``exceedance`` is a row's surprisal above the threshold, summed over its tests, in nats.
    """
    return _PENALTY_SLOPE * _PENALTY_KNEE * np.log1p(exceedance / _PENALTY_KNEE)
