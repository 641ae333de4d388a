"""Agreement between MassClusterer's segments and those of a refit on 90% of the rows."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.labeled_tables import load_eight_tables, load_r_tables
from benchmarks.report import Table
from massest import MassClusterer

REFIT_FRACTION = 0.9
N_REFITS = 2
PERCENTILES = (0, 10, 25, 50)


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield percentiles of the agreement, for all tables and by their mean cluster_stability_."""
    tables = chain(
        load_eight_tables(data_directory),
        load_r_tables(held_out=False),
        load_r_tables(held_out=True),
    )
    results = []
    for _, frame, _ in tables:
        model = MassClusterer().fit(frame)
        stability = model.cluster_stability_[model.labels_[model.labels_ >= 0]].mean()
        for seed in range(N_REFITS):
            refit = MassClusterer().fit(frame.sample(frac=REFIT_FRACTION, random_state=seed))
            results.append((stability, adjusted_rand_score(model.labels_, refit.predict(frame))))
    stabilities, agreements = np.transpose(results)

    table = Table(
        "Percentiles of the adjusted Rand index between the labels of ``MassClusterer`` and those "
        f"from a fit on a random {REFIT_FRACTION:.0%} of the rows; {N_REFITS} refits of each of "
        f"{len(results) // N_REFITS} real tables. The stability of a table is the mean of "
        "``cluster_stability_`` over its rows.",
        ["tables", "refits", *(f"{percentile}%" for percentile in PERCENTILES)],
    )
    selections = {
        "all": agreements,
        "stability of 0.85 or more": agreements[stabilities >= 0.85],
        "stability below 0.85": agreements[stabilities < 0.85],
    }
    for name, selected in selections.items():
        table.add_row(name, len(selected), *np.percentile(selected, PERCENTILES))
    yield table
