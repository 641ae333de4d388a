"""Anomaly detection."""

from massest.anomaly.detector import MassAnomalyDetector
from massest.anomaly.semi_supervised import SemiSupervisedMassDetector

__all__ = ["MassAnomalyDetector", "SemiSupervisedMassDetector"]
