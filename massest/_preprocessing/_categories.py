"""Frequencies and binary codes of categories: the package's only definition of their rarity."""

import math
from functools import cache

import numpy as np
from scipy.linalg import hadamard

from massest._utils._jit import jitable

PSEUDOCOUNT = 0.01  # Added to counts, so that an unobserved event has a finite surprisal.
_UNSEEN_CATEGORY_PENALTY = 1.0  # In nats, on top of the surprisal of a category seen once.
_MAX_CODE_LENGTH = 15  # Longer codes separate more categories, and add encoded features.
_RARE_FRACTION = 0.01  # A category with a smaller tail frequency counts as out of range.
_EXCEEDANCE_SLOPE = 0.2
# An unseen category is less remarkable in a feature that has categories that were seen once.
_UNSEEN_FACTOR_WITH_SINGLETONS = 1.25
_UNSEEN_FACTOR_WITHOUT_SINGLETONS = 3.0


@jitable
def compute_count_surprisal(count: float, n_samples: float) -> float:
    """Compute ``-log(count / n_samples)`` in nats, with ``PSEUDOCOUNT`` added to both."""
    return math.log((n_samples + PSEUDOCOUNT) / (count + PSEUDOCOUNT))


def compute_tail_counts(category_counts: np.ndarray) -> np.ndarray:
    """Count, for each category, the samples whose category is at most as frequent.

    The result has one more entry, for an unseen category. A zero count is treated as 1, so a new
    category is not rare in a feature where many categories occur once (Good-Turing).
    """
    sorted_counts = np.sort(category_counts)
    cumulative_counts = np.append(0, np.cumsum(sorted_counts))
    counts = np.append(category_counts, 0).clip(1)
    return cumulative_counts[np.searchsorted(sorted_counts, counts, side="right")]


def compute_category_surprisal(category_counts: np.ndarray) -> np.ndarray:
    """Compute ``-log P(count <= category_counts[i])`` for each category, in nats.

    Parameters
    ----------
    category_counts : ndarray of shape (n_categories,)

    Returns
    -------
    surprisal : ndarray of shape (n_categories + 1,)
        The last entry is for an unseen category. A zero count is treated as 1, plus
        ``_UNSEEN_CATEGORY_PENALTY``.
    """
    tail_counts = compute_tail_counts(category_counts) + PSEUDOCOUNT
    total_count = category_counts.sum() + PSEUDOCOUNT
    is_unseen = np.append(category_counts, 0) == 0
    return np.log(total_count / tail_counts) + _UNSEEN_CATEGORY_PENALTY * is_unseen


def compute_category_exceedance(category_counts: np.ndarray) -> np.ndarray:
    """Express the rarity of each category as a distance past the fence of a scaled feature.

    With ``f`` the fraction of samples whose category is at most as frequent, the distance is
    ``0.2 * max(0.01 / f - 1, 0)``. The result has one more entry, for an unseen category, which
    lies farther out than any observed one.
    """
    n_observed = max(1, category_counts.sum())
    tail_counts = np.maximum(compute_tail_counts(category_counts)[:-1], 1)
    exceedance = _EXCEEDANCE_SLOPE * np.maximum(0, _RARE_FRACTION * n_observed / tail_counts - 1)
    n_singletons = int(np.count_nonzero(category_counts == 1))
    singleton_exceedance = _EXCEEDANCE_SLOPE * _RARE_FRACTION * n_observed / max(n_singletons, 1)
    factor = _UNSEEN_FACTOR_WITH_SINGLETONS if n_singletons else _UNSEEN_FACTOR_WITHOUT_SINGLETONS
    unseen_exceedance = factor * (1 + singleton_exceedance) ** 2 - 1
    exceedance = np.where(category_counts > 0, exceedance, unseen_exceedance)
    return np.append(exceedance, unseen_exceedance)


def make_hadamard_codes(category_counts: np.ndarray) -> np.ndarray:
    """Assign each category a binary code that implies no order among the categories.

    The 16 most frequent categories get rows of a Hadamard matrix, which are equidistant, and the
    others get random codes. An unseen category gets the complement of the most frequent one's code.

    Returns
    -------
    codes : ndarray of shape (code_length, n_categories + 1), dtype=float32
        The last column is for an unseen category.
    """
    n_seen = int(np.count_nonzero(category_counts))
    code_length = min(_MAX_CODE_LENGTH, 2 ** max(1, (n_seen - 1).bit_length()) - 1)
    codes_by_rank = _make_equidistant_codes(code_length)
    if n_seen > len(codes_by_rank):
        shape = n_seen - len(codes_by_rank), code_length
        codes_by_rank = np.vstack([codes_by_rank, np.random.RandomState(0).randint(2, size=shape)])
    codes = np.ones((code_length, len(category_counts) + 1), dtype=np.float32)
    codes[:, np.argsort(-category_counts, kind="stable")[:n_seen]] = codes_by_rank[:n_seen].T
    return codes


@cache
def _make_equidistant_codes(code_length: int) -> np.ndarray:
    """Return ``code_length + 1`` boolean codes, as rows, with equal pairwise Hamming distances."""
    return hadamard(code_length + 1)[:, 1:] < 0


def concatenate_lookup_tables(
    tables: dict[int, np.ndarray], n_features: int
) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate per-feature lookup tables into one array that a kernel can index.

    Returns the offset of each feature's table, or -1 if it has none, and the concatenated values.
    """
    offsets = np.full(n_features, -1)
    offsets[list(tables)] = np.cumsum([0, *map(len, tables.values())])[:-1]
    return offsets, np.concatenate([[], *tables.values()])
