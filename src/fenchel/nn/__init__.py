"""PyTorch modules."""

from fenchel.extras import require_torch

require_torch("fenchel.nn")

from fenchel.nn.crf import CRF
from fenchel.nn.dot_product import attention
from fenchel.nn.dtw import SoftDTWLoss
from fenchel.nn.entmax import AdaptiveEntmax, Entmax, EntmaxLoss, Sparsemax, SparsemaxLoss

__all__ = ["CRF", "AdaptiveEntmax", "Entmax", "EntmaxLoss", "SoftDTWLoss", "Sparsemax", "SparsemaxLoss", "attention"]
