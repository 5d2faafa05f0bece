"""What a model predicts, and how a table writes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fenchel.cli import limits
from fenchel.cli.problem import counted, listed, quoted
from fenchel.cli.tables.numerals import as_number
from fenchel.cli.tables.spelling import Vocabulary, distinct, identity
from fenchel.cli.tables.table import TEXT, Table

KINDS = ("classes", "indicators", "lists")
_TRUTH = dict.fromkeys(["1", "true", "t", "yes", "y"], 1) | dict.fromkeys(["0", "-1", "false", "f", "no", "n"], 0)
# With more classes than this, check that they are classes at all.
_MANY_CLASSES = 20


@dataclass(frozen=True)
class Target:
    """One column of "classes"; a 0/1 column for each label, "indicators"; or LIBSVM's "lists" of labels."""

    kind: str
    columns: list[str]
    labels: list[str]

    @classmethod
    def learn(cls, table: Table, columns: list[str]) -> "Target":
        """The target in these columns of a table whose rows all have a label."""
        if len(columns) > 1:
            return cls("indicators", columns, columns)
        cells = table.text(columns[0])
        if _holds_lists(table, columns[0]):
            return cls("lists", columns, distinct(_split(cells)[1]))
        classes = distinct(cells)
        if len(classes) == 1:
            cause = f"every row has the class {quoted(classes[0])}; training needs at least two"
            raise table.error(cause, column=columns[0])
        numbers = [as_number(name) for name in classes]
        is_measured = all(number is not None for number in numbers) and any(number % 1 for number in numbers if number)
        if len(classes) > _MANY_CLASSES and (is_measured or len(classes) > len(table) / 2):
            cause = f"{len(classes):,} different values in {len(table):,} rows look like measurements or IDs"
            raise table.error(f"{cause}; name a column of classes with --target", column=columns[0])
        if alike := Vocabulary(classes).lookalikes():
            table.notes.append(f"Kept the classes {listed(alike)} apart, though spelled nearly alike.")
        return cls("classes", columns, classes)

    @property
    def is_multilabel(self) -> bool:
        return self.kind != "classes"

    def encode(self, table: Table) -> NDArray[Any]:
        """Each row's class, numbered past the known ones if it is new; or the 0/1 matrix of its labels."""
        limits.check_dense_size(table.path, "the probabilities", len(table), len(self.labels))
        columns = table.find(self.columns)
        if self.kind == "indicators":
            return np.stack([_truth(table, name) for name in columns], axis=1)
        cells = table.text(columns[0])
        if self.kind == "classes":
            return self._codes(table, cells, "count as mistakes")
        rows, labels = _split(cells)
        codes = self._codes(table, labels, "are left out")
        matrix = np.zeros((len(table), len(self.labels)), np.int8)
        matrix[rows[codes < len(self.labels)], codes[codes < len(self.labels)]] = 1
        return matrix

    def _codes(self, table: Table, cells: NDArray[Any], fate: str) -> NDArray[np.intp]:
        codes = Vocabulary(self.labels).codes(cells)
        if (is_new := codes < 0).any():
            new = distinct(cells[is_new])
            table.notes.append(f"Labels not seen in training {fate}: {listed(new)}.")
            codes[is_new] = len(self.labels) + Vocabulary(new).codes(cells[is_new])
        return codes


def labelled_rows(table: Table, columns: Sequence[str], kind: str | None = None) -> Table:
    """The table without the rows whose target is empty. An empty list of labels is an answer, and stays."""
    if kind == "lists" or (kind is None and _holds_lists(table, columns[0])):
        return table
    is_labelled = np.any([table.text(name) != "" for name in columns], axis=0)
    if not is_labelled.any():
        raise table.error("no row has a label", column=columns[0])
    if is_labelled.all():
        return table
    count, first = int((~is_labelled).sum()), table.lines[is_labelled.argmin()]
    table.notes.append(f"Skipped {counted(count, 'row')} with a missing label, from line {first}.")
    return table.take(is_labelled)


def _holds_lists(table: Table, column: str) -> bool:
    return table.format == "libsvm" and any("," in cell for cell in table.text(column))


def _split(cells: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """The row and the name of every label in a column of lists."""
    pairs = [(row, label) for row, cell in enumerate(cells) for label in cell.split(",") if label]
    return np.array([row for row, _ in pairs], np.intp), np.array([label for _, label in pairs], TEXT)


def _truth(table: Table, column: str) -> NDArray[np.int8]:
    cells = table.text(column)
    spellings, codes = np.unique(cells, return_inverse=True)
    truth = np.array([_TRUTH.get(identity(text).lower(), -1) for text in spellings.tolist()], np.int8)[codes]
    if (truth < 0).any():
        row = int(truth.argmin())
        found = quoted(cells[row]) if cells[row] else "an empty cell"
        raise table.error(f"each of several labels must be 0 or 1, yes or no, true or false; got {found}", row, column)
    return truth
