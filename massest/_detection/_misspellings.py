"""Find the frequent categories of which a rarer one could be a misspelling."""

import re
from typing import Any

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

N_SOURCES = 3
_MAX_SOURCE_CATEGORIES = 256
_MIN_COUNT_RATIO = 3  # A source is at least this many times as frequent as its misspelling.
# By edit distance, where 0 is a difference in case or in surrounding white space: the probability
# that a misspelling takes one given form, and that a valid name is this near another by chance.
_FORM_PROBABILITIES = np.array([0.1, 0.1, 0.002, 0.0002])
_CHANCE_RATES = np.array([0.0002, 0.002, 0.006, 0.02])
_MAX_DISTANCE = len(_FORM_PROBABILITIES) - 1
_NUMBER_CHARACTERS = re.compile(r"[\d.,+-]")


def find_misspelling_sources(
    names: list[Any], counts: np.ndarray, categories: list[Any], category_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``categories`` that each of ``names`` is likeliest to be a misspelling of.

    The weight of a source is the probability that its misspelling takes this form, over the
    probability that a valid name would be this near to it. The latter is measured among the
    frequent categories, so codes that all resemble each other get little weight. Names that differ
    only in their digits are different numbers, not misspellings.

    Parameters
    ----------
    names : list of length n_names
    counts : ndarray of shape (n_names,)
    categories : list of length n_categories
    category_counts : ndarray of shape (n_categories,)

    Returns
    -------
    codes : ndarray of shape (n_names, N_SOURCES)
        Indices into ``categories``.
    weights : ndarray of shape (n_names, N_SOURCES)
        In descending order of weight times frequency, and 0 where there is no source.
    """
    sources = np.argsort(-category_counts, kind="stable")[:_MAX_SOURCE_CATEGORIES]
    is_text = np.array([isinstance(categories[code], str) for code in sources], bool)
    sources = sources[is_text & (category_counts[sources] >= _MIN_COUNT_RATIO)]
    source_counts = category_counts[sources]
    codes = np.zeros((len(names), N_SOURCES), np.int64)
    weights = np.zeros((len(names), N_SOURCES))
    rare = np.flatnonzero(counts * _MIN_COUNT_RATIO <= source_counts.max(initial=0))
    if not len(rare) or not len(sources):
        return codes, weights

    source_names = [categories[code].casefold().strip() for code in sources]
    rare_names = [str(names[index]).casefold().strip() for index in rare]
    name_indices, source_indices, distances = _find_near_pairs(rare_names, source_names)
    is_rarer = counts[rare[name_indices]] * _MIN_COUNT_RATIO <= source_counts[source_indices]
    if not is_rarer.any():
        return codes, weights
    name_indices = rare[name_indices[is_rarer]]
    source_indices = source_indices[is_rarer]
    distances = distances[is_rarer]

    # Each character fewer than 2 * distance + 2 makes a chance match ten times as likely.
    lengths = np.array(list(map(len, source_names)))[source_indices]
    shortness = np.clip(2 * distances + 2 - lengths, 0, 3) * (distances > 0)
    chance_rates = _CHANCE_RATES[distances] * 10.0**shortness
    chance_rates += _measure_near_fractions(source_names, source_counts)[distances]
    pair_weights = _FORM_PROBABILITIES[distances] / np.minimum(chance_rates, 1)
    order = np.lexsort((-pair_weights * source_counts[source_indices], name_indices))
    ranks = np.arange(len(order)) - np.searchsorted(name_indices[order], name_indices[order])
    order = order[ranks < N_SOURCES]
    slots = name_indices[order], ranks[ranks < N_SOURCES]
    codes[slots] = sources[source_indices[order]]
    weights[slots] = pair_weights[order]
    return codes, weights


def _find_near_pairs(names: list[str], sources: list[str]) -> tuple[np.ndarray, ...]:
    """Return the name index, the source index and the edit distance of each near pair."""
    distances = process.cdist(names, sources, scorer=OSA.distance, score_cutoff=_MAX_DISTANCE)
    max_distances = np.minimum(np.array(list(map(len, sources))) // 2, _MAX_DISTANCE)
    name_indices, source_indices = np.nonzero(distances <= max_distances)
    pair_distances = distances[name_indices, source_indices].astype(np.intp)
    stems = np.array([hash(_NUMBER_CHARACTERS.sub("", name)) for name in [*names, *sources]])
    is_kept = (stems[name_indices] != stems[len(names) + source_indices]) | (pair_distances == 0)
    return name_indices[is_kept], source_indices[is_kept], pair_distances[is_kept]


def _measure_near_fractions(names: list[str], counts: np.ndarray) -> np.ndarray:
    """Return the fraction of rows whose name is within d edits of a similarly frequent name.

    The result is indexed by d, from 0 to ``_MAX_DISTANCE``. Two names are similarly frequent if
    the ratio of their ``counts`` is below ``_MIN_COUNT_RATIO``.
    """
    first, second, distances = _find_near_pairs(names, names)
    larger_counts = np.maximum(counts[first], counts[second])
    smaller_counts = np.minimum(counts[first], counts[second])
    is_peer = (first != second) & (larger_counts < _MIN_COUNT_RATIO * smaller_counts)
    nearest = np.full(len(names), _MAX_DISTANCE + 1)
    np.minimum.at(nearest, first[is_peer], distances[is_peer])
    return np.cumsum(np.bincount(nearest, counts, _MAX_DISTANCE + 2))[:-1] / counts.sum()
