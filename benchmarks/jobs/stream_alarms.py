"""False alarm rate of the stream detector, and the accuracy of the causes that it reports."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.datasets import load_arrays
from benchmarks.report import Table
from benchmarks.streams import STREAM_DATASETS
from massest import StreamingMassDetector

N_ROWS = 150_000
N_WARMUP_ROWS = 5000
SEEDS = range(3)
RATES = (0.01, 0.001, 0.0002)
STREAM_GENERATORS: dict[str, Callable[[np.random.Generator], Any]] = {
    "normal": lambda rng: rng.normal(size=(N_ROWS, 4)),
    "log-normal": lambda rng: rng.lognormal(3, 2, (N_ROWS, 3)),
    "Cauchy": lambda rng: rng.standard_cauchy((N_ROWS, 3)),
    "point masses": lambda rng: np.where(
        rng.random((N_ROWS, 3)) < [0.3, 0.9, 0.5], [-999, 0, 0], rng.exponential(size=(N_ROWS, 3))
    ),
    "counts": lambda rng: rng.poisson([0.1, 2, 30], (N_ROWS, 3)),
    "categories": lambda rng: pd.DataFrame(rng.zipf([2, 1.5], (N_ROWS, 2)) % 300).astype(
        "category"
    ),
    "slow drift": lambda rng: rng.normal(size=(N_ROWS, 3)) + np.arange(N_ROWS)[:, None] / 5000,
}
FAULTS = {
    "a reading is 8σ off": ("heat", 76),
    "an amount is 100,000 times the median": ("amount", 2e6),
    "a missing value in a complete column": ("load", np.nan),
    "an unseen category": ("site", "moon"),
}


def format_alarm_ratios(streams: list[Any]) -> Iterator[str]:
    """Yield "later (warm-up)" ratios of the observed to the requested rate, for each of RATES."""
    for rate in RATES:
        is_alarm = []
        for seed, X in enumerate(streams):
            model = StreamingMassDetector(false_alarm_rate=rate, random_state=seed)
            is_alarm.append(model.score_and_learn(X) < model.offset_)
        warmup_alarms, later_alarms = np.hsplit(np.array(is_alarm), [N_WARMUP_ROWS])
        yield f"{later_alarms.mean() / rate:.1f} ({warmup_alarms.mean() / rate:.1f})"


def make_sensor_readings(n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Generate n_rows normal rows with three numeric columns and a categorical one."""
    columns = {"heat": rng.normal(60, 2, n_rows), "amount": rng.lognormal(3, 1, n_rows)}
    return pd.DataFrame(columns).assign(
        load=rng.random(n_rows), site=rng.choice(list("abc"), n_rows)
    )


def make_orders(n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Generate n_rows rows in which total = price * count."""
    price = rng.lognormal(3, 0.5, n_rows).round(2)
    count = rng.integers(1, 9, n_rows)
    return pd.DataFrame({"price": price, "count": count, "total": (price * count).round(2)})


def make_sensor_levels(n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Generate n_rows readings of 40 sensors, with means from 10 to 100 and a deviation of 0.5."""
    indices = rng.integers(40, size=n_rows)
    levels = rng.normal(np.linspace(10, 100, 40)[indices], 0.5)
    return pd.DataFrame({"sensor": [f"sensor {index}" for index in indices], "level": levels})


def evaluate_relation_faults() -> Table:
    """Return the detection rates of wrong values that lie within their column's range."""
    table = Table(
        "The same for a wrong value that only the rest of its row reveals. Either side of a "
        "relation could be the wrong one.",
        ["fault", "reported", "right cause"],
    )
    rng = np.random.default_rng(0)
    for name, make_rows, column, corrupt in (
        ("a total is 5% above price × count", make_orders, "total", lambda x: (1.05 * x).round(2)),
        ("one of 40 sensors is 10σ off", make_sensor_levels, "level", lambda x: x + 5),
        ("one of 40 sensors is 40σ off", make_sensor_levels, "level", lambda x: x + 20),
    ):
        reports = []
        for seed in range(20):
            model = StreamingMassDetector(random_state=seed).fit(make_rows(10_000, rng))
            rows = make_rows(25, rng)
            reports.append(model.report(rows.assign(**{column: corrupt(rows[column])})))
        causes = pd.concat(reports)["column"]
        table.add_row(name, f"{len(causes) / 500:.0%}", f"{(causes == column).mean():.0%}")
    return table


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the false alarm ratios, and the detection rates of injected faults."""
    table = Table(
        "Alarms on a stream with no anomalies, over the requested rate: after the first 5,000 "
        "rows and, in brackets, within them. Up to 150,000 rows and 3 seeds. The last three are "
        "the rows labeled normal of real streams, which have bursts and recurring far values.",
        ["stream", *(f"rate {rate}" for rate in RATES)],
    )
    for name, make_stream in STREAM_GENERATORS.items():
        table.add_row(
            name, *format_alarm_ratios([make_stream(np.random.default_rng(seed)) for seed in SEEDS])
        )
    for name in STREAM_DATASETS:
        X, y = load_arrays(data_directory, "anomaly", name)
        table.add_row(name, *format_alarm_ratios([X[y == 0][:N_ROWS]] * len(SEEDS)))
    yield table

    table = Table(
        "One wrong value in a row of four columns, after 10,000 normal rows, at the default rate: "
        "the fraction of 500 such rows, over 20 models, in the report, and of those with the "
        "right column named.",
        ["fault", "reported", "right cause"],
    )
    rng = np.random.default_rng(0)
    models = [
        StreamingMassDetector(random_state=seed).fit(make_sensor_readings(10_000, rng))
        for seed in range(20)
    ]
    for name, (column, value) in FAULTS.items():
        reports = [
            model.report(make_sensor_readings(25, rng).assign(**{column: value}))
            for model in models
        ]
        causes = pd.concat(reports)["column"]
        table.add_row(name, f"{len(causes) / 500:.0%}", f"{(causes == column).mean():.0%}")
    yield table
    yield evaluate_relation_faults()
