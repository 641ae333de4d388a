"""The reference tables in ``data``."""

from pathlib import Path

import pandas as pd


def _read_reference_table(name, **options):
    path = Path(__file__).parent / "data" / f"{name}.csv"
    return pd.read_csv(path, **options)


CELLS = ["f11", "f10", "f01", "f00"]
PAPER = _read_reference_table("measures", index_col="key")
VERDICTS = _read_reference_table("verdicts", index_col="key")
AUTHORS_VERDICTS = _read_reference_table("authors_verdicts", index_col="key")
ARULES = _read_reference_table("arules_values")
