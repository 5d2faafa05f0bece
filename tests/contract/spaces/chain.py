import itertools

import numpy as np

import fenchel as fy
from tests.contract.case import Space

LENGTH, TAGS = 4, 3
LENGTHS = [4, 1, 3]
HOLES = [[True, False, True, True], [False, True, False, True], [True, True, True, False]]


def space(name, build, mask, steps):
    def vertices(example):
        kept, found = np.flatnonzero(mask[example]), []
        for tags in itertools.product(range(TAGS), repeat=len(kept)):
            unary, counts = np.zeros((LENGTH, TAGS)), np.zeros((steps, TAGS, TAGS))
            unary[kept, tags] = 1
            for position, source, target in zip(kept[1:], tags, tags[1:], strict=False):
                counts[min(position, steps) - 1, source, target] += 1
            found.append((unary, counts))
        return found

    unused = [[sum(parts) == 0 for parts in zip(*vertices(example), strict=True)] for example in range(3)]
    padding = tuple(np.stack(masks) for masks in zip(*unused, strict=True))
    return Space(name, build, ((LENGTH, TAGS), (steps, TAGS, TAGS)), vertices, padding)


SPACES = [
    space("ChainShared", lambda: fy.Chain(LENGTHS), np.arange(LENGTH) < np.array(LENGTHS)[:, None], 1),
    space("ChainHoles", lambda: fy.Chain(mask=HOLES), np.array(HOLES), LENGTH - 1),
]
