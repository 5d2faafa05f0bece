"""What is wrong with a user's file or options, said in one line."""

from collections.abc import Sequence
from pathlib import Path


class InputError(Exception):
    """A fault that the user can mend. It is printed without a traceback."""

    def __init__(self, cause: str, path: Path | None = None, line: int | None = None, column: str | None = None):
        place = [str(path or ""), f"line {line}" if line else "", f"column {quoted(column)}" if column else ""]
        super().__init__(f"{', '.join(filter(None, place))}: {cause}" if any(place) else cause)


def quoted(text: str) -> str:
    """A value from a file, cut short and with its control characters spelled out."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(texts: Sequence[str], most: int = 6) -> str:
    shown = ", ".join(quoted(text) for text in texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} more"


def counted(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
