"""The first call of a process and its backward pass, counted from after `import torch`."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from benchmarks.harness import Figure

CALLS = {
    "`entmax`": "fy.entmax(scores).square().sum()",
    "the loss of `nn.CRF`": "fy.nn.CRF(17)(scores, torch.randint(17, (32, 128)))",
    "`soft_dtw`": "fy.soft_dtw(scores, torch.randn(32, 128, 17)).sum()",
}
SCRIPT = """
import time, torch
scores, start = torch.randn(32, 128, 17, requires_grad=True), time.perf_counter()
import fenchel as fy
{}.backward()
print(time.perf_counter() - start)
"""


@functools.cache
def cold_and_warm(call: str) -> list[float]:
    """The medians of three runs with an empty kernel cache, and of the runs that follow them."""
    command, runs = [sys.executable, "-c", SCRIPT.format(call)], []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
            runs.append([float(subprocess.check_output(command, env=environment)) for _ in range(2)])
    return [statistics.median(times) for times in zip(*runs, strict=True)]


def rows() -> Iterator[Figure]:
    for work, call in CALLS.items():
        yield Figure(f"{work}, cold kernel cache", "s", lambda call=call: cold_and_warm(call)[0], 10)
        yield Figure(f"{work}, warm kernel cache", "s", lambda call=call: cold_and_warm(call)[1], 1)
