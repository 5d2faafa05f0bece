"""Sparsemax and entmax against softmax: float32, forward plus backward."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import entmax as peer
import torch

import fenchel as fy
from benchmarks.harness import Call, Figure, Race, close, peak_megabytes

Map = Callable[[torch.Tensor], torch.Tensor]
# A sort takes long, so the peer checks only this many rows.
CHECKED_ROWS = 32


def draw(shape: tuple[int, int], scale: float = 1.0, dtype: torch.dtype = torch.float32) -> tuple[Any, Any]:
    scores, cotangent = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0), dtype=dtype)
    return scores * scale, cotangent


def both_ways(function: Map, scores: torch.Tensor, cotangent: torch.Tensor | None) -> Call:
    scores = scores.detach().requires_grad_()

    def call() -> tuple[torch.Tensor, torch.Tensor]:
        output = function(scores)
        return output, torch.autograd.grad(output, scores, cotangent)[0]

    return call


def exact(alpha: float) -> Map:
    return {1.5: peer.entmax15, 2.0: peer.sparsemax}.get(alpha, functools.partial(peer.entmax_bisect, alpha=alpha))


def map_race(alpha: float, shape: tuple[int, int], at_most: float | None, note: str = "", **options: Any) -> Race:
    def prepare() -> tuple[Call, Call]:
        data = draw(shape, **options)
        return both_ways(lambda x: fy.entmax(x, alpha), *data), both_ways(lambda x: torch.softmax(x, -1), *data)

    def agree(ours: Any, _: Any) -> None:
        expected = both_ways(exact(alpha), *(each[:CHECKED_ROWS].double() for each in draw(shape, **options)))()
        close()([each[:CHECKED_ROWS] for each in ours], expected)

    name = "sparsemax" if alpha == 2 else f"{alpha}-entmax"
    return Race(f"{name}, {shape[0]} x {shape[1]}{note}", "`torch.softmax`", prepare, agree, at_most)


def loss_race(at_most: float | None, smoothing: float = 0.0) -> Race:
    labels = torch.arange(256) * 100

    def prepare() -> tuple[Call, Call]:
        scores = draw((256, 32000))[0]
        losses = (fy.entmax_loss, torch.nn.functional.cross_entropy)
        ours, theirs = (functools.partial(loss, target=labels, label_smoothing=smoothing) for loss in losses)
        return both_ways(ours, scores, None), both_ways(theirs, scores, None)

    def agree(ours: Any, _: Any) -> None:
        target = torch.nn.functional.one_hot(labels[:CHECKED_ROWS], 32000) * (1 - smoothing) + smoothing / 32000
        close()(ours[1][:CHECKED_ROWS] * 256, peer.entmax15(draw((256, 32000))[0][:CHECKED_ROWS].double()) - target)

    work = "`entmax_loss`, 256 x 32000" + (", label smoothing" if smoothing else "")
    return Race(work, "`cross_entropy`", prepare, agree, at_most)


def peer_race(shape: tuple[int, int], **target: float) -> Race:
    def prepare() -> tuple[Call, Call]:
        return both_ways(fy.entmax, *draw(shape)), both_ways(peer.entmax15, *draw(shape))

    return Race(f"1.5-entmax, {shape[0]} x {shape[1]}", "`entmax.entmax15`", prepare, close(1e-3), **target)


def extra_megabytes() -> float:
    scores = draw((256, 32000))[0].requires_grad_()
    return peak_megabytes(lambda: fy.entmax_loss(scores, torch.arange(256))) - scores.nbytes / 1e6


@functools.cache
def start_up_seconds() -> list[float]:
    """From after `import torch` to the first prediction, with a cold cache and then with a warm one."""
    script = (
        "import time, torch; start = time.perf_counter(); import fenchel;"
        "fenchel.entmax(torch.zeros(8, 16, requires_grad=True)); print(time.perf_counter() - start)"
    )
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
        return [float(subprocess.check_output([sys.executable, "-c", script], env=environment)) for _ in range(4)]


def rows() -> Iterator[Race | Figure]:
    for alpha, at_most in [(2.0, 1.5), (1.5, 1.5), (1.3, 4)]:
        for shape in [(16384, 128), (16384, 131), (256, 32000), (256, 32003)]:
            yield map_race(alpha, shape, at_most)
    yield map_race(1.5, (256, 32000), 4, ", scores / 100", scale=0.01)
    yield map_race(1.5, (16384, 128), None, ", scores x 10", scale=10)
    yield map_race(1.5, (16384, 128), None, ", float64", dtype=torch.float64)
    yield map_race(1.5, (65536, 10), None)
    yield map_race(1.5, (4096, 512), None)
    yield loss_race(1.2)
    yield loss_race(None, smoothing=0.1)
    yield peer_race((8, 16), at_most=1)
    yield peer_race((16384, 128), faster=1)
    yield Figure("`entmax_loss`, 256 x 32000: memory beyond the gradient (a row is 0.128)", "MB", extra_megabytes, 0.2)
    yield Figure("start-up, cold kernel cache", "s", lambda: start_up_seconds()[0], 10)
    yield Figure("start-up, warm kernel cache", "s", lambda: min(start_up_seconds()[1:]), 1)
