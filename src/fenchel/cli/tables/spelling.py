"""When two spellings are the same column, class or category."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fenchel.cli.tables.numerals import as_number

_WHOLE = re.compile(r"[+-]?\d{1,15}(\.0+|,00?|\.\d+[eE][+-]?\d+)|\+\d{1,3}")


def tidy(text: str) -> str:
    """Without stray spaces, and with each accent joined to its letter."""
    return " ".join(unicodedata.normalize("NFC", text.replace("\u200b", "")).split())


def identity(text: str) -> str:
    """Equal for spellings that never mean different things: TRUE and true, 1.0 and 1."""
    text = tidy(text)
    if text.lower() in ("true", "false", "yes", "no"):
        return text.lower()
    if _WHOLE.fullmatch(text) and (number := float(text.replace(",", "."))).is_integer():
        return str(int(number))
    return text


def likeness(text: str) -> str:
    """Equal for spellings that usually mean the same, but not always: Dog and dog, and also Aa and AA."""
    return unicodedata.normalize("NFKC", identity(text)).casefold().replace(",", ".").rstrip(".")


class Vocabulary:
    """Finds a spelling among known names: the same name, else the only one like it."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._same = {identity(name): index for index, name in enumerate(names)}

    @cached_property
    def _alike(self) -> dict[str, list[int]]:
        alike = defaultdict(list)
        for index, name in enumerate(self._names):
            alike[likeness(name)].append(index)
        return dict(alike)

    def find(self, text: str) -> int:
        """The name's position, or -1."""
        if (key := identity(text)) in self._same:
            return self._same[key]
        alike = self._alike.get(likeness(text), [])
        return alike[0] if len(alike) == 1 else -1

    def codes(self, cells: NDArray[Any]) -> NDArray[np.intp]:
        spellings, codes = np.unique(cells, return_inverse=True)
        return np.array([self.find(text) for text in spellings.tolist()], np.intp)[codes]

    def lookalikes(self) -> list[str]:
        """The names that differ from another only in letter case or the like."""
        return [self._names[index] for group in self._alike.values() if len(group) > 1 for index in group]


def distinct(cells: NDArray[Any]) -> list[str]:
    """The different values, each in its commonest spelling: numbers by size, then words."""
    spellings, counts = np.unique(cells, return_counts=True)
    commonest: dict[str, str] = {}
    for text in spellings[np.argsort(-counts, kind="stable")].tolist():
        commonest.setdefault(identity(text), tidy(text))
    return [commonest[key] for key in sorted(commonest, key=_rank)]


def _rank(text: str) -> tuple[bool, float, str, str]:
    number = as_number(text)
    return number is None, number or 0.0, text.casefold(), text
