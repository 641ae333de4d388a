"""Ensembles of random partitions of the feature space into regions.

This package knows nothing of tables or estimators. Its input is ``X_transposed``: encoded data as
a C-ordered float32 array of shape (n_features, n_samples), with no missing values.
"""
