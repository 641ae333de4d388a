"""Fit a piecewise-linear map from one feature to a standard normal variable.

An increasing map z defines the density ``z'(x) * phi(z(x))``, where phi is the standard normal
density. Some order statistics are candidate knots, each with the normal score of its rank. A
segmentation is a subset of the candidates, and has a prior of ``exp(-penalty)`` per segment. The
fitted slopes are the posterior mean over all segmentations, which dynamic programming computes.

Near a bound of the support the density stays positive while phi vanishes, so linear segments would
oscillate around it. The segment at either end may therefore have a uniform density instead.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from massest._utils._jit import kernel

_MAX_QUANTILE_CANDIDATES = 96  # The fitting time is quadratic in the number of candidates.
_QUANTILES_PER_EQUIDISTANT_CANDIDATE = 3
_SEGMENT_PENALTY = 4.0  # In nats. A higher penalty gives a smoother density.
_DISCRETE_SEGMENT_PENALTY = 0.1  # Evenly dequantized values have almost no sampling noise.
# A segment with fewer samples would be a chance spike, unless it is wide, as one to an outlier is.
_MIN_SEGMENT_SAMPLES = 4
_MIN_WIDE_SEGMENT_LENGTH = 1 / 8
_NEGLIGIBLE_LOG_RATIO = 12.0  # A term this many nats below the largest is dropped from a sum.
_MIN_SLOPE_CHANGE = 0.03  # A knot with a smaller relative change of slope only slows scoring.
_LOG_ZERO = -1e300  # It is finite, so that differences of log probabilities are never NaN.
_TINY_PROBABILITY = 1e-300

_MIN_UNIFORM_SAMPLES = 20  # Fewer samples do not distinguish a bound from a tail.
# The longest of n uniform spacings exceeds log(n) + 5 times their mean with probability 0.01.
_MAX_SPACING_EXCESS = 5
# The distance from the extreme sample to the bound is exponential with a mean of one spacing, so a
# margin of 5 spacings covers the bound with probability 0.99. The margin dilutes the segment.
_BOUND_MARGIN_SPACINGS = 5
_MAX_BOUND_MARGIN_FRACTION = 0.05
_UNIFORM_SCORE_STEP = 0.1  # The relative error of a uniform density is about |z| * step / 2.


class _Candidates(NamedTuple):
    """Candidate knots in ascending order, and the penalized log-likelihood of each segment.

    ``log_likelihoods[i, j]`` is for the linear segment from candidate i to candidate j > i.
    """

    knots: np.ndarray
    scores: np.ndarray
    ranks: np.ndarray
    log_likelihoods: np.ndarray

    def reflect(self) -> "_Candidates":
        """Return the candidates of the negated feature, whose lower end is this one's upper end."""
        return _Candidates(
            -self.knots[::-1],
            -self.scores[::-1],
            self.ranks[-1] - self.ranks[::-1],
            self.log_likelihoods[::-1, ::-1].T.copy(),
        )


def fit_knots(
    sorted_values: np.ndarray, extra_candidates: np.ndarray, is_discrete: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the piecewise-linear map from one feature to normal scores.

    Parameters
    ----------
    sorted_values : ndarray of shape (n_samples,), dtype=float64
        Ascending, with at least two distinct values.
    extra_candidates : ndarray of shape (n_extra_candidates,)
        Further positions at which the density may jump.
    is_discrete : bool
        Whether the values are evenly dequantized integers or the like.

    Returns
    -------
    knots, scores : ndarray of shape (n_knots,)
        The vertices of the map, in ascending order.
    """
    penalty = _DISCRETE_SEGMENT_PENALTY if is_discrete else _SEGMENT_PENALTY
    candidates = _evaluate_candidates(sorted_values, extra_candidates, penalty)
    if is_discrete:
        knots, scores = _average_segmentations(candidates, slice(None))
    else:
        start, lower_vertices = _fit_uniform_lower_end(candidates)
        n_upper, reflected_vertices = _fit_uniform_lower_end(candidates.reflect())
        stop = len(candidates.knots) - n_upper
        inner_vertices = _average_segmentations(candidates, slice(start, stop))
        knots, scores = np.hstack([lower_vertices, inner_vertices, -reflected_vertices[:, ::-1]])
    # The sample at a knot belongs to the inner segment, not to the one that leads to an outlier.
    return np.nextafter(knots, np.where(scores < 0, -np.inf, np.inf)), scores


@lru_cache(maxsize=1)
def _make_candidate_grid(n_samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the ranks and the fractions of the range at which knots are tried.

    The ranks are Chebyshev nodes, which are densest in the tails, where few samples span a long
    distance. The equidistant fractions find the empty intervals between clusters.
    """
    n_quantiles = min(_MAX_QUANTILE_CANDIDATES, n_samples // _MIN_SEGMENT_SAMPLES + 2)
    nodes = np.round((n_samples - 1) * (1 - np.cos(np.linspace(0, np.pi, n_quantiles))) / 2)
    lowest_ranks = np.arange(_MIN_SEGMENT_SAMPLES)
    ranks = np.concatenate([nodes.astype(np.intp), lowest_ranks, n_samples - 1 - lowest_ranks])
    n_fractions = n_quantiles // _QUANTILES_PER_EQUIDISTANT_CANDIDATE
    return ranks, np.linspace(0, 1, n_fractions + 2)[1:-1]


def _evaluate_candidates(
    sorted_values: np.ndarray, extra_candidates: np.ndarray, penalty: float
) -> _Candidates:
    """Select the candidate knots, and compute the log-likelihood of each segment between two."""
    n_samples = len(sorted_values)
    ranks, fractions = _make_candidate_grid(n_samples)
    equidistant = sorted_values[0] + (sorted_values[-1] - sorted_values[0]) * fractions
    ranks_above = np.searchsorted(sorted_values, np.append(extra_candidates, equidistant))
    ranks = np.sort(np.concatenate([ranks, ranks_above, ranks_above - 1]).clip(0, n_samples - 1))
    ranks = ranks[np.append(True, sorted_values[ranks[1:]] > sorted_values[ranks[:-1]])]
    knots = sorted_values[ranks]
    scores = ndtri((ranks + 1) / (n_samples + 1))

    offsets = sorted_values[1 : ranks[-1] + 1] - knots[:-1].repeat(np.diff(ranks))
    offset_sums = np.add.reduceat(offsets, ranks[:-1])
    squared_offset_sums = np.add.reduceat(offsets**2, ranks[:-1])
    log_likelihoods = np.full((len(ranks), len(ranks)), -np.inf)
    _compute_segment_log_likelihoods(
        knots, scores, ranks, offset_sums, squared_offset_sums, penalty, log_likelihoods
    )
    return _Candidates(knots, scores, ranks, log_likelihoods)


def _fit_uniform_lower_end(candidates: _Candidates) -> tuple[int, np.ndarray]:
    """Fit a uniform segment at the lower end, if it has more evidence than linear segments have.

    Returns
    -------
    end_index : int
        The candidate at which the uniform segment ends, below the median, or 0 if there is none.
    vertices : ndarray of shape (2, n_vertices)
        The knots and scores of short linear segments that approximate it, without the last vertex.
    """
    knots, scores, ranks, _ = candidates
    end_index = _select_uniform_end(candidates)
    if not end_index:
        return 0, np.empty((2, 0))
    margin_fraction = min(_BOUND_MARGIN_SPACINGS / ranks[end_index], _MAX_BOUND_MARGIN_FRACTION)
    bound = knots[0] - (knots[end_index] - knots[0]) * margin_fraction
    n_segments = math.ceil((scores[end_index] - scores[0]) / _UNIFORM_SCORE_STEP)
    new_scores = np.linspace(scores[0], scores[end_index], n_segments + 1)
    probabilities = ndtr(new_scores) - ndtr(scores[0])
    new_knots = bound + (knots[end_index] - bound) * probabilities / probabilities[-1]
    is_distinct = np.diff(new_knots) > 0
    return end_index, np.array([new_knots[:-1], new_scores[:-1]])[:, is_distinct]


def _select_uniform_end(candidates: _Candidates) -> int:
    """Return the candidate up to which a uniform density maximizes the evidence, or 0 for none.

    A segment that contains an improbably long empty interval is not considered.
    """
    knots, _, ranks, log_likelihoods = candidates
    indices = np.flatnonzero((ranks >= _MIN_UNIFORM_SAMPLES) & (2 * ranks < ranks[-1]))
    max_spacings = np.maximum.accumulate(np.diff(knots) / np.diff(ranks))[indices - 1]
    mean_spacings = (knots[indices] - knots[0]) / ranks[indices]
    spacing_limits = (np.log(ranks[indices]) + _MAX_SPACING_EXCESS) * mean_spacings
    indices = indices[max_spacings <= spacing_limits]
    if not len(indices):
        return 0
    log_evidence = np.zeros(len(knots))
    _sum_over_segmentations(log_likelihoods, log_evidence, np.empty(log_likelihoods.shape))
    n_samples = ranks[-1] + 1
    counts = ranks[indices]
    densities = counts / (n_samples + 1) / (knots[indices] - knots[0])
    # The log-likelihoods of linear segments omit the normalizing constant of phi.
    totals = counts * np.log(densities * math.sqrt(2 * math.pi)) - _SEGMENT_PENALTY
    totals += log_evidence[indices]
    return int(indices[totals.argmax()]) if totals.max() > log_evidence[0] else 0


def _average_segmentations(candidates: _Candidates, subset: slice) -> np.ndarray:
    """Compute the posterior mean map over ``subset`` of the candidates, and drop redundant knots.

    The single best segmentation would leave steps in the density. The result has shape
    (2, n_knots), and holds the knots and their scores.
    """
    knots = candidates.knots[subset]
    scores = candidates.scores[subset].copy()
    log_likelihoods = np.ascontiguousarray(candidates.log_likelihoods[subset, subset])
    transitions = np.empty(log_likelihoods.shape)
    _sum_over_segmentations(log_likelihoods, np.zeros(len(knots)), transitions)
    slopes = np.zeros(len(knots))
    _compute_mean_slopes(knots, scores, transitions, np.zeros(len(knots)), slopes)
    is_kept = np.ones(len(knots), dtype=bool)
    _integrate_slopes(knots, slopes, scores, is_kept)
    return np.array([knots[is_kept], scores[is_kept]])


@kernel(allocates=False)
def _compute_segment_log_likelihoods(
    knots: np.ndarray,
    scores: np.ndarray,
    ranks: np.ndarray,
    offset_sums: np.ndarray,
    squared_offset_sums: np.ndarray,
    penalty: float,
    out: np.ndarray,
) -> None:
    """Compute ``sum(log(slope) - z**2 / 2) - penalty`` over the samples of each linear segment.

    Parameters
    ----------
    knots, scores : ndarray of shape (n_candidates,), dtype=float64
        Strictly ascending.
    ranks : ndarray of shape (n_candidates,), dtype=intp
        The rank of each knot among the samples.
    offset_sums, squared_offset_sums : ndarray of shape (n_candidates - 1,), dtype=float64
        The sums of ``x - knots[i]`` and of its square, over ``knots[i] < x <= knots[i + 1]``.
    penalty : float
    out : ndarray of shape (n_candidates, n_candidates), dtype=float64
        Filled with -inf. ``out[left, right]`` is written for each admissible segment.
    """
    min_wide_length = _MIN_WIDE_SEGMENT_LENGTH * min(knots[-1] - knots[0], 1.0)
    for left in range(len(knots) - 1):
        left_score = scores[left]
        offset_sum = 0.0
        squared_offset_sum = 0.0
        for right in range(left + 1, len(knots)):
            shift = knots[right - 1] - knots[left]
            n_added = ranks[right] - ranks[right - 1]
            cross_terms = shift * (2 * offset_sums[right - 1] + n_added * shift)
            squared_offset_sum += squared_offset_sums[right - 1] + cross_terms
            offset_sum += offset_sums[right - 1] + n_added * shift
            count = ranks[right] - ranks[left]
            length = knots[right] - knots[left]
            if count < _MIN_SEGMENT_SAMPLES and length < min_wide_length:
                continue
            slope = (scores[right] - left_score) / length
            slope_terms = slope * (2 * left_score * offset_sum + slope * squared_offset_sum)
            squared_score_sum = count * left_score * left_score + slope_terms
            out[left, right] = count * math.log(slope) - squared_score_sum / 2 - penalty


@kernel(allocates=False)
def _sum_over_segmentations(
    log_likelihoods: np.ndarray, log_evidence: np.ndarray, transitions: np.ndarray
) -> None:
    """Run the backward pass of the forward-backward algorithm over all segmentations.

    Parameters
    ----------
    log_likelihoods : ndarray of shape (n_candidates, n_candidates), dtype=float64
        The penalized log-likelihood of each segment, above the diagonal.
    log_evidence : ndarray of shape (n_candidates,), dtype=float64
        Zeros. Receives the log of the total likelihood of all segmentations from each candidate to
        the last one.
    transitions : ndarray of shape (n_candidates, n_candidates), dtype=float64
        Entry [i, j] for j > i receives the unnormalized probability that the knot after i is j.
        Entry [i, i] receives their sum.
    """
    last = len(log_evidence) - 1
    for left in range(last - 1, -1, -1):
        maximum = _LOG_ZERO
        for right in range(left + 1, last + 1):
            maximum = max(maximum, log_likelihoods[left, right] + log_evidence[right])
        total = _TINY_PROBABILITY
        for right in range(left + 1, last + 1):
            log_ratio = maximum - log_likelihoods[left, right] - log_evidence[right]
            weight = math.exp(-log_ratio) if log_ratio < _NEGLIGIBLE_LOG_RATIO else 0.0
            transitions[left, right] = weight
            total += weight
        transitions[left, left] = total
        log_evidence[left] = maximum + math.log(total)


@kernel(allocates=False)
def _compute_mean_slopes(
    knots: np.ndarray,
    scores: np.ndarray,
    transitions: np.ndarray,
    knot_probabilities: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """Run the forward pass, which gives the posterior mean slope between adjacent candidates.

    Parameters
    ----------
    knots, scores : ndarray of shape (n_candidates,), dtype=float64
    transitions : ndarray of shape (n_candidates, n_candidates), dtype=float64
        The output of ``_sum_over_segmentations``.
    knot_probabilities : ndarray of shape (n_candidates,), dtype=float64
        Zeros. Receives the posterior probability that each candidate is a knot.
    slopes : ndarray of shape (n_candidates,), dtype=float64
        Zeros. Entry i receives the mean slope between candidates i and i + 1.
    """
    last = len(knots) - 1
    knot_probabilities[0] = 1.0
    for left in range(last):
        normalizer = knot_probabilities[left] / transitions[left, left]
        weighted_slope = 0.0  # Summed over the segments from left that end at right or later.
        for right in range(last, left, -1):
            probability = normalizer * transitions[left, right]
            knot_probabilities[right] += probability
            length = knots[right] - knots[left]
            weighted_slope += probability * (scores[right] - scores[left]) / length
            slopes[right - 1] += weighted_slope


@kernel(allocates=False)
def _integrate_slopes(
    knots: np.ndarray, slopes: np.ndarray, scores: np.ndarray, is_kept: np.ndarray
) -> None:
    """Recompute the inner scores from ``slopes``, and mark the knots where the slope changes.

    Parameters
    ----------
    knots, slopes : ndarray of shape (n_candidates,), dtype=float64
        ``slopes[i]`` applies between knots i and i + 1.
    scores : ndarray of shape (n_candidates,), dtype=float64
        All but the first and last entries are overwritten.
    is_kept : ndarray of shape (n_candidates,), dtype=bool
        All True. Cleared where the slope is within ``_MIN_SLOPE_CHANGE`` of that at the last kept
        knot.
    """
    kept_slope = slopes[0]
    for i in range(1, len(knots) - 1):
        scores[i] = scores[i - 1] + slopes[i - 1] * (knots[i] - knots[i - 1])
        is_kept[i] = abs(slopes[i] - kept_slope) > _MIN_SLOPE_CHANGE * kept_slope
        if is_kept[i]:
            kept_slope = slopes[i]
