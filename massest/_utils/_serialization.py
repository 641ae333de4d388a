"""Convert fitted state to plain arrays and values, so that a pickle names no private class."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

FORMAT = 3

# The key under which the dictionary of a stored component holds the name of its class.
COMPONENT_KEY = "massest part"
_classes_by_name: dict[str, type] = {}
_names_by_class: dict[type, str] = {}

ComponentClass = TypeVar("ComponentClass", bound=type)
State = dict[str, Any]

# Maps a format number to the function that converts an estimator's state to the next format.
# The _migrations package fills it, so that this layer does not import that one.
MIGRATIONS: dict[int, Callable[[type, State], State]] = {}


def serialize_state(state: State) -> State:
    """Return an estimator's attributes as plain values, with the format number."""
    return {**to_plain(state), "_format": FORMAT}


def deserialize_state(cls: type, state: State) -> State:
    """Invert ``serialize_state`` for an instance of ``cls``, migrating older formats first."""
    state = dict(state)
    stored_format = state.pop("_format", None)
    if stored_format != FORMAT and stored_format not in MIGRATIONS:
        raise ValueError(
            f"This {cls.__name__} was stored in format {stored_format!r}, but this release of "
            f"massest reads formats up to {FORMAT}. Upgrade massest, or fit the model again."
        )
    for source_format in range(stored_format, FORMAT):
        state = MIGRATIONS[source_format](cls, state)
    return from_plain(state)


def stored(name: str) -> Callable[[ComponentClass], ComponentClass]:
    """Return a decorator that registers a dataclass as a serializable component of a model.

    ``name`` and the field names belong to the stored format, so changing them needs a migration.
    A ``cached_property`` is not stored, which suits data that is derived from the fields.
    """

    def register_class(cls: ComponentClass) -> ComponentClass:
        _classes_by_name[name] = cls
        _names_by_class[cls] = name
        return cls

    return register_class


def to_plain(value: Any) -> Any:
    """Replace every ``@stored`` dataclass nested in ``value`` by a dictionary of its fields."""
    if type(value) in _names_by_class:
        content = {field.name: getattr(value, field.name) for field in fields(value)}
        return {COMPONENT_KEY: _names_by_class[type(value)], **to_plain(content)}
    return convert_items(value, to_plain)


def from_plain(value: Any) -> Any:
    """Rebuild every ``@stored`` dataclass nested in ``value`` from its dictionary."""
    value = convert_items(value, from_plain)
    if type(value) is dict and COMPONENT_KEY in value:
        return _classes_by_name[value.pop(COMPONENT_KEY)](**value)
    return value


def convert_items(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Apply ``convert`` to each item of a dict, list or tuple; return other values unchanged."""
    if type(value) is dict:
        return {key: convert(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(convert, value))
    return value
