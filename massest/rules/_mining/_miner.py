"""The estimator that mines association rules."""

import math
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from massest._base import Estimator, rollback_on_error
from massest._preprocessing._item_columns import (
    get_output_library,
    make_itemset_column,
    make_series_like,
)
from massest._preprocessing._output import make_dataframe
from massest._utils._dask import is_dask, map_blocks_to_bag, map_partitions_rowwise
from massest._utils._parallel import Runner
from massest._utils._validation import check_choice, check_count, check_real
from massest.rules._measures._polynomial import CELLS
from massest.rules._measures._scoring import compute_scores
from massest.rules._measures.catalogue import (
    Measure,
    resolve_measure,
    resolve_measures,
    warn_leverage_definition,
)
from massest.rules._mining._baskets import Baskets
from massest.rules._mining._constraints import (
    RuleCriteria,
    SearchConstraints,
    check_fraction,
    check_min_lift,
    check_min_support,
    resolve_allowed_items,
    resolve_min_count,
)
from massest.rules._mining._dataset import load_dataset, reject_unused_n_bins, sum_over_blocks
from massest.rules._mining._result import MiningResult
from massest.rules._mining._search import find_frequent_itemsets

# A small max_rules does not limit the itemsets to fewer than this, since most may give no rule.
_MIN_ITEMSET_LIMIT = 10_000_000
_DEFAULT_MEASURES = ("support", "confidence", "lift")
_RULE_COLUMNS = ("rule", "antecedent", "consequent")
_RECOMMENDATION_COLUMN = "recommended"


class RuleMiner(TransformerMixin, Estimator):
    """Find every association rule A → B above a support and a confidence, with exact counts.

    Baskets are lists or sets of hashable items, or a frame, array or sparse matrix with one column
    per item. A repeated item or a quantity above 1 counts once, and an empty basket is a basket.
    None, NaN and "" are no items. A rule exactly at a threshold is kept.

    A frame with any text, category or date column is a table of cases instead. Its items are
    ``column=value``, and its numbers are cut at round quantiles, as in ``18<=age<30``. So is a
    table of measurements: numbers that are almost never 0, and unlike counts of purchases.

    A Dask bag, array or frame gives exactly the same rules and counts, and only counts leave its
    workers. Mining reads it once for each item of the longest rule.

    Parameters
    ----------
    min_support : float or int, default=0.01
        The fraction of the baskets, or as an integer their number, that contain all items of a
        rule.
    min_confidence : float, default=0.0
        The minimum P(B|A).
    max_length : int, default=None
        The maximum number of items in a rule, its consequent included.
    max_consequent_length : int or None, default=1
        The maximum number of items in a consequent; None sets no limit, as in mlxtend. With any
        value but 1, every ``consequent`` in a table is a tuple.
    min_lift : float, default=None
        The minimum P(B|A) / P(B).
    antecedents, consequents : list of items, default=None
        The items allowed on each side; by default all. In a table of cases, a column's name stands
        for all of its items. They narrow the search itself.
    min_improvement : float, default=None
        Keep a rule only if its confidence exceeds, by more than this, that of every rule with the
        same consequent and a subset of its antecedent, the empty one included. 0 drops the rules
        that a shorter one makes redundant.
    n_bins : int, default=4
        The maximum number of ranges that a numeric column of a table of cases is cut into. A column
        with at most ``n_bins + 1`` distinct values keeps them. For input with no such column,
        another value raises an error.
    max_rules : int or None, default=10_000_000
        Raise an error if there are more rules than this, or more frequent itemsets than both this
        and ten million. With None, only memory is a limit.
    n_jobs : int, default=None
        The number of threads.
    verbose : int, default=0
        Whether to show progress.

    Attributes
    ----------
    rules_ : DataFrame or structured array
        The columns ``antecedent`` (a sorted tuple of items), ``consequent`` (one item, or a sorted
        tuple: see ``max_consequent_length``), ``f11``, ``f10``, ``f01`` and ``f00``, shortest
        antecedents first. It is a pandas frame, unless polars was passed in, was chosen with
        ``set_output``, or is the only one installed. With neither it is a NumPy structured array.
    n_baskets_ : int
        The number of baskets that were mined.

    See Also
    --------
    make_baskets : Group order lines into baskets.
    MeasureRankingTransformer : Rank the rules by many measures.
    RuleFeatures : Use frequent itemsets as features.

    References
    ----------
    .. [1] M. J. Zaki, "Scalable algorithms for association mining", IEEE Transactions on Knowledge
       and Data Engineering 12(3), 2000.
    .. [2] R. Agrawal and J. C. Shafer, "Parallel mining of association rules", IEEE Transactions on
       Knowledge and Data Engineering 8(6), 1996.
    .. [3] R. J. Bayardo, R. Agrawal and D. Gunopulos, "Constraint-based rule mining in large, dense
       databases", International Conference on Data Engineering, 1999.

    Examples
    --------
    >>> from massest.rules import RuleMiner
    >>> baskets = [["tea", "milk"], ["tea", "milk", "jam"], ["milk"], ["jam"]]
    >>> miner = RuleMiner(min_support=0.5).fit(baskets)
    >>> miner.rules_
      antecedent consequent  f11  f10  f01  f00
    0    (milk,)        tea    2    1    0    1
    1     (tea,)       milk    2    0    1    1
    >>> miner.recommend([["tea"], ["jam"]])
    [['milk', 'jam'], ['milk', 'tea']]
    """

    _output_library: str | None = None  # The argument of set_output.

    def __init__(
        self,
        min_support: float = 0.01,
        min_confidence: float = 0.0,
        max_length: int | None = None,
        *,
        max_consequent_length: int | None = 1,
        min_lift: float | None = None,
        antecedents: Any = None,
        consequents: Any = None,
        min_improvement: float | None = None,
        n_bins: int = 4,
        max_rules: int | None = 10_000_000,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.min_support = min_support
        self.min_confidence = min_confidence
        self.max_length = max_length
        self.max_consequent_length = max_consequent_length
        self.min_lift = min_lift
        self.antecedents = antecedents
        self.consequents = consequents
        self.min_improvement = min_improvement
        self.n_bins = n_bins
        self.max_rules = max_rules
        self.n_jobs = n_jobs
        self.verbose = verbose

    @rollback_on_error
    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the frequent itemsets of the baskets ``X``. ``y`` is ignored."""
        min_support = check_min_support(self.min_support)
        max_length = self.max_length
        if max_length is not None:
            max_length = check_count(max_length, "max_length", 2)
        n_bins = check_count(self.n_bins, "n_bins", 2)
        criteria = self._check_rule_criteria()
        runner = self._runner

        dataset = load_dataset(X, n_bins)
        reject_unused_n_bins(self, dataset)
        resolve_items = partial(
            resolve_allowed_items, items=dataset.items, items_by_column=dataset.items_by_column
        )
        constraints = SearchConstraints(
            min_count=resolve_min_count(min_support, dataset.n_baskets),
            max_length=max_length,
            antecedents=resolve_items(self.antecedents, "antecedents"),
            consequents=resolve_items(self.consequents, "consequents"),
            max_itemsets=max(criteria.max_rules or math.inf, _MIN_ITEMSET_LIMIT),
            rule_criteria=criteria,
        )
        tree = find_frequent_itemsets(dataset, constraints, runner)
        self._result = MiningResult(tree, criteria, dataset.input_format, get_output_library(X))
        self.n_baskets_ = dataset.n_baskets
        if criteria.max_rules is not None:
            size = tree.compute_size()
            constraints.check_itemset_count(size.n_itemsets)
            # The rules are derived now only if the upper bound does not settle the limit. That
            # bound counts one-item consequents only.
            if size.max_n_rules > criteria.max_rules or criteria.has_itemset_consequents:
                criteria.check_rule_count(len(self._result.rules.consequents))
        return self

    def transform(self, X: Any) -> Any:
        """Return a table like ``rules_``, with the counts taken on the baskets ``X``."""
        check_is_fitted(self)
        rules = self._result.rules
        read_baskets = partial(
            self._result.input_format.read_baskets,
            model_items=rules.items,
            required_items=rules.used_items,
        )

        def count_block(baskets: Baskets) -> tuple[np.ndarray]:
            return (rules.count_contingency_tables(baskets, Runner()),)

        if is_dask(X):
            (tables,) = sum_over_blocks(count_block, X, read_baskets)
        else:
            baskets = read_baskets(X)
            baskets.raise_if_invalid()
            tables = rules.count_contingency_tables(baskets, self._runner)
        return self._make_rule_table(tables)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Mine the baskets ``X`` and return their table of rules."""
        self.fit(X)
        return self._make_rule_table(self._result.make_contingency_tables())

    def top_rules(
        self,
        n: int | None = 10,
        by: Any = "lift",
        measures: Any = None,
        false_discovery_rate: float | None = None,
    ) -> Any:
        """Return the best rules, as a table to read or save.

        Parameters
        ----------
        n : int or None, default=10
            The maximum number of rules to return; None gives all.
        by : str or Measure, default="lift"
            What ranks them: a key of ``MEASURES``, a formula or a ``Measure``. Ties go by support.
        measures : a measure or a list of them, default=None
            Further columns.
        false_discovery_rate : float, default=None
            Drop the rules that chance explains, so that in at most this fraction of the rest
            the two sides are independent. It allows for every candidate that the search tried.

        Returns
        -------
        DataFrame or structured array
            The columns ``rule``, ``support``, ``confidence`` and ``lift``, then the other measures,
            then ``antecedent`` and ``consequent`` as in ``rules_``.

        Examples
        --------
        >>> from massest.rules import RuleMiner
        >>> baskets = [["tea", "milk"], ["tea", "milk", "jam"], ["milk"], ["jam"]]
        >>> RuleMiner(min_support=0.5).fit(baskets).top_rules(1, by="confidence")
                      rule  support  confidence      lift antecedent consequent
        0  {tea} => {milk}      0.5         1.0  1.333333     (tea,)       milk
        """
        ranking_measure = resolve_measure(by)
        output_measures = _resolve_output_measures(ranking_measure, measures)
        rule_indices = self._select_top_rules(n, ranking_measure, false_discovery_rate)
        formulas = [measure.formula for measure in output_measures.values()]
        scores = compute_scores(
            formulas, self._result.contingency_tables[rule_indices], self._runner
        )
        columns = {"rule": self._result.rules.format_rules(rule_indices)}
        columns.update(zip(output_measures, scores, strict=True))
        library = self._get_table_library()
        columns.update(self._result.rules.select_columns(rule_indices, library))
        return make_dataframe(columns, library)

    def itemsets(self, kind: str = "all") -> Any:
        """Return the frequent itemsets, shortest first.

        With ``max_length``, ``antecedents`` or ``consequents``, these are the itemsets that those
        allow, and they are closed or maximal among themselves. If a consequent can have several
        items, then any number of an itemset's items may be outside ``antecedents``.

        Parameters
        ----------
        kind : {"all", "closed", "maximal"}, default="all"
            A closed itemset has no superset with the same count, and a maximal one has no
            frequent superset.

        Returns
        -------
        DataFrame or structured array
            The columns ``items`` (a sorted tuple), ``count`` and ``support``.

        Examples
        --------
        >>> from massest.rules import RuleMiner
        >>> baskets = [["tea", "milk"], ["tea", "milk", "jam"], ["milk"], ["jam"]]
        >>> RuleMiner(min_support=0.5).fit(baskets).itemsets("maximal")
                 items  count  support
        0       (jam,)      2      0.5
        1  (milk, tea)      2      0.5
        """
        check_is_fitted(self)
        check_choice(kind, "kind", ("all", "closed", "maximal"))
        tree = self._result.get_tree()
        if kind == "all":
            itemsets, counts = tree.list_frequent_itemsets()
        else:
            itemsets, counts = tree.list_closed_itemsets(only_maximal=kind == "maximal")
        library = self._get_table_library()
        columns = {
            "items": make_itemset_column(tree.items, itemsets, library),
            "count": counts,
            "support": counts / self.n_baskets_,
        }
        return make_dataframe(columns, library)

    def recommend(self, baskets: Any, n: int = 5, by: Any = "confidence") -> Any:
        """Return, for each basket, the items that it lacks and that its rules point to.

        An item is ranked by the best rule that has it in the consequent, and whose antecedent is in
        the basket. The best sellers fill the rest of the list, if their support reaches
        ``min_confidence``. A table of cases has no best sellers.

        Parameters
        ----------
        baskets : baskets, in any form that ``fit`` takes
            A table of cases may lack the columns that are in no antecedent.
        n : int, default=5
            The maximum number of items for each basket.
        by : str or Measure, default="confidence"
            What ranks the rules. Support settles ties.

        Returns
        -------
        list of lists
            The items, best first. A frame or a series gives a series, with its index. A Dask frame
            or series gives a lazy series, and a Dask bag or array a bag.
        """
        check_is_fitted(self)
        n = check_count(n, "n")
        rules, rule_ranks = self._result.rank_recommendation_rules(
            resolve_measure(by), self._runner
        )
        read_baskets = partial(
            self._result.input_format.read_baskets,
            model_items=rules.items,
            required_items=rules.antecedent_items,
        )

        def recommend_block(block: Any) -> Any:
            item_lists = rules.recommend_items(read_baskets(block), rule_ranks, n, Runner())
            return make_series_like(item_lists, block, _RECOMMENDATION_COLUMN)

        if not is_dask(baskets):
            encoded_baskets = read_baskets(baskets)
            encoded_baskets.raise_if_invalid()
            item_lists = rules.recommend_items(encoded_baskets, rule_ranks, n, self._runner)
            return make_series_like(item_lists, baskets, _RECOMMENDATION_COLUMN)
        if hasattr(baskets, "divisions"):  # It is a Dask frame or series.
            meta = (_RECOMMENDATION_COLUMN, object)
            return map_partitions_rowwise(recommend_block, baskets, meta)
        return map_blocks_to_bag(recommend_block, baskets)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the columns of the table of rules."""
        check_is_fitted(self)
        return np.array(["antecedent", "consequent", *CELLS], dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the data frame library of every table that the miner returns.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            With "default", tables are polars frames if the training baskets were, and otherwise
            pandas frames. None leaves the setting unchanged.

        Returns
        -------
        RuleMiner
            The miner itself.
        """
        # scikit-learn has no public getter for the setting, and applies it only to transform.
        if transform is not None:
            self._output_library = transform
        return super().set_output(transform=transform)

    @property
    def rules_(self) -> Any:
        """The rules and their counts, as a table."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        library = self._get_table_library()
        cache = self._result.table_cache
        if library not in cache:
            cache[library] = self._make_rule_table(self._result.make_contingency_tables())
        return cache[library]

    def _check_rule_criteria(self) -> RuleCriteria:
        """Validate the parameters that select rules among the frequent itemsets."""
        min_confidence = check_fraction(self.min_confidence, "min_confidence")
        min_improvement = self.min_improvement
        if min_improvement is not None:
            min_improvement = check_real(min_improvement, "min_improvement", 0, 1)
        max_rules = None if self.max_rules is None else check_count(self.max_rules, "max_rules")
        max_consequent_length = self.max_consequent_length
        if max_consequent_length is not None:
            max_consequent_length = check_count(max_consequent_length, "max_consequent_length")
        return RuleCriteria(
            min_confidence_ratio=min_confidence.as_integer_ratio(),
            min_improvement=min_improvement,
            max_rules=max_rules,
            min_lift=check_min_lift(self.min_lift),
            max_consequent_length=max_consequent_length,
        )

    def _select_top_rules(
        self, n: int | None, measure: Measure, false_discovery_rate: float | None
    ) -> np.ndarray:
        """Validate the arguments of ``top_rules``, and return the indices of the best rules."""
        check_is_fitted(self)
        if n is not None:
            n = check_count(n, "n")
        if false_discovery_rate is not None:
            false_discovery_rate = check_real(
                false_discovery_rate, "false_discovery_rate", 0, 1, closed="right"
            )
        return self._result.select_top_rules(measure, n, false_discovery_rate, self._runner)

    def _get_table_library(self) -> str | None:
        """Return the library of output tables: from ``set_output``, the config, or the input."""
        library = self._output_library or get_config()["transform_output"]
        return self._result.library if library == "default" else library

    def _make_rule_table(self, contingency_tables: np.ndarray) -> Any:
        """Build a frame of the rules that shares the memory of these (n_rules, 4) counts.

        Given an array, scikit-learn's wrapper would label the rules with the index of the baskets.
        """
        library = self._get_table_library()
        columns = self._result.rules.make_columns(library)
        columns.update(zip(CELLS, contingency_tables.T, strict=True))
        return make_dataframe(columns, library)

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_output(transform=self._output_library)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_result")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = []
        return tags


def _resolve_output_measures(ranking_measure: Measure, extra_measures: Any) -> dict[str, Measure]:
    """Return the measures that ``top_rules`` shows, by column name, without duplicates."""
    measures = [*resolve_measures(_DEFAULT_MEASURES), ranking_measure]
    is_empty_list = isinstance(extra_measures, list | tuple) and not extra_measures
    if extra_measures is not None and not is_empty_list:
        if isinstance(extra_measures, str) and extra_measures == "all":
            warn_leverage_definition()
        measures += resolve_measures(extra_measures)
    measure_by_column: dict[str, Measure] = {}
    for measure in measures:
        earlier_measure = measure_by_column.setdefault(measure.key, measure)
        if measure.key in _RULE_COLUMNS or earlier_measure != measure:
            raise ValueError(f"Two columns would be named {measure.key!r}.")
    return measure_by_column
