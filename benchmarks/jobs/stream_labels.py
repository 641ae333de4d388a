"""Time and model size of the stream detector while new categories keep arriving."""

import pickle
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.report import Table, format_duration
from massest import StreamingMassDetector

BATCH_SIZE = 1000
CHECKPOINTS = (100_000, 1_000_000, 10_000_000)
N_RECENT_BATCHES = 50
ROWS_PER_SESSION = 10


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the time per row and the pickle size at each of CHECKPOINTS."""
    table = Table(
        "Two numbers and a session id, new every 10 rows, in pandas frames of 1,000 rows. Time is "
        "the median, and size the greatest, over the latest 50 batches.",
        ["rows", "categories seen", "time per row", "pickled model"],
    )
    model = StreamingMassDetector(random_state=0)
    rng = np.random.default_rng(0)
    times = []
    sizes = []
    for stop in range(BATCH_SIZE, CHECKPOINTS[-1] + 1, BATCH_SIZE):
        first_session = (stop - BATCH_SIZE) // ROWS_PER_SESSION
        session_indices = range(first_session, stop // ROWS_PER_SESSION)
        session_ids = np.array([f"s{index}" for index in session_indices], object)
        x, y = rng.normal(size=(2, BATCH_SIZE))
        rows = pd.DataFrame({"x": x, "y": y, "session": session_ids.repeat(ROWS_PER_SESSION)})
        start = time.perf_counter()
        model.score_and_learn(rows)
        times.append((time.perf_counter() - start) / BATCH_SIZE)
        if any(
            0 <= checkpoint - stop < N_RECENT_BATCHES * BATCH_SIZE for checkpoint in CHECKPOINTS
        ):
            sizes.append(len(pickle.dumps(model)))
        if stop in CHECKPOINTS:
            median_time = format_duration(float(np.median(times[-N_RECENT_BATCHES:])))
            max_size = max(sizes[-N_RECENT_BATCHES:])
            table.add_row(
                f"{stop:,}",
                f"{stop // ROWS_PER_SESSION:,}",
                median_time,
                f"{max_size / 1000:.0f} kB",
            )
    yield table
