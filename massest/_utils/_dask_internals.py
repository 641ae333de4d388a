"""The only module that uses private interfaces of Dask.

Dask has no public way to declare a function of partitions row-wise, or to ask whether a graph
contains a shuffle. The classes and functions are imported, so a renamed one raises ``ImportError``.
``setup.cfg`` bounds Dask's version, and ``tests/test_dask.py`` fails if their behavior changes.
"""

from importlib.util import find_spec
from typing import Any

from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import Head, MapPartitions, Tail
from dask.dataframe.shuffle import barrier as disk_shuffle_barrier

_HAS_DISTRIBUTED = find_spec("distributed") is not None


class RowwiseMapPartitions(MapPartitions):
    """A ``map_partitions`` expression that commutes with ``head`` and ``tail``.

    The optimizer pushes ``head`` and ``tail`` into each operand of ``assign``, and rewrites them
    further if the operand is sorted. If it rewrote the frame but not the scores that are assigned
    to it, the two would select different rows.
    """

    _is_length_preserving = True

    def _simplify_up(self, parent: Any, dependents: Any) -> Any:
        """Rewrite ``f(frame).head(n)`` as ``f(frame.head(n))``, and likewise for ``tail``."""
        if type(parent) in (Head, Tail):
            selected_rows = parent.substitute_parameters({"frame": self.frame})
            return self.substitute_parameters({"frame": selected_rows})
        return super()._simplify_up(parent, dependents)


def declare_rowwise(mapped: Any) -> Any:
    """Declare that each row of a ``map_partitions`` result depends on one input row alone."""
    return new_collection(RowwiseMapPartitions(*mapped.expr.operands))


def is_shuffle_barrier(task: Any) -> bool:
    """Return whether ``task`` is the barrier of a disk or peer-to-peer DataFrame shuffle.

    After such a barrier, the rows of a partition are in the order in which they arrived, which
    differs between computations. Task-based shuffles and array rechunking are deterministic.
    """
    function = task[0] if isinstance(task, tuple) and task else getattr(task, "func", None)
    if function is disk_shuffle_barrier:
        return True
    if not _HAS_DISTRIBUTED:
        return False
    from distributed.shuffle._core import P2PBarrierTask
    from distributed.shuffle._shuffle import DataFrameShuffleSpec

    return isinstance(task, P2PBarrierTask) and isinstance(task.spec, DataFrameShuffleSpec)
