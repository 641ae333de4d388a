"""The partitions that the ``partition`` parameter can name, with their published defaults."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from massest._partitions._builder import grow_isolation_trees
from massest._partitions._half_space import grow_grid_trees, grow_half_space_trees
from massest._partitions._hypercube import build_hypercubes
from massest._partitions._hyperplane import build_hyperplanes
from massest._partitions._interval import build_intervals
from massest._partitions._partition import Partition
from massest._partitions._path_encoding import MAX_ENCODED_DEPTH
from massest._partitions._subsamples import Subsamples
from massest._utils._validation import check_count

# This bound keeps 2**level, even after the out-of-range penalty, well within the float64 range.
MAX_LEVEL = 256


@dataclass(frozen=True)
class PartitionBuilder:
    """A named function that builds one type of partition from subsamples.

    Attributes
    ----------
    name : str
        The value of the ``partition`` parameter.
    build : callable
        Takes the subsamples, and ``level`` if ``takes_level``. Returns the partition and the
        number of subsample rows in each region.
    takes_level : bool
        Whether ``level`` has an effect on this partition.
    """

    name: str
    build: Callable[..., tuple[Partition, np.ndarray]]
    takes_level: bool

    def __call__(self, subsamples: Subsamples, level: int | None) -> tuple[Partition, np.ndarray]:
        """Build the partition, or raise a ``ValueError`` if ``level`` would have no effect."""
        if self.takes_level:
            return self.build(subsamples, level)
        if level is not None:
            raise ValueError(
                f'level={level!r} has no effect with partition="{self.name}". '
                "Leave it at its default, None."
            )
        return self.build(subsamples)


def check_level(level: Any) -> int | None:
    """Return ``level`` if it is ``None`` or an integer from 1 to ``MAX_LEVEL``, or else raise."""
    return None if level is None else check_count(level, "level", maximum=MAX_LEVEL)


def compute_half_space_leaf_size(subsamples: Subsamples) -> int:
    """Compute the published leaf size of half-space trees, floor(log2(subsample_size)) - 1."""
    return max(1, subsamples.subsample_size.bit_length() - 2)


def _build_half_space(subsamples: Subsamples, level: int | None) -> tuple[Partition, np.ndarray]:
    """Grow half-space trees to depth ``level``; by default, as deep as path encoding allows."""
    return grow_half_space_trees(
        subsamples, level or MAX_ENCODED_DEPTH, compute_half_space_leaf_size(subsamples)
    )


def _build_isolation(subsamples: Subsamples, level: int | None) -> tuple[Partition, np.ndarray]:
    """Grow isolation trees to depth ``level``; by default, until each leaf has one unique row."""
    return grow_isolation_trees(subsamples, level or MAX_LEVEL, leaf_size=1)


def _build_interval(subsamples: Subsamples, level: int | None) -> tuple[Partition, np.ndarray]:
    """Build interval models with the exact mass at ``level``; by default, level 1."""
    return build_intervals(subsamples, level or 1)


PARTITION_BUILDERS = {
    builder.name: builder
    for builder in [
        PartitionBuilder("half-space", _build_half_space, takes_level=True),
        PartitionBuilder("grid", grow_grid_trees, takes_level=True),
        PartitionBuilder("isolation", _build_isolation, takes_level=True),
        PartitionBuilder("interval", _build_interval, takes_level=True),
        PartitionBuilder("hypercube", build_hypercubes, takes_level=False),
        PartitionBuilder("hyperplane", build_hyperplanes, takes_level=False),
    ]
}
