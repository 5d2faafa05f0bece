"""Sparsemax and entmax against softmax: float32, forward plus backward."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import entmax as peer
import torch

import fenchel as fy
from benchmarks.harness import Call, Figure, Race, close, peak_megabytes

Shape = tuple[int, ...]
Map = Callable[[torch.Tensor], torch.Tensor]
# A sort takes long, so the peer checks only this many rows.
CHECKED_ROWS = 32


def draw(
    shape: Shape, scale: float = 1.0, dtype: torch.dtype = torch.float32, is_causal: bool = False
) -> tuple[Any, Any]:
    scores, cotangent = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0), dtype=dtype)
    if is_causal:
        scores[torch.arange(shape[1]) > torch.arange(shape[0])[:, None] % shape[1]] = -torch.inf
    return scores * scale, cotangent


def both_ways(function: Map, scores: torch.Tensor, cotangent: torch.Tensor | None) -> Call:
    scores = scores.detach().requires_grad_()

    def call() -> tuple[torch.Tensor, torch.Tensor]:
        output = function(scores)
        return output, torch.autograd.grad(output, scores, cotangent)[0]

    return call


def exact(alpha: float, dim: int = -1) -> Map:
    function = {1.5: peer.entmax15, 2.0: peer.sparsemax}.get(alpha, functools.partial(peer.entmax_bisect, alpha=alpha))
    return functools.partial(function, dim=dim)


def map_race(alpha: float, shape: Shape, at_most: float | None, note: str = "", dim: int = -1, **options: Any) -> Race:
    def prepare() -> tuple[Call, Call]:
        data = draw(shape, **options)
        return both_ways(lambda x: fy.entmax(x, alpha, dim), *data), both_ways(lambda x: torch.softmax(x, dim), *data)

    def some(arrays: Any) -> list[torch.Tensor]:
        return [(each[:CHECKED_ROWS] if dim else each[:, :CHECKED_ROWS]).double() for each in arrays]

    def agree(ours: Any, _: Any) -> None:
        tolerance = max(1e-4, torch.finfo(ours[0].dtype).eps)
        scores, cotangent = some(draw(shape, **options))
        # The peer cannot take -inf.
        close(tolerance)(some(ours), both_ways(exact(alpha, dim), scores.clamp(min=-1e4), cotangent)())

    work = f"{'sparsemax' if alpha == 2 else f'{alpha}-entmax'}, {' x '.join(map(str, shape))}{note}"
    # Powers limit the other alphas, and the work for each row or call limits the small shapes.
    is_memory_bound = alpha in (1.5, 2) and shape[0] > 1 and shape[dim] >= 128
    return Race(work, "`torch.softmax`", prepare, agree, at_most, memory_bound=is_memory_bound)


def loss_race(note: str = "", smoothing: float = 0.0, is_soft: bool = False) -> Race:
    shape, labels = (256, 32000), torch.arange(256) * 100

    def prepare() -> tuple[Call, Call]:
        scores, noise = draw(shape)
        target, losses = noise.softmax(1) if is_soft else labels, (fy.entmax_loss, torch.nn.functional.cross_entropy)
        ours, theirs = (functools.partial(loss, target=target, label_smoothing=smoothing) for loss in losses)
        return both_ways(ours, scores, None), both_ways(theirs, scores, None)

    def agree(ours: Any, _: Any) -> None:
        scores, noise = (each[:CHECKED_ROWS].double() for each in draw(shape))
        target = noise.softmax(1) if is_soft else torch.nn.functional.one_hot(labels[:CHECKED_ROWS], shape[1])
        expected = peer.entmax15(scores) - target * (1 - smoothing) - smoothing / shape[1]
        close()(ours[1][:CHECKED_ROWS] * shape[0], expected)

    return Race(f"`entmax_loss`, 256 x 32000{note}", "`cross_entropy`", prepare, agree, 1, memory_bound=True)


def forward_race(shape: Shape, at_most: float) -> Race:
    def prepare() -> tuple[Call, Call]:
        scores = draw(shape)[0]
        return lambda: fy.entmax(scores), lambda: torch.softmax(scores, -1)

    def agree(ours: Any, _: Any) -> None:
        close()(ours, exact(1.5)(draw(shape)[0]))

    return Race(f"1.5-entmax, {shape[0]} x {shape[1]}, forward", "`torch.softmax`", prepare, agree, at_most)


def peer_race(shape: Shape, **target: float) -> Race:
    def prepare() -> tuple[Call, Call]:
        return both_ways(fy.entmax, *draw(shape)), both_ways(peer.entmax15, *draw(shape))

    return Race(f"1.5-entmax, {shape[0]} x {shape[1]}", "`entmax.entmax15`", prepare, close(1e-3), **target)


def extra_megabytes() -> float:
    scores = draw((256, 32000))[0].requires_grad_()
    return peak_megabytes(lambda: fy.entmax_loss(scores, torch.arange(256))) - scores.nbytes / 1e6


def rows() -> Iterator[Race | Figure]:
    for alpha in (2.0, 1.5):
        for shape in [(16384, 128), (16384, 131), (4096, 512), (65536, 10), (256, 32000), (256, 32003)]:
            yield map_race(alpha, shape, 1)
    for shape in [(16384, 128), (16384, 131), (256, 32000), (256, 32003)]:
        yield map_race(1.3, shape, 2)
    for shape in [(16384, 128), (256, 32000)]:
        yield map_race(1.5, shape, 1, ", scores x 10", scale=10)
        yield map_race(1.5, shape, 1.5, ", scores / 100", scale=0.01)
    yield map_race(1.5, (4096, 512), 1, ", causal mask", is_causal=True)
    yield map_race(1.5, (16384, 128), 1, ", float64", dtype=torch.float64)
    yield map_race(1.5, (16384, 128), 1.2, ", bfloat16", dtype=torch.bfloat16)
    yield map_race(1.5, (16384, 128), 1.5, ", float16", dtype=torch.float16)
    yield map_race(1.5, (256, 128, 64), 1.5, ", classes on axis 1", dim=1)
    yield map_race(1.5, (8, 21, 16384), 1.5, ", classes on axis 1", dim=1)
    yield map_race(1.5, (128, 16384), 1.5, ", classes on axis 0", dim=0)
    yield map_race(1.5, (2048, 1024), 1.5, ", classes on axis 0", dim=0)
    yield map_race(1.5, (1, 32000), None)
    yield loss_race()
    yield loss_race(", label smoothing", smoothing=0.1)
    yield loss_race(", soft targets", is_soft=True)
    yield map_race(1.5, (8, 16), 2)
    yield forward_race((8, 16), 10)
    yield peer_race((8, 16), at_most=1)
    yield peer_race((16384, 128), faster=1)
    yield Figure("`entmax_loss`, 256 x 32000: memory beyond the gradient (a row is 0.128)", "MB", extra_megabytes, 0.2)
