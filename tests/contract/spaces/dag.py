import fenchel as fy
from tests.contract.case import Space
from tests.structures.paths import graph_paths

# Out of order, with gaps in the numbers, a repeated edge, a dead end (3) and a node out of reach (4).
EDGES = [(5, 9), (0, 2), (2, 5), (0, 5), (2, 9), (0, 1), (1, 2), (2, 5), (1, 3), (4, 5)]

SPACES = [Space("Dag", lambda: fy.Dag(EDGES), ((len(EDGES),),), lambda _: [(path,) for path in graph_paths(EDGES)])]
