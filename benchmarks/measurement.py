"""Measure time and memory."""

import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np

LONG_CALL_SECONDS = 2.0
N_REPEATS = 3
N_INTERLEAVED_REPEATS = 9


def measure_mean_time(call: Callable[[], Any], n_calls: int = 1) -> float:
    """Return the mean wall-clock seconds of n_calls consecutive calls."""
    start = time.perf_counter()
    for _ in range(n_calls):
        call()
    return (time.perf_counter() - start) / n_calls


def measure_best_time(call: Callable[[], Any], n_calls: int = 1, is_warm: bool = False) -> float:
    """Return the minimum seconds per call over N_REPEATS runs of n_calls calls, after a warm-up.

    If is_warm (the call compiles nothing) and the warm-up exceeds LONG_CALL_SECONDS per call,
    return the time of the warm-up without repeating it.
    """
    warmup_time = measure_mean_time(call, n_calls)
    if is_warm and warmup_time > LONG_CALL_SECONDS:
        return warmup_time
    return min(measure_mean_time(call, n_calls) for _ in range(N_REPEATS))


def measure_interleaved_times(*calls: Callable[[], Any]) -> np.ndarray:
    """Return the minimum seconds of each call over N_INTERLEAVED_REPEATS round-robin runs.

    Interleaving exposes all calls to the same drift in the speed of the machine.
    """
    seconds = [[measure_mean_time(call) for call in calls] for _ in range(N_INTERLEAVED_REPEATS)]
    return np.min(seconds, axis=0)


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a module-level function in a new process, and return its result."""
    with ProcessPoolExecutor(1, mp_context=get_context("forkserver")) as executor:
        return executor.submit(function, *arguments).result()


def get_peak_rss_megabytes() -> float:
    """Return the peak resident set size of this process. Linux only, as it assumes KiB units."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
