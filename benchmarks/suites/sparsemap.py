"""SparseMAP's prediction and backward pass: batch 32, float32 and standard normal scores unless a row says otherwise.

No other SparseMAP installs with pip, so times are measured against a yardstick, and answers are
checked by their duality gap and by finite differences.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

import fenchel as fy
from benchmarks.harness import Call, Figure, Race, close, peak_megabytes, seconds
from benchmarks.suites.chain import Task, step

YARDSTICK = "pytorch-crf's loss and gradient, 32 x 128 x 17"
CHECKED_EXAMPLES = 2


@dataclass(frozen=True)
class Work:
    structure: fy.Structure
    shape: tuple[int, int]
    scale: float = 1.0
    batch: int = 32

    def draw(self, seed: int, scale: float = 1.0) -> list[torch.Tensor]:
        generator, shapes = torch.Generator().manual_seed(seed), [self.shape]
        if isinstance(self.structure, fy.Chain):
            length, tags = self.shape
            shapes.append((length - 1, tags, tags))
        return [scale * torch.randn(self.batch, *shape, generator=generator) for shape in shapes]

    def both_ways(self, family: Any = fy.SparseMAP) -> Call:
        scores, cotangents = [each.requires_grad_() for each in self.draw(0, self.scale)], self.draw(1)

        def call() -> tuple[torch.Tensor, ...]:
            point = predict(family(self.structure), scores)
            return *point, *torch.autograd.grad(point, scores, cotangents)

        return call

    def check(self, ours: Any, _: Any = None) -> None:
        drawn = self.draw(0, self.scale), self.draw(1)
        scores, direction = ([each[:CHECKED_EXAMPLES].double() for each in arrays] for arrays in drawn)
        sparsemap = fy.SparseMAP(self.structure)
        point = predict(sparsemap, scores)
        gap = fy.MAP(self.structure).loss(joined([scores[0] - point[0], *scores[1:]]), joined(point))
        assert gap.max() < 1e-8
        moved = predict(sparsemap, [each + 1e-8 * more for each, more in zip(scores, direction, strict=True)])
        slopes = [(after - before) / 1e-8 for after, before in zip(moved, point, strict=True)]
        close(1e-3)([each[:CHECKED_EXAMPLES] for each in ours], [*point, *slopes])


def joined(arrays: list[torch.Tensor]) -> Any:
    return tuple(arrays) if len(arrays) > 1 else arrays[0]


def predict(regularizer: fy.Regularizer, scores: list[torch.Tensor]) -> list[torch.Tensor]:
    point = regularizer.predict(joined(scores))
    return list(point) if len(scores) > 1 else [point]


def race(name: str, work: Work, at_most: float | None = None) -> Race:
    def prepare() -> tuple[Call, Call]:
        return work.both_ways(), step(Task().peer(), *Task().data())

    return Race(f"SparseMAP and backward, {name}", YARDSTICK, prepare, work.check, at_most=at_most)


def checked_milliseconds(work: Work) -> float:
    work.check(work.both_ways()())
    return 1e3 * seconds(work.both_ways()) / work.batch


def rows() -> Iterator[Race | Figure]:
    trees = fy.Tree(single_root=False)
    targets = [
        ("chain 30 x 10", fy.Chain(), (30, 10), 0.8),
        ("many-root tree of 20 words", trees, (20, 21), 1.1),
        ("matching 20 x 20", fy.Matching(), (20, 20), 1.4),
    ]
    for name, structure, shape, at_most in targets:
        yield race(name, Work(structure, shape), at_most)
    for name, structure, shape, _ in targets:
        yield race(f"{name}, scores / 100", Work(structure, shape, 0.01))
    long = Work(trees, (200, 201), batch=4)
    yield Figure("SparseMAP and backward, 200 words: time per sentence", "ms", lambda: checked_milliseconds(long))
    yield Figure(
        "SparseMAP and backward, 200 words, batch 4: memory (the scores are 0.64)",
        "MB",
        lambda: peak_megabytes(long.both_ways()),
    )
    perturbed = Work(trees, (20, 21)).both_ways(fy.Perturbed)
    yield Figure("Perturbed and backward, 100 samples, 20 words", "ms", lambda: 1e3 * seconds(perturbed))
    yield Figure(
        "Perturbed and backward, 100 samples, 200 words, batch 4: memory",
        "MB",
        lambda: peak_megabytes(long.both_ways(fy.Perturbed)),
    )
