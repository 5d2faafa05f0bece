import numpy as np

import fenchel as fy
from tests.contract.case import Space

SPACES = [Space("OneOfK", fy.OneOfK, ((5,),), lambda example: [(row,) for row in np.eye(5)])]
