"""Score components, per-value tests, calibration and reports of the anomaly detectors."""
