"""Convert the scores of held-out samples to p-values and thresholds."""

import warnings
from dataclasses import dataclass

import numpy as np

from massest._utils._serialization import stored

N_HELD_OUT_SAMPLES = 1024
_MIN_TRAINING_SAMPLES = 3072  # With fewer, holding samples out would make the model worse.
_N_KNOTS = 400
_SCORE_TOLERANCE = 1e-6  # Scores this close differ only by rounding.


@stored("calibrator")
@dataclass(frozen=True)
class Calibrator:
    """A step function from a score to its conformal p-value, ``(n_as_low + 1) / (n + 1)``.

    Attributes
    ----------
    knots : ndarray of shape (n_knots,)
        Ascending scores, most closely spaced in the lower tail.
    probabilities : ndarray of shape (n_knots + 1,)
        The p-value below the first knot, and from each knot on.
    """

    knots: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def fit(cls, held_out_scores: np.ndarray) -> "Calibrator":
        """Fit the step function to the scores of samples that the model has not seen."""
        sorted_scores = np.sort(held_out_scores)
        ranks = ((len(sorted_scores) - 1) * np.linspace(0, 1, _N_KNOTS) ** 2).astype(np.intp)
        knots = np.unique(sorted_scores[ranks])
        n_as_low = np.append(0, np.searchsorted(sorted_scores, knots, side="right"))
        return cls(knots - _SCORE_TOLERANCE, (n_as_low + 1) / (len(sorted_scores) + 1))

    def compute_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return the probability that a new normal sample scores as low as each of ``scores``."""
        return self.probabilities[np.searchsorted(self.knots, scores, side="right")]

    def compute_offset(self, false_alarm_rate: float) -> float:
        """Return the threshold below which scores have a p-value of at most ``false_alarm_rate``.

        If no p-value is that small, this is the lowest knot.
        """
        index = np.searchsorted(self.probabilities[1:], false_alarm_rate, side="right")
        return float(self.knots[index])


def split_for_calibration(
    n_sampled: int, n_rows: int, min_held_out: int
) -> tuple[slice, list[tuple[slice, slice]]]:
    """Return the rows to fit the final model on, and the training and test rows of each fold.

    A large sample of ``n_sampled`` of a table's ``n_rows`` holds out its first ``min_held_out``
    rows or more. A small one is scored by two-fold cross-validation, and the final model gets all
    of it.
    """
    is_whole_table = n_sampled >= n_rows
    if n_sampled - min_held_out >= (_MIN_TRAINING_SAMPLES if is_whole_table else min_held_out):
        n_held_out = max(min_held_out, min(n_sampled // 4, 2 * N_HELD_OUT_SAMPLES))
        return slice(n_held_out, None), [(slice(n_held_out, None), slice(n_held_out))]
    if n_sampled == 1:
        return slice(None), [(slice(None), slice(None))]
    first_half = slice((n_sampled + 1) // 2)
    second_half = slice((n_sampled + 1) // 2, None)
    return slice(None), [(second_half, first_half), (first_half, second_half)]


def compute_contamination_offset(
    scores: np.ndarray, contamination: float, sample_weight: np.ndarray | None = None
) -> float:
    """Return the threshold that flags the fraction of ``scores`` closest to ``contamination``.

    Some scores are flagged unless all are equal. Warns if ties make the fraction wrong by a factor
    of more than 2.
    """
    unique_scores, inverse_indices = np.unique(scores, return_inverse=True)
    if len(unique_scores) > 1:
        weights = np.bincount(inverse_indices, sample_weight)
        cumulative_fractions = np.cumsum(weights) / weights.sum()
        last_flagged = np.abs(cumulative_fractions[:-1] - contamination).argmin()
        fraction = cumulative_fractions[last_flagged]
        low, high = unique_scores[last_flagged : last_flagged + 2]
        offset = max((low + high) / 2, np.nextafter(low, high))
    else:
        fraction = 0
        offset = unique_scores[0] - _SCORE_TOLERANCE
    is_close = contamination / 2 <= fraction <= 2 * contamination
    if not is_close and abs(fraction - contamination) * len(scores) > 1:
        warnings.warn(
            f"contamination={contamination} flags {fraction:.1%} of the training rows, as rows "
            'with equal scores are flagged together or not at all. Try contamination="auto".',
            stacklevel=5,
        )
    return float(offset)
