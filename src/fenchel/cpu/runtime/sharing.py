"""An entry that runs a kernel's ranges on OpenMP's threads, none of which then needs the GIL.

A kernel that begins with `start` and `stop` gets it. Python passes minus the address of a *plan* as `start`: an
array of int64 that `over_rows` makes. Waking a thread that waits for the GIL can take as long as a small kernel does.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fenchel.cpu.runtime.threads import PLAN_EDGES, PLAN_PARALLEL, PLAN_RANGES, PLAN_THREADS

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_WORKER = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
# GOMP_parallel(worker, its argument, threads, flags).
_PARALLEL = ir.FunctionType(ir.VoidType(), [_WORKER.as_pointer(), cgutils.voidptr_t, _INT32, _INT32])
# The fields of the job that the threads share.
_TAKEN, _STATUS, _PLAN, _ARGUMENTS = range(4)


def takes_ranges(names: tuple[str, ...]) -> bool:
    return names[:2] == ("start", "stop")


def sharing_entry(context: Any, kernel: Any, kinds: tuple[Any, ...]) -> Any:
    """A function with the signature of `kernel`, whose arguments have these Numba types."""
    entry = _new_function(kernel.module, kernel.ftype, kernel.name + ".shared")
    builder, start = ir.IRBuilder(entry.append_basic_block()), context.call_conv.get_arguments(entry)[0]
    with builder.if_then(builder.icmp_signed(">=", start, _INT64(0))):
        builder.ret(builder.call(kernel, entry.args, attrs=("noinline",)))
    values = context.call_conv.decode_arguments(builder, kinds, entry)
    borrowed = [_uncounted(builder, *each) for each in zip(kinds, values, strict=True)]
    # The places for the result and an exception come first.
    arguments = [*entry.args[:2], *context.get_arg_packer(kinds).as_arguments(builder, borrowed)]
    plan = builder.inttoptr(builder.neg(start), _INT64.as_pointer())
    fields = cgutils.make_anonymous_struct(builder, [_INT64(0), _INT32(0), plan, *arguments])
    job = cgutils.alloca_once_value(builder, fields)
    parallel = builder.inttoptr(_entry(builder, plan, PLAN_PARALLEL), _PARALLEL.as_pointer())
    threads = builder.trunc(_entry(builder, plan, PLAN_THREADS), _INT32)
    builder.call(parallel, [_worker(kernel, job.type), builder.bitcast(job, cgutils.voidptr_t), threads, _INT32(0)])
    builder.ret(builder.load(cgutils.gep_inbounds(builder, job, 0, _STATUS)))
    return entry


def _worker(kernel: Any, job_type: Any) -> Any:
    """Take ranges until none is left. A failure's status stays in the job."""
    worker = _new_function(kernel.module, _WORKER, kernel.name + ".worker")
    first, take, run, done = (worker.append_basic_block() for _ in range(4))
    builder = ir.IRBuilder(first)
    job = builder.bitcast(worker.args[0], job_type)
    taken, status, *fields = (cgutils.gep_inbounds(builder, job, 0, at) for at in range(_ARGUMENTS + len(kernel.args)))
    plan, result, exception, _, _, *others = map(builder.load, fields)
    builder.branch(take)
    builder.position_at_end(take)
    number = builder.atomic_rmw("add", taken, _INT64(1), "monotonic")
    builder.cbranch(builder.icmp_signed("<", number, _entry(builder, plan, PLAN_RANGES)), run, done)
    builder.position_at_end(run)
    edges = [_entry(builder, builder.gep(plan, [number]), PLAN_EDGES + side) for side in (0, 1)]
    code = builder.call(kernel, [result, exception, *edges, *others], attrs=("noinline",))
    with builder.if_then(builder.icmp_signed(">", code, _INT32(0))):
        builder.store(code, status)
    builder.branch(take)
    builder.position_at_end(done)
    builder.ret_void()
    return worker


def _new_function(module: Any, kind: Any, name: str) -> Any:
    function = ir.Function(module, kind, name)
    function.linkage = "internal"
    return function


def _entry(builder: Any, plan: Any, at: int) -> Any:
    return builder.load(builder.gep(plan, [_INT64(at)]))


def _uncounted(builder: Any, kind: Any, value: Any) -> Any:
    """Arrays without their owners, which outlive the call. Threads would contend for the counts of references."""
    if isinstance(kind, types.Array):
        return builder.insert_value(value, value.type.elements[0](None), 0)
    for at, member in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        value = builder.insert_value(value, _uncounted(builder, member, builder.extract_value(value, at)), at)
    return value
