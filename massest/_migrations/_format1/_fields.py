"""Converters that only add, rename or regroup fields."""

import numpy as np

from massest._migrations._migration import FORMAT_1_TO_2
from massest._utils._serialization import COMPONENT_KEY, State

FORMAT_1_TO_2.rename("scaling", heap="point_mass")


@FORMAT_1_TO_2.register("class sample")
def _convert_class_sample(sample: State) -> State:
    """Move the per-class fields of a stratified sample into a component of their own."""
    strata = {
        COMPONENT_KEY: "strata",
        "labels": sample.pop("labels"),
        "classes": sample.pop("classes"),
        "counts": sample.pop("class_counts"),
        "weights": sample.pop("class_weights"),
    }
    return sample | {COMPONENT_KEY: "sample", "strata": strata}


@FORMAT_1_TO_2.register("DEMassBayes")
def _convert_demass_bayes(state: State) -> State:
    """Rename the histogram equalization of a fitted ``DEMassBayes``."""
    if "_evening" in state:
        state["_equalization"] = state.pop("_evening") | {COMPONENT_KEY: "equalization"}
    return state


@FORMAT_1_TO_2.register("MassSpaceTransformer")
def _convert_mass_space_transformer(state: State) -> State:
    """Add the ``discount`` parameter, with the value that matches format 1."""
    return state | {"discount": True}


@FORMAT_1_TO_2.register("MBSCAN")
def _convert_mbscan(state: State) -> State:
    """Add the ``max_rows`` parameter, and keep only the core samples' leaves, in random order."""
    state = state | {"max_rows": 1.0}
    if "_collection" not in state:
        return state
    core_indices = np.random.default_rng(0).permutation(state["core_sample_indices_"])
    core_leaves = state["_collection"]["leaves"].take(core_indices, axis=1)
    return state | {
        "_collection": state["_collection"] | {"leaves": core_leaves},
        "_core_labels": state["labels_"][core_indices],
    }


@FORMAT_1_TO_2.register("mined rules")
def _convert_mined_rules(mined_rules: State) -> State:
    """Store the rules as an explicit list, because format 1 did not keep their itemsets."""
    basket_format = {
        COMPONENT_KEY: "basket form",
        "n_columns": mined_rules["n_columns"],
        "attributes": None,
    }
    return {
        COMPONENT_KEY: "mined rules",
        "tree": None,
        "min_confidence": (0, 1),
        "min_improvement": None,
        "max_rules": None,
        "form": basket_format,
        "library": mined_rules["library"],
        "listed": (mined_rules["rules"], mined_rules["counts"]),
    }


@FORMAT_1_TO_2.register("RuleMiner")
def _convert_rule_miner(state: State) -> State:
    """Add the parameters that format 2 introduced, with their defaults."""
    return state | {"antecedents": None, "consequents": None, "min_improvement": None, "n_bins": 4}
