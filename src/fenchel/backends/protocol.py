"""What each backend module supplies."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

from fenchel.ops.linear_loss import LinearLoss
from fenchel.ops.operation import Operation, Primitive, Routine, Shape
from fenchel.ops.registry import PORTABLE, Choice, choose, lineage_of

# A NumPy, PyTorch or JAX array.
Tensor: TypeAlias = Any
Tensors: TypeAlias = tuple[Tensor, ...]
# From the shared arrays and some rows of the others to results for those rows. Equal ones share their compiled code.
PieceFunction: TypeAlias = Callable[[Tensors, Tensors], Tensors]
# From a layer's inputs, weight and bias, in which it is differentiable, and from labels, to each token's loss. Given a
# distribution after the labels, it also gives each token's conjugate less its mean logit under that.
LinearLosses: TypeAlias = Callable[[LinearLoss, Tensors, Tensors], Tensors]

TOO_DEEP = "fenchel differentiates predictions once, and conjugates and losses twice; this derivative is deeper"


def not_exportable(
    operation: Operation, arrays: Sequence[Tensor], reason: str = "it has no form in standard operators"
) -> NotImplementedError:
    name = " of ".join([kind.__name__ for kind in lineage_of(operation) if not kind.is_driver])
    return NotImplementedError(
        f"fenchel cannot export {name} for shape {tuple(arrays[0].shape)}: {reason}. "
        "Export the model up to the scores, and make this call in Python"
    )


def choose_form(routine: Routine, arrays: Sequence[Tensor]) -> Choice:
    """The portable form of a call that cannot go to the host."""
    if choice := choose(PORTABLE, routine, arrays):
        return choice
    raise not_exportable(routine, arrays)


class ShardedShape(tuple[int, ...]):
    """A batch shape that knows how the batch is split over devices, which a plain `reshape` would lose or refuse."""

    def flatten(self, array: Tensor) -> Tensor:
        """`[*batch, ...]` as `[rows, ...]`, with each example whole on a device."""
        raise NotImplementedError

    def unflatten(self, array: Tensor) -> Tensor:
        """`[rows, ...]` as `[*batch, ...]`, split as the scores were."""
        raise NotImplementedError


class Backend(Protocol):
    """Arrays passed to `run`, `conjugate` and `predict` have one leading batch axis."""

    NAME: str
    xp: Any

    def are_ready(self, values: Sequence[Any]) -> bool:
        """Whether all are this framework's arrays on one device, and all float32 or all float64."""

    def is_beside(self, value: Any, like: Tensor) -> bool:
        """Whether this is already a real array of this framework, on the device of `like`."""

    def adopt(self, value: Any, like: Tensor = None) -> Tensor:
        """This framework's array for a list or any framework's array, on the device of `like`."""

    def device(self, array: Tensor) -> Any:
        """The `device` argument that creates an array beside this one."""

    def batch_shape(self, scores: Sequence[Tensor], shape: Shape) -> Shape:
        """`shape`, the leading axes of the scores; a `ShardedShape` if their types split them over devices."""

    def kind(self, array: Tensor) -> str:
        """`"b"`, `"i"` or `"f"` for booleans, integers and floats of any width."""

    def default_float(self) -> Any:
        """The dtype that integer scores become."""

    def index_dtype(self) -> Any:
        """The dtype of labels and lengths."""

    def widest_float(self, like: Tensor) -> Any:
        """float64 wherever the framework and the device have it."""

    def is_compiling(self) -> bool:
        """Whether each test of a size would tie a compiled graph to its outcome."""

    def has_open_sizes(self, arrays: Sequence[Tensor]) -> bool:
        """Whether this call is being exported, perhaps for sizes that Python cannot compare or loop over."""

    def hides_float64(self) -> bool:
        """Whether the framework holds no float64, though its kernels on the host compute in it."""

    def peek(self, array: Tensor) -> Any:
        """The values as a NumPy array, if reading them waits for no device and escapes no transform; else None."""

    def is_on_cpu(self, array: Tensor) -> bool: ...

    def in_pieces(self, function: PieceFunction, shared: Tensors, rows: Tensors, size: int) -> Tensors:
        """`function(shared, rows)`, `size` rows at a time. The backward pass computes each piece again."""

    def stop_gradient(self, array: Tensor) -> Tensor: ...

    def is_constant(self, array: Tensor) -> bool:
        """Whether no derivative can follow this array."""

    def is_packed(self, array: Tensor) -> bool:
        """Whether this lies C-contiguous, and no compiler would choose its layout."""

    def accepts(self, primitive: Primitive, arrays: Sequence[Tensor]) -> bool:
        """For a primitive that only saves tensor operations: whether it runs where the arrays lie, and no compiler
        would fuse those operations anyway.
        """

    def keeps_half(self, scores: Any, is_loss: bool) -> bool:
        """Whether these are scores in half precision that entmax, or its loss, should get without a float32 copy."""

    def layer_in_half(self, inputs: Any, weight: Any) -> Tensors | None:
        """Both as `linear_losses` should get them, if the weight is to be in half precision."""

    def linear(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """A layer's output in the dtype of its operands, also under autocast."""

    def linear_losses(self) -> LinearLosses | None:
        """None where their own backward pass cannot serve, as under a transform."""

    def move_axis(self, array: Tensor, source: int, destination: int) -> Tensor:
        """`moveaxis` to or from the last place. It copies where that speeds up the kernels or their gradient."""

    def quiet(self) -> AbstractContextManager[Any]:
        """A context without warnings about arithmetic on infinities."""

    def seed_words(self, seed: Any, like: Tensor) -> Tensor:
        """Two integers for this framework's array or key; for None, fresh ones beside `like`."""

    def run(self, routine: Routine, arrays: Sequence[Tensor]) -> Tensors:
        """A routine's results, without derivatives."""

    def conjugate(self, primitive: Primitive, scores: Sequence[Tensor], context: Sequence[Tensor]) -> Tensor:
        """A primitive's value, twice differentiable in the scores."""

    def predict(self, primitive: Primitive, scores: Sequence[Tensor], context: Sequence[Tensor]) -> Tensors:
        """A primitive's gradient, once differentiable in the scores."""

    def predict_rows(self, kind: type[Primitive], fields: tuple[Any, ...], scores: Any) -> Tensor | None:
        """`predict` of `kind(*fields)` along the last axis, without a `Batch`; None if these scores need one."""

    def class_loss(self, scores: Any, target: Any, alpha: float, ignore_index: int, reduction: str) -> Tensor | None:
        """Entmax's reduced loss for α ≥ 1, without a `Batch`; None if these arrays need one."""
