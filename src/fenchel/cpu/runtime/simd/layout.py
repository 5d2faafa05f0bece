"""The Numba types of vectors and masks, and the LLVM building blocks that their operations share."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

# What kernels annotate with: these values exist only inside compiled code.
Vector: TypeAlias = Any
Mask: TypeAlias = Any

INT32 = ir.IntType(32)
# NumPy has no such dtype, and holds its bits.
BFLOAT16 = types.int16


def _assembly(kind: str, operation: str) -> str:
    """What Numba's target makes of it. LLVM is asked, since a CPU's name implies features, and features each other."""
    triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    machine = binding.Target.from_triple(triple).create_target_machine(name, features, opt=0)
    probe = f"define {kind} @probe({kind} %x, {kind} %y) {{ %z = {operation} {kind} %x, %y ret {kind} %z }}"
    return str(machine.emit_assembly(binding.parse_assembly(probe)))


VECTOR_BYTES = 64 if "zmm" in _assembly("<16 x float>", "fadd") else 32
HAS_AVX2 = bool(re.search("vpaddd.*ymm", _assembly("<8 x i32>", "add")))
# The registers in a wide vector.
WIDE = 4


class _LaneType(types.Type):
    def __init__(self, dtype: Any, registers: int = 1) -> None:
        self.dtype, self.registers = dtype, registers
        self.count = registers * VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"{type(self).__name__}({dtype}x{self.count})")


class VectorType(_LaneType):
    """One register of floats, or `WIDE` of them."""


class MaskType(_LaneType):
    """One truth value for each lane of a vector."""


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


@register_model(MaskType)
class _MaskModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: MaskType) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.IntType(1), kind.count))


def instruction(definition: Callable[..., Any]) -> Any:
    """Define an operation by a function from argument types to `(signature, code generator)`."""
    # Numba's `intrinsic` would reload all registries for each new signature, twice.
    generators: dict[Any, Any] = {}

    class Template(templates.AbstractTemplate):
        key = definition

        def generic(self, arguments: Any, keywords: Any) -> Any:
            signature, generate = definition(self.context, *arguments) or (None, None)
            if signature:
                generators[signature.args] = generate
            return signature

    templates.infer_global(definition, types.Function(Template))
    lower_builtin(definition, types.VarArg(types.Any))(lambda *call: generators[call[2].args](*call))
    return definition


def vector_like(like: Any) -> VectorType:
    """The vector type for the dtype of an array, a vector or a scalar."""
    dtype = getattr(like, "dtype", like)
    return VectorType(types.float32 if dtype == BFLOAT16 else dtype, getattr(like, "registers", 1))


def constant(kind: Any, value: float) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(order)), list(order)))


def broadcast(builder: Any, scalar: Any, count: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, scalar, INT32(0)), empty, [0] * count)


def as_vector(context: Any, builder: Any, value: Any, source: Any, target: VectorType) -> Any:
    if isinstance(source, VectorType):
        return value
    return broadcast(builder, context.cast(builder, value, source, target.dtype), target.count)


def call_llvm(builder: Any, name: str, result: Any, arguments: Sequence[Any]) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def suffix(kind: Any) -> str:
    """How LLVM's overloaded functions spell a vector type."""
    return f"v{kind.count}{kind.element.intrinsic_name}"


@instruction
def lanes(typing: Any, like: Any) -> Any:
    """`lanes(like)`: the number of lanes for the dtype of `like`, a compile-time constant."""
    count = vector_like(like).count
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, count)


@instruction
def epsilon(typing: Any, like: Any) -> Any:
    """`epsilon(like)`: the machine epsilon of the dtype of `like`, a compile-time constant."""
    value = 2.0**-23 if vector_like(like).dtype.bitwidth == 32 else 2.0**-52
    return types.float64(like), lambda context, *_: context.get_constant(types.float64, value)
