"""Subsamples with a fixed number of samples of each class."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from massest._partitions._subsamples import Subsamples
from massest._preprocessing._sample import group_rows_by_class


@dataclass(frozen=True, kw_only=True)
class StratifiedSubsamples(Subsamples):
    """Subsamples that each contain ``class_sizes[c]`` samples of class c, sorted by class.

    Attributes
    ----------
    labels : ndarray of shape (n_samples,)
        The class index of each sample.
    class_sizes : ndarray of shape (n_classes,)
    within_class_indices : list of ndarray of shape (n_estimators, class_sizes[c])
        For each class, the drawn samples as indices into that class's samples.
    """

    labels: np.ndarray
    class_sizes: np.ndarray
    within_class_indices: list[np.ndarray]

    @classmethod
    def stratify(
        cls, subsamples: Subsamples, labels: np.ndarray, class_sizes: np.ndarray
    ) -> "StratifiedSubsamples":
        """Draw ``class_sizes[c]`` samples of each class c for each tree, without replacement."""
        class_counts = np.bincount(labels, minlength=len(class_sizes))
        within_class_indices = []
        for count, size in zip(class_counts, class_sizes, strict=True):
            # The drawn indices depend only on the number of samples, so any slice serves.
            X_transposed = subsamples.X_transposed[:, : max(count, 1)]
            within_class_indices.append(
                replace(subsamples, X_transposed=X_transposed, subsample_size=size).row_indices
            )
        return cls(
            **vars(subsamples),
            labels=labels,
            class_sizes=class_sizes,
            within_class_indices=within_class_indices,
        )

    @cached_property
    def class_rows(self) -> list[np.ndarray]:
        """The indices of each class's samples."""
        return group_rows_by_class(self.labels, len(self.class_sizes))

    @cached_property
    def row_indices(self) -> np.ndarray:
        """The indices of each tree's samples: uint32, of shape (n_estimators, subsample_size)."""
        pairs = zip(self.class_rows, self.within_class_indices, strict=True)
        return np.hstack([rows.astype(np.uint32)[indices] for rows, indices in pairs])

    @property
    def n_varying_features(self) -> int:
        """The number of features that a tree can split."""
        return int(np.count_nonzero(self.feature_probabilities))

    def select_class(self, class_index: int) -> "StratifiedSubsamples":
        """Return the same subsamples, restricted to the samples of one class."""
        rows = self.class_rows[class_index]
        return replace(
            self,
            X_transposed=self.X_transposed.take(rows, axis=1),
            subsample_size=int(self.class_sizes[class_index]),
            labels=np.zeros(len(rows), dtype=int),
            class_sizes=self.class_sizes[[class_index]],
            within_class_indices=[self.within_class_indices[class_index]],
        )
