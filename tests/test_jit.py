"""Kernels are cached on disk, and never run stale machine code.

These tests exercise every private interface of Numba that the package uses.
"""

import errno
import importlib.util
import sys

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

from massest._utils import _jit_cache
from massest._utils._jit import kernel

KERNEL_SOURCE = """\
from massest._utils._jit import kernel
from massest.test_constants import OFFSET

@kernel
def add_offset(value):
    return value + OFFSET
"""


def clear_source_caches():
    _jit_cache.compute_source_digest.cache_clear()
    _jit_cache._scan_source_file.cache_clear()
    _jit_cache._find_module_file.cache_clear()


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    """Provide an empty directory that stands for the package's sources."""
    directory = tmp_path / "massest"
    directory.mkdir()
    monkeypatch.setattr(_jit_cache, "_SOURCE_ROOT", tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    yield directory
    clear_source_caches()


@pytest.fixture
def import_kernel(package_directory, monkeypatch):
    """Provide a function that imports a kernel as a new process would, given its constant."""
    (package_directory / "test_kernel.py").write_text(KERNEL_SOURCE)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def import_with_offset(offset):
        (package_directory / "test_constants.py").write_text(f"OFFSET = {offset}")
        clear_source_caches()
        for name in ("test_constants", "test_kernel"):
            path = package_directory / f"{name}.py"
            spec = importlib.util.spec_from_file_location(f"massest.{name}", path)
            module = importlib.util.module_from_spec(spec)
            monkeypatch.setitem(sys.modules, spec.name, module)
            spec.loader.exec_module(module)
        return module.add_offset

    return import_with_offset


def raise_disk_full(*args):
    raise OSError(errno.ENOSPC, "No space left on device")


def assert_loaded_from_cache(add_offset, offset):
    assert add_offset(0) == offset
    assert add_offset.stats.cache_hits
    assert not add_offset.stats.cache_misses


def test_unchanged_source_is_loaded_from_the_cache(import_kernel):
    assert import_kernel(1)(0) == 1
    assert_loaded_from_cache(import_kernel(1), 1)


def test_change_to_an_imported_file_recompiles(import_kernel):
    assert import_kernel(1)(0) == 1
    assert import_kernel(2)(0) == 2


def test_change_after_import_does_not_mislabel_the_machine_code(import_kernel):
    outdated_kernel = import_kernel(1)
    current_kernel = import_kernel(2)
    assert outdated_kernel(0) == 1
    assert current_kernel(0) == 2


@pytest.mark.parametrize("failing_method", ["_save_index", "_save_data"])
def test_failed_write_neither_raises_nor_leaves_stale_code(
    import_kernel, monkeypatch, failing_method
):
    assert import_kernel(1)(0) == 1
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, failing_method, raise_disk_full)
        assert import_kernel(2)(0) == 2
    assert import_kernel(2)(0) == 2
    assert_loaded_from_cache(import_kernel(2), 2)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_truncated_cache_file_is_rebuilt(import_kernel, tmp_path, pattern):
    assert import_kernel(1)(0) == 1
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(b"")
    assert import_kernel(1)(0) == 1
    assert_loaded_from_cache(import_kernel(1), 1)


@pytest.mark.parametrize(
    ("statement", "expected_dependencies"),
    [
        ("from massest.package._used import VALUE", {"_used", "_indirect"}),
        ("from massest.package import _used", {"_used", "_indirect"}),
        ("from massest.package import _used as _unused", {"_used", "_indirect"}),
        ("from massest.package import (  # (_unused)\n    _used,\n)", {"_used", "_indirect"}),
        ("import massest.package._indirect as module", {"_indirect"}),
        ("from massest.package import VALUE, _indirect", {"__init__", "_indirect"}),
    ],
)
def test_digest_covers_exactly_the_imported_files(
    package_directory, statement, expected_dependencies
):
    subpackage = package_directory / "package"
    subpackage.mkdir()
    for name in ("__init__", "_unused", "_indirect"):
        (subpackage / f"{name}.py").write_text("VALUE = 0\n")
    (subpackage / "_used.py").write_text("from massest.package._indirect import VALUE\n")
    importer = package_directory / "importer.py"
    importer.write_text(statement)

    dependencies = set()
    for path in subpackage.iterdir():
        digest_before = _jit_cache.compute_source_digest(importer)
        path.write_text(path.read_text() + "OTHER_VALUE = 1\n")
        clear_source_caches()
        if _jit_cache.compute_source_digest(importer) != digest_before:
            dependencies.add(path.stem)
    assert dependencies == expected_dependencies


@pytest.mark.usefixtures("package_directory")
@pytest.mark.parametrize("allocates", [True, False])
def test_allocates_controls_reference_counting(allocates):
    @kernel(allocates=allocates)
    def sum_tail(values):
        return values[1:].sum()

    @kernel(allocates=allocates)
    def make_zeros(size):
        return np.zeros(size)

    assert sum_tail(np.arange(4.0)) == 6
    if allocates:
        assert make_zeros(2).tolist() == [0, 0]
    else:
        with pytest.raises(numba.TypingError, match="zeros"):
            make_zeros(2)
