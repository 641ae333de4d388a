"""Convert the rule miners and the measures from format 2 to format 3."""

from typing import Any

import numpy as np

from massest._migrations._migration import FORMAT_2_TO_3
from massest._utils._serialization import COMPONENT_KEY, State

_NODE_FIELDS = ("item_rank", "count", "first_child", "n_children")
_BOOLEAN_CATEGORIES = {"False": "0", "True": "1"}

FORMAT_2_TO_3.rename("rule set", n_rules="group_sizes")
FORMAT_2_TO_3.rename("RuleFeatures", _rules="_patterns", _form="_input_format")


@FORMAT_2_TO_3.register("itemset tree")
def _convert_itemset_tree(tree: State) -> State:
    """Rename the fields, and view each row of four integers as one node record."""
    nodes = np.ascontiguousarray(tree["nodes"])
    node_dtype = np.dtype([(name, nodes.dtype) for name in _NODE_FIELDS])
    return {
        COMPONENT_KEY: "prefix tree",
        "items": tree["items"],
        "item_indices": tree["places"],
        "n_consequent_only": tree["n_unextended"],
        "n_consequents": tree["n_consequents"],
        "max_length": tree["max_length"],
        "nodes": nodes.view(node_dtype).ravel(),
    }


@FORMAT_2_TO_3.register("attribute")
def _convert_attribute(attribute: State) -> State:
    """Split the attributes into two types. ``_restore_categories`` fills in the categories."""
    if attribute["kind"] in ("text", "categories"):
        return {
            COMPONENT_KEY: "categorical attribute",
            "name": attribute["name"],
            "categories": [],
            "is_boolean": bool(attribute["aliases"]),
        }
    return {
        COMPONENT_KEY: "numeric attribute",
        "name": attribute["name"],
        "column_type": attribute["kind"],
        "values": attribute["points"],
        "items": attribute["items"],
    }


@FORMAT_2_TO_3.register("basket form")
def _convert_basket_form(form: State) -> State:
    """Add the column names of a one-hot frame as unknown, which skips their check."""
    return form | {COMPONENT_KEY: "input format", "column_names": None}


@FORMAT_2_TO_3.register("mined rules")
def _convert_mined_rules(mined: State) -> State:
    """Group the rule criteria, and restore the categories from the frequent items."""
    items = mined["tree"]["items"] if mined["tree"] else []
    return {
        COMPONENT_KEY: "mining result",
        "tree": mined["tree"],
        "rule_criteria": {
            COMPONENT_KEY: "rule criteria",
            "min_confidence_ratio": mined["min_confidence"],
            "min_improvement": mined["min_improvement"],
            "max_rules": mined["max_rules"],
            "min_lift": None,
            "max_consequent_length": 1,
        },
        "input_format": _restore_categories(mined["form"], items),
        "library": mined["library"],
        "stored_rules": mined["listed"],
    }


@FORMAT_2_TO_3.register("RuleMiner")
def _convert_rule_miner(state: State) -> State:
    """Add the new parameters, and copy the ``set_output`` setting from scikit-learn's attribute."""
    state = state | {"max_consequent_length": 1, "min_lift": None}
    library = state.get("_sklearn_output_config", {}).get("transform")
    return state if library is None else state | {"_output_library": library}


@FORMAT_2_TO_3.register("RuleFeatures")
def _convert_rule_features(state: State) -> State:
    """Restore the categories of a fitted transformer from the items of its patterns."""
    if "_patterns" not in state:
        return state
    input_format = _restore_categories(state["_input_format"], state["_patterns"]["items"])
    return state | {"_input_format": input_format}


def _restore_categories(input_format: State, items: list[Any]) -> State:
    """Give each categorical attribute the categories that occur in ``items`` as name=category.

    Format 2 did not store the other categories, which no rule refers to.
    """
    if input_format["attributes"] is None:
        return input_format
    attributes = []
    for attribute in input_format["attributes"]:
        if "categories" in attribute:
            prefix = f"{attribute['name']}="
            categories = [item.removeprefix(prefix) for item in items if item.startswith(prefix)]
            if attribute["is_boolean"]:
                categories = [_BOOLEAN_CATEGORIES.get(text, text) for text in categories]
            attribute = attribute | {"categories": sorted(categories)}
        attributes.append(attribute)
    return input_format | {"attributes": attributes}


FORMAT_2_TO_3.rename("RuleMiner", _mined="_result")
