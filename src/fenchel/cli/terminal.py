"""Notes and progress. They go to standard error, so that standard output holds only results."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


def tell(line: str) -> None:
    """Print one line, with any control characters from a file or its name spelled out."""
    print("".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line), file=sys.stderr)


class Reporter:
    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet

    def say(self, *lines: str) -> None:
        if not self.quiet:
            for line in lines:
                tell(line)

    @contextmanager
    def working(self, task: str) -> Iterator[None]:
        """On a terminal, show a spinner and the time spent until the block ends."""
        if self.quiet or not sys.stderr.isatty():
            yield
            return
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        console = Console(stderr=True)
        spinner = SpinnerColumn("dots" if console.encoding.startswith("utf") else "line")
        columns = spinner, TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        with Progress(*columns, console=console, transient=True) as progress:
            progress.add_task(task, total=None)
            yield
