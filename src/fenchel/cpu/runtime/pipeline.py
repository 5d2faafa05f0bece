"""Numba's compiler pipeline, without the work that kernels do not need. Users wait for it at a kernel's first call."""

from types import BuiltinFunctionType
from typing import Any

from numba import types
from numba.core import compiler, compiler_machinery, interpreter, ir_utils, ssa, typed_passes, untyped_passes

from fenchel.cpu.runtime.lowering import Lowering, SmallLowering, is_integer_extreme

# Kernels have no `with` blocks, closures, dicts, loops over mixed tuples or array expressions, and LLVM inlines.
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
_IDLE_PEEPHOLES = (interpreter.peep_hole_delete_with_exit, interpreter.peep_hole_fuse_dict_add_updates)


class _Interpreter(interpreter.Interpreter):
    def post_process(self, peepholes: Any, function: Any) -> Any:
        return super().post_process([each for each in peepholes if each not in _IDLE_PEEPHOLES], function)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Translation(untyped_passes.TranslateByteCode):
    _name = "fenchel_translation"

    def run_pass(self, state: Any) -> bool:
        state.func_ir = _Interpreter(state.func_id).interpret(state.bc)
        return True


# Numba would end each of the next two passes by finding the variables' lifetimes, which only the last pass reads.
@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _IntoSsa(untyped_passes.ReconstructSSA):
    _name = "fenchel_into_ssa"

    def run_pass(self, state: Any) -> bool:
        return _replace_code(state, ssa.reconstruct_ssa(state.func_ir))


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _OutOfSsa(typed_passes.PreLowerStripPhis):
    _name = "fenchel_out_of_ssa"

    def run_pass(self, state: Any) -> bool:
        return _replace_code(state, self._strip_phi_nodes(state.func_ir))


def _replace_code(state: Any, function: Any) -> bool:
    state.func_ir, function._definitions = function, ir_utils.build_definitions(function.blocks)
    return True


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


class _Passes(compiler_machinery.PassManager):
    def _runPass(self, index: int, step: Any, state: Any) -> None:  # noqa: N802
        # Numba would also describe, announce, time and check each of a thousand passes.
        step.analysis = self._analysis
        step.run_initialization(state)
        step.run_pass(state)
        step.run_finalizer(state)


class Pipeline(compiler.CompilerBase):
    lowering_pass = Lowering

    def define_pipelines(self) -> list[Any]:
        ours = {
            untyped_passes.TranslateByteCode: _Translation,
            untyped_passes.ReconstructSSA: _IntoSsa,
            typed_passes.NopythonTypeInference: _Typing,
            typed_passes.PreLowerStripPhis: _OutOfSsa,
            typed_passes.NativeLowering: self.lowering_pass,
        }
        usual, pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state), _Passes("nopython")
        pipeline.passes = [(ours.get(step, step), title) for step, title in usual.passes if step not in _IDLE_PASSES]
        pipeline.finalize()
        return [pipeline]


class SmallCode(Pipeline):
    """Asks LLVM for small code: no unrolling, and a half to a quarter of the compile time."""

    lowering_pass = SmallLowering
