"""Adapt a stream's threshold to the alarms that it raises, as adaptive conformal inference does.

The histogram of past scores leaves out gross outliers, so it cannot bound the alarm rate of a
stream in which they are normal. A budget does: each row adds to it, each alarm takes 1 from it, and
the threshold falls in proportion to any deficit. A second budget is released only in a burst, so
that frequent isolated alarms cannot use it up.
"""

import math
from typing import Any

import numpy as np

from massest._utils._jit import internal_kernel

# Each budget grows by this multiple of false_alarm_rate in each row. It is above 1, so that a
# calibrated stream does not run into a deficit by chance.
_REFILL_RATIO = 1.5
MAX_ALARM_BUDGET = 100.0
_BITS_PER_ALARM = 0.5  # The threshold falls by this much for each alarm of deficit.
_MAX_DEFICIT = 18.0  # It limits the shift, so that overwhelming evidence always raises an alarm.
# A burst lasts while this fraction of about this many recent rows is below the nominal threshold.
_BURST_FRACTION = 0.3
_BURST_MEMORY_ROWS = 256
# Scores in this fraction of the range from the threshold to the highest score are compressed.
_COMPRESSED_FRACTION = 1 / 3

BUDGET_FIELDS: list[Any] = [
    ("alarm_budget", np.float64),  # Negative in a deficit.
    ("burst_budget", np.float64),
    ("max_burst_budget", np.float64),
    ("low_score_fraction", np.float64),  # An exponentially weighted mean over the recent rows.
]


@internal_kernel
def adapt_score(calibrator: Any, score: float, learn: bool) -> float:
    """Raise a low score by the threshold's current shift and, if ``learn``, update the budgets.

    Shifting scores instead of the threshold keeps ``offset_`` constant. The map is continuous and
    increasing, and leaves all but the lowest scores as they are.

    Parameters
    ----------
    calibrator : record with ``BUDGET_FIELDS`` and ``false_alarm_rate``
        Updated in place if ``learn``.
    score : float
        ``log2(2 * p)``, from ``calibrate_score``.
    learn : bool
    """
    rate = calibrator["false_alarm_rate"]
    offset = math.log2(2 * rate)
    adapted = score
    if calibrator["alarm_budget"] < 0:
        shift = -_BITS_PER_ALARM * calibrator["alarm_budget"]
        width = _COMPRESSED_FRACTION * (1 - offset)
        adapted += shift * min(max((offset + width - score) / (width + shift), 0.0), 1.0)
    if learn:
        _update_budgets(calibrator, score < offset, adapted < offset)
    return adapted


@internal_kernel
def _update_budgets(calibrator: Any, is_low: bool, is_alarm: bool) -> None:
    """Refill both budgets for one row, charge its alarm, and draw on the burst budget in a burst.

    Parameters
    ----------
    calibrator : record with ``BUDGET_FIELDS`` and ``false_alarm_rate``
        Updated in place.
    is_low, is_alarm : bool
        Whether the row's score is below ``offset_``, before and after the shift.
    """
    fraction = calibrator["low_score_fraction"]
    fraction += ((1.0 if is_low else 0.0) - fraction) / _BURST_MEMORY_ROWS
    refill = _REFILL_RATIO * calibrator["false_alarm_rate"]
    alarm_budget = calibrator["alarm_budget"] + refill - (1.0 if is_alarm else 0.0)
    alarm_budget = min(max(alarm_budget, -_MAX_DEFICIT), MAX_ALARM_BUDGET)
    burst_budget = min(calibrator["burst_budget"] + refill, calibrator["max_burst_budget"])
    is_burst = fraction > _BURST_FRACTION
    transfer = min(burst_budget, MAX_ALARM_BUDGET - alarm_budget) if is_burst else 0.0
    calibrator["low_score_fraction"] = fraction
    calibrator["alarm_budget"] = alarm_budget + transfer
    calibrator["burst_budget"] = burst_budget - transfer
