"""The accelerator path, run on the CPU, against the packages that people run on a GPU: float32.

Launches are what costs on a GPU, so each row also counts both sides' tensor operations.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import entmax as peer
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchcrf import CRF

import fenchel as fy
from benchmarks.harness import Call, Figure, Race, close
from benchmarks.suites.simplex import both_ways, draw, exact
from fenchel.backends.torch import operator

Prepare = Callable[[], tuple[Call, Call]]
BATCH, LENGTH = 32, 128
MASK = torch.ones(BATCH, LENGTH, dtype=torch.bool)


class Counter(TorchDispatchMode):
    """Counts the operations that reach PyTorch's dispatcher, except views, which launch nothing."""

    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not func.is_view
        return func(*args, **(kwargs or {}))


def portably(call: Call) -> Call:
    def switched() -> Any:
        # `mock.patch` would take as long as a small call.
        operator._CPU_AS_ACCELERATOR = True
        try:
            return call()
        finally:
            operator._CPU_AS_ACCELERATOR = False

    return switched


def operations(call: Call) -> float:
    with Counter() as counter:
        call()
    return counter.count


def maps(alpha: float, shape: tuple[int, int], scale: float = 1.0) -> tuple[Call, Call]:
    data = draw(shape, scale)
    return both_ways(lambda x: fy.entmax(x, alpha), *data), both_ways(exact(alpha), *data)


def learned_maps() -> tuple[Call, Call]:
    (scores, cotangent), alpha = draw((4096, 128)), torch.linspace(1.1, 1.9, 4096)[:, None].requires_grad_()
    inputs = (scores.requires_grad_(), alpha)
    ours, theirs = (
        lambda function=function: torch.autograd.grad(function(*inputs), inputs, cotangent)
        for function in (fy.entmax, peer.entmax_bisect)
    )
    return ours, theirs


def class_losses() -> tuple[Call, Call]:
    scores, labels = draw((256, 32000))[0], torch.arange(256) * 100
    ours = both_ways(lambda x: fy.entmax_loss(x, labels), scores, None)
    return ours, both_ways(lambda x: peer.entmax15_loss(x, labels).mean(), scores, None)


def taggers(count: int, **options: Any) -> tuple[Any, Any, torch.Tensor, torch.Tensor]:
    torch.manual_seed(0)
    ours, theirs = fy.nn.CRF(count, **options), CRF(count, batch_first=True)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs, torch.randn(BATCH, LENGTH, count, requires_grad=True), torch.randint(count, (BATCH, LENGTH))


def chain_losses(count: int, **options: Any) -> tuple[Call, Call]:
    ours, theirs, emissions, tags = taggers(count, **options)

    def step(layer: Any, sign: int) -> list[torch.Tensor]:
        loss = sign * layer(emissions, tags, MASK, reduction="mean")
        return [loss, *torch.autograd.grad(loss, [emissions, layer.transitions])]

    return functools.partial(step, ours, 1), functools.partial(step, theirs, -1)


def decodings(count: int) -> tuple[Call, Call]:
    ours, theirs, emissions, _ = taggers(count)
    return torch.no_grad()(lambda: ours.decode(emissions, MASK)), torch.no_grad()(
        lambda: torch.tensor(theirs.decode(emissions, MASK))
    )


def sparse_chain_losses() -> tuple[Call, Call]:
    return chain_losses(17, inference=lambda chain: fy.SmoothedDP(chain, fy.Gini()))


def agrees_with_kernel(ours: Any, _: Any) -> None:
    close()(ours, sparse_chain_losses()[0]())


def compared(work: str, baseline: str, prepare: Prepare, agree: Any = None) -> Iterator[Race | Figure]:
    def calls() -> tuple[Call, Call]:
        ours, theirs = prepare()
        return portably(ours), theirs

    yield Race(work, baseline, calls, agree or close(1e-3), faster=1)
    yield Figure(f"{work}: tensor operations", "operations", lambda: operations(calls()[0]))
    yield Figure(f"{work}: those of {baseline}", "operations", lambda: operations(calls()[1]))


def rows() -> Iterator[Race | Figure]:
    for alpha, name in [(2.0, "sparsemax"), (1.5, "1.5-entmax"), (1.3, "1.3-entmax")]:
        for shape in [(16384, 128), (256, 32000)]:
            yield from compared(f"{name}, {shape[0]} x {shape[1]}", "`entmax`", functools.partial(maps, alpha, shape))
    yield from compared("1.5-entmax, 256 x 32000, scores / 100", "`entmax`", lambda: maps(1.5, (256, 32000), 0.01))
    yield from compared("1.5-entmax, 8 x 16", "`entmax`", lambda: maps(1.5, (8, 16)))
    yield from compared("`entmax_loss`, 256 x 32000", "`entmax`", class_losses)
    yield from compared("learned alpha, 4096 x 128", "`entmax`", learned_maps)
    for count in (17, 64):
        yield from compared(f"CRF loss, {count} tags", "pytorch-crf", functools.partial(chain_losses, count))
        yield from compared(f"Viterbi, {count} tags", "pytorch-crf", functools.partial(decodings, count))
    yield from compared("Gini-smoothed chain, 17 tags", "pytorch-crf", sparse_chain_losses, agrees_with_kernel)
