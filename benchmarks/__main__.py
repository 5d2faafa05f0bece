"""Print a Markdown table per suite: `python -m benchmarks [SUITE ...] [--match TEXT] [--one-thread]`."""

import argparse
import contextlib
import importlib
import os
import pkgutil
import time
from collections.abc import Iterator
from unittest import mock

import torch
from threadpoolctl import threadpool_limits

from benchmarks import suites
from benchmarks.harness import Figure, Race, median_times

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]
ALL_THREADS = torch.get_num_threads()


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    torch.set_num_threads(count)
    with threadpool_limits(count), mock.patch.dict(os.environ, OMP_NUM_THREADS=str(count)):
        yield


def race_cells(race: Race, options: argparse.Namespace) -> list[str]:
    clock = time.process_time if options.cpu_time else time.perf_counter
    with threads(1):
        ours, theirs = race.prepare()
        race.agree(ours(), theirs())
        times = [median_times(ours, theirs, options.seconds, clock)]
    if not (options.one_thread or race.one_thread_only):
        with threads(ALL_THREADS):
            times.append(median_times(ours, theirs, options.seconds, clock))
    ratios = [mine / other for mine, other in times]
    is_speed_up = race.at_most is None and ratios[0] < (1 if race.faster else 0.5)
    cells = [f"{1 / ratio:.1f}x faster" if is_speed_up else f"{ratio:.2f}x its time" for ratio in ratios]
    limit = 1 / race.faster if race.faster else race.at_most
    target = f"{race.faster:g}x faster" if race.faster else f"at most {limit:g}x" if limit else ""
    missed = " (missed)" if limit and ratios[0] > limit else ""
    return [race.work, race.baseline, f"{float(f'{times[0][0] * 1e3:.3g}'):g} ms", *[*cells, ""][:2], target + missed]


def figure_cells(figure: Figure) -> list[str]:
    with threads(1):
        value = figure.measure()
    target = "" if figure.at_most is None else f"at most {figure.at_most:g}"
    missed = " (missed)" if figure.at_most is not None and value > figure.at_most else ""
    return [figure.work, "", f"{value:.4g} {figure.unit}", "", "", target + missed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--match", default="", help="only the rows whose work contains this text")
    parser.add_argument("--seconds", type=float, default=1.5, help="time spent on each ratio")
    parser.add_argument("--one-thread", action="store_true", help="skip the run on all threads")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time: steadier on a busy machine")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    for name in options.suites or SUITES:
        print(f"\n### {name}\n\n| Work | Baseline | Ours | One thread | {ALL_THREADS} threads | Target |")
        print("|---" * 6 + "|")
        for row in importlib.import_module(f"benchmarks.suites.{name}").rows():
            if options.match in row.work:
                cells = race_cells(row, options) if isinstance(row, Race) else figure_cells(row)
                print("| " + " | ".join(cells) + " |", flush=True)


main()
