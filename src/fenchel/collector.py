"""Pausing Python's garbage collector while kernels are loaded or compiled."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """That work makes millions of objects that stay, and each full collection also walks all of PyTorch's."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
