"""Fenchel-Young losses and differentiable, sparse, structured prediction."""

import importlib
from typing import Any

_HOMES = {
    "errors": ["ConvergenceWarning"],
    "functional.entmax": ["entmax", "sparsemax"],
    "functional.losses": ["entmax_loss", "sparsemax_loss"],
    "functional.dtw": ["soft_dtw", "soft_dtw_alignment"],
    "regularizers.base": ["Regularizer"],
    "regularizers.entropy": ["Entropy"],
    "regularizers.tsallis": ["Gini", "Shannon", "Tsallis"],
    "regularizers.norm": ["NormEntropy", "SquaredNormEntropy"],
    "regularizers.renyi": ["Renyi"],
    "regularizers.separable": ["Separable"],
    "regularizers.euclidean": ["Euclidean"],
    "regularizers.one_vs_all": ["OneVsAll"],
    "regularizers.structured": ["MAP", "SmoothedDP"],
    "regularizers.gibbs": ["Gibbs"],
    "regularizers.sparsemap": ["SparseMAP"],
    "regularizers.perturbed": ["Perturbed"],
    "structures.base": ["Structure"],
    "structures.one_of_k": ["OneOfK"],
    "structures.chain": ["Chain"],
    "structures.alignment": ["Alignment"],
    "structures.dag": ["Dag"],
    "structures.tree": ["Tree"],
    "structures.matching": ["Matching"],
    "structures.oracle": ["Oracle"],
}


def __getattr__(name: str) -> Any:
    if name in ("nn", "energy", "estimators"):
        return importlib.import_module(f"fenchel.{name}")
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"fenchel.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'fenchel' has no attribute {name!r}")
