"""CSV and TSV, as spreadsheets and people save them."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fenchel.cli.problem import InputError, counted, quoted
from fenchel.cli.tables import layout
from fenchel.cli.tables.numerals import as_number
from fenchel.cli.tables.spelling import identity, likeness, tidy
from fenchel.cli.tables.table import Table, gather
from fenchel.cli.tables.text import numbered_lines

Records = Iterator[tuple[int, list[str]]]
_SAMPLE_ROWS = 100
_TOTALS = ("total", "totals", "grand total", "sum")


def read_delimited(path: Path, text: str, expected: Sequence[str]) -> Table:
    """`expected` holds names that the header should have, which helps to find it."""
    text = re.sub(r"\A\s*```\w*\n((?s:.*))\n```\s*\Z", r"\n\1", text) if "```" in text[:20] else text
    if declaration := re.match(r'"?sep=([^\w\n"])"?\W*?\n', text, re.IGNORECASE):
        separator, text = declaration[1], text[declaration.end() - 1 :]
    elif len(expected) == 1 and likeness(text[:1000].lstrip().partition("\n")[0]) == likeness(expected[0]):
        separator = "\t"  # In a lone column a comma is part of the value.
    else:
        separator = max(layout.SEPARATORS, key=lambda option: _plausibility(path, text, option))

    records = _records(path, text, separator)
    sample = list(itertools.islice(records, _SAMPLE_ROWS))
    if not sample:
        raise InputError("the file holds separators but no values", path)
    written = itertools.takewhile(lambda pair: pair[0] <= sample[-1][0], numbered_lines(text))
    spaced = {number for number, line in written if 0 < line.count(separator) == line.count(separator + " ")}
    prose = {index for index, (number, _) in enumerate(sample) if number in spaced}
    position = layout.find_header([[cell.strip() for cell in row] for _, row in sample], expected, prose)
    if position is None:
        raise InputError("the table starts with values; add a first row that names the columns", path, sample[0][0])
    header_line, header = sample[position]
    names = [tidy(cell) for cell in header]
    for name, count in Counter(map(identity, filter(None, names))).items():
        if count > 1:
            raise InputError(f"{count} columns are named {quoted(name)}; rename them", path, header_line)

    rows: Records = itertools.chain(sample[position + 1 :], records)
    if sum(as_number(name) is None for name in names if name) > 1:
        # Joined files repeat their header. One that is made of numbers could also be a row of values.
        rows = (record for record in rows if record[1] != header)
    lines, cells = gather(path, _squared(path, rows, names), len(names))
    notes = [f"Skipped {counted(position, 'row')} above the header on line {header_line}."] if position else []
    if len(cells) > 1 and cells[-1, 0].lower().rstrip(":") in _TOTALS and (cells[:-1, 0] != cells[-1, 0]).all():
        notes.append(f"Skipped the row of totals on line {lines[-1]}.")
        lines, cells = lines[:-1], cells[:-1]
    for index, name in enumerate(names):
        if not name and np.any(cells[:, index] != ""):
            notes.append(f"Left out column {index + 1}: it has no name.")
    columns = {name: cells[:, index] for index, name in enumerate(names) if name}
    usual_decimal = "," if separator == ";" else "."
    return Table(path, "delimited", list(columns), lines, columns, usual_decimal=usual_decimal, notes=notes)


def _plausibility(path: Path, text: str, separator: str) -> float:
    records = itertools.islice(_records(path, text, separator, strict=False), _SAMPLE_ROWS)
    try:
        score = layout.plausibility([row for _, row in records])
    except InputError:
        score = 0.0
    # With nothing to go by, an error should be about the usual separator.
    return score or (0.0 if separator == "," else -1.0)


def _records(path: Path, text: str, separator: str, strict: bool = True) -> Records:
    """The rows that hold anything, each with the line on which it starts."""
    # A strict reader stops at a stray quote, which would swallow rows, but also at a space after a closing one.
    padding = re.compile(rf'" +(?={re.escape(separator)}|$)')
    lines = (padding.sub('"', match[0]) for match in re.finditer(r".*\n|.+", text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=strict)
    line = 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"a quotation mark is not closed, or text follows it ({error})", path, line) from None


def _squared(path: Path, records: Records, names: list[str]) -> Records:
    """The rows at the header's width. Only separators after the last named column may come or go."""
    width, named = len(names), max((index + 1 for index, name in enumerate(names) if name), default=0)
    for line, row in records:
        if len(row) < named or any(map(str.strip, row[width:])):
            raise InputError(f"the row has {counted(len(row), 'value')}, but the header has {named}", path, line)
        yield line, row if len(row) == width else (row + [""] * width)[:width]
