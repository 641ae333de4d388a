"""Reject allocations that cannot fit in memory, before the system kills the process for them."""

import math
import os
import sys
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import DTypeLike

# The rest is left for the input data and for other processes.
_USABLE_MEMORY_FRACTION = 0.75
_PAGE_BYTES = 2**12
# The bytes that are faulted in between two checks for Ctrl-C.
_PREFAULT_CHUNK_BYTES = 2**25
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def get_memory_limit() -> float:
    """Return the size of the largest permitted allocation, in bytes.

    It is three quarters of the minimum of the physical memory, the limits of the process's control
    groups, and ``RLIMIT_AS``. On Windows it is infinite.
    """
    if sys.platform == "win32":  # Windows does not overcommit, so NumPy raises MemoryError itself.
        return math.inf
    import resource

    address_space_limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    process_limit = address_space_limit if address_space_limit > 0 else math.inf
    return _USABLE_MEMORY_FRACTION * min(_read_system_memory_limit(), process_limit)


def require_memory(n_bytes: float, description: str, advice: str) -> None:
    """Raise a ``ValueError`` if an allocation of ``n_bytes`` would exceed the memory limit.

    The message starts with ``description``, which names the allocation, and ends with ``advice``.
    """
    limit = get_memory_limit()
    if n_bytes > limit:
        raise ValueError(
            f"{description} would need {n_bytes / 1e9:,.1f} GB of memory, above the limit of "
            f"{limit / 1e9:,.1f} GB (three quarters of what this process has). {advice}"
        )


def allocate_prefaulted(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """Return ``np.empty(shape, dtype)``, with its pages faulted in by short, interruptible steps.

    Otherwise the first chunk of scattered writes faults in every page, and delays Ctrl-C.
    """
    array = np.empty(shape, dtype)
    if array.nbytes > _PREFAULT_CHUNK_BYTES:
        raw_bytes = array.reshape(-1).view(np.uint8)
        for start in range(0, len(raw_bytes), _PREFAULT_CHUNK_BYTES):
            raw_bytes[start : start + _PREFAULT_CHUNK_BYTES : _PAGE_BYTES] = 0
    return array


@cache
def _read_system_memory_limit() -> int:
    """Return the minimum of the physical memory and of all control group limits, in bytes."""
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [_read_text_or_empty(path).strip() for path in _list_cgroup_limit_files()]
    return min([physical_bytes, *(int(limit) for limit in limits if limit.isdigit())])


def _list_cgroup_limit_files() -> list[Path]:
    """List the memory limit files of the process's control groups and of all their ancestors.

    Both cgroup v1 and v2 are covered, so some of the files do not exist.
    """
    v1_group = v2_group = PurePosixPath()
    for line in _read_text_or_empty(_CGROUP_MEMBERSHIP_FILE).splitlines():
        _, controllers, group_path = line.split(":", maxsplit=2)
        if not controllers:
            v2_group = PurePosixPath(group_path.lstrip("/"))
        elif "memory" in controllers.split(","):
            v1_group = PurePosixPath(group_path.lstrip("/"))
    v1_files = [
        _CGROUP_ROOT / "memory" / group / "memory.limit_in_bytes"
        for group in (v1_group, *v1_group.parents)
    ]
    v2_files = [_CGROUP_ROOT / group / "memory.max" for group in (v2_group, *v2_group.parents)]
    return v1_files + v2_files


def _read_text_or_empty(path: Path) -> str:
    """Return the content of a text file, or an empty string if it cannot be read."""
    try:
        return path.read_text()
    except OSError:
        return ""
