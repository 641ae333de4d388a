"""Convert format 2's segments, whose rows may score low, to a tree of subgroups."""

import numpy as np

from massest._migrations._format2._scorer._layout import (
    MISSING_STATE,
    NODE_DTYPE,
    OTHER_STATE,
    Distribution,
    Tree,
    assemble_forest,
)
from massest._utils._serialization import State


def convert_segments(segments: State, distributions: list[Distribution]) -> State:
    """Return a forest whose location is the largest allowance among a row's segments.

    Its one tree is a decision list in descending order of allowance. Each even node tests the
    state of one marginal distribution, and leads to the leaf after it or to the next test.
    """
    if not len(segments.get("columns", ())):
        return assemble_forest([])
    features = [int(distribution.record["feature"]) for distribution in distributions]
    all_allowances = np.split(segments["allowances"], np.cumsum(segments["sizes"])[:-1])
    rules = []
    for feature, allowances, masses in zip(
        segments["columns"], all_allowances, segments["masses"], strict=True
    ):
        index = features.index(feature)
        by_state = _map_allowances_to_states(allowances, masses, distributions[index])
        rules += [(value, index, by_state == value) for value in np.unique(by_state[by_state > 0])]
    rules.sort(key=lambda rule: -rule[0])

    nodes = np.zeros(2 * len(rules) + 1, NODE_DTYPE)
    # Leaves have the feature 0, and the steps of 0 at the start of the table.
    steps = np.zeros(len(distributions[0].states), np.intp)
    for position, (allowance, index, is_member) in enumerate(rules):
        nodes["feature"][2 * position] = index
        nodes["step_offset"][2 * position] = len(steps)
        nodes["location"][2 * position + 1] = allowance
        steps = np.append(steps, np.where(is_member, 1, 2))
    return assemble_forest([Tree(len(rules), nodes, steps)])


def _map_allowances_to_states(
    allowances: np.ndarray, masses: np.ndarray, marginal: Distribution
) -> np.ndarray:
    """Return the allowance, which is added to a row's score, for each state of ``marginal``.

    ``allowances`` has an entry for each code, or for the continuous part and each of ``masses``.
    Its last entry is for a missing value.
    """
    by_state = np.zeros(len(marginal.states))
    if marginal.record["is_numeric"]:
        by_state[OTHER_STATE:] = allowances[:-1][np.append(True, ~np.isnan(masses))]
    else:
        np.maximum.at(by_state, marginal.bin_states[1:], allowances[:-1])
    by_state[MISSING_STATE] = allowances[-1]
    return by_state
