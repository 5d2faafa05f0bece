"""Which character separates a table's cells, and which row is its header."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence

from fenchel.cli.tables.numerals import as_number, is_missing
from fenchel.cli.tables.spelling import likeness

Rows = Sequence[list[str]]
# In order of preference: a comma is the likeliest to stand inside a cell.
SEPARATORS = "\t;|,"
_SEPARATOR = re.compile(f"[{SEPARATORS}]")


def plausibility(rows: Rows) -> float:
    """How much the first rows, split on some separator, look like a table: even, with no separator left in a cell."""
    width = _usual_width(rows)
    if width == 1:
        return 0.0
    even = [row for row in rows if len(row) == width]
    cells = [cell for row in even for cell in row[:50]]
    clean = sum(not _SEPARATOR.search(cell) or as_number(cell) is not None for cell in cells)
    return len(even) / len(rows) * (1 + clean) / (1 + len(cells))


def find_header(rows: Rows, expected: Sequence[str], prose: Collection[int]) -> int | None:
    """The header's position among the first rows, below any titles; None if the data comes first.

    `prose` holds the positions of the rows with a space after every separator.
    """
    filled = [sum(map(bool, row)) for row in rows]
    width, most = _usual_width(rows), sorted(filled)[len(filled) * 3 // 4]
    wide = [
        index
        for index, row in enumerate(rows)
        if filled[index] > most / 2 and not (row[0].startswith("#") and len(row) != width)
    ]
    if not wide:
        return None
    names = set(map(likeness, expected[:10_000]))
    matches = [len(names & set(map(likeness, rows[index]))) for index in wide[:30]] if names else [0]
    if max(matches) > len(names) / 2:
        return wide[matches.index(max(matches))]
    # A title's commas can split it into as many cells as the header has, or more.
    below = next((index for index in wide if filled[index] <= width and index not in prose), wide[0])
    if below != wide[0] and filled[below] >= most and _heads_a_column(rows, below):
        return below
    # Export details and group names leave gaps. A header has none, but above the rows' own names.
    complete = max(wide, key=lambda index: sum(map(bool, rows[index][1:])))
    numbers, recurring = _signs_of_data(rows, complete)
    if not numbers and not any(recurring):
        return complete
    numbers, recurring = _signs_of_data(rows, wide[0])
    # Numbers serve as names when they count up: positions, years, wavelengths.
    counts_up = all(first < second for first, second in itertools.pairwise(numbers))
    is_data = (any(recurring) or not counts_up) if numbers else all(recurring)
    return None if is_data else wide[0]


def _usual_width(rows: Rows) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width), default=1)


def _heads_a_column(rows: Rows, index: int) -> bool:
    """Whether a row holds only words of its own, one of them above nothing but numbers or values that recur."""
    numbers, recurring = _signs_of_data(rows, index)
    if numbers or any(recurring):
        return False
    return any(
        not is_missing(name)
        and all(count > 1 or is_missing(cell) or as_number(cell) is not None for cell, count in Counter(column).items())
        for name, *column in zip(*rows[index:], strict=False)
        if column
    )


def _signs_of_data(rows: Rows, index: int) -> tuple[list[float], list[bool]]:
    """The numbers in a row, and for each of its words whether it comes again in its column."""
    others = [row for row in rows[index + 1 :] if row != rows[index]]
    numbers, recurring = [], []
    for column, cell in enumerate(rows[index]):
        if (number := as_number(cell)) is not None:
            numbers.append(number)
        elif cell:
            recurring.append(any(row[column : column + 1] == [cell] for row in others))
    return numbers, recurring
