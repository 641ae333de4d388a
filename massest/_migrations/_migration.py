"""The mechanism that converts stored state from one format to the next."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from massest._utils._serialization import COMPONENT_KEY, State, convert_items

Converter = Callable[[State], State]


class Migration:
    """The converters from one stored format to the next.

    A converter maps the plain dictionary of one stored component, or of one estimator, to the
    dictionary of the next format. Nested components are converted first, and then the estimator,
    from its base classes down. Converters use NumPy and SciPy only, never the fitting code, so a
    later change to that code cannot change how a stored model converts.
    """

    def __init__(self) -> None:
        self._converters: dict[str, list[Converter]] = defaultdict(list)

    def register(self, *names: str) -> Callable[[Converter], Converter]:
        """Return a decorator that registers a converter for these component or class names."""

        def add_converter(converter: Converter) -> Converter:
            for name in names:
                self._converters[name].append(converter)
            return converter

        return add_converter

    def rename(self, name: str, new_name: str | None = None, /, **new_fields: str) -> None:
        """Register a converter that renames a component, and its fields as ``old="new"``."""

        @self.register(name)
        def rename_fields(state: State) -> State:
            state = {new_fields.get(field, field): value for field, value in state.items()}
            return state if new_name is None else state | {COMPONENT_KEY: new_name}

    def __call__(self, cls: type, state: State) -> State:
        """Convert the state of an instance of ``cls``."""
        state = self._convert_components(state)
        for base in reversed(cls.__mro__):
            state = self._apply_converters(base.__name__, state)
        return state

    def _convert_components(self, value: Any) -> Any:
        value = convert_items(value, self._convert_components)
        if type(value) is dict and COMPONENT_KEY in value:
            return self._apply_converters(value[COMPONENT_KEY], value)
        return value

    def _apply_converters(self, name: str, state: State) -> State:
        for converter in self._converters.get(name, ()):
            state = converter(state)
        return state


FORMAT_1_TO_2 = Migration()
FORMAT_2_TO_3 = Migration()
