"""Compiles the per-point loops with numba, and keeps the machine code between runs."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from platformdirs import user_cache_path

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _cache_folder(package: Path) -> str:
    """A folder named after the sources that a package's kernels are built from.

    numba notices a change to a kernel's own file but not to a kernel that it calls, so after an
    upgrade it could run stale code.
    """
    here = Path(__file__)
    sources = sorted({here, *package.glob("*.py"), *here.parent.glob("art/*.py")})
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    return str(Path(numba.config.CACHE_DIR or user_cache_path("spcmon"), digest.hexdigest()[:16]))


def _compile(function: Function, **options: object) -> Function:
    usual = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = _cache_folder(Path(inspect.getfile(function)).parent)
    try:
        return cast(Function, numba.njit(function, cache=True, error_model="numpy", **options))
    finally:
        numba.config.CACHE_DIR = usual


def kernel(function: Function) -> Function:
    """Compiles a function. Division by zero follows numpy, and other threads run meanwhile."""
    return _compile(function, nogil=True, no_cfunc_wrapper=True)


def inline(function: Function) -> Function:
    """Compiles a step of a hot loop, to be merged into the kernels that call it."""
    return _compile(function, forceinline=True, no_cfunc_wrapper=True)
