"""Bayes classifiers whose likelihoods come from mass."""

from massest.bayes.demass import DEMassBayes
from massest.bayes.mass import MassBayes

__all__ = ["DEMassBayes", "MassBayes"]
