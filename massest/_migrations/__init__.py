"""Convert models that earlier releases stored, one format at a time."""

from massest._migrations import _format1, _format2  # noqa: F401
from massest._migrations._migration import FORMAT_1_TO_2, FORMAT_2_TO_3
from massest._utils._serialization import MIGRATIONS

MIGRATIONS.update({1: FORMAT_1_TO_2, 2: FORMAT_2_TO_3})
