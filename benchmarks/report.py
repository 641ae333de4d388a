"""Format results as reStructuredText, which is also readable in a terminal."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field

LINE_WIDTH = 100


@dataclass
class Table:
    """A table of results, with a caption that states the method."""

    caption: str
    header: Sequence[str]
    rows: list[list[str]] = field(default_factory=list)

    def add_row(self, *cells: object) -> None:
        """Append a row, formatting floats with three decimals."""
        self.rows.append(
            [f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells]
        )

    def __str__(self) -> str:
        """Return the wrapped caption, followed by a reStructuredText simple table."""
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        border = ["=" * width for width in widths]
        lines = [
            "  ".join(map(str.ljust, cells, widths)).rstrip()
            for cells in (border, self.header, border, *self.rows, border)
        ]
        return "\n".join([textwrap.fill(self.caption, LINE_WIDTH), "", *lines, ""])


def format_duration(seconds: float) -> str:
    """Format seconds in the largest of s, ms, µs and ns that gives a value of at least 1."""
    for unit, unit_seconds in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= unit_seconds:
            n_decimals = 1 if seconds >= 10 * unit_seconds else 2
            return f"{seconds / unit_seconds:.{n_decimals}f} {unit}"
    return f"{seconds * 1e9:.1f} ns"


def format_speedup(our_time: float, peer_time: float) -> str:
    """Format the ratio peer_time / our_time, such as "3.2×"."""
    ratio = peer_time / our_time
    if ratio < 0.01:
        return f"{ratio:.1g}×"
    if ratio < 2:
        return f"{ratio:.2f}×"
    if ratio < 20:
        return f"{ratio:.1f}×"
    return f"{ratio:,.0f}×"
