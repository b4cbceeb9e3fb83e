"""`@fuse`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from abreast.arrays import backlog, passes
from abreast.arrays.array import Array
from abreast.arrays.fusing import namespaces
from abreast.arrays.fusing.loans import Loan, Unsuitable
from abreast.arrays.nesting import leaves
from abreast.arrays.reports import Log
from abreast.capture.pickling import Picklable, State
from abreast.capture.reflection import Wrapper
from abreast.errors import ConfigError, public
from abreast.runtime import counters

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class Fused(Wrapper, Picklable, Generic[P, R]):
    """A function under `fuse`."""

    def __init__(self, function: Callable[P, R], fastmath: bool) -> None:
        functools.update_wrapper(self, function)
        self._fastmath = fastmath
        self._last_call: Log | str = _NOT_CALLED

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        function: Callable[..., R] = self.__wrapped__
        arrays = [x for x in leaves((args, kwargs)) if isinstance(x, np.ndarray | Array)]
        lends = any(isinstance(x, Array) or namespaces.is_worth_it(x.size) for x in arrays)
        if not (lends or namespaces.makes_arrays(function)):
            self._last_call = _TOO_SMALL
            return function(*args, **kwargs)
        try:
            _check_suitable(function)
            loan = Loan(args, kwargs, lends)
        except Unsuitable as reason:
            counters.count("fallbacks")
            self._last_call = f"It ran on NumPy, because {reason}."
            return function(*args, **kwargs)
        del arrays
        self._last_call = log = Log()
        with _set(passes.observer, log.note):
            result: R = loan.repaid(functools.partial(self._run, namespaces.rebound(function)))
        return result

    def _run(self, function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
        with _set(backlog.fusing, True), _set(backlog.fastmath, self._fastmath):
            return function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getstate__(self) -> State:
        return super().__getstate__() | {"_last_call": _NOT_CALLED}

    def explained(self) -> str:
        """Of its last call."""
        if isinstance(self._last_call, str):
            return self._last_call
        return "\n".join(self._last_call.lines()) or "Its last call needed no kernel."


_NOT_CALLED = "It has not been called yet."
_TOO_SMALL = f"It ran on NumPy, because no argument has {namespaces.LEAST_SIZE:,} elements."


@contextlib.contextmanager
def _set(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _check_suitable(function: Callable[..., Any]) -> None:
    tests = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    if any(test(function) for test in tests):
        raise Unsuitable("its body runs after the call has returned")
    if "shuffle" in namespaces.names_used(function):
        raise Unsuitable("NumPy's `shuffle` is right only for NumPy's own arrays")


@overload
def fuse(function: Callable[P, R], /) -> Fused[P, R]: ...
@overload
def fuse(*, fastmath: bool = False) -> Callable[[Callable[P, R]], Fused[P, R]]: ...


@public
def fuse(function: Callable[P, R] | None = None, /, *, fastmath: bool = False) -> Any:
    """Run a NumPy function as a few fused kernels. It takes and returns what it did before.

    `fastmath` lets a multiplication and an addition be fused.
    """
    if function is None:
        return functools.partial(fuse, fastmath=fastmath)
    if not callable(function):
        cause = f"a {type(function).__name__} cannot be fused"
        raise ConfigError(cause, remedy="Write @ab.fuse above a def.")
    return Fused(function, bool(fastmath))
