"""PyTorch modules."""

import importlib
from typing import Any

from fenchel.nn.dot_product import attention
from fenchel.nn.entmax import AdaptiveEntmax, Entmax, EntmaxLoss, Sparsemax, SparsemaxLoss

__all__ = ["AdaptiveEntmax", "Entmax", "EntmaxLoss", "Sparsemax", "SparsemaxLoss", "attention"]
_HOMES = {"CRF": "crf", "SoftDTWLoss": "dtw"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"fenchel.nn.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'fenchel.nn' has no attribute {name!r}")
