"""Decorated functions pickle as plain ones do: by name, or by value where cloudpickle would.

An object cannot ask which pickler has it. So it pickles as a *proxy*, a plain function whose name
leads back to it. A pickler that takes the proxy by value takes the object's state along.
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
        return {name: value for name, value in vars(self).items() if name != "_proxy"}

    def __setstate__(self, state: State) -> None:
        vars(self).update(state)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (type(self), self._proxy)

    @functools.cached_property
    def _proxy(self) -> FunctionType:
        proxy = FunctionType(_NOTHING, {})
        proxy.__module__ = self.__module__
        proxy.__qualname__ = f"{getattr(self, '__qualname__', '<unnamed>')}._proxy"
        vars(proxy)["payload"] = _Payload(self)
        return proxy


_NOTHING = compile("None", "<proxy>", "eval")


class _Payload(NamedTuple):
    """A proxy's reference to its object, which pickles as that object's state and source."""

    owner: Picklable

    def __reduce__(self) -> tuple[Any, ...]:
        sources = Sources(getattr(self.owner, "__wrapped__", None))
        return tuple, ([self.owner.__getstate__(), sources],)


def _unpickled(kind: type[Picklable], proxy: FunctionType) -> Picklable:
    """The object behind an unpickled proxy: the original, or else a copy made from its state.

    A function that names itself gets here twice, and first while its proxy is still empty.
    """
    payload = vars(proxy).get("payload")
    if isinstance(payload, _Payload):
        return payload.owner
    copy: Picklable = vars(proxy).setdefault("copy", kind.__new__(kind))
    if payload:
        copy.__setstate__(payload[0])
    return copy
