"""The on-disk cache of compiled kernels.

This module and ``_jit`` hold all uses of Numba's private interfaces. ``setup.cfg`` bounds Numba's
version, and ``tests/test_jit.py`` fails if those interfaces change.

Numba's own cache is keyed by the kernel's file alone, although the machine code also contains the
functions and constants that the file imports. It has no public way to extend that key.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

_SOURCE_ROOT = Path(__file__).parents[2]
# These run at import time, for which parsing every file with the ast module is too slow.
_COMMENT = re.compile(r"#.*")
_PLAIN_IMPORT = re.compile(r"^import (massest[\w.]*)", re.MULTILINE)
_FROM_IMPORT = re.compile(r"^from (massest[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_IMPORTED_NAME = re.compile(r"(\w+)(?:\s+as\s+\w+)?")


def enable_disk_cache(dispatcher: Any) -> None:
    """Cache the machine code of a Numba dispatcher on disk, if a cache directory is writable."""
    # Numba raises RuntimeError if it finds no directory. Each process then compiles for itself.
    with suppress(RuntimeError, OSError):
        dispatcher._cache = _KernelCache(dispatcher.py_func)


class _KernelCache(FunctionCache):
    """A function cache that a change to any imported source file invalidates."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_digest = compute_source_digest(Path(function.__code__.co_filename))
        self._cache_file = _VerifiedCacheFile(
            self.cache_path, self._impl.filename_base, source_digest
        )

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        """Store a compiled overload. A failed write, as on a full disk, only costs time later."""
        with suppress(OSError):
            super().save_overload(signature, compile_result)


class _VerifiedCacheFile(IndexDataCacheFile):
    """Cache files in which each entry records the source and signature that it was compiled for.

    Numba writes the index before the data file, and reuses file names after a source change. If
    the second write fails, or two processes race, the index points to other machine code.
    """

    def __init__(self, directory: str, filename_base: str, source_digest: str) -> None:
        super().__init__(directory, filename_base, source_digest)
        self._build_id = (numba.__version__, source_digest)

    def save(self, key: Any, data: Any) -> None:
        """Store ``data`` under ``key``, together with its provenance."""
        super().save(key, {"provenance": (self._build_id, key), "data": data})

    def load(self, key: Any) -> Any:
        """Return the data stored under ``key``, or None if it is absent, stale or damaged."""
        try:
            entry = super().load(key)
        except Exception:  # Unpickling a truncated or outdated file can raise any exception.
            with suppress(OSError):
                self.flush()
            return None
        if isinstance(entry, dict) and entry["provenance"] == (self._build_id, key):
            return entry["data"]
        return None


@cache
def compute_source_digest(path: Path) -> str:
    """Hash a source file and every module of this package that it imports, even indirectly."""
    file_digests = {}
    pending_paths = [path]
    while pending_paths:
        current_path = pending_paths.pop()
        if current_path not in file_digests:
            file_digests[current_path], imported_paths = _scan_source_file(current_path)
            pending_paths.extend(imported_paths)
    return hashlib.sha256(b"".join(file_digests.values())).hexdigest()


@cache
def _scan_source_file(path: Path) -> tuple[bytes, list[Path]]:
    """Return the hash of a file, and the files of this package that it imports at module level."""
    source = path.read_bytes()
    code = _COMMENT.sub("", source.decode())
    imported_paths = [_find_module_file(module) for module in _PLAIN_IMPORT.findall(code)]
    for module, names in _FROM_IMPORT.findall(code):
        module_path = _find_module_file(module)
        if module_path is None or module_path.name != "__init__.py":
            imported_paths.append(module_path)
            continue
        # A name from a package is either a submodule or defined by the package's __init__.py.
        for name in _IMPORTED_NAME.findall(names):
            imported_paths.append(_find_module_file(f"{module}.{name}") or module_path)
    return hashlib.sha256(source).digest(), list(filter(None, imported_paths))


@cache
def _find_module_file(module: str) -> Path | None:
    """Return the source file of a dotted module name without importing it, or None."""
    base_path = _SOURCE_ROOT.joinpath(*module.split("."))
    candidates = (base_path.with_suffix(".py"), base_path / "__init__.py")
    return next((path for path in candidates if path.is_file()), None)
