"""Stable 16-bit ids for a stream's categories, and the eviction of those that no window holds."""

from dataclasses import dataclass, replace

import numpy as np

from massest._preprocessing._schema import Schema, recode_categories
from massest._utils._serialization import stored
from massest.stream._quantization import MISSING_CODE
from massest.stream._windows import Windows

# Categories are evicted at multiples of this many rows, so that batch sizes have no effect.
EVICTION_INTERVAL = 8192


@stored("stream category ids")
@dataclass(frozen=True)
class CategoryIds:
    """The map from the schema's category codes, which eviction renumbers, to ids that persist.

    Attributes
    ----------
    ids : dict of int to ndarray of shape (n_categories + 1,)
        For each categorical feature, the id of each code. The last entry is the next unused id,
        which an unseen category gets.
    """

    ids: dict[int, np.ndarray]

    def encode(self, X: np.ndarray) -> np.ndarray:
        """Return ``X``, of shape (n_samples, n_features), with ids instead of category codes.

        ``X`` is not modified.
        """
        return recode_categories(X, self.ids)

    def add_new_categories(self, schema: Schema) -> "CategoryIds":
        """Return a copy that also has an id for each category that ``schema`` has gained."""
        ids = {}
        for feature, codes in schema.category_codes.items():
            known_ids = self.ids.get(feature, np.zeros(1, int))
            n_new = len(codes) + 1 - len(known_ids)
            new_ids = (known_ids[-1] + 1 + np.arange(n_new)) % MISSING_CODE
            ids[feature] = np.append(known_ids, new_ids)
        return CategoryIds(ids)

    def evict_unused(self, schema: Schema, windows: Windows) -> tuple["CategoryIds", Schema]:
        """Return copies of the ids and of ``schema`` without the categories that no window has."""
        ids = {}
        schema = replace(
            schema,
            category_codes=dict(schema.category_codes),
            category_counts=dict(schema.category_counts),
        )
        for feature, known_ids in self.ids.items():
            # Ids wrap around. Of the categories that share an id, only the oldest is retained.
            oldest_codes = np.sort(np.unique(known_ids[:-1], return_index=True)[1])
            retained = oldest_codes[windows.contains_categories(feature, known_ids[oldest_codes])]
            categories = schema.get_categories(feature)
            schema.category_codes[feature] = {
                categories[old_code]: new_code
                for new_code, old_code in enumerate(retained.tolist())
            }
            schema.category_counts[feature] = schema.category_counts[feature][retained]
            ids[feature] = known_ids[np.append(retained, -1)]
        return CategoryIds(ids), schema
