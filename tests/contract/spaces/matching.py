import numpy as np

import fenchel as fy
from tests.contract.case import Space
from tests.structures.spanning import all_matchings

ROWS, COLUMNS = [3, 3, 2], [3, 2, 4]


def vertices(example):
    matchings = all_matchings(ROWS[example], COLUMNS[example])
    return [(np.pad(1.0 * (each[:, None] == np.arange(4)), [(0, 3 - len(each)), (0, 0)]),) for each in matchings]


PADDING = (np.arange(3)[:, None] >= np.reshape(ROWS, (3, 1, 1))) | (np.arange(4) >= np.reshape(COLUMNS, (3, 1, 1)))
SPACES = [Space("Matching", lambda: fy.Matching(ROWS, COLUMNS), ((3, 4),), vertices, (PADDING,))]
