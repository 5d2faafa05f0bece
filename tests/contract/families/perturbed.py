import fenchel as fy
from tests.contract.case import Family

FAMILIES = [
    Family(
        "Perturbed",
        lambda structure: fy.Perturbed(structure, strength=0.7, samples=16, seed=0),
        structured=True,
        has_penalty=False,
        stochastic=True,
    )
]
