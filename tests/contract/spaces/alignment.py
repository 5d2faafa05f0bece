import numpy as np

import fenchel as fy
from tests.contract.case import Space
from tests.structures.paths import grid_paths

SHAPE = (4, 3)
ROWS, COLUMNS = [4, 2, 3], [3, 3, 2]


def space(name, band):
    paths = [grid_paths(n, m, band, SHAPE) for n, m in zip(ROWS, COLUMNS, strict=True)]
    return Space(
        name,
        lambda: fy.Alignment(ROWS, COLUMNS, band=band),
        (SHAPE,),
        lambda example: [(path,) for path in paths[example]],
        padding=(~np.stack([each.any(axis=0) for each in paths]),),
    )


SPACES = [space("Alignment", None), space("AlignmentBand", 0)]
