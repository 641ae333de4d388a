"""Plot a measure's partial derivative with respect to each count."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from massest.plot._inputs import PLAIN_TEXT, get_or_create_axes
from massest.rules._measures._counts import read_counts
from massest.rules._measures._polynomial import CELLS
from massest.rules._measures._scoring import compute_scores
from massest.rules._measures.catalogue import resolve_measure
from massest.rules._measures.properties import PROPERTY_NAMES, get_verdicts

_RELATIVE_STEP = 1e-3  # Relative to the count.
_RELATIVE_TOLERANCE = 1e-14  # Relative to the measure.
_DECADES_BELOW = 2


class RateOfChangeDisplay:
    """A measure's partial derivative with respect to each count, with the other counts fixed.

    UNZR is about a curve's left end, where it should be above 0 for ``f11`` and ``f00`` and below
    for ``f10`` and ``f01``. UNAI is about its right end, where it should reach 0.

    Parameters
    ----------
    counts : ndarray of shape (n_points,)
        The values that the varying count takes.
    rates : dict of ndarray of shape (n_points,)
        The derivative, by cell.
    notes : dict of str, default=None
        What the legend says about each cell.
    name : str, default=""
        The title.

    Attributes
    ----------
    lines_ : dict of matplotlib lines
        Each cell's curve.
    ax_, figure_ : matplotlib Axes and Figure
        Where it is drawn.

    See Also
    --------
    massest.rules.analyze : Prove the limits of the derivatives.

    References
    ----------
    Sudarsanam, Kumar, Sharma and Ravindran, "Rate of change analysis for interestingness
    measures", Knowledge and Information Systems, 2020.

    Examples
    --------
    >>> from massest.plot import RateOfChangeDisplay
    >>> display = RateOfChangeDisplay.from_measure("lift")
    >>> display.notes["f00"]
    'UNAI not satisfied, UNZR partial'
    """

    def __init__(
        self,
        *,
        counts: np.ndarray,
        rates: Mapping[str, np.ndarray],
        notes: Mapping[str, str] | None = None,
        name: str = "",
    ) -> None:
        self.counts = counts
        self.rates = rates
        self.notes = notes
        self.name = name

    @classmethod
    def from_measure(
        cls,
        measure: Any,
        table: Sequence[float] = (20, 10, 30, 40),
        *,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Compute a measure's curves and verdicts, and draw them.

        Parameters
        ----------
        measure : str or Measure
            A key of ``MEASURES``, a formula or a ``Measure``.
        table : sequence of four numbers, default=(20, 10, 30, 40)
            The counts ``f11, f10, f01, f00``, of which each curve holds three fixed.
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure.
        **kwargs
            Passed to ``Axes.plot``.

        Returns
        -------
        RateOfChangeDisplay
            The drawn display.
        """
        measure = resolve_measure(measure)
        if "fisher" in measure.formula:
            raise ValueError(
                "Fisher's exact test takes whole counts only, so it has no derivative."
            )
        (base_counts,) = read_counts([table])
        counts = np.geomspace(0.01, 1e4 * max(base_counts.sum(), 1), 200)
        rates = {}
        for column, cell in enumerate(CELLS):
            tables = np.tile(base_counts, (2 * len(counts), 1))
            tables[:, column] = np.concatenate(
                [counts * (1 - _RELATIVE_STEP), counts * (1 + _RELATIVE_STEP)]
            )
            low, high = compute_scores([measure.formula], tables).reshape(2, -1)
            with np.errstate(invalid="ignore"):
                is_constant = np.abs(high - low) < _RELATIVE_TOLERANCE * np.minimum(
                    np.abs(low), np.abs(high)
                )
                rates[cell] = np.where(is_constant, 0, high - low) / (2 * _RELATIVE_STEP * counts)
        verdicts = dict(zip(PROPERTY_NAMES, get_verdicts(measure), strict=True))
        notes = {c: f"UNAI {verdicts['unai_' + c]}, UNZR {verdicts['unzr_' + c]}" for c in CELLS}
        name = f"{measure.name}, around ({', '.join(f'{count:g}' for count in base_counts)})"
        return cls(counts=counts, rates=rates, notes=notes, name=name).plot(ax=ax, **kwargs)

    def plot(self, ax: Any = None, **kwargs: Any) -> Self:
        """Draw one partial derivative curve for each count; return ``self``.

        With ``ax=None``, a new figure is created. ``kwargs`` are passed to ``Axes.plot``.
        """
        import matplotlib.pyplot as plt

        ax = get_or_create_axes(ax)
        ax.axhline(0, color="0.7", linewidth=0.8)
        self.lines_ = {}
        for cell, rate in self.rates.items():
            label = f"{cell}: {self.notes[cell]}" if self.notes else cell
            # Dashes keep both curves of a symmetric measure visible.
            style = {"label": label, "linestyle": "--" if cell in ("f01", "f00") else "-"}
            (self.lines_[cell],) = ax.plot(self.counts, rate, **style | kwargs)
        curves = [np.abs(rate[np.isfinite(rate) & (rate != 0)]) for rate in self.rates.values()]
        magnitudes = [curve for curve in curves if len(curve)] or [np.ones(1)]
        max_magnitude = max(map(np.max, magnitudes))
        # The lowest curve sets the linear range, so that a pole in another does not flatten it.
        min_upper_quartile = min(np.quantile(curve, 0.75) for curve in magnitudes)
        ax.set_xscale("log")
        ax.set_yscale(
            "symlog", linthresh=10 ** (np.floor(np.log10(min_upper_quartile)) - _DECADES_BELOW)
        )
        ax.set(xlabel="The count that varies", ylabel="Rate of change")
        ax.set_ylim(-3 * max_magnitude, 3 * max_magnitude)
        ax.set_title(self.name, **PLAIN_TEXT)
        legend = ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), frameon=False)
        plt.setp(legend.get_texts(), **PLAIN_TEXT)
        self.ax_ = ax
        self.figure_ = ax.figure
        return self
