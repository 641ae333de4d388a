"""The transformer that turns frequent itemsets into features."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from massest._base import Estimator, rollback_on_error
from massest._preprocessing._basket_frames import (
    get_column_names,
    is_frame_or_series,
    read_first_numeric_rows,
)
from massest._preprocessing._item_columns import make_itemset_column
from massest._utils._dask import is_dask, make_example_rows, map_blocks_to_sparse_array
from massest._utils._parallel import Runner
from massest._utils._validation import check_count, reject_unused_parameters
from massest.rules._measures.catalogue import resolve_measure
from massest.rules._mining._attributes import as_attribute_table
from massest.rules._mining._baskets import fill_masked_quantities
from massest.rules._mining._constraints import (
    SearchConstraints,
    SizeLimitError,
    check_min_support,
    resolve_min_count,
)
from massest.rules._mining._dataset import (
    Dataset,
    load_attribute_table,
    load_dataset,
    reject_unused_n_bins,
)
from massest.rules._mining._pattern_selection import select_patterns
from massest.rules._mining._prefix_tree import PrefixTree
from massest.rules._mining._search import find_frequent_itemsets
from massest.rules._mining._validation import N_INSPECTED_ROWS

# More candidates allow longer patterns, and take more time and memory to score for each class.
_MAX_CANDIDATES = 1_000_000


class RuleFeatures(TransformerMixin, Estimator):
    """Turn baskets, or the rows of a table, into one sparse column for each chosen pattern.

    A pattern is a frequent itemset, and its column is 1 where a basket contains all of it. ``X`` is
    whatever ``RuleMiner`` takes. A table of numbers that cannot be quantities, because some are
    negative or fractional or none is 0, is cut into ranges too.

    With ``y``, a pattern is scored as the rule *pattern → class*, and must score better than each
    of its subsets. In round-robin order, each class selects its best pattern by ``measure``, and
    the pattern that gains most over its subsets. Without ``y``, the patterns are selected whose
    columns differ from those of their subsets on the most baskets.

    Parameters
    ----------
    max_features : int, default=200
        The maximum number of patterns to keep.
    measure : str or Measure, default="phi"
        What makes a rule good: a key of ``MEASURES``, a formula or a ``Measure``. Without ``y``,
        another value raises an error.
    min_support : float or int, default=0.01
        The fraction of the baskets, or as an integer their number, that contain a pattern.
    max_length : int, default=3
        The maximum number of items in a pattern. It is lowered if there would be over a million
        candidate patterns.
    n_bins : int, default=4
        The maximum number of ranges that a numeric column is cut into. For input with no such
        column, another value raises an error.
    n_jobs : int, default=None
        The number of threads.
    verbose : int, default=0
        Whether to show progress.

    Attributes
    ----------
    patterns_ : list of tuples
        The items of each column, shortest first.
    n_features_in_ : int
        The number of columns, if ``X`` was a table.
    feature_names_in_ : ndarray of str
        Their names, if ``X`` was a frame.

    See Also
    --------
    RuleMiner : Find association rules.

    Examples
    --------
    >>> from massest.rules import RuleFeatures
    >>> baskets = [["tea", "milk"], ["tea"], ["milk"], ["jam"]] * 5
    >>> features = RuleFeatures(max_features=2).fit(baskets, [0, 1, 1, 1] * 5)
    >>> features.get_feature_names_out().tolist()
    ['milk', 'milk & tea']
    >>> features.transform([["milk", "tea", "bread"]]).toarray()
    array([[1., 1.]])
    """

    def __init__(
        self,
        max_features: int = 200,
        *,
        measure: Any = "phi",
        min_support: float = 0.01,
        max_length: int = 3,
        n_bins: int = 4,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.max_features = max_features
        self.measure = measure
        self.min_support = min_support
        self.max_length = max_length
        self.n_bins = n_bins
        self.n_jobs = n_jobs
        self.verbose = verbose

    @rollback_on_error
    def fit(self, X: Any, y: Any = None) -> Self:
        """Select the patterns. A continuous ``y`` is split into two classes at its median."""
        max_features = check_count(self.max_features, "max_features")
        measure = resolve_measure(self.measure)
        if y is None:
            reject_unused_parameters(self, ["measure"], "y=None")
        min_support = check_min_support(self.min_support)
        max_length = check_count(self.max_length, "max_length")
        n_bins = check_count(self.n_bins, "n_bins", 2)
        runner = self._runner

        X = self._validate_table(X, reset=True)
        if _is_continuous_table(X):
            dataset = load_attribute_table(X, n_bins)
        else:
            dataset = load_dataset(X, n_bins, always_bin_measurements=True)
        reject_unused_n_bins(self, dataset)
        min_count = resolve_min_count(min_support, dataset.n_baskets)
        tree = _find_candidate_patterns(dataset, min_count, max_length, runner)
        self._patterns = select_patterns(tree, dataset, y, measure, max_features, runner)
        self._input_format = dataset.input_format
        return self

    def transform(self, X: Any) -> Any:
        """Return a CSR matrix of shape (n_baskets, n_patterns); for Dask, a lazy array of them."""
        check_is_fitted(self)
        X = self._validate_table(X, reset=False)
        patterns = self._patterns
        read_baskets = partial(
            self._input_format.read_baskets,
            model_items=patterns.items,
            required_items=patterns.items,
        )

        def transform_block(block: Any) -> sparse.csr_matrix:
            matches = patterns.match_antecedents(read_baskets(block), Runner())
            return sparse.csr_matrix(matches, dtype=float)

        if is_dask(X):
            return map_blocks_to_sparse_array(transform_block, X, len(patterns.antecedents))
        baskets = read_baskets(X)
        baskets.raise_if_invalid()
        return sparse.csr_matrix(patterns.match_antecedents(baskets, self._runner), dtype=float)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Select the patterns, and return their columns for ``X``."""
        if isinstance(X, Iterator):
            X = list(X)
        return self.fit(X, y).transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return each pattern's items, joined by " & "."""
        names = np.array([" & ".join(map(str, pattern)) for pattern in self.patterns_], object)
        if input_features is not None:
            expected_features = getattr(self, "feature_names_in_", input_features)
            if not np.array_equal(expected_features, input_features):
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(input_features) != getattr(self, "n_features_in_", len(input_features)):
                raise ValueError("input_features should have length equal to n_features_in_.")
        return names

    @property
    def patterns_(self) -> list[tuple[Any, ...]]:
        """The items of each column."""
        check_is_fitted(self)
        return make_itemset_column(self._patterns.items, self._patterns.antecedents, None).tolist()

    def _validate_table(self, X: Any, reset: bool) -> Any:
        """Apply scikit-learn's array and feature name checks if ``X`` is a table, and return it.

        With ``reset``, record the number and names of the columns instead of checking them.
        """
        if reset:
            self.__dict__.pop("n_features_in_", None)
            self.__dict__.pop("feature_names_in_", None)
        was_fitted_on_table = hasattr(self, "n_features_in_")
        X = fill_masked_quantities(X)
        if np.ma.isMaskedArray(X):  # Its values are items, and a masked one is padding.
            return X.tolist()
        is_array = hasattr(X, "__array__") and not (is_dask(X) or is_frame_or_series(X))
        if (is_array and np.asarray(X).dtype != object) or sparse.issparse(X):
            X = check_array(X, "csr", dtype=None, ensure_all_finite="allow-nan", estimator=self)
        elif _is_nested_numeric_table(X, was_fitted_on_table):
            X = check_array(X, dtype=float, ensure_all_finite="allow-nan", estimator=self)
        is_item_array = isinstance(X, np.ndarray) and X.dtype.kind in "OSU"
        if _is_two_dimensional(X) and not is_item_array and (reset or was_fitted_on_table):
            table = make_example_rows(X) if is_dask(X) else X
            validate_data(self, table, reset=reset, skip_check_array=True)
            if not reset:
                self._check_non_string_names(table)
        return X

    def _check_non_string_names(self, table: Any) -> None:
        """Raise a ``ValueError`` if item columns were renamed; scikit-learn checks only strings."""
        fitted_names = self._input_format.column_names
        names = get_column_names(table)
        if fitted_names and names and not set(fitted_names) <= set(names):
            missing_name = next(name for name in fitted_names if name not in names)
            raise ValueError(f"X has no column {missing_name!r}, which it had in fit.")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_patterns")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags


def _is_two_dimensional(X: Any) -> bool:
    """Return whether ``X`` has rows and columns, without computing the shape of a Dask frame."""
    return getattr(X, "ndim", 1) == 2 if is_dask(X) else len(getattr(X, "shape", ())) == 2


def _is_nested_numeric_table(X: Any, was_fitted_on_table: bool) -> bool:
    """Return whether equally long lists of numbers are the rows of a table, not lists of items.

    They are if the model was fitted on a table, or if a number is fractional.
    """
    if not isinstance(X, list | np.ndarray) or len(X) == 0:
        return False
    first_rows = X[:N_INSPECTED_ROWS]
    if not all(isinstance(row, list | np.ndarray) and len(row) == len(X[0]) for row in first_rows):
        return False
    values = [value for row in first_rows for value in row]
    if not all(isinstance(value, int | float | np.number) for value in values):
        return False
    return was_fitted_on_table or any(value % 1 > 0 for value in values)


def _is_continuous_table(X: Any) -> bool:
    """Return whether the first rows of a dense numeric table are unlike counts of purchases.

    They are if a value is negative or fractional, or if most values are positive and a column
    varies without ever being 0.
    """
    if sparse.issparse(X) or not _is_two_dimensional(X) or as_attribute_table(X) is not None:
        return False
    if is_dask(X):
        first_block = X.get_partition(0) if hasattr(X, "columns") else X.blocks[0]
        return _is_continuous_table(first_block.compute())
    if isinstance(X, np.ndarray):
        first_rows: np.ndarray | None = X[:N_INSPECTED_ROWS]
    else:
        first_rows = read_first_numeric_rows(X, N_INSPECTED_ROWS)
    if first_rows is None or first_rows.dtype.kind not in "iuf":
        return False
    if (first_rows < 0).any() or (first_rows % 1 > 0).any():
        return True
    is_positive = first_rows > 0
    is_varying = (first_rows != first_rows[:1]).any(axis=0)
    return bool((is_positive.all(axis=0) & is_varying).any() and is_positive.mean() > 0.5)


def _find_candidate_patterns(
    dataset: Dataset, min_count: int, max_length: int, runner: Runner
) -> PrefixTree:
    """Find the frequent itemsets, lowering ``max_length`` until they fit in ``_MAX_CANDIDATES``."""
    constraints = SearchConstraints(min_count, max_itemsets=_MAX_CANDIDATES)
    # An itemset of length k has 2**k frequent subsets.
    for length in range(min(max_length, _MAX_CANDIDATES.bit_length()), 1, -1):
        with suppress(SizeLimitError):
            return find_frequent_itemsets(dataset, replace(constraints, max_length=length), runner)
    return find_frequent_itemsets(dataset, SearchConstraints(min_count, max_length=1), runner)
