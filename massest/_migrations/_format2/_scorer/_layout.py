"""The records of format 3's error posterior, and the assembly of its flat arrays."""

from dataclasses import dataclass, field

import numpy as np

from massest._utils._serialization import COMPONENT_KEY, State

MISSING_STATE = 0
OTHER_STATE = 1
FIRST_VALUE_STATE = 2
N_PREDICTORS = 3
KNOT_LEVELS = np.array([0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97])

STATE_DTYPE = np.dtype([("value", "f8"), ("fraction", "f8")])
TREE_DTYPE = np.dtype([("root", "u4"), ("depth", "u4")])
NODE_DTYPE = np.dtype(
    [
        ("feature", "u4"),
        ("step_offset", "u4"),
        ("ratio_offset", "u4"),
        ("location", "f4"),
        ("scale", "f4"),
    ]
)
TERM_DTYPE = np.dtype(
    [
        ("feature", "i8"),
        ("origin", "f8"),
        ("inverse_scale", "f8"),
        ("weight", "f8"),
        ("lower_limit", "f8"),
        ("upper_limit", "f8"),
        ("sentinels", "f8", (3,)),
    ]
)
DENSITY_DTYPE = np.dtype(
    [
        ("knots", "f8", (7,)),
        ("heights", "f8", (6,)),
        ("tail_scales", "f8", (2,)),
        ("tail_shape", "f8"),
    ]
)
DISTRIBUTION_DTYPE = np.dtype(
    [
        ("feature", "i8"),
        ("is_numeric", "?"),
        ("is_discrete", "?"),
        ("has_residual", "?"),
        ("states", "i8", (2,)),
        ("bin_states", "i8", (2,)),
        ("terms", "i8", (2,)),
        ("state_trees", "i8", (2,)),
        ("residual_trees", "i8", (2,)),
        ("predictors", "i8", (N_PREDICTORS,)),
        ("continuous_fraction", "f8"),
        ("resolution", "f8"),
        ("grid", "f8"),
        ("off_grid_fraction", "f8"),
        ("negative_factor", "f8"),
        ("marginal_term", TERM_DTYPE),
        ("marginal_density", DENSITY_DTYPE),
        ("target_term", TERM_DTYPE),
        ("intercept", "f8"),
        ("linear_range", "f8", (2,)),
        ("period", "f8"),
        ("scale", "f8"),
        ("residual_density", DENSITY_DTYPE),
    ]
)
RATES_DTYPE = np.dtype(
    [
        ("inconsistent", "f8"),
        ("unit", "f8"),
        ("extreme", "f8"),
        ("placeholder", "f8"),
        ("missing", "f8"),
        ("misspelling", "f8"),
        ("unparsable", "f8"),
    ]
)
_N_MISSPELLING_SOURCES = 3
CATEGORY_DTYPE = np.dtype(
    [
        ("probability", "f8"),
        ("novelty", "f8"),
        ("source_codes", "i8", (_N_MISSPELLING_SOURCES,)),
        ("source_states", "i8", (_N_MISSPELLING_SOURCES,)),
        ("source_probabilities", "f8", (_N_MISSPELLING_SOURCES,)),
    ]
)


@dataclass
class Tree:
    """One tree. The offsets in its ``nodes`` index its own ``steps`` and ``state_ratios``."""

    depth: int
    nodes: np.ndarray
    steps: np.ndarray
    state_ratios: np.ndarray = field(default_factory=lambda: np.empty(0))


@dataclass
class Distribution:
    """A ``DISTRIBUTION_DTYPE`` record, its error rates, and the arrays that its slices select."""

    record: np.ndarray
    states: np.ndarray
    bin_states: np.ndarray
    rates: dict[str, float]
    terms: np.ndarray = field(default_factory=lambda: np.empty(0, TERM_DTYPE))
    state_trees: list[Tree] = field(default_factory=list)
    residual_trees: list[Tree] = field(default_factory=list)
    categories: np.ndarray = field(default_factory=lambda: np.empty(0, CATEGORY_DTYPE))


def make_term(feature: int, origin: float, inverse_scale: float, weight: float = 1) -> np.ndarray:
    """Return the term ``weight * symlog((x - origin) * inverse_scale)``, defined for every x."""
    return np.array((feature, origin, inverse_scale, weight, -np.inf, np.inf, np.nan), TERM_DTYPE)


def make_states(values: np.ndarray, fractions: np.ndarray | float) -> np.ndarray:
    """Return the missing state, the "other" state, and a state for each of ``values``."""
    states = np.empty(FIRST_VALUE_STATE + len(values), STATE_DTYPE)
    states["value"][:FIRST_VALUE_STATE] = np.nan
    states["value"][FIRST_VALUE_STATE:] = values
    states["fraction"] = fractions
    return states


def assemble_forest(trees: list[Tree]) -> State:
    """Concatenate ``trees`` into a stored forest."""
    node_counts = [len(tree.nodes) for tree in trees]
    records = np.empty(len(trees), TREE_DTYPE)
    records["root"] = _compute_slices(node_counts)[:, 0]
    records["depth"] = [tree.depth for tree in trees]
    nodes = _concatenate([tree.nodes for tree in trees], NODE_DTYPE)
    step_starts = _compute_slices([len(tree.steps) for tree in trees])[:, 0]
    ratio_starts = _compute_slices([len(tree.state_ratios) for tree in trees])[:, 0]
    nodes["step_offset"] += step_starts.repeat(node_counts).astype(np.uint32)
    nodes["ratio_offset"] += ratio_starts.repeat(node_counts).astype(np.uint32)
    return {
        COMPONENT_KEY: "conditional forest",
        "trees": records,
        "nodes": nodes,
        "steps": _concatenate([tree.steps for tree in trees], np.dtype("u4")),
        "state_ratios": _concatenate([tree.state_ratios for tree in trees], np.dtype("f4")),
    }


def assemble_posterior(distributions: list[Distribution], binner: State) -> State:
    """Concatenate ``distributions``, which are sorted by feature, into a stored error posterior."""
    records = np.stack([part.record for part in distributions])
    model: State = {COMPONENT_KEY: "conditional model", "binner": binner, "distributions": records}
    for name, dtype in (("states", STATE_DTYPE), ("bin_states", "u2"), ("terms", TERM_DTYPE)):
        arrays = [getattr(part, name) for part in distributions]
        records[name] = _compute_slices([len(array) for array in arrays])
        model[name] = _concatenate(arrays, np.dtype(dtype))
    groups = [trees for part in distributions for trees in (part.state_trees, part.residual_trees)]
    tree_slices = _compute_slices([len(trees) for trees in groups])
    records["state_trees"] = tree_slices[0::2]
    records["residual_trees"] = tree_slices[1::2]
    model["forest"] = assemble_forest([tree for trees in groups for tree in trees])

    rates = np.zeros(len(distributions), RATES_DTYPE)
    for index, part in enumerate(distributions):
        for error_type, rate in part.rates.items():
            rates[error_type][index] = rate
    # A distribution with no categories of its own uses entry 0, so its state ratios set its odds.
    default_category = np.zeros(1, CATEGORY_DTYPE)
    default_category["probability"] = 1
    tables = [default_category, *(part.categories for part in distributions)]
    starts, stops = _compute_slices([len(table) for table in tables])[1:].T
    return {
        COMPONENT_KEY: "error posterior",
        "model": model,
        "rates": rates,
        "categories": np.concatenate(tables),
        "category_offsets": np.where(starts < stops, starts, 0),
    }


def _compute_slices(lengths: list[int]) -> np.ndarray:
    """Return the start and the stop of each of consecutive slices, as shape (n_slices, 2)."""
    bounds = np.cumsum([0, *lengths], dtype=np.int64)
    return np.column_stack([bounds[:-1], bounds[1:]])


def _concatenate(arrays: list[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """Concatenate any number of one-dimensional arrays as ``dtype``."""
    return np.concatenate([np.empty(0, dtype), *(array.astype(dtype) for array in arrays)])
