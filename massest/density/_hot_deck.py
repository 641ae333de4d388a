"""Hot-deck imputation of the training sample.

Imputing a central value, as scoring does, would create modes that the data does not have. Fitting
therefore copies each missing value from one similar sample, the donor.
"""

import numpy as np

from massest._preprocessing._imputer import impute_missing

_MAX_NON_DONORS = 4096
_BLOCK_SIZE = 256  # Each block of samples gets new donors, so that no donor is copied often.
_CANDIDATES_PER_BLOCK = 512
_DONORS_PER_BLOCK = 85
# The imputer takes the median of the three nearest donors, so three copies make it take one value.
_COPIES_PER_DONOR = 3


def count_non_donors(n_samples: int) -> int:
    """Return how many leading samples are never donors, and so can serve for validation."""
    return max(1, min(n_samples // 2, _MAX_NON_DONORS))


def impute_hot_deck(
    X: np.ndarray, X_scaled: np.ndarray, feature_association: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a copy of ``X`` in which each missing value is taken from a similar sample.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features), dtype=float64
        Samples in random order. A feature with no observed value stays NaN.
    X_scaled : ndarray of shape (n_features, n_samples), dtype=float32
        ``X`` after robust scaling, in which similarity is measured.
    feature_association : ndarray of shape (n_features, n_features), dtype=float32
        The weight of each feature in the search for a donor of each other feature.
    rng : Generator
    """
    is_missing = np.isnan(X_scaled)
    incomplete_features = np.flatnonzero(is_missing.any(axis=1) & ~is_missing.all(axis=1))
    X_donors = X_scaled.copy()
    for feature in incomplete_features:
        observed = X_scaled[feature, ~is_missing[feature]]
        X_donors[feature, is_missing[feature]] = rng.choice(observed, len(X) - len(observed))
    X_imputed = _impute_blocks(X_scaled, np.nan_to_num(X_donors), feature_association, rng)

    # Inverting the float32 scaling would put an imputed value 1e-8 away from the observed one, and
    # dequantization would take that for the resolution. Look up the exact value instead.
    X_complete = X.copy()
    for feature in incomplete_features:
        observed_rows = np.flatnonzero(~is_missing[feature])
        sorted_rows = observed_rows[np.argsort(X_scaled[feature, observed_rows])]
        imputed = X_imputed[feature, is_missing[feature]]
        ranks = np.searchsorted(X_scaled[feature, sorted_rows], imputed)
        X_complete[is_missing[feature], feature] = X[sorted_rows[ranks], feature]
    return X_complete


def _impute_blocks(
    X_scaled: np.ndarray,
    X_donors: np.ndarray,
    feature_association: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Impute each block of ``X_scaled`` from the most complete of some random samples.

    ``X_donors`` is ``X_scaled`` with random observed values in place of the missing ones. Both have
    shape (n_features, n_samples), as has the result.
    """
    n_samples = X_scaled.shape[1]
    missing_counts = np.isnan(X_scaled).sum(axis=0)
    eligible_rows = np.arange(min(count_non_donors(n_samples), n_samples - 1), n_samples)
    n_candidates = min(len(eligible_rows), _CANDIDATES_PER_BLOCK)
    X_imputed = np.empty_like(X_scaled)
    for start in range(0, n_samples, _BLOCK_SIZE):
        candidates = rng.choice(eligible_rows, n_candidates, replace=False)
        order = np.argsort(missing_counts[candidates], kind="stable")
        donor_rows = candidates[order[:_DONORS_PER_BLOCK]].repeat(_COPIES_PER_DONOR)
        block = X_scaled[:, start : start + _BLOCK_SIZE].copy()
        impute_missing(block, X_donors.take(donor_rows, axis=1), feature_association)
        X_imputed[:, start : start + _BLOCK_SIZE] = block
    return X_imputed
