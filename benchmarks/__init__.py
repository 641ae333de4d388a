"""Benchmarks that compare massest with its peers. Run ``python -m benchmarks --help``."""
