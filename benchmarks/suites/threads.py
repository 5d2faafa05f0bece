"""What a second thread gains on large batches, alone and between the other operations of a training step."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

import fenchel as fy
from benchmarks.harness import Figure

# From a network's output to what is differentiated.
Layer = Callable[[torch.Tensor], torch.Tensor]
FEATURES = 32
ROUNDS = 20


def speed_up(build: Callable[[], Layer], shape: tuple[int, ...], dtype: torch.dtype, *, in_step: bool) -> float:
    """The median time of the layer, and of its backward pass if it has one, on one thread over that on two."""
    torch.manual_seed(0)
    layer, network, inputs = build(), torch.nn.Linear(FEATURES, shape[-1]), torch.randn(*shape[:-1], FEATURES)
    optimizer, output = torch.optim.Adam(network.parameters(), 1e-5), network(inputs).to(dtype)
    result = layer(output)
    cotangent, gradient = torch.randn(result.shape, dtype=dtype), torch.randn_like(output)
    times: dict[int, list[float]] = {1: [], 2: []}
    for count in [1, 2] * ROUNDS:
        torch.set_num_threads(count)
        for _ in range(8):
            if in_step:
                output = network(inputs).to(dtype)
            scores, start = output.detach().requires_grad_(), time.perf_counter()
            if result.requires_grad:
                (gradient,) = torch.autograd.grad(layer(scores), scores, cotangent)
            else:
                layer(scores)
            times[count].append(time.perf_counter() - start)
            if in_step:
                optimizer.zero_grad()
                output.backward(gradient)
                optimizer.step()
    return float(np.median(times[1]) / np.median(times[2]))


def crf_loss(batch: int, tags: int) -> Layer:
    return partial(fy.nn.CRF(tags), tags=torch.randint(tags, (batch, 128)))


def plain_dtw() -> Layer:
    others = torch.randn(2048, 150, 1, dtype=torch.float64)
    return lambda series: fy.soft_dtw(series.detach(), others, gamma=0)


WORK: dict[str, tuple[Callable[[], Layer], tuple[int, ...]]] = {
    "`torch.bmm`, 4 x 256 x 256, for comparison": (lambda: lambda x: torch.bmm(x, x), (4, 256, 256)),
    "`torch.softmax`, 16384 x 128, for comparison": (lambda: partial(torch.softmax, dim=-1), (16384, 128)),
    "1.5-entmax, 16384 x 128": (lambda: fy.entmax, (16384, 128)),
    "1.5-entmax, 16384 x 128, bfloat16": (lambda: fy.entmax, (16384, 128)),
    "1.3-entmax, 16384 x 128": (lambda: partial(fy.entmax, alpha=1.3), (16384, 128)),
    "`entmax_loss`, 1024 x 4000": (lambda: partial(fy.entmax_loss, target=torch.arange(1024)), (1024, 4000)),
    "CRF loss, 512 x 128 x 17": (partial(crf_loss, 512, 17), (512, 128, 17)),
    "CRF loss, 256 x 128 x 64": (partial(crf_loss, 256, 64), (256, 128, 64)),
    "Viterbi decoding, 512 x 128 x 17": (lambda: fy.nn.CRF(17).decode, (512, 128, 17)),
    "plain DTW, 2048 x 150 x 150, float64": (plain_dtw, (2048, 150, 1)),
    "soft-DTW, 256 x 128 x 128": (lambda: partial(fy.soft_dtw, y=torch.randn(256, 128, 8)), (256, 128, 8)),
    "tree log-partition, 512 x 40 words": (lambda: fy.Gibbs(fy.Tree()).conjugate, (512, 40, 41)),
    "SparseMAP, 64 trees of 20 words": (lambda: fy.SparseMAP(fy.Tree()).predict, (64, 20, 21)),
}


def rows() -> Iterator[Figure]:
    for work, case in WORK.items():
        target = None if "for comparison" in work else 1.7
        dtype = next((getattr(torch, name) for name in ("bfloat16", "float64") if name in work), torch.float32)
        for setting, in_step in [("alone", False), ("in a training step", True)]:
            yield Figure(f"{work}, {setting}", "x", partial(speed_up, *case, dtype, in_step=in_step), at_least=target)
