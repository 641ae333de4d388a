"""Alarms of the stream detector on the later rows of real tables, compared with river."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.report import Table
from benchmarks.streams import score_stream_with_river
from benchmarks.time_ordered import TIME_ORDERED_TABLES, load_time_ordered_table
from massest import StreamingMassDetector

SEEDS = range(3)
TRAINING_FRACTION = 0.7
FALSE_ALARM_RATE = 0.001


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the fraction of later rows that raise an alarm, for each table."""
    table = Table(
        "Alarms in the last 30% of real tables in time order, for 0.1% requested; mean of 3 seeds. "
        "The tables have real changes, so not every alarm is false. The last four had no part in "
        "the design. river's HalfSpaceTrees gets the numeric columns, one seed, and the 0.1% "
        "quantile of its scores on the first 70% as its threshold.",
        ["table", "rows", "massest", "river"],
    )
    all_rates = []
    for name in TIME_ORDERED_TABLES:
        frame = load_time_ordered_table(name)
        split_index = int(TRAINING_FRACTION * len(frame))
        alarm_rates = []
        for seed in SEEDS:
            model = StreamingMassDetector(false_alarm_rate=FALSE_ALARM_RATE, random_state=seed)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # Identifier columns are ignored.
                model.fit(frame[:split_index])
            alarm_rates.append(np.mean(model.score_and_learn(frame[split_index:]) < model.offset_))
        numbers = frame.select_dtypes("number")
        scores = score_stream_with_river(numbers.fillna(numbers.median()).to_numpy(float), 0)
        threshold = np.quantile(scores[:split_index], FALSE_ALARM_RATE)
        all_rates.append([np.mean(alarm_rates), np.mean(scores[split_index:] < threshold)])
        table.add_row(name, f"{len(frame):,}", *(f"{rate:.2%}" for rate in all_rates[-1]))
    table.add_row("median", "-", *(f"{rate:.2%}" for rate in np.median(all_rates, axis=0)))
    yield table
