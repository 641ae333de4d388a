"""Completeness and speed of the symbolic analysis of the paper's 50 measures."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.report import Table, format_duration
from massest.rules import MEASURES, analyze


def run_benchmark(data_directory: Path) -> Iterator[Table]:
    """Yield the counts of decided and proved properties, and the time of ``analyze``."""
    times = []
    verdicts = []
    is_proved = []
    for measure in list(MEASURES.values())[:50]:
        start = time.perf_counter()
        analysis = analyze(measure)
        times.append(time.perf_counter() - start)
        verdicts += [*analysis.unai.values(), *analysis.unzr.values()]
        is_proved += analysis.proved.values()
    table = Table(
        "One analyze call for each of the 50 measures, importing sympy included. Each call also "
        "gives the classical verdicts, the derivatives and their limits.",
        ["UNAI and UNZR decided", "classical verdicts proved", "in all", "slowest measure"],
    )
    table.add_row(
        f"{len(verdicts) - verdicts.count('undecided')} of {len(verdicts)}",
        f"{sum(is_proved)} of {len(is_proved)}",
        format_duration(sum(times)),
        format_duration(max(times)),
    )
    yield table
