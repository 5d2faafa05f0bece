"""The sizes past which a table is refused, before memory is spent on it."""

from pathlib import Path

from fenchel.cli.problem import InputError

MOST_BYTES = 4 * 2**30
MOST_CELLS = 10**9
# The model file names every column, and safetensors caps its metadata at 100 MB.
MOST_COLUMNS = 5 * 10**6


def check_dense_size(path: Path, what: str, rows: int, columns: int) -> None:
    if rows * columns > MOST_CELLS:
        raise InputError(f"{what} would take {rows:,} x {columns:,} cells, past the limit of {MOST_CELLS:,}", path)
