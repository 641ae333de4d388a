"""The format of the training baskets, against which new baskets are read and checked."""

from dataclasses import dataclass, replace
from typing import Any

from massest._preprocessing._basket_frames import make_frame_from_records
from massest._utils._serialization import stored
from massest.rules._mining._attributes import (
    Attribute,
    NumericAttribute,
    is_record_list,
    read_attribute_table,
)
from massest.rules._mining._baskets import Baskets, is_numeric_matrix, read_baskets
from massest.rules._mining._validation import AmbiguousInputError

_FORMAT_ADVICE = "Pass baskets in the form that was mined."


@stored("input format")
@dataclass(frozen=True)
class InputFormat:
    """The columns of the training input. For collections of items, all fields are None.

    Attributes
    ----------
    n_columns : int or None
        The width of a matrix, whose items are its column indices.
    column_names : list or None
        The columns of a frame with one column per item.
    attributes : list or None
        The columns of an attribute table.
    """

    n_columns: int | None = None
    column_names: list[Any] | None = None
    attributes: list[Attribute] | None = None

    @property
    def has_numeric_attribute(self) -> bool:
        return any(isinstance(attribute, NumericAttribute) for attribute in self.attributes or ())

    def read_baskets(
        self,
        X: Any,
        model_items: list[Any] | None = None,
        required_items: list[Any] | None = None,
    ) -> Baskets:
        """Read in-memory baskets. Call ``raise_if_invalid`` on the result.

        Parameters
        ----------
        X : baskets in any form
        model_items : list or None
            The items of the fitted model, which the baskets are checked against.
        required_items : list or None
            An attribute table must have the columns of these items; None requires all columns.
        """
        if self.attributes is not None:
            if is_record_list(X):
                X = make_frame_from_records(X, [attribute.name for attribute in self.attributes])
            if len(getattr(X, "shape", ())) == 2:
                return read_attribute_table(X, self.attributes, required_items)
        baskets = read_baskets(X)
        if model_items is None:
            return baskets
        if baskets.is_table:
            self._check_columns(baskets.items, is_numeric_matrix(X))
        if _has_model_items(baskets, model_items):
            return replace(baskets, validation_error=None)
        if baskets.validation_error is not None:
            return baskets
        return baskets.defer_check(_check_item_types, baskets.items, model_items)

    def _check_columns(self, columns: list[Any], is_matrix: bool) -> None:
        """Raise a ``ValueError`` if the columns of a new table cannot be the fitted items.

        A frame is matched by name, so it may reorder, add and omit columns. ``columns`` of a matrix
        are its column indices.
        """
        if self.n_columns is not None:
            if is_matrix and len(columns) != self.n_columns:
                raise ValueError(
                    f"X has {len(columns)} features, but RuleMiner is expecting {self.n_columns} "
                    "features as input."
                )
            if not set(columns) <= set(range(self.n_columns)):
                raise ValueError(
                    f"The items are the column numbers 0 to {self.n_columns - 1}, but X has other "
                    f"column names. {_FORMAT_ADVICE}"
                )
        if self.column_names:
            # The column indices of a matrix must not be mistaken for integer names.
            if is_matrix and columns != self.column_names:
                raise ValueError(
                    f"The items are column names such as {self.column_names[0]!r}, but X has no "
                    f"column names. {_FORMAT_ADVICE}"
                )
            if columns and set(columns).isdisjoint(self.column_names):
                raise ValueError(
                    f"The items are column names such as {self.column_names[0]!r}, but X has none "
                    f"of those columns. {_FORMAT_ADVICE}"
                )


def _has_model_items(baskets: Baskets, model_items: list[Any]) -> bool:
    """Return whether ``baskets`` match ``model_items``, so that the input heuristics are skipped.

    They match if they are a table with a column for every model item, or if all of their items are
    strings among ``model_items``. The heuristics can reject a few valid baskets by chance.
    """
    if baskets.is_table and model_items and set(baskets.items).issuperset(model_items):
        return True
    return {item for item in model_items if isinstance(item, str)}.issuperset(baskets.items)


def _check_item_types(new_items: list[Any], model_items: list[Any]) -> None:
    """Raise ``AmbiguousInputError`` if one list has only strings and the other has none."""
    model_is_text = {isinstance(item, str) for item in model_items}
    new_is_text = {isinstance(item, str) for item in new_items}
    if model_is_text and new_is_text and model_is_text.isdisjoint(new_is_text):
        raise AmbiguousInputError(
            f"The rules have items such as {model_items[0]!r}, but the items of these baskets are "
            f"{'text' if True in new_is_text else 'not text'}. {_FORMAT_ADVICE}"
        )
