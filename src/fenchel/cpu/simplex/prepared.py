"""Entmax without the general way's steps. They are slow even beside a large array, which evicts them from the cache."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fenchel.cpu.kernel import Kernel
from fenchel.cpu.runtime.threads import Threads, lent_threads, over_rows
from fenchel.cpu.simplex.rows import ROW_OVERHEAD, ROW_STEP
from fenchel.cpu.simplex.storage import aligned_empty
from fenchel.cpu.simplex.tsallis import GENERAL, SPECIALISED, Rows
from fenchel.ops.operation import Array
from fenchel.ops.registry import implements
from fenchel.ops.routines import Prepared
from fenchel.ops.simplex import Entmax

# So few scores are worth neither a second thread nor aligned memory.
_SMALL = 2**13


class _PreparedEntmax(Kernel):
    is_small = False

    def __init__(self, op: Prepared, like: Array) -> None:
        super().__init__(op)
        alpha, strength, classes = self.op.primitive.alpha, self.op.primitive.strength, like.shape[-1]
        self.rows, self.dtype, self.strength = like.size // classes, np.promote_types(like.dtype, np.float32), strength
        self.shape, self.flat = like.shape, (self.rows, classes)
        self.kernel, self.product, self.nanoseconds = SPECIALISED.get(alpha, GENERAL)
        self.settings = np.array([[alpha - 1], [(alpha - 1 or 1) / strength]], self.dtype)
        self.exponent = np.array([2 - alpha], self.dtype)


def _is_small(op: Any, arrays: Sequence[Array]) -> bool:
    return bool(op.primitive.alpha <= 2 and 0 < arrays[0].size <= _SMALL and arrays[0].itemsize > 2)


@implements("cpu", Prepared, Entmax, when=_is_small)
class SmallEntmaxKernel(_PreparedEntmax):
    is_small = True

    def __init__(self, op: Prepared, like: Array) -> None:
        super().__init__(op, like)
        # Nothing reads the summary, so threads may share it.
        self.summary = np.empty((2, self.rows))

    def predict(self, scores: Array) -> Array:
        if scores.ndim != 2:
            return self.predict(scores.reshape(self.flat)).reshape(scores.shape)
        out, scores = np.empty(self.flat, self.dtype), scores if scores.flags.carray else scores.copy()
        self.kernel(0, self.rows, scores, self.settings, self.strength, self.summary, out, None)
        return out

    def multiply(self, p: Array, tangent: Array) -> Array:
        """`p` is what `predict` gave."""
        if p.ndim != 2:
            return self.multiply(p.reshape(self.flat), tangent.reshape(self.flat)).reshape(p.shape)
        out, tangent = np.empty(self.flat, self.dtype), tangent if tangent.flags.carray else tangent.copy()
        self.product(0, self.rows, p, tangent, self.exponent, 1 / self.strength, out)
        return out


def _is_large(op: Any, arrays: Sequence[Array]) -> bool:
    return bool(op.primitive.alpha <= 2 and arrays[0].size > _SMALL)


@implements("cpu", Prepared, Entmax, when=_is_large)
class LargeEntmaxKernel(_PreparedEntmax):
    """It also takes bfloat16, as 16-bit integers. The prediction for the product is then in float32."""

    def predict(self, scores: Array, threads: Threads | None) -> tuple[Array, Array]:
        p, summary = aligned_empty(self.flat, self.dtype), np.empty((2, self.rows))
        rounded = aligned_empty(self.flat, scores.dtype) if scores.itemsize == 2 else None
        arguments = self._rows(scores), self.settings, self.strength, summary, p, rounded
        self._over_rows(self.kernel, threads, ROW_STEP, *arguments)
        return (p if rounded is None else rounded).reshape(self.shape), p

    def multiply(self, p: Array, tangent: Array, threads: Threads) -> Array:
        out = aligned_empty(self.flat, tangent.dtype)
        arguments = self._rows(p), self._rows(tangent), self.exponent, 1 / self.strength, out
        self._over_rows(self.product, threads, 1, *arguments)
        return out.reshape(self.shape)

    def _rows(self, array: Array) -> Array:
        return (array if array.flags.carray else array.copy()).reshape(self.flat)

    def _over_rows(self, kernel: Rows, threads: Threads | None, step: int, *arguments: Any) -> None:
        token = lent_threads.set(threads)
        try:
            over_rows(kernel, self.rows, self.nanoseconds * (self.flat[1] + ROW_OVERHEAD), *arguments, step=step)
        finally:
            lent_threads.reset(token)
