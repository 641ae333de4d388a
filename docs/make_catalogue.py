"""Derive every measure's verdicts, and write the two files that hold them.

Run ``python -m docs.make_catalogue`` after a change to the catalogue or to the proofs.
"""

import textwrap
from pathlib import Path

from massest.rules import MEASURES, Analysis, analyze
from massest.rules._measures.properties import PROPERTY_NAMES, VERDICT_LETTERS, flatten_verdicts

ROOT = Path(__file__).resolve().parents[1]
TIMEOUT = 3600  # The result must not depend on how busy the machine is.

PAGE = """\
.. Written by docs/make_catalogue.py; do not edit.

The catalogue of measures
=========================

``massest.rules.MEASURES`` holds the 50 measures of Sudarsanam et al. (2020), which
``measures="paper"`` selects, followed by six that users of arules and mlxtend know. ``~A`` is
"not A", and a formula may name another measure. :doc:`measures` defines the properties.

Formulas
--------

{formulas}

Verdicts
--------

Y is satisfied, P partial, N not satisfied and ? undecided. The four letters under UNAI and UNZR
are for ``f11``, ``f10``, ``f01`` and ``f00``. A star marks a verdict that rests on a numerical
search; every other Y, P and N is proved.

{verdicts}
"""


def list_table(rows: list[list[str]], widths: str) -> str:
    lines = [".. list-table::", "   :header-rows: 1", f"   :widths: {widths}", ""]
    for row in rows:
        for column, cell in enumerate(row):
            lead = "     - " if column else "   * - "
            wrapped = textwrap.wrap(cell, 93, break_long_words=False, break_on_hyphens=False)
            lines.append((lead + "\n       ".join(wrapped)).rstrip())
    return "\n".join(lines)


def render(analyses: dict[str, Analysis]) -> dict[Path, str]:
    """Return the text of each file."""
    formulas = [["key", "name", "formula", "note"]]
    verdicts = [["key", "UNAI", "UNZR", *PROPERTY_NAMES[8:]]]
    table = [",".join(["key", *PROPERTY_NAMES])]
    for key, analysis in analyses.items():
        measure = analysis.measure
        note = measure.note + ("" if measure.greater_is_better else " Lower is more interesting.")
        formulas.append([f"``{key}``", measure.name, f"``{measure.formula}``", note.strip()])
        letters = [VERDICT_LETTERS[verdict] for verdict in flatten_verdicts(analysis)]
        stars = ["" if proved else "\\*" for proved in analysis.proved.values()]
        rates = (f"``{' '.join(four)}``" for four in (letters[:4], letters[4:8]))
        verdicts.append([f"``{key}``", *rates, *map(str.__add__, letters[8:], stars)])
        table.append(",".join([key, *letters]))
    page = PAGE.format(
        formulas=list_table(formulas, "20 18 38 24"), verdicts=list_table(verdicts, "auto")
    )
    return {
        ROOT / "docs" / "measures_catalogue.rst": page,
        ROOT / "massest" / "rules" / "_measures" / "verdicts.csv": "\n".join(table) + "\n",
    }


if __name__ == "__main__":
    for path, text in render(
        {key: analyze(MEASURES[key], timeout=TIMEOUT) for key in MEASURES}
    ).items():
        path.write_text(text, encoding="utf-8")
