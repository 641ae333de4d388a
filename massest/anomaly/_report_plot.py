"""Draw a histogram of anomaly scores as inline SVG."""

from typing import NamedTuple

import numpy as np

# The size of the image and the edges of its plot area, in pixels.
_WIDTH = 1100
_HEIGHT = 180
_LEFT = 70
_RIGHT = 1070
_TOP = 26
_BOTTOM = 136
_MIN_TICK_SPACING = 60

_N_BINS = 100
_MAX_ABSOLUTE_SCORE = 1e100  # Infinite scores are drawn here.
_ANOMALY_COLOR = "#c4302b"
_NORMAL_COLOR = "#9aa7b4"


class _ScoreAxis(NamedTuple):
    """An axis that is linear in ``asinh(score / scale)``, which runs from ``start`` to ``stop``.

    It is logarithmic far from 0, so that one extreme score does not compress all the others.
    """

    scale: float
    start: float
    stop: float

    def convert_to_pixels(self, scores: np.ndarray | float) -> np.ndarray:
        """Return the horizontal coordinate of each score."""
        fractions = (np.arcsinh(scores / self.scale) - self.start) / (self.stop - self.start)
        return _LEFT + (_RIGHT - _LEFT) * fractions


def render_score_histogram(scores: np.ndarray, threshold: float) -> str:
    """Return an ``<svg>`` histogram of at least one score, with ``threshold`` as a bin edge.

    The counts are on a logarithmic axis, so that a bin of one row is visible.
    """
    scores = scores.clip(-_MAX_ABSOLUTE_SCORE, _MAX_ABSOLUTE_SCORE)
    scale = abs(threshold) or 1.0
    # The margin keeps the threshold and its labels inside the plot.
    start = np.arcsinh(min(scores.min(), threshold - scale) / scale)
    stop = np.arcsinh(max(scores.max(), threshold + scale) / scale)
    axis = _ScoreAxis(scale, start, stop)
    threshold_x = float(axis.convert_to_pixels(threshold))

    bin_width = (_RIGHT - _LEFT) / _N_BINS
    is_anomaly = scores < threshold
    bins = np.floor((axis.convert_to_pixels(scores) - threshold_x) / bin_width)
    # Rounding must not move a score across the threshold.
    bins = np.where(is_anomaly, np.minimum(bins, -1), np.maximum(bins, 0))
    bins, counts = np.unique(bins, return_counts=True)
    max_count = max(int(counts.max()), 10)

    elements = _draw_count_axis(max_count) + _draw_score_axis(axis)
    for index, count in zip(bins, counts, strict=True):
        height = _compute_bar_height(count, max_count)
        elements.append(
            f'<rect x="{threshold_x + index * bin_width + 0.5:.1f}" y="{_BOTTOM - height:.1f}" '
            f'width="{bin_width - 1:.1f}" height="{height:.1f}" '
            f'fill="{_ANOMALY_COLOR if index < 0 else _NORMAL_COLOR}">'
            f"<title>{count:,}</title></rect>"
        )
    elements += [
        f'<path d="M{threshold_x:.1f} {_TOP - 6}V{_BOTTOM}" stroke="#1f2328" '
        'stroke-dasharray="4 3"/>',
        f'<text x="{np.clip(threshold_x, _LEFT + 100, _RIGHT - 100):.1f}" y="{_TOP - 12}" '
        f'text-anchor="middle" fill="#1f2328">threshold {threshold:.3g} '
        f"({is_anomaly.sum():,} below)</text>",
    ]
    return "\n".join(
        [
            f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" fill="#59636e" role="img" '
            'aria-label="Histogram of the scores, with the threshold">',
            *elements,
            "</svg>",
        ]
    )


def _compute_bar_height(count: int, max_count: int) -> float:
    """Return the height of a bar in pixels, on a logarithmic axis that starts at a count of 1/2."""
    return float((_BOTTOM - _TOP) * np.log(2 * count) / np.log(2 * max_count))


def _draw_count_axis(max_count: int) -> list[str]:
    """Return the SVG elements of the vertical axis, with a grid line at each power of ten."""
    elements = [f'<text x="{_LEFT - 16}" y="{_TOP - 12}" text-anchor="end">rows</text>']
    for exponent in range(len(str(max_count))):
        count = 10**exponent
        y = _BOTTOM - _compute_bar_height(count, max_count)
        elements += [
            f'<path d="M{_LEFT - 10} {y:.1f}H{_RIGHT + 10}" stroke="#eaeef2"/>',
            f'<text x="{_LEFT - 16}" y="{y + 4:.1f}" text-anchor="end">{count:,}</text>',
        ]
    return elements


def _draw_score_axis(axis: _ScoreAxis) -> list[str]:
    """Return the SVG elements of the horizontal axis, with ticks at round scores."""
    elements = [
        f'<path d="M{_LEFT - 10} {_BOTTOM}H{_RIGHT + 10}" stroke="#59636e"/>',
        f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 6}" text-anchor="middle">'
        "score (lower is more anomalous)</text>",
    ]
    first_exponent = np.floor(np.log10(axis.scale)) - 1
    powers = 10 ** np.arange(first_exponent, np.log10(_MAX_ABSOLUTE_SCORE))
    # Earlier candidates take precedence where ticks would overlap.
    magnitudes = np.outer([1, 5, 2], powers).ravel()
    candidates = np.concatenate([[0], -magnitudes, magnitudes])
    tick_coordinates: list[float] = []
    for score, x in zip(candidates, axis.convert_to_pixels(candidates), strict=True):
        has_space = all(abs(x - other) >= _MIN_TICK_SPACING for other in tick_coordinates)
        if _LEFT <= x <= _RIGHT and has_space:
            tick_coordinates.append(x)
            elements += [
                f'<path d="M{x:.1f} {_BOTTOM}v4" stroke="#59636e"/>',
                f'<text x="{x:.1f}" y="{_BOTTOM + 18}" text-anchor="middle">{score:g}</text>',
            ]
    return elements
