"""Decorated functions pickle as plain ones do: by name, or by value where cloudpickle would.

An object cannot ask which pickler has it. So it pickles as a *courier*, a plain function whose name
leads back to it. A pickler that takes the courier by value takes its state along.
"""

from __future__ import annotations

import functools
from types import FunctionType
from typing import Any, NamedTuple

from abreast.frontend.source.excerpts import Sources

State = dict[str, Any]


class Picklable:
    """What a decorator returns, with the `__module__` and `__qualname__` of its function."""

    def __getstate__(self) -> State:
        return {name: value for name, value in vars(self).items() if name != "_courier"}

    def __setstate__(self, state: State) -> None:
        vars(self).update(state)

    def __reduce__(self) -> tuple[Any, ...]:
        return _delivered, (type(self), self._courier)

    @functools.cached_property
    def _courier(self) -> FunctionType:
        courier = FunctionType(_NOTHING, {})
        courier.__module__ = self.__module__
        courier.__qualname__ = f"{getattr(self, '__qualname__', '<unnamed>')}._courier"
        vars(courier)["parcel"] = _Parcel(self)
        return courier


_NOTHING = compile("None", "<courier>", "eval")


class _Parcel(NamedTuple):
    sender: Picklable

    def __reduce__(self) -> tuple[Any, ...]:
        sources = Sources(getattr(self.sender, "__wrapped__", None))
        return tuple, ([self.sender.__getstate__(), sources],)


def _delivered(kind: type[Picklable], courier: FunctionType) -> Picklable:
    """A function that names itself gets here twice, and first while its courier is still empty."""
    parcel = vars(courier).get("parcel")
    if isinstance(parcel, _Parcel):
        return parcel.sender
    copy: Picklable = vars(courier).setdefault("copy", kind.__new__(kind))
    if parcel:
        copy.__setstate__(parcel[0])
    return copy
