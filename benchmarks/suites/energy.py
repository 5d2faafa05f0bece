"""Energy networks: float32, batch 256, rank one, the loss and its gradient."""

import functools
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import fenchel as fy
from benchmarks.harness import Call, Figure, Race, close, median_times, peak_megabytes
from fenchel import energy

REGULARIZER = fy.OneVsAll(fy.Gini())
LABELS = 174


def by_hand(v: Any, p: torch.Tensor) -> torch.Tensor:
    return (v[0] * p).sum(-1) - (v[1] * p[..., None]).sum(-2).square().sum(-1) / 2


def step(loss: Callable[..., torch.Tensor], labels: int = LABELS, *, is_pairwise: bool = True, rank: int = 1) -> Call:
    generator = torch.Generator().manual_seed(0)
    u, A = (torch.randn(256, labels, *tail, generator=generator, requires_grad=True) for tail in [(), (rank,)])
    target = (torch.rand(256, labels, generator=generator) < 0.15).float()

    def call() -> tuple[torch.Tensor, ...]:
        losses = loss((u, A) if is_pairwise else u, target)
        return losses, *torch.autograd.grad(losses.sum(), (u, A) if is_pairwise else u)

    return call


def pairwise(labels: int = LABELS, rank: int = 1, **options: Any) -> Call:
    return step(energy.Generalized(REGULARIZER, energy.Pairwise(), **options).loss, labels, rank=rank)


def as_callable(rank: int = 1, **options: Any) -> Call:
    # Told that the energy is concave, it solves once and not twice.
    return step(energy.Generalized(REGULARIZER, by_hand, size=LABELS, concave=True, **options).loss, rank=rank)


def spen(**options: Any) -> Call:
    torch.manual_seed(0)
    return step(energy.Generalized(REGULARIZER, energy.SPEN(LABELS, 32), **options).loss, is_pairwise=False)


def time_growth() -> float:
    small, large = median_times(pairwise(), pairwise(10 * LABELS), 0.5, time.process_time)
    return large / small


def memory_growth() -> float:
    return peak_megabytes(pairwise(10 * LABELS)) / peak_megabytes(pairwise())


class TensorMemory(TorchDispatchMode):
    """The most bytes that the tensors made under it hold at once."""

    def __init__(self) -> None:
        super().__init__()
        self.live: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self.peak = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = function(*args, **(kwargs or {}))
        if torch.is_tensor(output):
            self.live.add(output.untyped_storage())
            self.peak = max(self.peak, sum(storage.nbytes() for storage in self.live))
        return output


def memory_with_iterations() -> float:
    peaks = []
    for iterations in (10, 100):
        call = as_callable(rank=4, max_iter=iterations)
        # The warning shows that the solver took every step that it was allowed.
        with warnings.catch_warnings(record=True, action="always") as caught, TensorMemory() as memory:
            call()
        assert any(each.category is fy.ConvergenceWarning for each in caught)
        peaks.append(memory.peak)
    return peaks[1] / peaks[0]


def rows() -> Iterator[Race | Figure]:
    work = f"`Pairwise`, 256 x {LABELS}"
    yield Race(work, "the same energy as a callable", lambda: (pairwise(), as_callable()), close(), faster=20)
    yield Race(
        work,
        "the plain `OneVsAll(Gini())` loss",
        lambda: (pairwise(), step(REGULARIZER.loss, is_pairwise=False)),
        lambda ours, _: close()(ours, as_callable()()),
        at_most=3,
    )
    yield Race(
        f"{work}, rank 4",
        "the same energy as a callable",
        lambda: (pairwise(rank=4), as_callable(rank=4)),
        close(),
        faster=1,
    )
    for name, call in [(work, pairwise), (f"`SPEN`, 256 x {LABELS}", spen)]:
        prepare = functools.partial(lambda call: (call(), call(gradient="implicit")), call)
        yield Race(f"{name}, envelope gradient", "the implicit gradient", prepare, close())
    yield Figure("`Pairwise`: time at ten times the labels", "x", time_growth, 12)
    yield Figure("`Pairwise`: memory at ten times the labels", "x", memory_growth, 12)
    yield Figure("a callable: memory at ten times the inner iterations", "x", memory_with_iterations, 1.05)
