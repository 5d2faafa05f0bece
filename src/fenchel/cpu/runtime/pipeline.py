"""Numba's compiler pipeline, without the work that kernels do not need. Users wait for it at a kernel's first call."""

from types import BuiltinFunctionType
from typing import Any

from numba import types
from numba.core import compiler, compiler_machinery, typed_passes, untyped_passes

from fenchel import collector
from fenchel.cpu.runtime.lowering import Lowering, SmallLowering, is_integer_extreme

# Kernels have no `with` blocks, closures, loops over mixed tuples or array expressions to fuse, and LLVM inlines.
_IDLE_PASSES = (
    untyped_passes.IRProcessing,
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
)

_operator_signatures: dict[tuple[Any, ...], Any] = {}


class _RememberingOperators:
    """A typing context that types `a + b` once. Numba tries every overload at each use, in each round of inference."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords or not isinstance(getattr(function, "typing_key", function), BuiltinFunctionType):
            return self._context.resolve_function_type(function, arguments, keywords)
        if is_integer_extreme(function, arguments):
            return types.int64(*[types.int64] * len(arguments))
        call = (function, *arguments)
        if _operator_signatures.get(call) is None:
            _operator_signatures[call] = self._context.resolve_function_type(function, arguments, keywords)
        return _operator_signatures[call]


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Typing(typed_passes.NopythonTypeInference):
    _name = "fenchel_typing"

    def run_pass(self, state: Any) -> bool:
        context = state.typingctx
        state.typingctx = _RememberingOperators(context)
        try:
            return bool(super().run_pass(state))
        finally:
            state.typingctx = context


class Pipeline(compiler.CompilerBase):
    lowering_pass = Lowering

    def define_pipelines(self) -> list[Any]:
        ours = {typed_passes.NopythonTypeInference: _Typing, typed_passes.NativeLowering: self.lowering_pass}
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [(ours.get(step, step), title) for step, title in pipeline.passes if step not in _IDLE_PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        with collector.paused():
            return super().compile_extra(function)


class SmallCode(Pipeline):
    """Asks LLVM for small code: no unrolling, and a half to a quarter of the compile time."""

    lowering_pass = SmallLowering
