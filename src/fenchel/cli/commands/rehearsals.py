"""The calls with which `fenchel compile` reaches the kernels, by family."""

import contextlib
import importlib.util
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import fenchel as fy
from fenchel.ops.operation import Array, Shape

# Sharp scores and nearly equal ones have kernels of their own, as have large batches and long rows.
_BATCHES_AND_SCALES, _ROW_LENGTHS = ((32, 1.0), (1, 1e3), (1, 1e-2)), (5, 200, 40_000)
_HAS_TORCH = all(importlib.util.find_spec(name) for name in ("torch", "array_api_compat"))
_SMOOTHINGS: tuple[Callable[[Any], Any], ...] = (
    fy.MAP,
    fy.Gibbs,
    fy.SparseMAP,
    fy.Sinkhorn,
    partial(fy.SmoothedDP, entropy=fy.Gini()),
    partial(fy.Perturbed, samples=2, seed=0),
)


class Rehearsal:
    """Calls functions on noise of one dtype: forward, and backward in whichever framework is installed."""

    def __init__(self, dtype: str) -> None:
        self.dtype, self._random = np.dtype(dtype), np.random.default_rng(0)

    def noise(self, *shape: int, scale: float = 1.0) -> Array:
        return self._random.normal(scale=scale, size=shape).astype(self.dtype)

    def run(self, function: Callable[..., Any], *arrays: Array) -> None:
        function(*arrays)
        if _HAS_TORCH:
            self.run_in_torch(function, *arrays)
        elif importlib.util.find_spec("jax"):
            import jax

            jax.config.update("jax_enable_x64", self.dtype == np.float64)  # type: ignore[no-untyped-call]
            jax.grad(lambda inputs: _total(function(*inputs)))(arrays)

    def run_in_torch(self, function: Callable[..., Any], *arrays: Array, dtype: str = "") -> None:
        import torch

        tensors = [torch.tensor(array, dtype=getattr(torch, dtype or self.dtype.name)) for array in arrays]
        function(*tensors)
        _total(function(*[tensor.requires_grad_() for tensor in tensors])).backward()

    def run_in_halves(self, function: Callable[..., Any], *arrays: Array) -> None:
        """Half precision is computed in float32, and goes with it."""
        for half in ("bfloat16", "float16") if _HAS_TORCH and self.dtype == np.float32 else ():
            self.run_in_torch(function, *arrays, dtype=half)

    def rows(self, *functions: Callable[..., Any]) -> None:
        for function in functions:
            for length in _ROW_LENGTHS:
                self.run(function, self.noise(2, length))

    def regularizer(self, omega: Any, target: Any, *arrays: Array) -> None:
        for method in (omega.predict, omega.conjugate, partial(omega.loss, target=target)):
            self.run(lambda *scores, method=method: method(_joined(scores)), *arrays)

    def structure(self, structure: Any, first: Shape, *shared: Shape) -> None:
        """Every method of every regularizer that the structure has."""
        for batch, scale in _BATCHES_AND_SCALES:
            arrays = [self.noise(batch, *first, scale=scale), *[self.noise(*shape) for shape in shared]]
            scores = _joined(arrays)
            for smoothing in _SMOOTHINGS:
                with contextlib.suppress(NotImplementedError):
                    self.regularizer(smoothing(structure), structure.decode(scores), *arrays)
        sparse = fy.SparseMAP(structure)
        sparse.loss(scores, sparse.predict(scores))
        sparse.support(scores)
        with contextlib.suppress(NotImplementedError):
            structure.kbest(scores, 2)
        with contextlib.suppress(NotImplementedError):
            fy.Gibbs(structure).sample(scores, 1, seed=0)


def _joined(arrays: Sequence[Any]) -> Any:
    return tuple(arrays) if len(arrays) > 1 else arrays[0]


def _total(result: Any) -> Any:
    return (result[0] if isinstance(result, tuple) else result).sum()


def _entmax(play: Rehearsal) -> None:
    classes = np.zeros(2, np.int64)
    for alpha in (0.5, 1.0, 1.25, 1.3, 1.5, 2.0, 3.0):
        play.rows(partial(fy.entmax, alpha=alpha), partial(fy.entmax_loss, target=classes, alpha=alpha))
        play.run(partial(fy.entmax, alpha=alpha, dim=0), play.noise(512, 512))
        play.run_in_halves(partial(fy.entmax, alpha=alpha), play.noise(64, 200))
    play.run(fy.entmax, play.noise(2, 200), 1.4 + play.noise(2, 1, scale=0.01))


def _entropies(play: Rehearsal) -> None:
    scores, classes = play.noise(2, 8), np.zeros(2, np.int64)
    for omega in (fy.Shannon(), fy.Gini(), fy.Tsallis(1.3), fy.Renyi(0.5), fy.NormEntropy(2), fy.SquaredNormEntropy(2)):
        play.regularizer(omega, classes, scores)
    for entropy in (fy.Shannon(), fy.Gini(), fy.Tsallis(1.3)):
        play.regularizer(fy.OneVsAll(entropy), (scores > 0).astype(play.dtype), scores)
    play.regularizer(fy.Fused(0.1), classes, scores)
    play.structure(fy.OneOfK(), (4,))


def _language_models(play: Rehearsal) -> None:
    for alpha in (1.0, 1.3, 1.5, 2.0):
        for scale in (1.0, 1e-2):
            loss = partial(fy.linear_entmax_loss, target=np.zeros(8, np.int64), alpha=alpha)
            layer = play.noise(8, 16, scale=scale), play.noise(5000, 16)
            play.run(loss, *layer)
            play.run_in_halves(loss, *layer)
            if _HAS_TORCH:
                arrays = [play.noise(1, 2, 300, 16, scale=2 * scale) for _ in range(3)]
                play.run_in_torch(partial(fy.nn.attention, alpha=alpha), *arrays)
    if _HAS_TORCH:
        import torch

        play.run_in_torch(partial(fy.nn.attention, attn_mask=torch.ones(300, 300, dtype=torch.bool).tril()), *arrays)


def _chains(play: Rehearsal) -> None:
    play.structure(fy.Chain(), (40, 5), (5, 5))
    play.structure(fy.Chain(), (4, 2), (2, 2))
    fy.Chain().decode((play.noise(1, 4, 256), play.noise(256, 256)))
    if _HAS_TORCH:
        import torch

        for crf in (fy.nn.CRF(8), fy.nn.CRF.from_labels(["O", "B-X", "I-X"])):
            crf.to(getattr(torch, play.dtype.name))
            for batch, scale in _BATCHES_AND_SCALES:
                emissions = play.noise(batch, 8, crf.num_tags, scale=scale)
                play.run_in_torch(partial(crf, tags=crf.decode(torch.tensor(emissions))), emissions)
                play.run_in_torch(crf.marginals, emissions)


def _sequences(play: Rehearsal) -> None:
    play.structure(fy.Segmentation(), (5, 2, 3), (3, 3))
    play.structure(fy.CTC([1, 2]), (6, 3))


def _alignments(play: Rehearsal) -> None:
    play.structure(fy.Alignment(), (16, 16))
    play.structure(fy.EditAlignment(), (4, 4), (2,))
    for gamma in (0.0, 1.0):
        for batch, scale in _BATCHES_AND_SCALES:
            series = [play.noise(batch, 8, 2, scale=scale) for _ in range(2)]
            for function in (fy.soft_dtw, partial(fy.soft_dtw, subsequence=True), fy.soft_dtw_alignment):
                play.run(partial(function, gamma=gamma), *series)
    fy.soft_dtw_barycenter(play.noise(2, 8, 2))


def _trees(play: Rehearsal) -> None:
    play.structure(fy.Tree(), (20, 21))
    play.structure(fy.Tree(projective=True), (4, 5))
    play.structure(fy.Tree(labelled=True), (20, 21, 2))
    play.structure(fy.Constituency(), (4, 4, 2))
    play.structure(fy.Grammar(), (4, 2), (2, 4, 4), (2,))


def _graphs(play: Rehearsal) -> None:
    edges = [(tail, head) for head in range(16) for tail in range(head)]
    play.structure(fy.Dag(edges), (len(edges),))
    play.structure(fy.Hypergraph([((), 0), ((), 0), ((0, 0), 1)]), (3,))
    play.run(fy.SparseMAP(fy.Oracle(lambda scores: (scores > 0).astype(scores.dtype))).conjugate, play.noise(2, 3))


def _orders(play: Rehearsal) -> None:
    play.structure(fy.Subset(2), (5,))
    play.structure(fy.Ranking(), (5,))
    play.structure(fy.Matching(), (20, 20))
    play.rows(partial(fy.soft_top_k, k=2), fy.soft_rank, fy.soft_sort)
    factors = [(fy.Subset(1), [0, 1]), (fy.Subset(1), [1, 2])]
    play.run(fy.SparseMAP(fy.Intersection(factors)).predict, play.noise(2, 3))


def _estimators(play: Rehearsal) -> None:
    features = play.noise(12, 3)
    for omega in (fy.Shannon(), fy.Gini(), fy.Tsallis(1.5), fy.Tsallis(3.0)):
        for solver in ("lbfgs", "dual"):
            fy.estimators.FYClassifier(omega, solver=solver).fit(features, np.arange(12) % 3).predict_proba(features)
    sentences, tags = [[["a"], ["b"]]] * 4, [["O", "B-X"]] * 4
    for l1_ratio in (0.0, 0.5):
        tagger = fy.estimators.SequenceTagger(l1_ratio=l1_ratio).fit(sentences, tags)
        tagger.predict(sentences)
        tagger.predict_marginals(sentences)
    if _HAS_TORCH:
        fy.estimators.EnergyClassifier("pairwise", epochs=1).fit(features, features > 0).predict(features)


FAMILIES: dict[str, Callable[[Rehearsal], None]] = {
    "entmax": _entmax,
    "entropies": _entropies,
    "language-models": _language_models,
    "chains": _chains,
    "sequences": _sequences,
    "alignments": _alignments,
    "trees": _trees,
    "graphs": _graphs,
    "orders": _orders,
    "estimators": _estimators,
}
