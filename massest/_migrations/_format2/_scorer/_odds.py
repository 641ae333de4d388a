"""Map the exceedance of a format 2 test to the odds that give about the same score.

With a joint score ``J``, and an exceedance ``E`` of a surprisal over its threshold, format 2 scored

    J - 10 * log(1 + E / 5)

With ``t = -threshold / 6`` and cell odds ``O``, format 3 scores

    -t * log(exp(-J / t) + exp(6) * max(O - 0.02, 0))

For given odds, the two agree at one ``J`` only. A discrete test stores odds for each outcome,
so it can choose that ``J``. A tail gets the odds ``0.02 * (1 + E / 5) ** exponent``, which are
the reciprocal of a generalized Pareto density, as format 3 stores it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from massest._migrations._format2._scorer._layout import DENSITY_DTYPE, KNOT_LEVELS

# The constants of format 2's penalty, and its surprisal at the start of a tail.
PENALTY_KNEE = 5.0
_PENALTY_WEIGHT = 10.0
TAIL_START_SURPRISAL = np.log(5)
# The constants of format 3's score.
PRIOR_LOG_ODDS = 6.0
MIN_ODDS = 0.02

# A higher threshold would compress the scores of the worst rows, as format 3 bounds their odds.
_MAX_THRESHOLD = -4.0
# The joint scores at which a discrete test may be matched. A wider range keeps more labels, and
# changes more ranks.
_JOINT_SCORE_RANGE = (-1.0, 1.0)
# A small penalty changes few labels, so the range starts at the typical joint score of 0 up to the
# first of these penalties, and at its full width from the second.
_SMALL_PENALTIES = (0.8, 1.6)
# A higher offset comes from a large ``contamination``, and lies within the bulk of the scores.
_MAX_MATCHED_OFFSET = -2.5
_MIN_EXPONENT = 2.0  # A generalized Pareto density needs an exponent above 1.
# The least distance from a tail's pole to its knot, in widths. It keeps the tail's scale positive.
_MIN_KNOT_DISTANCE = 0.1
_MAX_CENTRAL_ODDS = 1e-4
SIDES = np.array([-1.0, 1.0])  # The direction of the lower and of the upper tail.


@dataclass(frozen=True)
class OddsScale:
    """Converts exceedances to odds, for a detector that flags the scores below ``offset``.

    The odds of a tail keep the label of a row whose joint score is ``joint_fraction * offset``.
    """

    offset: float
    joint_fraction: float

    @property
    def threshold(self) -> float:
        """The score at which format 3's odds are 1."""
        return min(self.offset, _MAX_THRESHOLD)

    @property
    def exponent(self) -> float:
        """The power of ``1 + exceedance / 5`` in the odds of a tail."""
        offset = min(self.offset, _MAX_MATCHED_OFFSET)
        joint_score = self.joint_fraction * offset
        penalty = joint_score - offset
        odds = self._match_score(joint_score, penalty)
        return max(_PENALTY_WEIGHT * np.log(odds / MIN_ODDS) / penalty, _MIN_EXPONENT)

    @property
    def _temperature(self) -> float:
        return -self.threshold / PRIOR_LOG_ODDS

    def compute_odds(self, exceedances: Any) -> np.ndarray:
        """Return the odds to store for the ``exceedances`` of a discrete test.

        Many rows share each of these, so their labels matter more than their scores. Matching
        the score at the joint score that the penalty lowers to ``offset`` keeps every label. Below
        an exceedance of 0 the odds fall exponentially, which keeps the order of the likely values.
        """
        exceedances = np.asarray(exceedances, float)
        penalties = _PENALTY_WEIGHT * np.log1p(np.maximum(exceedances, 0) / PENALTY_KNEE)
        low_joint_score, high_joint_score = _JOINT_SCORE_RANGE
        low_joint_scores = np.interp(penalties, _SMALL_PENALTIES, (0, low_joint_score))
        joint_scores = np.clip(self.offset + penalties, low_joint_scores, high_joint_score)
        return self._match_score(joint_scores, penalties) * np.exp(np.minimum(exceedances, 0))

    def _match_score(self, joint_scores: Any, penalties: Any) -> Any:
        """Return the odds with which format 3 lowers ``joint_scores`` by ``penalties``."""
        joint_odds = np.exp(-joint_scores / self._temperature - PRIOR_LOG_ODDS)
        return MIN_ODDS + joint_odds * np.expm1(penalties / self._temperature)

    @property
    def even_odds_exceedance(self) -> float:
        """The exceedance at which the odds are 1."""
        return PENALTY_KNEE * (MIN_ODDS ** (-1 / self.exponent) - 1)

    def make_density(
        self, onsets: np.ndarray, widths: np.ndarray, tail_starts: np.ndarray, median: float
    ) -> tuple[np.ndarray, float]:
        """Return a density ``f`` and a ``numerator`` such that the odds are ``numerator / f(x)``.

        Each array has an entry for the lower and for the upper tail. The exceedance is 0 at
        ``onsets``, and grows by 5 over ``widths``. The knots lie beyond ``tail_starts``.

        A tail's pole is one width inside its onset. With a knot ``d`` widths outside the pole, the
        numerator is proportional to ``d ** (exponent - 1) / width``, so the two values of ``d`` are
        chosen to make that equal.
        """
        poles = onsets - SIDES * widths
        center = tail_starts.mean()
        min_distances = np.maximum(SIDES * (tail_starts - poles), SIDES * (center - poles)) / widths
        min_distances = np.maximum(min_distances + 1e-3, _MIN_KNOT_DISTANCE)
        shape = 1 / (self.exponent - 1)
        relative_distances = (widths / widths.max()) ** shape
        distances = relative_distances * (min_distances / relative_distances).max()
        low, high = poles + SIDES * distances * widths
        scales = shape * distances * widths
        tail_mass = KNOT_LEVELS[0]
        numerator = MIN_ODDS * distances[0] ** self.exponent * tail_mass / scales[0]

        anchors = low, np.clip(median, low, high), high
        knots = np.interp(KNOT_LEVELS, KNOT_LEVELS[[0, 3, -1]], anchors)
        height = max((1 - 2 * tail_mass) / (high - low), numerator / _MAX_CENTRAL_ODDS)
        return np.array((knots, height, scales, shape), DENSITY_DTYPE), float(numerator)


def compute_tail_positions(tails: np.void, surprisal: float) -> np.ndarray:
    """Return the symlog positions at which format 2's two ``tails`` reach ``surprisal``."""
    return tails["tail_starts"] + SIDES * (surprisal - TAIL_START_SURPRISAL) / tails["tail_rates"]
