"""Convert stored state from format 2 to format 3. Importing a module registers its converters."""

from massest._migrations._format2 import (  # noqa: F401
    _cluster,
    _density,
    _detection,
    _measures,
    _neighbors,
    _partitions,
    _preprocessing,
    _rules,
    _stream,
)
