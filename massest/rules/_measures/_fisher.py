"""Fisher's exact test, one-sided."""

import math

import numpy as np

from massest._utils._jit import kernel

_SMALL_STIRLING_REMAINDERS = np.array(
    [0.0] + [math.lgamma(n + 1) - n * math.log(n) + n for n in range(1, 256)]
)


@kernel
def _compute_stirling_remainder(n: float) -> float:
    """Return log(n!) - (n log n - n) for an integer-valued float ``n`` >= 0.

    The omitted terms are large and nearly cancel in the log probability, which would lose accuracy.
    """
    if n < len(_SMALL_STIRLING_REMAINDERS):
        return _SMALL_STIRLING_REMAINDERS[int(n)]
    return 0.5 * math.log(2 * math.pi * n) + (1 - 1 / (30 * n * n)) / (12 * n)


@kernel
def _compute_cell_term(count: float, excess: float, margins: float) -> float:
    """Return one cell's count * log(count / expected count), plus its Stirling remainder.

    Parameters
    ----------
    count : float
        The cell's count.
    excess : float
        N * (count - expected count), which is plus or minus the table's determinant.
    margins : float
        The product of the cell's row and column sums; positive if ``count`` is.
    """
    if count == 0:
        return 0.0
    return count * math.log1p(excess / margins) + _compute_stirling_remainder(count)


@kernel
def _compute_log_upper_tail(a: float, b: float, c: float, d: float) -> float:
    """Return log P(f11 >= a) under the hypergeometric distribution with the table's margins.

    Parameters
    ----------
    a, b, c, d : float
        The integer-valued counts f11, f10, f01 and f00. ``a`` must exceed its expected value,
        so that the terms of the sum decrease.
    """
    excess = a * d - b * c
    log_probability = (
        _compute_stirling_remainder(a + b)
        + _compute_stirling_remainder(c + d)
        + _compute_stirling_remainder(a + c)
        + _compute_stirling_remainder(b + d)
        - _compute_stirling_remainder(a + b + c + d)
        - _compute_cell_term(a, excess, (a + b) * (a + c))
        - _compute_cell_term(b, -excess, (a + b) * (b + d))
        - _compute_cell_term(c, -excess, (c + d) * (a + c))
        - _compute_cell_term(d, excess, (c + d) * (b + d))
    )
    term = total = 1.0
    while term > 1e-17 * total:
        a += 1
        d += 1
        term *= b * c / (a * d)
        b -= 1
        c -= 1
        total += term
    return log_probability + math.log(total)


@kernel
def _fill_log_p_values(counts: np.ndarray, out: np.ndarray) -> None:
    """Write the log p-value of the one-sided Fisher's exact test of each table to ``out``.

    Parameters
    ----------
    counts : ndarray of shape (4, n_rules), dtype=float64
        Nonnegative integer values of f11, f10, f01 and f00.
    out : ndarray of shape (n_rules,), dtype=float64
    """
    for i in range(len(out)):
        # A canonical order gives a rule and its converse bit-identical values.
        a = min(counts[0, i], counts[3, i])
        d = max(counts[0, i], counts[3, i])
        b = min(counts[1, i], counts[2, i])
        c = max(counts[1, i], counts[2, i])
        if a == 0:
            out[i] = 0.0
        elif a * d > b * c:
            out[i] = _compute_log_upper_tail(a, b, c, d)
        else:
            out[i] = math.log1p(-math.exp(_compute_log_upper_tail(b + 1, a - 1, d - 1, c + 1)))


def compute_log_fisher_p(*cells: np.ndarray) -> np.ndarray:
    """Return the log p-values of Fisher's exact test for positive association.

    ``cells`` are the arrays f11, f10, f01 and f00, which are rounded to integers. The p-values of
    strong rules underflow, so only their logarithms can be ranked.
    """
    out = np.empty(len(cells[0]))
    _fill_log_p_values(np.rint(cells), out)
    # The last 8 bits are rounding error. Rounding them off makes equal p-values tie.
    return ((out.view(np.int64) + 128) & -256).view(float)


def estimate_max_terms(counts: np.ndarray) -> float:
    """Estimate the maximum length of a rule's hypergeometric sum, as nine standard deviations."""
    return 9 * math.sqrt(float(counts.max(axis=0, initial=0).min())) + 1
