"""Run the stream detectors of massest and river on the same rows."""

import numpy as np
from river import anomaly, preprocessing

from massest import StreamingMassDetector

STREAM_DATASETS = ("http", "smtp", "donors")


def score_stream_with_massest(
    X: np.ndarray, seed: int, batch_size: int = 1000, **parameters: int
) -> np.ndarray:
    """Return prequential (score, then learn) scores of X. Lower is more anomalous."""
    model = StreamingMassDetector(random_state=seed, **parameters)
    return np.concatenate(
        [
            model.score_and_learn(X[start : start + batch_size])
            for start in range(0, len(X), batch_size)
        ]
    )


def score_stream_with_river(X: np.ndarray, seed: int, **parameters: int) -> np.ndarray:
    """Return prequential scores of X from river's HalfSpaceTrees. Lower is more anomalous.

    An online MinMaxScaler precedes the detector, as river's documentation recommends.
    """
    model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=seed, **parameters)
    return -np.array(score_and_learn(model, convert_to_dicts(X)))


def convert_to_dicts(X: np.ndarray) -> list[dict[int, float]]:
    """Convert each row of X to a {column index: value} dictionary."""
    return [dict(enumerate(row)) for row in X.tolist()]


def score_and_learn(model: anomaly.HalfSpaceTrees, rows: list[dict[int, float]]) -> list[float]:
    """Score and then learn each row with a river model, and return the scores."""
    scores = []
    for row in rows:
        scores.append(model.score_one(row))
        model.learn_one(row)
    return scores
