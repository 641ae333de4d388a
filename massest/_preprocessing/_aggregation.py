"""Sum the columns of a wide table of mostly zeros, such as word counts, into a few buckets.

A split on one such column separates almost no rows. Columns that are associated with the same class
or cluster of rows share a bucket, so the sums keep what distinguishes those rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import rel_entr

from massest._preprocessing._table import MAX_UNAGGREGATED_COLUMNS, Table
from massest._utils._serialization import stored

_MAX_NONZERO_FRACTION = 0.1
# A column that is non-zero in more than this fraction of rows is dense, and is not summed.
_DENSE_COLUMN_FRACTION = 0.25
_MAX_DENSE_COLUMNS = 1024
# More clusters and buckets keep more detail, but leave more zeros in each bucket.
_N_ROW_CLUSTERS = 32
_MAX_GROUP_BUCKETS = 512
# Both are prime, so that no regular layout of the columns aligns with the buckets. Hashed buckets
# are noise to a classifier, which therefore gets fewer.
_N_HASHED_BUCKETS = 31
_N_HASHED_BUCKETS_WITH_CLASSES = 7
_MIN_LOG_LIKELIHOOD_RATIO = 4.5  # In nats; z ** 2 / 2 at three standard deviations.
_MAX_CLUSTERED_ROWS = 2048
_MIN_NONZEROS = 4
_MIN_NONZEROS_WITH_CLASSES = 2
_MAX_SUM = 1e308


@stored("feature aggregator")
@dataclass(frozen=True)
class FeatureAggregator:
    """An assignment of each column of a wide sparse table to one bucket.

    The buckets are, in order: the hashed buckets, which take each unlisted column j as
    ``j % n_hashed_buckets``; those of the columns that are associated with a group of rows; and one
    for each dense column. Only the last keep missing values; elsewhere they count as 0.

    Attributes
    ----------
    n_columns : int
        The number of columns of the table.
    columns, buckets : ndarray of shape (n_listed_columns,)
        The columns that are not hashed, with the dense ones last, and the bucket of each.
    n_hashed_buckets, n_dense_columns : int
    """

    n_columns: int
    columns: np.ndarray
    buckets: np.ndarray
    n_hashed_buckets: int
    n_dense_columns: int

    @classmethod
    def fit(
        cls, table: Table, rows: np.ndarray, labels: np.ndarray | None = None
    ) -> "FeatureAggregator":
        """Assign columns to buckets, from the non-zeros of the shuffled ``rows`` of ``table``.

        The groups of rows are the classes in ``labels`` if there are several, or else clusters.
        """
        if labels is not None and np.ptp(labels) == 0:
            labels = None
        if labels is None:
            rows = rows[:_MAX_CLUSTERED_ROWS]
        indicators = _read_nonzero_indicators(table, rows)
        nonzero_counts = np.bincount(indicators.indices, minlength=table.n_columns)

        is_dense = nonzero_counts > max(_DENSE_COLUMN_FRACTION * len(rows), 1)
        dense_columns = np.flatnonzero(is_dense)
        by_count = np.argsort(-nonzero_counts[dense_columns], kind="stable")
        dense_columns = dense_columns[by_count[:_MAX_DENSE_COLUMNS]]
        nonzero_counts[dense_columns] = 0

        min_nonzeros = _MIN_NONZEROS if labels is None else _MIN_NONZEROS_WITH_CLASSES
        candidates = np.flatnonzero(nonzero_counts >= min_nonzeros)
        occurrences = indicators[:, candidates].T.tocsr()
        row_groups = _cluster_rows(occurrences) if labels is None else labels
        selected, group_buckets = _assign_group_buckets(occurrences, row_groups)

        n_hashed = _N_HASHED_BUCKETS if labels is None else _N_HASHED_BUCKETS_WITH_CLASSES
        dense_buckets = group_buckets.max(initial=-1) + 1 + np.arange(len(dense_columns))
        buckets = (n_hashed + np.append(group_buckets, dense_buckets)).astype(np.uint16)
        columns = np.append(candidates[selected], dense_columns)
        return cls(table.n_columns, columns, buckets, n_hashed, len(dense_columns))

    @cached_property
    def n_buckets(self) -> int:
        """The number of buckets."""
        return max(self.n_hashed_buckets, int(self.buckets.max(initial=0)) + 1)

    @property
    def dense_buckets(self) -> dict[int, int]:
        """The bucket of each dense column, by column index."""
        first = len(self.columns) - self.n_dense_columns
        return dict(zip(self.columns[first:].tolist(), self.buckets[first:].tolist(), strict=True))

    @cached_property
    def _column_buckets(self) -> np.ndarray:
        """The bucket of every column."""
        hashed_buckets = np.arange(self.n_hashed_buckets, dtype=np.uint16)
        buckets = np.tile(hashed_buckets, self.n_columns // self.n_hashed_buckets + 1)[
            : self.n_columns
        ]
        buckets[self.columns] = self.buckets
        return buckets

    @cached_property
    def _first_columns(self) -> np.ndarray:
        """The lowest column index in each bucket."""
        first_columns = np.zeros(self.n_buckets, dtype=np.intp)
        buckets, columns = np.unique(self._column_buckets, return_index=True)
        first_columns[buckets] = columns
        return first_columns

    def transform(self, X: Any) -> np.ndarray:
        """Sum each row of the CSR matrix ``X`` by bucket, to shape (n_rows, n_buckets)."""
        flat_indices, values = self._locate_entries(X)
        sums = np.bincount(flat_indices, values, X.shape[0] * self.n_buckets).astype(
            float, copy=False
        )
        return sums.clip(-_MAX_SUM, _MAX_SUM, out=sums).reshape(-1, self.n_buckets)

    def distribute_to_columns(self, contributions: np.ndarray, X: Any) -> sparse.csr_array:
        """Divide each bucket's contribution among its columns, in proportion to ``abs(X)``.

        ``contributions`` has shape (n_rows, n_buckets), and the result has the shape of the CSR
        matrix ``X``. Where a row has only zeros in a bucket, its first column takes all.
        """
        flat_indices, values = self._locate_entries(X)
        magnitudes = np.nan_to_num(np.abs(values))
        contributions = contributions.ravel()
        totals = np.bincount(flat_indices, magnitudes, contributions.size)
        empty_indices = np.flatnonzero(totals == 0)
        totals[empty_indices] = 1
        divided = contributions[flat_indices] * magnitudes / totals[flat_indices]
        data = np.append(divided, contributions[empty_indices])
        rows = np.append(flat_indices, empty_indices) // self.n_buckets
        columns = np.append(X.indices, self._first_columns[empty_indices % self.n_buckets])
        return sparse.csr_array((data, (rows, columns)), shape=X.shape)

    def _locate_entries(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return ``row * n_buckets + bucket`` and the value to add, for each entry of CSR ``X``."""
        buckets = self._column_buckets.take(X.indices)
        values = X.data.astype(float, copy=False)
        is_missing = np.isnan(values)
        if is_missing.any():
            values = np.where(
                is_missing & (buckets < self.n_buckets - self.n_dense_columns), 0, values
            )
        flat_indices = (np.arange(X.shape[0]) * self.n_buckets).repeat(np.diff(X.indptr))
        flat_indices += buckets
        return flat_indices, values


def should_aggregate(table: Table) -> bool:
    """Return whether a table, dense or sparse, is numeric, very wide and at least 90% zeros."""
    if not table.is_numeric or table.n_columns <= MAX_UNAGGREGATED_COLUMNS:
        return False
    max_nonzeros = _MAX_NONZERO_FRACTION * table.n_rows * table.n_columns
    if sparse.issparse(table.data):
        return bool(np.count_nonzero(table.data.data) <= max_nonzeros)
    n_nonzeros = 0
    chunk_size = table.compute_chunk_size()
    for start in range(0, table.n_rows, chunk_size):
        n_nonzeros += int(np.count_nonzero(table.read_numbers(start, start + chunk_size)))
        if n_nonzeros > max_nonzeros:
            return False
    return True


def _read_nonzero_indicators(table: Table, rows: np.ndarray) -> sparse.csr_array:
    """Return a float64 matrix that is 1 wherever these rows of ``table`` are not 0."""
    chunk_size = table.n_rows if sparse.issparse(table.data) else table.compute_chunk_size()
    starts = range(0, table.n_rows, chunk_size)
    chunks = [table.read_sparse(start, start + chunk_size) for start in starts]
    X = sparse.vstack(chunks, format="csr") if len(chunks) > 1 else chunks[0]
    return sparse.csr_array(X[rows] != 0, dtype=np.float64)


def _cluster_rows(occurrences: sparse.csr_array) -> np.ndarray:
    """Label the rows by one round of co-clustering, seeded with the first rows.

    Each row joins the seed with which it shares the most columns, weighted by inverse frequency.
    Each column then joins its best group, and votes for that group in the rows that have it.
    ``occurrences`` is the 0/1 matrix of shape (n_columns, n_rows).
    """
    inverse_frequency = 1 / np.diff(occurrences.indptr)[:, None]
    seeds = occurrences[:, :_N_ROW_CLUSTERS].toarray()
    seed_similarity = occurrences.T @ (seeds * inverse_frequency)
    np.fill_diagonal(seed_similarity, 0)
    column_groups, _ = _find_best_groups(occurrences, seed_similarity.argmax(axis=1))
    is_member = column_groups[:, None] == np.arange(_N_ROW_CLUSTERS)
    votes = occurrences.T @ (is_member * np.sqrt(inverse_frequency))
    return (votes / np.sqrt(votes.sum(axis=0) + 1e-9)).argmax(axis=1)


def _find_best_groups(
    occurrences: sparse.csr_array, row_groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the group in which each column is most overrepresented, and its log likelihood ratio.

    For a column with n occurrences, o of them in the group and e expected there, the binomial
    ratio is ``o log(o / e) + (n - o) log((n - o) / (n - e))``, or 0 if o <= e. ``occurrences`` is
    the 0/1 matrix of shape (n_columns, n_rows), in which every column occurs.
    """
    n_rows = len(row_groups)
    membership = sparse.csr_array((np.ones(n_rows), row_groups, np.arange(n_rows + 1)))
    counts = occurrences @ membership
    counts.sort_indices()
    entry_columns = np.arange(counts.shape[0]).repeat(np.diff(counts.indptr))
    observed = counts.data
    totals = np.diff(occurrences.indptr)[entry_columns]
    group_fractions = np.bincount(counts.indices, observed) / max(observed.sum(), 1)
    expected = totals * group_fractions[counts.indices]
    log_ratios = rel_entr(observed, expected) + rel_entr(totals - observed, totals - expected)
    log_ratios[observed <= expected] = 0
    max_log_ratios = np.maximum.reduceat(log_ratios, counts.indptr[:-1])
    best_entries = np.flatnonzero(log_ratios == max_log_ratios[entry_columns])
    is_first_of_column = np.diff(entry_columns[best_entries], prepend=-1) > 0
    return counts.indices[best_entries[is_first_of_column]], max_log_ratios


def _assign_group_buckets(
    occurrences: sparse.csr_array, row_groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Select the columns that are significantly associated with a group; return them and buckets.

    With few groups, each gets several buckets, by quantile of the log likelihood ratio, so that
    weakly associated columns do not dilute strong ones. Buckets are numbered from 0.
    """
    best_groups, log_ratios = _find_best_groups(occurrences, row_groups)
    selected = np.flatnonzero(log_ratios > _MIN_LOG_LIKELIHOOD_RATIO)
    selected = selected[np.lexsort((log_ratios[selected], best_groups[selected]))]
    _, group_starts, groups, group_sizes = np.unique(
        best_groups[selected], return_index=True, return_inverse=True, return_counts=True
    )
    n_quantiles = max(1, _N_ROW_CLUSTERS // max(len(group_sizes), 1))
    ranks = np.arange(len(selected)) - group_starts[groups]
    quantiles = ranks * n_quantiles // group_sizes[groups]
    buckets = (groups * n_quantiles + quantiles) % _MAX_GROUP_BUCKETS
    return selected, np.unique(buckets, return_inverse=True)[1]
