"""Plot association rules as a scatter plot or as a graph of items."""

import textwrap
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.sparse.csgraph import shortest_path
from sklearn.pipeline import Pipeline

from massest._utils._validation import check_choice
from massest.plot._inputs import PLAIN_TEXT, get_or_create_axes
from massest.rules import RuleMiner
from massest.rules._measures._scoring import compute_scores
from massest.rules._measures.catalogue import resolve_measure

_KINDS = ("scatter", "graph")
_MAX_POINTS = 20_000
_MAX_GRAPH_RULES = 100
_LABEL_WIDTH = 16
# The keys say whether any score is below, and whether any is above, the color range.
_COLORBAR_EXTENSIONS = {
    (False, False): "neither",
    (True, False): "min",
    (False, True): "max",
    (True, True): "both",
}


class RuleDisplay:
    """Rules by their support and confidence, or as a graph of their items, colored by a measure.

    In the graph each rule is a dot, whose area grows with its support. Lines join it to the items
    of its antecedent, and an arrow points to each item of its consequent.

    Parameters
    ----------
    support, confidence, scores : ndarray of shape (n_rules,)
        Each rule's values, the best rule first.
    rules : sequence of (antecedent, consequent)
        The first of those rules, which the graph shows.
    name : str, default=""
        The name of the measure behind ``scores``.
    itemset_consequents : bool, default=False
        Whether each consequent in ``rules`` is a tuple of items, as opposed to one item.

    Attributes
    ----------
    scatter_ : matplotlib PathCollection
        The rules' dots.
    labels_ : dict of matplotlib Text
        In the graph, each item's label.
    ax_, figure_ : matplotlib Axes and Figure
        Where it is drawn.

    See Also
    --------
    massest.rules.RuleMiner : Mine the rules.

    Examples
    --------
    >>> from massest.plot import RuleDisplay
    >>> from massest.rules import RuleMiner
    >>> miner = RuleMiner().fit([["tea", "milk"], ["tea", "milk", "jam"], ["milk"], ["jam"]])
    >>> display = RuleDisplay.from_estimator(miner, kind="graph", n=2)
    >>> display.rules
    [(('jam', 'milk'), 'tea'), (('milk',), 'tea')]
    """

    def __init__(
        self,
        *,
        support: np.ndarray,
        confidence: np.ndarray,
        scores: np.ndarray,
        rules: Sequence[tuple[Sequence[Any], Any]],
        name: str = "",
        itemset_consequents: bool = False,
    ) -> None:
        self.support = support
        self.confidence = confidence
        self.scores = scores
        self.rules = rules
        self.name = name
        self.itemset_consequents = itemset_consequents

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        kind: str = "scatter",
        by: Any = "lift",
        n: int | None = None,
        false_discovery_rate: float | None = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the rules of a fitted miner.

        Parameters
        ----------
        estimator : RuleMiner, or a Pipeline that holds one
            Already fitted.
        kind : {"scatter", "graph"}, default="scatter"
            Support against confidence, or the graph of items.
        by : str or Measure, default="lift"
            The measure that colors and ranks the rules.
        n : int, default=None
            The number of top rules to draw: by default all in a scatter plot, and 10 in a graph,
            which takes at most 100. A scatter plot shows at most 20,000 evenly spaced ranks.
        false_discovery_rate : float, default=None
            As in ``RuleMiner.top_rules``.
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure.
        **kwargs
            Passed to ``Axes.scatter``.

        Returns
        -------
        RuleDisplay
            The drawn display.
        """
        steps = list(estimator) if isinstance(estimator, Pipeline) else [estimator]
        miner = next((step for step in steps if isinstance(step, RuleMiner)), None)
        if miner is None:
            raise TypeError(f"Expected a fitted RuleMiner, not {type(estimator).__name__}.")
        measure = resolve_measure(by)
        is_graph = check_choice(kind, "kind", _KINDS) == "graph"
        rule_indices = miner._select_top_rules(
            10 if is_graph and n is None else n, measure, false_discovery_rate
        )
        if len(rule_indices) == 0:
            raise ValueError("There are no rules to draw. Lower min_support or min_confidence.")
        if is_graph and len(rule_indices) > _MAX_GRAPH_RULES:
            raise ValueError(f"A graph takes at most n={_MAX_GRAPH_RULES} rules; got n={n}.")
        rules = miner._result.rules
        counts = miner._result.contingency_tables
        support, confidence, scores = compute_scores(
            ["support", "confidence", measure.formula], counts[rule_indices]
        )
        named_rules = list(
            rules.iter_named_rules(
                rule_indices[: len(rule_indices) if is_graph else 10], rules.items
            )
        )
        display = cls(
            support=support,
            confidence=confidence,
            scores=scores,
            rules=named_rules,
            name=measure.name,
            itemset_consequents=rules.consequent_itemsets is not None,
        )
        return display.plot(ax=ax, kind=kind, **kwargs)

    def plot(self, ax: Any = None, *, kind: str = "scatter", **kwargs: Any) -> Self:
        """Draw the rules as a support-confidence scatter plot or an item graph; return ``self``.

        With ``ax=None``, a new figure is created. ``kwargs`` are passed to ``Axes.scatter``.
        """
        is_graph = check_choice(kind, "kind", _KINDS) == "graph"
        is_new_figure = ax is None
        ax = get_or_create_axes(ax)
        self.labels_: dict[Any, Any] = {}
        if is_graph and is_new_figure:
            side = 3 + 1.1 * len(self.rules) ** 0.5
            ax.figure.set_size_inches(1.4 * side, side)
        drawn_rules, positions, style = (
            self._draw_graph(ax) if is_graph else self._prepare_scatter_axes(ax)
        )
        scores = self.scores[drawn_rules]
        finite_scores = scores[np.isfinite(scores)]
        # A few extreme rules would leave all of the others in one color.
        tail_fraction = 0.01 if len(finite_scores) > 100 else 0
        low, high = (
            np.quantile(finite_scores, [tail_fraction, 1 - tail_fraction])
            if len(finite_scores)
            else (0, 1)
        )
        from matplotlib import colormaps

        style |= {"c": np.clip(scores, low, high), "plotnonfinite": True}
        style["cmap"] = colormaps["viridis"].with_extremes(bad="0.6")
        self.scatter_ = ax.scatter(*positions, **style | kwargs)
        extend = _COLORBAR_EXTENSIONS[bool((scores < low).any()), bool((scores > high).any())]
        colorbar = ax.figure.colorbar(
            self.scatter_, ax=ax, extend=extend, shrink=0.6 if is_graph else 1
        )
        colorbar.set_label(textwrap.shorten(self.name, 60), **PLAIN_TEXT)
        self.ax_ = ax
        self.figure_ = ax.figure
        return self

    def _prepare_scatter_axes(self, ax: Any) -> tuple[np.ndarray, Any, dict[str, Any]]:
        """Set up the support-confidence axes; return the rule indices, coordinates and style."""
        n_rules = len(self.scores)
        # The best rules are drawn last, on top.
        drawn_rules = np.linspace(n_rules - 1, 0, min(n_rules, _MAX_POINTS)).round().astype(np.intp)
        sample_prefix = f"{len(drawn_rules):,} of " if len(drawn_rules) < n_rules else ""
        ax.set(xlabel="Support", ylabel="Confidence", title=f"{sample_prefix}{n_rules:,} rules")
        if self.support.max() > 20 * self.support.min():
            ax.set_xscale("log")
        style = {"s": np.clip(1500 / len(drawn_rules) ** 0.6, 5, 50), "linewidths": 0}
        return drawn_rules, (self.support[drawn_rules], self.confidence[drawn_rules]), style

    def _draw_graph(self, ax: Any) -> tuple[np.ndarray, Any, dict[str, Any]]:
        """Draw the item labels and edges; return the rule indices, coordinates and style."""
        n_rules = len(self.rules)
        rules = [
            (antecedent, consequent if self.itemset_consequents else (consequent,))
            for antecedent, consequent in self.rules
        ]
        items = list(dict.fromkeys(item for sides in rules for side in sides for item in side))
        nodes = {item: n_rules + index for index, item in enumerate(items)}
        adjacency = np.zeros((n_rules + len(items),) * 2)
        for rule, (antecedent, consequent) in enumerate(rules):
            adjacency[rule, [nodes[item] for item in (*antecedent, *consequent)]] = 1
        positions = _compute_graph_layout(adjacency)
        box = {"boxstyle": "round", "facecolor": "white", "edgecolor": "0.6"}
        for item, node in nodes.items():
            text = textwrap.fill(str(item), _LABEL_WIDTH, max_lines=4, placeholder="...")
            style = {"ha": "center", "va": "center", "size": 8, "bbox": box, "zorder": 4}
            self.labels_[item] = ax.text(*positions[node], text, **style, **PLAIN_TEXT)
        for rule, (antecedent, consequent) in enumerate(rules):
            for item in antecedent:
                ax.plot(*positions[[rule, nodes[item]]].T, color="0.7", linewidth=1, zorder=1)
            for item in consequent:
                label_box = self.labels_[item].get_bbox_patch()
                arrow = {"arrowstyle": "-|>", "color": "0.2", "patchB": label_box, "shrinkA": 7}
                ax.annotate("", positions[nodes[item]], positions[rule], arrowprops=arrow, zorder=5)
        ax.margins(0.1)
        ax.set_axis_off()
        sizes = 40 + 160 * self.support[:n_rules] / self.support[:n_rules].max()
        return (
            np.arange(n_rules),
            positions[:n_rules].T,
            {"s": sizes, "edgecolors": "0.3", "zorder": 3},
        )


def _compute_graph_layout(adjacency: np.ndarray) -> np.ndarray:
    """Return node positions of shape (n_nodes, 2) from the Kamada-Kawai layout of a graph."""
    graph_distances = shortest_path(adjacency, directed=False)
    # Nodes in different connected components get a finite target distance.
    graph_distances[np.isinf(graph_distances)] = (
        graph_distances[np.isfinite(graph_distances)].max() / 2 + 1.5
    )
    weights = 1 / np.where(graph_distances > 0, graph_distances, np.inf) ** 2

    def compute_stress(flat_positions: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the stress of a layout, including an overlap penalty, and its gradient."""
        deltas = flat_positions.reshape(-1, 1, 2) - flat_positions.reshape(1, -1, 2)
        lengths = np.sqrt(np.square(deltas).sum(axis=2) + 1e-9)
        # The overlap penalty keeps the item labels apart.
        overlap = np.maximum(0, 0.9 - lengths) * (graph_distances > 0)
        forces = (weights * (lengths - graph_distances) - 4 * overlap) / lengths
        total = (weights * (lengths - graph_distances) ** 2 + 4 * overlap**2).sum()
        return total, 4 * np.einsum("ij,ijk->ik", forces, deltas).ravel()

    starts = np.random.default_rng(0).normal(size=(1 + 300 // len(adjacency), 2 * len(adjacency)))
    results = (minimize(compute_stress, start, jac=True, method="L-BFGS-B") for start in starts)
    positions = min(results, key=lambda result: result.fun).x.reshape(-1, 2)
    return positions @ np.linalg.svd(positions - positions.mean(axis=0), full_matrices=False)[2].T
