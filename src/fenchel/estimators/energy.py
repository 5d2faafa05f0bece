"""Energy networks as scikit-learn estimators. Torch is loaded when one is fitted or predicts."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length

from fenchel import arguments
from fenchel.estimators.energy_base import EnergyEstimator, take
from fenchel.estimators.energy_design import LOSSES, Design
from fenchel.estimators.linear import targets
from fenchel.kernels.primitive import Array
from fenchel.regularizers.entropy import Entropy
from fenchel.regularizers.euclidean import Euclidean
from fenchel.regularizers.one_vs_all import OneVsAll
from fenchel.regularizers.tsallis import Gini, Tsallis, TsallisFamily


class EnergyClassifier(ClassifierMixin, EnergyEstimator):
    """A multilabel classifier whose prediction maximises a learned energy, so that labels interact.

    Features are standardised, and a network with one hidden ReLU layer gives each label's score u.
    Given one class per example instead of a 0/1 matrix, it predicts on the simplex.

    Args:
        model: `"unary"` has only u; `"pairwise"` adds a low-rank interaction that is linear in the
            features; `"spen"` and `"concave-spen"` add a learned prior over the labels.
        loss: `"fenchel-young"`, or for comparison `"energy"`, `"perceptron"` or `"cross-entropy"`.
        gradient: `"envelope"` or `"implicit"`, as in `energy.Generalized`.
        regularizer: `OneVsAll` of an entropy for a 0/1 matrix, an entropy for classes. `None` uses `Gini()`.
        hidden: The hidden units; by default a third of the features, from 16 to 100.
        rank: The rank of the pairwise interaction.
        prior_hidden: The hidden units of a SPEN's prior.
        activation: The prior's, `"softplus"` or `"relu"`.
        clip: Standardised features are cut off at this many deviations, which tames heavy tails; or `None`.
        weight_decay: Adds this times ‖weights‖² / 2 to the mean loss, four times for the pairwise factor.
            `None` chooses it by the squared error on held-out rows, and then trains on all rows.
        validation_fraction: The share of rows held out for that.
        learning_rate: Adam's first rate, which falls to zero along a cosine.
        epochs: The passes over the data.
        batch_size: The most rows in one step.
        random_state: Seeds the weights, the held-out rows and the batches.
        verbose: Show a progress bar on standard error.

    Attributes:
        classes_: The sorted labels; the column numbers if `y` was a matrix.
        weight_decay_: The weight decay in use.
        validation_errors_: The held-out error of each weight decay that was tried.

    Examples:
        >>> X, Y = [[-2.0], [-1.0], [1.0], [2.0]], [[1, 0], [1, 0], [0, 1], [0, 1]]
        >>> fy.estimators.EnergyClassifier(epochs=50, random_state=0).fit(X, Y).predict([[1.5]])
        array([[0, 1]])

    References:
        Blondel, Llinares-López, Dadashi, Hussenot and Geist, Learning Energy Networks with Generalized
        Fenchel-Young Losses, 2022.
    """

    _unstored: ClassVar[tuple[str, ...]] = (*EnergyEstimator._unstored, "regularizer")

    def __init__(
        self,
        model: str = "pairwise",
        *,
        loss: str = "fenchel-young",
        gradient: str = "envelope",
        regularizer: Entropy | OneVsAll | None = None,
        hidden: int | None = None,
        rank: int = 1,
        prior_hidden: int = 16,
        activation: str = "softplus",
        clip: float | None = 3.0,
        weight_decay: float | None = None,
        validation_fraction: float = 0.25,
        learning_rate: float = 0.01,
        epochs: int = 200,
        batch_size: int = 2048,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.loss, self.regularizer = loss, regularizer
        self.model, self.gradient, self.hidden, self.rank = model, gradient, hidden, rank
        self.prior_hidden, self.activation, self.clip = prior_hidden, activation, clip
        self.weight_decay, self.validation_fraction = weight_decay, validation_fraction
        self.learning_rate, self.epochs, self.batch_size = learning_rate, epochs, batch_size
        self.random_state, self.verbose = random_state, verbose

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to dense `X`, and a 0/1 matrix `y` with one column per label, or one class per row."""
        X, y = self._training_features(X, y), targets.as_table(y)
        check_consistent_length(X, y)
        is_multilabel = isinstance(self.regularizer, OneVsAll) or (y.ndim == 2 and y.shape[1] > 1)
        if is_multilabel and y.ndim == 1:
            raise ValueError(f"y must be a 0/1 matrix with one column per label for OneVsAll, got shape {y.shape}")
        if is_multilabel:
            self.classes_, points = np.arange(y.shape[1]), _indicators(y)
        else:
            goal = targets.from_labels(y, np.ones(len(y)), None)
            self.classes_, points = goal.classes, goal.points()[:, 0]
        self._train(X, points, self._classifier_design(len(self.classes_), is_multilabel))
        return self

    def predict_proba(self, X: Any) -> Array:
        """The maximiser of the energy, `[examples, labels]`, with exact zeros and ones by default."""
        return self._points(X)

    def predict(self, X: Any) -> Array:
        """The 0/1 matrix of the labels above ½, which is calibrated for the Hamming loss; or the best class."""
        points = self._points(X)
        if isinstance(self._design.regularizer, OneVsAll):
            return (points > 0.5).astype(np.int64)
        return np.asarray(self.classes_[points.argmax(axis=1)])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = not isinstance(self.regularizer, Entropy)
        return tags

    def _classifier_design(self, outputs: int, is_multilabel: bool) -> Design:
        given = self.regularizer
        entropy = Gini() if given is None else given.entropy if isinstance(given, OneVsAll) else given
        if not isinstance(entropy, Entropy):
            raise TypeError(f"regularizer must be OneVsAll of an entropy, an entropy, or None, got {given!r}")
        if is_multilabel and entropy is given:
            raise ValueError(f"regularizer must be OneVsAll({given!r}) for a y with several columns, got {given!r}")
        if arguments.choice("loss", self.loss, LOSSES) == "perceptron":
            # It predicts as it was trained, with Ω = 0.
            entropy = Tsallis(math.inf)
        return self._checked_design(outputs, OneVsAll(entropy) if is_multilabel else entropy, self.loss)

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        settings, arrays = super()._export()
        given = self.regularizer
        entropy = Gini() if given is None else given.entropy if isinstance(given, OneVsAll) else given
        if not isinstance(entropy, TsallisFamily) or entropy._alpha == math.inf:
            raise ValueError(f"only a Tsallis entropy with a finite alpha can be stored, got {given!r}")
        classes = None if isinstance(self._design.regularizer, OneVsAll) else self.classes_.tolist()
        return settings | {"alpha": entropy._alpha, "strength": float(entropy.strength), "classes": classes}, arrays

    def _restore_targets(self, settings: Any, arrays: dict[str, Array], outputs: int) -> Design:
        entropy = Tsallis(arguments.number("alpha", settings["alpha"]), strength=settings["strength"])
        classes = settings["classes"]
        if classes is not None and not (isinstance(classes, list) and len(set(classes)) == len(classes) == outputs):
            raise ValueError(f"the stored classes must be {outputs} different labels, got {classes!r}")
        self.regularizer = OneVsAll(entropy) if classes is None else entropy
        self.classes_ = np.arange(outputs) if classes is None else np.array(classes)
        return self._classifier_design(outputs, classes is None)


def _indicators(y: Array) -> Array:
    is_bad = (y != 0) & (y != 1)
    if is_bad.any():
        row, column = np.argwhere(is_bad)[0]
        raise ValueError(f"y must hold only 0 and 1, got {y.item(row, column)!r} in row {row}, column {column}")
    return y.astype(np.float64)


class EnergyRegressor(RegressorMixin, EnergyEstimator):
    """A regressor for bounded outputs that interact, such as a robot's actions: `Euclidean` with a learned energy.

    The other arguments and attributes are those of `EnergyClassifier`, but features are not clipped by default.

    Args:
        model: `"unary"`, `"pairwise"`, `"spen"` or `"concave-spen"`.
        low: The least value, for all outputs or for each. Predictions never pass it, and targets must not.
        high: The greatest value, likewise.
        strength: Multiplies Ω, on targets that are scaled to a variance of one.

    Examples:
        >>> X, y = [[-2.0], [-1.0], [0.0], [1.0], [2.0]], [0.0, 0.0, 0.5, 1.0, 1.0]
        >>> model = fy.estimators.EnergyRegressor("unary", low=0, high=1, weight_decay=0, random_state=0)
        >>> model.fit(X, y).predict([[-3.0], [0.0]]).round(2)
        array([0. , 0.5])
    """

    def __init__(
        self,
        model: str = "pairwise",
        *,
        low: Any,
        high: Any,
        strength: float = 1.0,
        gradient: str = "envelope",
        hidden: int | None = None,
        rank: int = 1,
        prior_hidden: int = 16,
        activation: str = "softplus",
        clip: float | None = None,
        weight_decay: float | None = None,
        validation_fraction: float = 0.25,
        learning_rate: float = 0.01,
        epochs: int = 200,
        batch_size: int = 2048,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.low, self.high, self.strength = low, high, strength
        self.model, self.gradient, self.hidden, self.rank = model, gradient, hidden, rank
        self.prior_hidden, self.activation, self.clip = prior_hidden, activation, clip
        self.weight_decay, self.validation_fraction = weight_decay, validation_fraction
        self.learning_rate, self.epochs, self.batch_size = learning_rate, epochs, batch_size
        self.random_state, self.verbose = random_state, verbose

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to dense `X`, and `y` with one value or one row of outputs per example."""
        X = self._training_features(X, y)
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        check_consistent_length(X, y)
        self._is_vector, table = y.ndim == 1, y.reshape(len(y), -1)
        low, high = self._bounds = self._checked_bounds(table.shape[1])
        shares = (table - low) / (high - low)
        # Bounds and targets often come from different dtypes.
        is_outside = np.abs(shares - 0.5) > 0.5 + 1e-6
        if is_outside.any():
            row, column = np.argwhere(is_outside)[0]
            raise ValueError(
                f"y must lie between low and high, [{low[column]:g}, {high[column]:g}], got {table[row, column]:g} "
                f"in row {row}, column {column}; clip it, or widen the bounds"
            )
        # One centre and one spread for all outputs keep the set a cube.
        shares = shares.clip(0, 1)
        self._centre, self._spread = float(shares.mean()), max(math.sqrt(shares.var(axis=0).mean()), 1e-12)
        self._train(X, (shares - self._centre) / self._spread, self._regressor_design(table.shape[1]))
        return self

    def predict(self, X: Any) -> Array:
        """The maximiser of the energy, within the bounds and shaped as `y` was."""
        shares = self._points(X) * self._spread + self._centre
        low, high = self._bounds
        predictions: Array = (low + shares * (high - low)).clip(low, high)
        return predictions[:, 0] if self._is_vector else predictions

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _checked_bounds(self, outputs: int) -> tuple[Array, Array]:
        bounds = []
        for name, value in [("low", self.low), ("high", self.high)]:
            bound = np.asarray(value)
            if bound.dtype.kind not in "iuf" or bound.shape not in ((), (outputs,)) or not np.isfinite(bound).all():
                raise ValueError(f"{name} must be a finite number, or one for each of {outputs} outputs, got {value!r}")
            bounds.append(np.full(outputs, bound, np.float64))
        if not (bounds[0] < bounds[1]).all():
            raise ValueError(f"high must be above low, got low={self.low!r} and high={self.high!r}")
        return bounds[0], bounds[1]

    def _regressor_design(self, outputs: int) -> Design:
        box = Euclidean(-self._centre / self._spread, (1 - self._centre) / self._spread, strength=self.strength)
        return self._checked_design(outputs, box, "fenchel-young")

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        settings, arrays = super()._export()
        scaling = {"target.centre": np.array([self._centre]), "target.spread": np.array([self._spread])}
        return settings | {"is_vector": self._is_vector}, arrays | scaling

    def _restore_targets(self, settings: Any, arrays: dict[str, Array], outputs: int) -> Design:
        self._is_vector, self._bounds = settings["is_vector"], self._checked_bounds(outputs)
        if not isinstance(self._is_vector, bool) or (self._is_vector and outputs > 1):
            raise ValueError(f"the stored is_vector must be false for {outputs} outputs, got {self._is_vector!r}")
        self._centre = float(take(arrays, "target.centre", (1,))[0])
        self._spread = arguments.number("target.spread", take(arrays, "target.spread", (1,))[0], above=0)
        return self._regressor_design(outputs)
