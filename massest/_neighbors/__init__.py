"""Neighbor searches and the metrics that they run under, and union-find."""
