"""Clustering estimators."""

from massest.cluster.clusterer import MassClusterer
from massest.cluster.dbscan import DEMassDBSCAN
from massest.cluster.linearn import LiNearNCluster
from massest.cluster.masster import MassTER
from massest.cluster.mbscan import MBSCAN

__all__ = ["MBSCAN", "DEMassDBSCAN", "LiNearNCluster", "MassClusterer", "MassTER"]
