"""The base class of ``MassTER`` and ``LiNearNCluster``."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import ClusterMixin

from massest._base import SampleEstimator
from massest._partitions._partition import Partition
from massest._partitions._subsamples import Subsamples
from massest._preprocessing._encoder import EncodedRows, Encoder
from massest._utils._dask import blockwise
from massest._utils._validation import check_count, resolve_sample_size
from massest.cluster._region_merging import merge_dense_regions, select_most_stable_clustering
from massest.cluster._rounding import dequantize_features, find_rounding_resolutions
from massest.cluster._score import ClusterScoreMixin

# A row is noise if its out-of-range penalty exceeds the highest in its cluster by this many bits.
_PENALTY_TOLERANCE = 1.0


class RegionClusterer(ClusterMixin, ClusterScoreMixin, SampleEstimator, ABC):
    """Merge the dense regions of random partitions on a sample, and label rows by their regions.

    A subclass defines the regions and which of them are dense, at one or more scales.
    """

    min_cluster_size: int
    labels_: Any

    @abstractmethod
    def _iterate_dense_regions(
        self, subsamples: Subsamples
    ) -> Iterator[tuple[Partition, np.ndarray]]:
        """Yield a partition and the mask of its dense regions for each scale, sorted by scale."""

    def _check_parameters(self) -> None:
        check_count(self.n_estimators, "n_estimators")
        check_count(self.min_cluster_size, "min_cluster_size")
        resolve_sample_size(self.max_samples, n_rows=1)

    @blockwise
    def predict(self, X: Any) -> np.ndarray:
        """Label rows without changing the clusters. The training rows get ``labels_``.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection
            Rows with the columns seen in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples,)
            The cluster of each row, or -1 for noise.
        """

        def predict_chunk(values: np.ndarray) -> np.ndarray:
            return self._predict_encoded(self._encoder.encode(values))

        return self._map_chunks(X, predict_chunk, values_per_row=self._values_per_row).astype(
            np.intp, copy=False
        )

    def _fit(self, X: Any, sample_weight: Any, is_partial: bool) -> None:
        self._check_parameters()
        sample, rng = self._draw_sample(X, None, sample_weight, is_partial)
        self._encoder, encoded = Encoder.fit(sample)
        resolutions = find_rounding_resolutions(encoded.X_transposed)
        X_transposed = dequantize_features(encoded.X_transposed, resolutions)
        subsamples = self._draw_subsamples(X_transposed, self._encoder.feature_weights, rng)
        weights = np.ones(X_transposed.shape[1])  # The sample was drawn by sample_weight.
        self._regions, labels = select_most_stable_clustering(
            merge_dense_regions(
                partition, is_dense, X_transposed, weights, self.min_cluster_size, self._runner
            )
            for partition, is_dense in self._iterate_dense_regions(subsamples)
        )
        # The encoder compresses extreme values, so an outermost region can also hold very distant
        # rows. Each cluster therefore has a maximum penalty; the last entry is for noise.
        self._max_penalties = np.zeros(self._regions.labels.max() + 2)
        np.maximum.at(self._max_penalties, labels, encoded.out_of_range_penalty)
        self._values_per_row = subsamples.values_per_row
        self.max_samples_ = subsamples.subsample_size
        self.labels_ = self.predict(X)

    def _predict_encoded(self, encoded: EncodedRows) -> np.ndarray:
        """Label encoded rows by their regions; rows far outside the training range are noise."""
        labels = self._regions.predict(encoded.X_transposed)
        is_in_range = (
            encoded.out_of_range_penalty <= self._max_penalties[labels] + _PENALTY_TOLERANCE
        )
        return np.where(is_in_range, labels, -1)
