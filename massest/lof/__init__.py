"""A fast replacement for scikit-learn's ``LocalOutlierFactor``."""

from massest.lof.estimator import DEMassLOF

__all__ = ["DEMassLOF"]
