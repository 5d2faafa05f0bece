"""The routines that drive any primitive, and those that belong to no family."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar

from fenchel.ops.operation import Array, Operation, Primitive, Result, Routine, Shape, gradient_results


@dataclass(frozen=True)
class Solve(Routine):
    """From `arity` score arrays and the context to the value, then the gradient and the state, as far as wanted."""

    primitive: Primitive
    arity: int
    want_value: bool
    want_gradient: bool

    is_driver: ClassVar[bool] = True

    def results(self, shapes: Sequence[Shape]) -> tuple[Result, ...]:
        value = (Result((), "value"),) * self.want_value
        if not self.want_gradient:
            return value
        return (*value, *gradient_results(shapes[: self.arity]), *self.primitive.state(shapes))


@dataclass(frozen=True)
class HessianProduct(Routine):
    """From tangents, scores (if the primitive reads them), context, gradient and state to the gradient's derivative.

    Tangents at padding and forbidden scores are never read. A NaN example gives NaN.
    """

    primitive: Primitive
    arity: int
    context_count: int

    is_driver: ClassVar[bool] = True

    def results(self, shapes: Sequence[Shape]) -> tuple[Result, ...]:
        return gradient_results(shapes[: self.arity])

    def split(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        """The inputs as scores, context, gradient, state and tangents."""
        rest = iter(arrays)
        counts = (self.arity, self.arity * self.primitive.hvp_reads_scores, self.context_count, self.arity)
        tangents, scores, context, gradient = (tuple(islice(rest, count)) for count in counts)
        return scores, context, gradient, tuple(rest), tangents


@dataclass(frozen=True)
class Prepared(Operation):
    """A prediction along the last axis of the host's arrays, made ready for one shape and dtype.

    Its implementation has `predict(scores)`, and `multiply(prediction, tangent)` for the Hessian product. Unless it
    `is_small`, both also take the caller's threads, and `predict` adds the prediction that `multiply` takes.
    """

    primitive: Primitive


@dataclass(frozen=True)
class Guard(Routine):
    """From `found` `[batch]` and `bad` `[batch]` to zeros, refusing the bad examples.

    The message may name `{example}` and the value `{found}` there.
    """

    message: str


@dataclass(frozen=True)
class Recompute(Routine):
    """From rough values `[batch]` and a function's arrays to its values on the host. A device keeps the rough ones."""

    function: Callable[..., Array]
