"""The decorators that compile kernels, and a disk cache that cannot go stale."""

import contextlib
import functools
import hashlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

from fenchel import collector
from fenchel.cpu.runtime.cache import KernelCache
from fenchel.cpu.runtime.pipeline import Pipeline, SmallCode
from fenchel.cpu.runtime.sharing import takes_ranges

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fast-math would make `x == -inf` false, and reassociation would undo the careful sums.
_OPTIONS = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}
_PACKAGE_PARENT = Path(__file__).parents[3]
_IMPORT = re.compile(r"^from (fenchel[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)

# Numba compiles a callee once more for each integer literal that it is given; `variable(0)` is no literal.
variable: Callable[[int], int] = np.int64  # type: ignore[assignment]


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    # Numba checks only the kernel's own file, so its name carries what else the code depends on.
    function.__qualname__ += "_" + _fingerprint(function.__module__)
    compiled: Any = _compile(function)
    compiled.compile = collector.paused()(compiled.compile)
    compiled.takes_plan = takes_ranges(function.__code__.co_varnames)
    with contextlib.suppress(RuntimeError):  # No folder is writable.
        compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return _compile(function, no_cpython_wrapper=True)


def inline(function: Function) -> Function:
    """Compile a small function into the body of each kernel that calls it."""
    return _compile(function, no_cpython_wrapper=True, forceinline=True)


def borrowing(function: Function) -> Function:
    """As `inline`, for a function that makes no array, nor do its callees.

    It counts no references. Numba leaves some counts in loops, where each is an atomic operation.
    """
    return _compile(function, no_cpython_wrapper=True, forceinline=True, _nrt=False)


def _compile(function: Function, **options: Any) -> Function:
    jit: Any = numba.njit
    is_small = getattr(sys.modules.get(function.__module__.rpartition(".")[0]), "OPTIMISE_FOR_SIZE", False)
    compiled: Function = jit(pipeline_class=SmallCode if is_small else Pipeline, **_OPTIONS, **options)(function)
    return compiled


@functools.cache
def _fingerprint(module: str) -> str:
    """Hash a module, all that it imports from this package, and the bounds-checking switch."""
    found: set[Path] = set()
    waiting = [Path(sys.modules[module].__file__ or "")]
    while waiting:
        path = waiting.pop()
        if path not in found:
            found.add(path)
            waiting.extend(_imported_files(path))
    digest = hashlib.sha256(b"checked" if vars(numba.config)["BOUNDSCHECK"] else b"")
    for path in sorted(found):
        digest.update(_source(path).encode())
    return digest.hexdigest()[:12]


@functools.cache
def _source(path: Path) -> str:
    return path.read_text(encoding="utf-8") if path.is_file() else ""


@functools.cache
def _imported_files(path: Path) -> list[Path]:
    candidates = []
    for module, names in _IMPORT.findall(_source(path)):
        base = _PACKAGE_PARENT.joinpath(*module.split("."))
        if base.is_dir():
            names = ["__init__", *re.findall(r"\w+", names)]
            candidates += [base / f"{name}{ending}" for name in names for ending in (".py", "/__init__.py")]
        else:
            candidates.append(base.with_suffix(".py"))
    return [candidate for candidate in candidates if candidate.is_file()]
