"""Borrowing PyTorch's OpenMP threads.

They spin for milliseconds after each tensor operation, so within a training step a thread of our own
would find no free core. These are the entry points that GCC emits, which libgomp keeps stable.
"""

import ctypes
import os
import sys
from collections.abc import Callable

import torch

from fenchel import forks
from fenchel.backends.torch.internals import HAS_OPENMP
from fenchel.cpu.runtime.threads import Team
from fenchel.ops.operation import Array

_Task = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.py_object))


@_Task
def _call(task: "ctypes._Pointer[ctypes.py_object[Callable[[], None]]]") -> None:
    task[0]()


def _matmul(left: Array, right: Array, out: Array) -> None:
    torch.mm(torch.from_numpy(left), torch.from_numpy(right), out=torch.from_numpy(out))


def _find_team() -> Team | None:
    if sys.platform != "linux" or not HAS_OPENMP or forks.is_child():
        return None
    # PyTorch loads its runtime into the global scope. Calls through `PyDLL` keep the GIL.
    holding, releasing = ctypes.PyDLL(None), ctypes.CDLL(None)
    try:
        start, add_task, end = holding.GOMP_parallel_start, holding.GOMP_task, releasing.GOMP_parallel_end
        idle, parallel = releasing.omp_get_thread_num, releasing.GOMP_parallel
    except AttributeError:
        return None
    pointer, long, integer = ctypes.c_void_p, ctypes.c_long, ctypes.c_int
    start.argtypes = [pointer, pointer, integer]
    add_task.argtypes = [_Task, pointer, pointer, long, long, ctypes.c_bool, integer, pointer, integer, pointer]
    start.restype = add_task.restype = end.restype = None
    size = ctypes.sizeof(pointer)

    def share(work: Callable[[], None], helpers: int) -> None:
        errors: list[BaseException] = []

        def help_out() -> None:
            try:
                work()
            except BaseException as error:
                errors.append(error)

        task, everyone = ctypes.byref(ctypes.py_object(help_out)), torch.get_num_threads()
        try:
            # A smaller team would end PyTorch's other threads, so all join and only `helpers` get a task.
            start(idle, None, everyone)
            for _ in range(helpers):
                add_task(_call, task, None, size, size, True, 0, None, 0, None)
            work()
        finally:
            end()
        if errors:
            raise errors[0]

    return Team(share, 1e5, _matmul, ctypes.cast(parallel, pointer).value or 0)


def _drop_team() -> None:
    global team
    team = None


team = _find_team()
if team:
    # A forked child inherits the runtime's record of its threads, and would wait for them for ever.
    os.register_at_fork(after_in_child=_drop_team)
