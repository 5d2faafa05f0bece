"""Running a script in a fresh interpreter."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]


def start(script, *arguments, source=ROOT / "src", **environment):
    """Start Python on a script, with `fenchel` taken from `source`. A value of None unsets a variable."""
    variables = {**os.environ, "PYTHONPATH": f"{source}{os.pathsep}{ROOT}", **environment}
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
        env={name: str(value) for name, value in variables.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """What the process printed. It must succeed, and must not hang."""
    try:
        output, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def run(script, *arguments, **options):
    return finish(start(script, *arguments, **options))


def without(*packages):
    """The first lines of a script in which these packages are not installed."""
    return textwrap.dedent(f"""
        import sys

        class Absent:
            def find_spec(self, name, path=None, target=None):
                if name.partition(".")[0] in {packages!r}:
                    raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)

        sys.meta_path.insert(0, Absent())
    """)
