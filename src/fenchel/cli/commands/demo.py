"""`fenchel demo`."""

import numpy as np
from rich import box
from rich.columns import Columns
from rich.console import Console
from rich.table import Table
from rich.text import Text
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from fenchel.cli.models.features import Floats
from fenchel.cli.models.metrics import score
from fenchel.cli.terminal import Reporter
from fenchel.estimators import FYClassifier
from fenchel.regularizers.tsallis import Gini, Shannon, Tsallis

_MAPS = {"softmax": Shannon(), "1.5-entmax": Tsallis(1.5), "sparsemax": Gini()}
_SHOWN = 4


def run() -> None:
    console, digits = Console(highlight=False), load_digits()
    X_train, X_test, y_train, y_test = train_test_split(
        digits.data / 16, digits.target, test_size=0.25, stratify=digits.target, random_state=0
    )
    console.print("Handwritten digits, 8 x 8 pixels (E. Alpaydin and C. Kaynak, UCI repository).", style="bold")
    console.print(f"Three linear classifiers, trained on {len(y_train):,} and tested on {len(y_test):,} others.")
    probabilities = {}
    for name, regularizer in _MAPS.items():
        with Reporter(quiet=False).working(f"Training with {name} (the first run also compiles)"):
            probabilities[name] = FYClassifier(regularizer).fit(X_train, y_train).predict_proba(X_test)

    table = Table("", box=box.SIMPLE_HEAD)
    for title in ("Test accuracy", "Classes above zero", "True class among them"):
        table.add_column(title, justify="right")
    for name, predicted in probabilities.items():
        figures = score(predicted, y_test)
        table.add_row(
            name, f"{figures['accuracy']:.1%}", f"{figures['mean_list_size']:.2f}", f"{figures['coverage']:.1%}"
        )
    console.print(table)

    console.print("Softmax never rules a class out. Here is sparsemax where it is most torn between")
    console.print("two digits; every class that it does not list has probability exactly zero.\n")
    sparse = probabilities["sparsemax"]
    torn = np.argsort(-np.sort(sparse, axis=1)[:, -2], kind="stable")[:_SHOWN]
    shades = " ░▒▓█" if console.encoding.startswith("utf") else " .+#@"
    console.print(Columns([_card(X_test[row], y_test[row], sparse[row], shades) for row in torn], padding=(1, 3)))
    console.print("\nOn your own table: fenchel fit DATA.csv -o MODEL")


def _card(pixels: Floats, truth: int, probabilities: Floats, shades: str) -> Text:
    """A digit's picture above its short list."""
    levels = np.rint(pixels.reshape(8, 8) * (len(shades) - 1)).astype(int)
    card = Text("".join("".join(2 * shades[level] for level in row) + "\n" for row in levels))
    for digit in np.argsort(-probabilities)[: np.count_nonzero(probabilities)]:
        line = f"\n  {digit}: {probabilities[digit]:5.1%}"
        card.append(f"{line} true" if digit == truth else line, "bold green" if digit == truth else None)
    if probabilities[truth] == 0:
        card.append(f"\n  missed the {truth}", "red")
    return card
