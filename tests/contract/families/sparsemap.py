import fenchel as fy
from tests.contract.case import Family

FAMILIES = [Family("SparseMAP", lambda structure: fy.SparseMAP(structure, strength=1.5), structured=True)]
