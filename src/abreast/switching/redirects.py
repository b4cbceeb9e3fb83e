"""Sending the calls of a Python function to another, in a program that was not written for it.

Callers hold the function under many names, so it is the function that changes: its code is swapped
for a stub that calls a global. Running calls keep the code that they began with.
"""

from __future__ import annotations

import inspect
import itertools
import linecache
from types import CodeType, FunctionType
from typing import Any

from abreast.errors import ConfigError
from abreast.frontend.source.instructions import nested_in
from abreast.locks import fork_safe_lock
from abreast.switching import names
from abreast.switching.implementations import Interface
from abreast.switching.switchables import Switchable

_STUB = """\
def enclosing({cells}):
    {keyword} redirected(*args, **kwargs):
        {declaration}
        return ({delegation}{target}(*args, **kwargs))
"""
_KINDS = {
    0: ("def", ""),
    inspect.CO_GENERATOR: ("def", "yield from "),
    inspect.CO_COROUTINE: ("async def", "await "),
}
_KIND_FLAGS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

_changing = fork_safe_lock()
_serial = itertools.count()
_known: dict[FunctionType, _Redirect] = {}


class _Redirect:
    """One function's redirection.

    It is kept after a restore, since a call may have entered the stub and not yet read the global.
    """

    def __init__(self, function: FunctionType) -> None:
        self.name = self.target_name = ""
        self._function, self._global = function, f"_abreast_redirect_{next(_serial)}"
        self._stub = _stub(function.__code__, self._global)

    @property
    def target(self) -> Any:
        return self._function.__globals__[self._global] if self.target_name else None

    def send(self, name: str, target: Any, target_name: str) -> None:
        function = self._function
        if not self.target_name:
            self._original = function.__code__, function.__defaults__, function.__kwdefaults__
            self._own_signature = vars(function).get("__signature__")
            vars(function)["__signature__"] = inspect.signature(function)
        self.name, self.target_name = name, target_name
        function.__globals__[self._global] = target
        function.__code__, function.__defaults__, function.__kwdefaults__ = self._stub, None, None

    def restore(self) -> None:
        function, self.target_name = self._function, ""
        code, function.__defaults__, function.__kwdefaults__ = self._original
        function.__code__ = code
        function.__globals__[self._global] = function
        if self._own_signature is None:
            vars(function).pop("__signature__", None)


def _stub(code: CodeType, target: str) -> CodeType:
    """Code that calls the global `target`, of the same kind as `code` and with as many cells.

    It has source, for device code's sake.
    """
    keyword, delegation = _KINDS[code.co_flags & _KIND_FLAGS]
    cells = ", ".join(f"_{position}" for position in range(len(code.co_freevars)))
    text = _STUB.format(
        cells=cells,
        keyword=keyword,
        declaration=cells and f"nonlocal {cells}",
        delegation=delegation,
        target=target,
    )
    filename = f"<{target}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    (enclosing,) = nested_in(compile(text, filename, "exec", dont_inherit=True))
    return next(nested_in(enclosing))


def _plain(found: Any) -> Any:
    return found.__func__ if inspect.ismethod(found) else found


def _function(name: str) -> FunctionType:
    function = _plain(names.find(name))
    if isinstance(function, Switchable):
        raise ConfigError(f"{name} is a switchable", remedy="Use `add` and `select`.")
    if not isinstance(function, FunctionType):
        cause = (
            f"{name} has the type {type(function).__name__}, and is no function written in Python"
        )
        raise ConfigError(cause, remedy="Redirect a function that calls it, or that it calls.")
    if function.__code__.co_flags & _KIND_FLAGS not in _KINDS:
        cause = f"{name} is an asynchronous generator, which cannot hand over to another"
        raise ConfigError(cause, remedy="Redirect a function that it calls.")
    return function


def redirect(name: str, target_name: str) -> None:
    function, target = _function(name), names.load(target_name)
    if inspect.ismethod(names.find(name)):  # Its calls bring their own first argument.
        target = _plain(target)
    with _changing:
        Interface(name, function).check(target, target_name)
        reached = _plain(target)
        while isinstance(reached, FunctionType) and reached is not function and reached in _known:
            reached = _plain(_known[reached].target)
        if reached is function:
            cause = f"{target_name} leads back to {name}, so a call would never end"
            raise ConfigError(cause, remedy="Use `restore` to undo a redirect.")
        if function not in _known:
            _known[function] = _Redirect(function)
        _known[function].send(name, target, target_name)


def restore(name: str) -> None:
    with _changing:
        found = [x for x in _known.values() if x.name == name]  # It may have been reloaded since.
        found = found or [x for function, x in _known.items() if function is _function(name)]
        if not (active := [x for x in found if x.target_name]):
            raise ConfigError(f"{name} is not redirected", remedy="`list` shows what is.")
        for known in active:
            known.restore()


def describe() -> list[dict[str, str]]:
    with _changing:
        return [{"name": x.name, "target": x.target_name} for x in _known.values() if x.target_name]
