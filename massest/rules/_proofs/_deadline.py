"""Limit the duration of symbolic computations with a cooperative deadline.

Every recursive or iterative step of a proof calls ``check_deadline``. A call into sympy cannot be
interrupted, so the callers limit the size of its arguments and raise ``UndecidedError`` beyond it.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

# A task gets at most 1 / _TIME_DIVISOR of the remaining time, so that it cannot starve the others.
_TIME_DIVISOR = 3

# The value of time.monotonic() at which the current thread's task times out.
_deadline = ContextVar("deadline", default=math.inf)


class UndecidedError(Exception):
    """The implemented methods cannot decide the question, or an expression is too large."""


class _DeadlineError(Exception):
    """The task timed out. Unlike ``UndecidedError``, no proof step catches it or caches it."""


def check_deadline() -> None:
    """Abort the current task of ``run_with_timeout`` if its deadline has passed."""
    if time.monotonic() >= _deadline.get():
        raise _DeadlineError


def run_with_timeout(timeout: float, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    """Run the tasks in order in the calling thread, within a total of ``timeout`` seconds.

    Return each task's result, or None if it timed out or raised ``UndecidedError``.
    """
    final_deadline = time.monotonic() + timeout
    results = []
    for index, task in enumerate(tasks):
        now = time.monotonic()
        task_timeout = (final_deadline - now) / min(_TIME_DIVISOR, len(tasks) - index)
        token = _deadline.set(now + task_timeout)
        try:
            check_deadline()
            results.append(task())
        except (UndecidedError, _DeadlineError, RecursionError):
            results.append(None)
        finally:
            _deadline.reset(token)
    return results
