"""Recovery of planted segments by ``describe``."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measurement import measure_best_time
from benchmarks.report import Table, format_duration
from massest import MassAnomalyDetector
from massest.rules import describe

N_ROWS = 100_000


def make_frame(rng: np.random.Generator) -> pd.DataFrame:
    """Generate N_ROWS rows of 20 independent numeric, categorical, date and boolean columns."""
    columns = {f"n{index}": rng.normal(size=N_ROWS) for index in range(10)}
    columns |= {f"c{index}": rng.choice(list("PQRSTUVW"), N_ROWS) for index in range(5)}
    return pd.DataFrame(columns).assign(
        amount=rng.lognormal(5.5, 0.9, N_ROWS).round(),
        country=rng.choice(list("ABCDE"), N_ROWS),
        placed=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 365, N_ROWS), "D"),
        age=np.where(rng.random(N_ROWS) < 0.1, np.nan, rng.integers(18, 80, N_ROWS)),
        member=rng.random(N_ROWS) < 0.3,
    )


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the top rule and the time of ``describe`` for each segment and noise rate."""
    rng = np.random.default_rng(0)
    X = make_frame(rng)
    table = Table(
        "A segment is planted in a mixed frame of 100,000 rows and 20 columns, and a fraction of "
        "all labels is flipped. The last row describes MassAnomalyDetector's worst 2%.",
        ["flipped", "top rule", "as planted", "time"],
    )
    segments = {
        "amount > 912 and country = C": (X.amount > 912) & (X.country == "C"),
        "amount <= 200 and age > 60 and member = True": (X.amount <= 200) & (X.age > 60) & X.member,
        "c0 = P and placed > 2024-09-01 and age is missing": (
            (X.c0 == "P") & (X.placed > "2024-09-01") & X.age.isna()
        ),
        "country != A and age > 30": (X.country != "A") & (X.age > 30),
    }
    for expected_rule, is_in_segment in segments.items():
        for flip_rate in (0, 0.01):
            noisy_labels = is_in_segment ^ (rng.random(N_ROWS) < flip_rate)
            call = partial(describe, X, noisy_labels, True)
            top_rule = call()["rule"][0]
            table.add_row(
                f"{flip_rate:.0%}",
                top_rule,
                "yes" if top_rule == expected_rule else "no",
                format_duration(measure_best_time(call)),
            )
    labels = MassAnomalyDetector(contamination=0.02, random_state=0).fit_predict(X)
    call = partial(describe, X, labels)
    table.add_row("-", call()["rule"][0], "-", format_duration(measure_best_time(call)))
    yield table
