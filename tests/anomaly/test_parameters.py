"""Each parameter of the detectors has an effect, or is rejected by name."""

import numpy as np
import pytest

from massest import MassAnomalyDetector, StreamingMassDetector
from massest._partitions._registry import PARTITION_BUILDERS
from tests.conventions import assert_parameters_have_effect

X = np.random.default_rng(0).normal(size=(600, 3))
ENSEMBLE_PARAMETERS = {"n_estimators": 3, "max_samples": 16, "level": 2}
MODES = [
    {},
    {"relative": True},
    {"novelty": True},
    {"false_alarm_rate": 0.02},
    {"novelty": True, "relative": True},
    {"novelty": True, "partition": "isolation"},
    *({"partition": name} for name in PARTITION_BUILDERS),
]


def compute_decisions(estimator):
    return estimator.fit(X).decision_function(X + 0.5)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_batch_parameters_have_effect_or_are_rejected(mode):
    alternatives = ENSEMBLE_PARAMETERS | {
        "partition": "half-space" if mode.get("partition") == "grid" else "grid",
        "relative": not mode.get("relative"),
        "contamination": 0.2,
        "false_alarm_rate": 0.1,
    }
    if "false_alarm_rate" not in mode:  # It implies novelty=True.
        alternatives["novelty"] = not mode.get("novelty")
    estimator = MassAnomalyDetector(random_state=0, **mode)
    assert_parameters_have_effect(estimator, alternatives, compute_decisions)


@pytest.mark.parametrize("mode", [{"novelty": True}, {"false_alarm_rate": 0.02}], ids=str)
@pytest.mark.parametrize("name", ENSEMBLE_PARAMETERS)
def test_neighbor_model_rejects_ensemble_parameters(mode, name):
    estimator = MassAnomalyDetector(**mode, **{name: ENSEMBLE_PARAMETERS[name]})
    with pytest.raises(ValueError, match=f"{name}=.* no effect with {next(iter(mode))}"):
        estimator.fit(X)


def test_stream_parameters_have_effect():
    alternatives = {"n_estimators": 3, "window_size": 50, "level": 2, "false_alarm_rate": 0.1}
    estimator = StreamingMassDetector(random_state=0)
    assert_parameters_have_effect(estimator, alternatives, compute_decisions)
