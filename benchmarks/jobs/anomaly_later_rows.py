"""Alarms of the detector on the later rows of real tables in time order."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.report import Table
from benchmarks.time_ordered import TIME_ORDERED_TABLES, load_time_ordered_table
from massest import MassAnomalyDetector

TRAINING_FRACTION = 0.7
FALSE_ALARM_RATE = 0.01


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the fraction of later rows that raise an alarm, for each table."""
    table = Table(
        "Fit on the first 70% of real tables in time order, and count alarms in the rest, for 1% "
        "requested. The tables have real changes, so not every alarm is false. The last four had "
        "no part in the design.",
        ["table", "alarms"],
    )
    rates = []
    for name in TIME_ORDERED_TABLES:
        frame = load_time_ordered_table(name)
        split_index = int(TRAINING_FRACTION * len(frame))
        model = MassAnomalyDetector(false_alarm_rate=FALSE_ALARM_RATE, random_state=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            model.fit(frame[:split_index])
            rates.append(np.mean(model.predict(frame[split_index:]) == -1))
        table.add_row(name, f"{rates[-1]:.1%}")
    table.add_row("median", f"{np.median(rates):.1%}")
    yield table
