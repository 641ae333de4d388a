"""Evaluate a local outlier factor model without labels, to select its ``n_neighbors``."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import spearmanr

from massest._preprocessing._sampler import choose_rows
from massest.metrics._ranking import compute_synthetic_outlier_auc

# These bound the time and the memory of an evaluation, whose samples are made dense.
_MAX_EVALUATION_SAMPLES = 2048
_MAX_EVALUATION_VALUES = 2**22
_MIN_EVALUATION_SAMPLES = 3

ScoreFunction = Callable[[np.ndarray], np.ndarray]


def compute_lof_score(
    X: Any, score_with_model: ScoreFunction, fit_and_score: ScoreFunction
) -> float:
    """Compute ``max(2 * auc - 1, 0) * max(rho, 0)`` on a random subset of the rows of ``X``.

    ``auc`` is the ROC AUC of ``score_with_model`` against synthetic outliers. ``rho`` is the
    Spearman correlation between its scores and those of ``fit_and_score``, which finds the
    neighbors of the rows among themselves. Both functions take dense rows.
    """
    rng = np.random.default_rng(0)
    max_samples = min(_MAX_EVALUATION_SAMPLES, _MAX_EVALUATION_VALUES // X.shape[1] + 1)
    rows = X[choose_rows(X.shape[0], max_samples, rng)]
    rows = rows.toarray() if sparse.issparse(rows) else rows
    if len(rows) < _MIN_EVALUATION_SAMPLES:
        raise ValueError(
            f"score compares rows, so it needs at least {_MIN_EVALUATION_SAMPLES}; got {len(rows)}."
        )
    auc = compute_synthetic_outlier_auc(
        lambda X_transposed: score_with_model(X_transposed.T), rows.T.astype(float), rng
    )
    model_scores = score_with_model(rows)
    refitted_scores = fit_and_score(rows)
    if np.ptp(model_scores) == 0 or np.ptp(refitted_scores) == 0:
        return 0.0
    correlation = spearmanr(model_scores, refitted_scores).statistic
    return float(max(2 * auc - 1, 0) * max(correlation, 0))
