"""Every path of a small grid or graph, by brute force."""

import numpy as np


def grid_paths(n, m, band=None, shape=None):
    """The 0/1 paths through the first n rows and m columns, stacked."""

    def walks(i, j):
        if i >= n or j >= m or (band is not None and not -band - max(0, n - m) <= j - i <= band + max(0, m - n)):
            return []
        if (i, j) == (n - 1, m - 1):
            return [[(i, j)]]
        return [[(i, j), *rest] for rest in walks(i + 1, j) + walks(i, j + 1) + walks(i + 1, j + 1)]

    found = walks(0, 0)
    paths = np.zeros((len(found), *(shape or (n, m))))
    for path, cells in zip(paths, found, strict=True):
        path[tuple(np.transpose(cells))] = 1
    return paths


def graph_paths(edges):
    """The 0/1 paths from node 0 to the highest node, stacked."""
    goal = max(head for _, head in edges)

    def walks(node):
        if node == goal:
            return [[]]
        return [[edge, *rest] for edge, (tail, head) in enumerate(edges) if tail == node for rest in walks(head)]

    return np.array([np.isin(np.arange(len(edges)), walk) for walk in walks(0)], float)
