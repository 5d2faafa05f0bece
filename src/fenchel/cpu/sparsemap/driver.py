"""The loop in which a built-in structure's oracle and the solver take turns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fenchel.cpu.runtime.compiler import inline, subroutine
from fenchel.cpu.runtime.threads import over_rows
from fenchel.cpu.sparsemap.active_set import IS_OPEN, SIZE
from fenchel.cpu.sparsemap.indirect import address_of, call
from fenchel.cpu.sparsemap.mixture import HANDED_OVER, Job, Mixture, advance
from fenchel.ops.operation import Array

# Roughly what an example takes, per score and per one in a vertex.
_NANOSECONDS = 30

# A range of examples, the job, the thread's own mixture, and the address of `advance`.
Task = tuple[int, int, Job, Mixture, int]

_addresses: dict[Any, int] = {}


def launch(kernel: Any, job: Job, *arguments: Any, take_over: Callable[[int], bool] | None = None) -> None:
    """Solve a job with a structure's `kernel(task, *arguments)`, which returns what `drive` does.

    `take_over(example)` solves an example that outlasts its patience. If it returns False, the active set goes on.
    """

    def work(start: int, stop: int) -> None:
        _solve_range(kernel, start, stop, job, *arguments)
        for example in range(start, stop):
            if take_over and job.shortfalls[example] == HANDED_OVER:
                job.shortfalls[example], job.patience[example] = 0, np.inf
                # Other threads do not inherit the caller's silence on infinite scores.
                with np.errstate(all="ignore"):
                    if not take_over(example):
                        _solve_range(kernel, example, example + 1, job, *arguments)

    rows, parts = job.points.shape
    nanoseconds = _NANOSECONDS * parts * job.vertices.shape[2]
    over_rows(work, rows, nanoseconds)


def _solve_range(kernel: Any, start: int, stop: int, job: Job, *arguments: Any) -> None:
    while start < stop:
        mixture = Mixture.empty(job)
        if advance not in _addresses:
            _addresses[advance] = address_of(advance, job, mixture, 0, 0.0)
        address = _addresses[advance]
        full = kernel((start, stop, job, mixture, address), *arguments)
        # Only the example that needs more room gets it, so that none depends on those before it.
        while full < stop and mixture.active.counts[IS_OPEN]:
            mixture = mixture.enlarged()
            kernel((full, full + 1, job, mixture, address), *arguments)
        start = full + 1


@inline
def drive(task: Task, best: Any, finish: Any, data: Any) -> int:
    """Solve the task's examples, up to the first that fills the active set. Return that one, or the end.

    `best(data, example, scores, parts, is_first)` writes the parts of a best vertex, and returns their
    number and its score in the other arrays. `finish(data, example, point, ends, mixture)` fills in
    the face's `ends`, and may overwrite the residual.
    """
    example, stop, job, mixture, address = task
    counts, slots = mixture.active.counts, mixture.active.slots
    while example < stop and not (counts[IS_OPEN] and counts[SIZE] == len(slots)):
        if abs(job.values[example]) < np.inf:
            slot, is_first = slots[counts[SIZE] * counts[IS_OPEN]], not counts[IS_OPEN]
            scores = job.points[example] if is_first else mixture.residual
            mixture.lengths[slot], other = best(data, example, scores, mixture.parts[slot], is_first)
            if call(address, (job, mixture, np.int64(example), np.float64(other))):
                continue
            if job.ends.shape[1] and job.shortfalls[example] != HANDED_OVER:
                finish(data, example, job.points[example], job.ends[example], mixture)
        example += 1
    return example


@subroutine
def copy_path(path: Array, parts: Array) -> int:
    """Copy the indices that come before the first -1, and return their number."""
    length = 0
    while length < len(path) and path[length] >= 0:
        parts[length] = path[length]
        length += 1
    return length
