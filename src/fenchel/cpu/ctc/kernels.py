"""Running CTC's sweeps on a batch."""

import os
from typing import Any

import numpy as np

from fenchel import capacity
from fenchel.cpu.ctc.sweeps import solve_rows
from fenchel.cpu.hypergraph.polytope import DerivationsKernel
from fenchel.cpu.hypergraph.primitives import SmoothedProgramKernel
from fenchel.cpu.polytope import example_shapes
from fenchel.cpu.runtime.simd.aligned import CACHE_LINE
from fenchel.cpu.runtime.threads import over_rows
from fenchel.ops.ctc import FrameLabellings
from fenchel.ops.hypergraph import Derivations, SmoothedProgram
from fenchel.ops.operation import Array, Arrays, Solution
from fenchel.ops.registry import implements

_NANOSECONDS_PER_STATE = 2.5
_MOST_THREADS = os.cpu_count() or 1


@implements("cpu", Derivations, FrameLabellings)
class FrameLabellingsKernel(DerivationsKernel):
    def best(self, scores: Arrays, context: Arrays) -> tuple[Array, Array]:
        paths = np.full(scores[0].shape[:2], -1, np.int64)
        return paths, _sweep(self.op.recursion, scores[0], context, 1.0, paths=paths)


@implements("cpu", SmoothedProgram, Derivations, FrameLabellings, when=lambda op, arrays: not op.sparse)
class CtcGibbsKernel(SmoothedProgramKernel):
    def solve(self, scores: Arrays, context: Arrays, want_gradient: bool) -> Solution:
        self.op.polytope.check_context(example_shapes(scores), context)
        gradient = np.zeros(scores[0].shape, scores[0].dtype) if want_gradient else None
        values = _sweep(self.op.polytope.recursion, scores[0], context, self.op.strength, gradient)
        if gradient is None:
            return Solution(values)
        gradient[np.isnan(values)] = np.nan
        return Solution(values, (gradient,))


def _sweep(
    recursion: Any,
    frames: Array,
    context: Arrays,
    strength: float,
    gradient: Array | None = None,
    paths: Array | None = None,
) -> Array:
    """The values, for a context that has been checked. It fills the blank `gradient` or `paths`."""
    labels, lengths, label_lengths = context[:3]
    # Each frame has two planes of whole vectors.
    states = int((2 * lengths * (label_lengths + CACHE_LINE // 8) * (label_lengths <= lengths)).max(initial=0))
    table_bytes = 0 if gradient is None and paths is None else 8 * states
    if not capacity.fits(table_bytes):
        what = f"the chart of a CTC of {lengths.max():,} frames and {label_lengths.max():,} labels"
        raise capacity.too_large(what, table_bytes, "cut the recording and its labels into pieces")
    # Work that seems free stays on one thread, and so needs one table.
    has_room = capacity.fits(table_bytes * min(len(frames), _MOST_THREADS))
    settings = recursion.blank, float(strength), max(float(np.finfo(frames.dtype).tiny), 1e-290)
    outputs = (
        np.empty(len(frames)),
        np.empty((0, 0, 0), frames.dtype) if gradient is None else gradient,
        np.empty((0, 0), np.int64) if paths is None else paths,
    )
    nanoseconds = has_room * (_NANOSECONDS_PER_STATE * states + frames[:1].size)
    arguments = frames, (labels, lengths, label_lengths), settings, table_bytes // 8, *outputs
    over_rows(solve_rows, len(frames), nanoseconds, *arguments)
    return outputs[0]
