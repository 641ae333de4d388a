"""Merge the binnings of format 2 into one for each feature, and express lookups as trees."""

from typing import NamedTuple

import numpy as np

from massest._migrations._format2._scorer._layout import NODE_DTYPE, Tree
from massest._utils._serialization import COMPONENT_KEY, State


class Binning(NamedTuple):
    """The levels of a feature in format 2: missing, and then each code or interval of ``edges``."""

    feature: int
    n_levels: int
    is_categorical: bool
    edges: np.ndarray

    @classmethod
    def from_row(cls, row: np.ndarray) -> "Binning":
        """Read the stored row ``[feature, n_levels, is_categorical, *padded_edges]``."""
        n_levels = int(row[1])
        is_categorical = bool(row[2])
        n_edges = 0 if is_categorical else n_levels - 2
        return cls(int(row[0]), n_levels, is_categorical, row[3 : 3 + n_edges])


class FeatureBins:
    """Bins that refine every ``Binning`` of a feature, and isolate its point masses and 0.

    Attributes
    ----------
    values : list of ndarray
        For each feature, the lowest value in each bin. Bin 0 has NaN.
    """

    def __init__(self, stats: np.ndarray, n_codes: dict[int, int], binnings: list[Binning]) -> None:
        self._is_categorical = np.isin(np.arange(len(stats)), list(n_codes))
        edges = [[_list_special_edges(feature_stats)] for feature_stats in stats]
        for binning in binnings:
            edges[binning.feature].append(binning.edges)
        self.values = []
        for feature, parts in enumerate(edges):
            if feature in n_codes:
                values = np.arange(n_codes[feature], dtype=float)
            else:
                values = np.unique(np.concatenate([[-np.inf], *parts]))
            self.values.append(np.append(np.nan, values))

    def make_binner(self) -> State:
        """Return the stored binner of format 3."""
        edges = [self.values[feature][2:] for feature in np.flatnonzero(~self._is_categorical)]
        return {
            COMPONENT_KEY: "binner",
            "is_categorical": self._is_categorical,
            "n_bins": np.array([len(values) for values in self.values], np.int64),
            "edges": np.concatenate([np.empty(0), *edges]),
        }

    def map_to_levels(self, binning: Binning) -> np.ndarray:
        """Return the level in ``binning`` of each bin of its feature."""
        values = self.values[binning.feature][1:]
        if binning.is_categorical:
            return np.arange(binning.n_levels)
        return np.append(0, 1 + np.searchsorted(binning.edges, values, side="right"))

    def make_lookup_tree(self, binnings: list[Binning]) -> tuple[Tree, np.ndarray]:
        """Return a tree with a leaf for each combination of levels, and the leaves' indices.

        The leaves are in C order of the levels. The nodes are in preorder, so all nodes of one
        depth share a table of steps.
        """
        nodes = np.zeros(1, NODE_DTYPE)
        leaves = np.zeros(1, np.intp)
        steps = np.empty(0, np.intp)
        for binning in reversed(binnings):
            root = np.zeros(1, NODE_DTYPE)
            root["feature"] = binning.feature
            root["step_offset"] = len(steps)
            children = 1 + len(nodes) * np.arange(binning.n_levels)
            steps = np.append(steps, children[self.map_to_levels(binning)])
            leaves = (children[:, None] + leaves).ravel()
            nodes = np.concatenate([root, np.tile(nodes, binning.n_levels)])
        return Tree(len(binnings), nodes, steps), leaves

    def make_ratio_tree(self, binnings: list[Binning], ratios: np.ndarray) -> Tree:
        """Return a lookup tree whose leaves hold ``ratios``, of shape (n_leaves, n_states)."""
        tree, leaves = self.make_lookup_tree(binnings)
        tree.nodes["ratio_offset"][leaves] = np.arange(len(leaves)) * ratios.shape[1]
        tree.state_ratios = ratios.ravel()
        return tree


def _list_special_edges(stats: np.void) -> np.ndarray:
    """Return the edges around each point mass, and around the values that count as 0."""
    masses = stats["point_masses"][~np.isnan(stats["point_masses"])]
    lower_ends = np.append(masses, -stats["zero_tolerance"])
    upper_ends = np.append(masses, stats["zero_tolerance"])
    return np.concatenate([lower_ends, np.nextafter(upper_ends, np.inf)])
