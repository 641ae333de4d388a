"""Anomaly detection in a stream."""

from massest.stream.detector import StreamingMassDetector

__all__ = ["StreamingMassDetector"]
