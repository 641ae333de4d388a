"""Decorators that compile numerical kernels with Numba."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from numba.extending import register_jitable

from massest._utils._jit_cache import enable_disk_cache

# With NumPy's error model, a division by zero gives inf or NaN, so loops need no check for it.
_DEFAULT_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "nogil": True}

# Decorates a function that is interpreted when Python calls it, and compiled when a kernel does.
jitable: Any = register_jitable(error_model="numpy")


def kernel(
    function: Callable[..., Any] | None = None, /, allocates: bool = True, **options: Any
) -> Any:
    """Compile ``function`` on first use to code that releases the GIL, and cache it on disk.

    Use it as ``@kernel`` or as ``@kernel(allocates=False, ...)``.

    Parameters
    ----------
    function : callable, default=None
    allocates : bool, default=True
        Whether the function creates arrays. If False, Numba's reference counting is disabled,
        which saves two atomic operations for each array slice.
    **options
        Passed to ``numba.njit``.
    """
    if function is None:
        return partial(kernel, allocates=allocates, **options)
    if not allocates:
        options["_nrt"] = False  # A private option of Numba: see _jit_cache.py.
    dispatcher = numba.njit(function, **(_DEFAULT_OPTIONS | options))
    if numba.extending.is_jitted(dispatcher):  # NUMBA_DISABLE_JIT returns the plain function.
        enable_disk_cache(dispatcher)
    return dispatcher


# A kernel that only other kernels call. It has no Python entry point, which saves compile time.
internal_kernel = partial(kernel, allocates=False, no_cpython_wrapper=True)
# An internal kernel that LLVM inlines into its callers.
inline_kernel = partial(internal_kernel, forceinline=True)
