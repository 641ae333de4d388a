"""Convert stored state from format 1 to format 2. Importing a module registers its converters.

The quoted component and field names, and the constants, are those of the two stored formats. They
are frozen here, and do not follow the current code.
"""

from massest._migrations._format1 import _density, _detection, _fields, _lof  # noqa: F401
