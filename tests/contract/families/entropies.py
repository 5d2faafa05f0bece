import numpy as np

import fenchel as fy
from tests.contract.case import Family


def sine():
    return fy.Separable(
        lambda p: np.sin(np.pi * p) + p * (1 - p),
        lambda p: np.pi * np.cos(np.pi * p) + 1 - 2 * p,
        lambda p: -(np.pi**2) * np.sin(np.pi * p) - 2,
        strength=0.5,
    )


FAMILIES = [
    Family("Norm", lambda: fy.NormEntropy(1.5, strength=2.0)),
    Family("SquaredNorm", lambda: fy.SquaredNormEntropy(3, strength=2.0)),
    Family("Renyi", lambda: fy.Renyi(0.6, strength=0.8)),
    Family("Separable", sine, eager_only=True),
    Family("OneVsAllNorm", lambda: fy.OneVsAll(fy.NormEntropy(2.5, strength=1.5))),
]
