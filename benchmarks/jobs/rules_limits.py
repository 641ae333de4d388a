"""Time to reject an oversized mining request, and the latency in handling Ctrl-C."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from benchmarks.baskets import load_baskets
from benchmarks.jobs.rules_describe import make_frame
from benchmarks.report import Table, format_duration
from massest import rules
from massest.rules import RuleFeatures, RuleMiner


def measure_signal_latency(call: Callable[[], Any]) -> tuple[float, float]:
    """Return the seconds of call, and the longest interval in which it handled no signal."""
    timestamps = [time.perf_counter()]
    previous_handler = signal.signal(
        signal.SIGALRM, lambda *_: timestamps.append(time.perf_counter())
    )
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        result = call()  # noqa: F841 (keeps deallocation out of the measurement)
        timestamps.append(time.perf_counter())
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
    return timestamps[-1] - timestamps[0], np.diff(timestamps).max()


def assert_request_rejected(X: Any, **parameters: Any) -> None:
    """Assert that RuleMiner(**parameters).fit(X) raises a ValueError that names min_support."""
    try:
        with dask.config.set(scheduler="synchronous"):
            RuleMiner(**parameters).fit(X)
    except ValueError as error:
        if "min_support" in str(error):
            return
    raise AssertionError("The request did not raise the ValueError about min_support.")


def make_calls(data_directory: Path, scale: float) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yield (description, call) for each large operation, with sizes multiplied by scale.

    Calls must run in order, because some use a miner that an earlier one fits.
    """
    rng = np.random.default_rng(0)
    adult = load_baskets(data_directory, "adult")
    dense = rng.random((int(300_000 * scale), 60)) < 0.6
    yield "rejecting 300,000 × 60, 60% full", partial(assert_request_rejected, dense)
    yield (
        "the same, with a confidence of 0.9",
        partial(assert_request_rejected, dense, min_confidence=0.9),
    )
    yield (
        "the same, with min_improvement=0",
        partial(assert_request_rejected, dense, min_improvement=0),
    )
    yield (
        "the same, in six Dask blocks",
        partial(assert_request_rejected, da.from_array(dense, (50_000, -1))),
    )
    yield (
        "the same, 180 wide",
        partial(assert_request_rejected, rng.random((len(dense), 180), np.float32) < 0.6),
    )
    yield "mining the 60 at a support of 0.12", partial(RuleMiner(0.12).fit, dense)

    n_rows = int(2_000_000 * scale)
    baskets = [adult[row] for row in rng.integers(len(adult), size=n_rows)]
    miner = RuleMiner(0.05)
    yield "mining 2 million Adult baskets", partial(miner.fit, baskets)
    yield "transform on them", partial(miner.transform, baskets)
    yield "recommend for a tenth of them", partial(miner.recommend, baskets[: n_rows // 10])
    order_lines = pd.DataFrame(
        rng.integers(0, [n_rows, 5000], (5 * n_rows, 2)), columns=["basket", "item"]
    )
    yield "make_baskets, 10 million lines", partial(rules.make_baskets, order_lines)
    frame = make_frame(rng).sample(n_rows // 2, replace=True, random_state=0)
    y = frame.pop("member")
    yield "mining a million cases", partial(RuleMiner().fit, frame)
    yield "RuleFeatures on them", partial(RuleFeatures().fit_transform, frame, y)
    yield "describe on them", partial(rules.describe, frame, y, True)

    miner = RuleMiner(0.0006 / scale)
    yield "listing Adult's rules at 0.0006", lambda: miner.fit(adult).rules_
    yield "its itemsets", miner.itemsets
    yield "its closed itemsets", partial(miner.itemsets, "closed")
    yield "all top_rules at a rate of 0.05", partial(miner.top_rules, None, "lift", None, 0.05)
    yield "suggest_measures", partial(rules.suggest_measures, miner)
    ranker = rules.MeasureRankingTransformer(["lift", "phi", "conviction"])
    yield "ranking them by three measures", lambda: ranker.fit_transform(miner.rules_)
    scores = rng.random((n_rows // 2, 20))
    yield "MeasureClustering, a million × 20", partial(rules.MeasureClustering().fit, scores)


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the time and the maximum signal latency of each call."""
    table = Table(
        "One large call each, on one thread, with the kernels compiled. A timer signals every 10 "
        "ms, and the last column is the longest time for which no signal was handled: the most "
        "that Ctrl-C would wait.",
        ["call", "time", "max latency"],
    )
    # Compile the kernels on small inputs, which are not all large enough to be rejected.
    for _, call in make_calls(data_directory, 0.01):
        with suppress(AssertionError):
            call()
    for name, call in make_calls(data_directory, 1):
        table.add_row(name, *map(format_duration, measure_signal_latency(call)))
    yield table
