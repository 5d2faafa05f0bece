"""From Numba's typed statements to LLVM's, without the work that kernels do not need."""

import functools
import operator
from typing import Any

from llvmlite import binding
from numba import _dynfunc, types, version_info
from numba.core import cgutils, codegen, compiler_machinery, ir, lowering, typed_passes
from numba.core.callwrapper import PyCallWrapper

from fenchel.cpu.runtime.sharing import sharing_entry, takes_ranges


def is_integer_extreme(function: Any, arguments: Any) -> bool:
    """Whether this is `min` or `max` of several int64. Numba would compile a function for each number of them."""
    is_extreme = getattr(function, "typing_key", None) in (min, max)
    return is_extreme and len(arguments) > 1 and all(types.unliteral(each) == types.int64 for each in arguments)


@functools.cache
def _resolved(typing: Any, symbol: Any, operands: Any) -> tuple[Any, Any]:
    function = typing.resolve_value_type(symbol)
    return function, function.get_call_type(typing, operands, {})


class _SubroutineLibrary(codegen.JITCodeLibrary):
    """Code that is only linked. Numba would optimise it and make machine code here, and again in each caller."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _SmallSubroutineLibrary(_SubroutineLibrary):
    """Only tidied before it is linked. That is quicker, but LLVM may then leave a plain loop without vectors."""

    def _optimize_functions(self, module: Any) -> None:
        # Before 0.62, Numba's own passes are as light as these.
        if version_info.short < (0, 62):
            super()._optimize_functions(module)
            return
        module.data_layout = self._codegen._data_layout
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(module, self._codegen._pass_builder())


class _Lower(lowering.Lower):
    def lower_block(self, block: Any) -> None:
        # Numba would word an error message for each statement, and clear each number after its last use.
        self.pre_block(block)
        for statement in block.body:
            if not isinstance(statement, ir.Del) or self._is_counted(self.typeof(statement.value)):
                self.loc = statement.loc
                self.lower_inst(statement)
        self.post_block(block)

    def lower_assign(self, kind: Any, statement: Any) -> Any:
        # Its type says which function it is. Numba would also pass its address, with which no kernel can be cached.
        if isinstance(kind, types.Dispatcher) and isinstance(statement.value, ir.Global):
            return self.context.get_dummy_value()
        return super().lower_assign(kind, statement)

    def lower_binop(self, result: Any, expression: Any, symbol: Any) -> Any:
        # Numba would first look for a form with a constant operand, which only powers have.
        if symbol in (operator.pow, operator.ipow):
            return super().lower_binop(result, expression, symbol)
        signature = self.fndesc.calltypes[expression]
        operands = tuple(map(self._cast_var, (expression.lhs, expression.rhs), signature.args))
        generate = self.context.get_function(*_resolved(self.context.typing_context, symbol, signature.args))
        return self.context.cast(self.builder, generate(self.builder, operands), signature.return_type, result)

    def lower_call(self, result: Any, call: Any) -> Any:
        function = self.typeof(call.func.name)
        if call.vararg or not is_integer_extreme(function, self.fndesc.calltypes[call].args):
            return super().lower_call(result, call)
        best, *others = (self._cast_var(each, types.int64) for each in call.args)
        for other in others:
            is_better = self.builder.icmp_signed("<" if function.typing_key is min else ">", other, best)
            best = self.builder.select(is_better, other, best)
        return self.context.cast(self.builder, best, types.int64, result)

    def create_cpython_wrapper(self, release_gil: bool = False) -> None:
        module = self.context.create_module("wrapper")
        callee = cgutils.get_or_insert_function(module, self.function.ftype, self.function.name)
        if takes_ranges(self.fndesc.args):
            callee = sharing_entry(self.context, callee, self.fndesc.argtypes)
        PyCallWrapper(self.context, module, callee, self.fndesc, self.env, self.call_helper, release_gil).build()
        self.library.add_ir_module(module)

    def incref(self, kind: Any, value: Any) -> None:
        if self._is_counted(kind):
            super().incref(kind, value)

    def decref(self, kind: Any, value: Any) -> None:
        if self._is_counted(kind):
            super().decref(kind, value)

    def _is_counted(self, kind: Any) -> bool:
        return bool(self.context.enable_nrt and self.context.data_model_manager[kind].contains_nrt_meminfo())


class _LowerForSize(_Lower):
    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        self.function.attributes.add("optsize")


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class Lowering(typed_passes.NativeLowering):
    _name = "fenchel_lowering"
    lowering_class: Any = _Lower
    library_class = _SubroutineLibrary

    def run_pass(self, state: Any) -> bool:
        if not state.flags.no_cpython_wrapper:
            return bool(super().run_pass(state))
        state.library = self.library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.flags.no_compile = True
        super().run_pass(state)
        # Callers find a function by its entry point, so it gets one that leads nowhere.
        description = state.cr.fndesc
        entry = _dynfunc.make_function(description.lookup_module(), description.qualname, "", 0, state.cr.env, ())
        state.targetctx.insert_user_function(entry, description, [state.library])
        state.cr = state.cr._replace(cfunc=entry)
        return True


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class SmallLowering(Lowering):
    _name = "fenchel_small_lowering"
    lowering_class = _LowerForSize
    library_class = _SmallSubroutineLibrary
