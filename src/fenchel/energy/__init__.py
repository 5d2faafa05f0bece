"""Energy networks with generalized Fenchel-Young losses, in PyTorch."""

from fenchel.extras import require_torch

require_torch("fenchel.energy")

from fenchel.energy.comparison import cross_entropy_loss, energy_loss, perceptron_loss
from fenchel.energy.couplings import SPEN, Bilinear, Pairwise, Quadratic
from fenchel.energy.decoding import calibrated_decode
from fenchel.energy.generalized import Generalized

__all__ = [
    "SPEN",
    "Bilinear",
    "Generalized",
    "Pairwise",
    "Quadratic",
    "calibrated_decode",
    "cross_entropy_loss",
    "energy_loss",
    "perceptron_loss",
]
