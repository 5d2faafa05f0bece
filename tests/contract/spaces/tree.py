import functools

import numpy as np

import fenchel as fy
from tests.contract.case import Space
from tests.structures.spanning import all_trees

LENGTHS = [4, 2, 3]


def vertices(single_root, example):
    trees = all_trees(LENGTHS[example], single_root)
    return [(np.pad(np.eye(5)[heads], [(0, 4 - len(heads)), (0, 0)]),) for heads in trees]


def space(name, single_root):
    word, head, length = np.arange(1, 5)[:, None], np.arange(5), np.reshape(LENGTHS, (3, 1, 1))
    padding = (word > length) | (head > length) | (head == word)
    return Space(
        name,
        lambda: fy.Tree(LENGTHS, single_root=single_root),
        ((4, 5),),
        functools.partial(vertices, single_root),
        (padding,),
    )


SPACES = [space("Tree", True), space("TreeManyRoots", False)]
