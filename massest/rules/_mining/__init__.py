"""Frequent itemset mining and association rules.

The stages are:

1. Input: ``_dataset`` reads baskets (``_baskets``) or an attribute table (``_attributes``), and
   ``_validation`` and ``_measurements`` detect input that would be misread.
2. Search: ``_search`` builds a ``_prefix_tree`` of the frequent itemsets, with ``_eclat`` in memory
   and with ``_count_distribution`` on Dask.
3. Rules: ``_derivation`` and ``_itemset_derivation`` turn the tree into a ``_rule_set``, which can
   be applied to new baskets, and its ``_rule_counts``.
"""
