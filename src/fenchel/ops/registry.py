"""Which implementation runs an operation.

Implementations live in *places*: the packages `gpu`, `portable` and `cpu`. Each enters itself with `implements`,
from the module that has the name of its operation's module in `ops`. That is imported when a call first needs it.
"""

import functools
import importlib
import importlib.util
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from fenchel import arguments, collector
from fenchel.ops.operation import Operation

Implementation = TypeVar("Implementation")
# An operation's class, then that of the operation in its first field, and so on.
Lineage: TypeAlias = tuple[type[Operation], ...]
Condition: TypeAlias = Callable[[Any, Sequence[Any]], bool]

HOST = ("cpu",)
PORTABLE, _FUSED = ("portable", "cpu"), ("gpu", "portable", "cpu")
# For each value of FENCHEL_KERNELS, the places to try in turn: on the CPU, on other devices, and on those with Triton.
_PLACES = {"auto": (HOST, PORTABLE, _FUSED), "portable": (PORTABLE,) * 3, "interpret": (_FUSED,) * 3}
# Asking `os.environ` itself for a variable that is not set takes as long as a small softmax.
_environment, _VARIABLE = vars(os.environ)["_data"], os.environ.encodekey("FENCHEL_KERNELS")


class Choice(NamedTuple):
    place: str
    implementation: Any

    def run(self, xp: Any, routine: Any, arrays: Sequence[Any]) -> Any:
        return _driver(self.place).execute(self.implementation, xp, routine, arrays)


class _Entry(NamedTuple):
    implementation: Any
    when: Condition | None


_entries: dict[tuple[str, Lineage], list[_Entry]] = {}
# Every entry that fits a lineage, best first, and whether it is for the primitive inside.
_candidates: dict[tuple[str, Lineage], list[tuple[_Entry, bool]]] = {}


def implements(
    place: str, *lineage: type[Operation], when: Condition | None = None
) -> Callable[[Implementation], Implementation]:
    """Enter an implementation of the operations whose lineage starts like this.

    It declines a call if `when(operation, arrays)` is false, which may read the arrays' shapes and dtypes.
    A longer lineage goes first, and among equals the one that was entered last.
    """

    def enter(implementation: Implementation) -> Implementation:
        _entries.setdefault((place, lineage), []).insert(0, _Entry(implementation, when))
        _candidates.clear()
        return implementation

    return enter


def places(is_on_cpu: bool, has_triton: bool = False) -> tuple[str, ...]:
    """Where a tensor's call may run, in the order to try. The last is always the host."""
    setting = "auto"
    if _VARIABLE in _environment:
        setting = arguments.choice("FENCHEL_KERNELS", os.environ["FENCHEL_KERNELS"] or setting, _PLACES)
    return _PLACES[setting][0 if is_on_cpu else 1 + has_triton]


def lineage_of(operation: Any) -> Lineage:
    lineage: Lineage = ()
    while isinstance(operation, Operation):
        lineage += (type(operation),)
        operation = getattr(operation, operation.__match_args__[0]) if operation.__match_args__ else None
    return lineage


def find(place: str, operation: Any, arrays: Sequence[Any] = ()) -> Any:
    """The first implementation there that accepts the call, or None. That of a primitive also serves its drivers."""
    lineage = lineage_of(operation)
    candidates = _candidates.get((place, lineage))
    for (implementation, when), is_inside in _gather(place, lineage) if candidates is None else candidates:
        if when is None or when(operation.primitive if is_inside else operation, arrays):
            return implementation
    return None


def choose(candidates: Sequence[str], routine: Any, arrays: Sequence[Any]) -> Choice | None:
    """What runs a routine where its arrays lie; None if it must go to the host."""
    # Tensor reductions refuse an empty axis, and there is nothing to copy.
    for place in () if 0 in arrays[0].shape else candidates[:-1]:
        if implementation := find(place, routine, arrays):
            return Choice(place, implementation)
    return None


def is_native(candidates: Sequence[str], routine: Any, arrays: Sequence[Any]) -> bool:
    """Whether an implementation accepts the call where its arrays lie."""
    return bool(find("cpu", routine, arrays) if candidates is HOST else choose(candidates, routine, arrays))


@functools.cache
def _driver(place: str) -> Any:
    return importlib.import_module(f"fenchel.{place}.driver")


def _gather(place: str, lineage: Lineage) -> list[tuple[_Entry, bool]]:
    for kind in lineage:
        family = f"fenchel.{place}.{kind.__module__.rpartition('.')[2]}"
        if importlib.util.find_spec(family):
            with collector.paused():
                importlib.import_module(family)
    found = _candidates[place, lineage] = [
        (entry, bool(start))
        for start in range(1 + lineage[0].is_driver)
        for stop in range(len(lineage), start, -1)
        for entry in _entries.get((place, lineage[start:stop]), ())
    ]
    return found
