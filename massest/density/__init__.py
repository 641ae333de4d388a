"""Density estimators that divide the mass of a region by its volume."""

from massest.density.estimator import DEMassDensity
from massest.density.linearn import LiNearN

__all__ = ["DEMassDensity", "LiNearN"]
