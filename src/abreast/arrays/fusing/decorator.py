"""`@fuse`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from time import perf_counter
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, overload

import numpy as np

from abreast.arrays import backlog, passes, small
from abreast.arrays.array import Array
from abreast.arrays.fusing import namespaces
from abreast.arrays.fusing.bytecode import code_of, inserts_axes
from abreast.arrays.fusing.hazards import hazards, tests_numbers
from abreast.arrays.fusing.loans import Loan, Unsuitable
from abreast.arrays.fusing.retreats import Account, Retreats, is_predictable, likeness
from abreast.arrays.fusing.surveying import Survey, survey
from abreast.arrays.nesting import leaves
from abreast.arrays.passes import Pass
from abreast.arrays.planning.blueprints import Blueprint
from abreast.arrays.reports import Log
from abreast.capture.pickling import Picklable, State
from abreast.capture.reflection import Wrapper
from abreast.errors import ConfigError, a_kind_of, public
from abreast.runtime import counters, registry
from abreast.runtime.placement import Decision

P = ParamSpec("P")
R = TypeVar("R")


class _Traits(NamedTuple):
    makes_arrays: bool
    least_size: int
    """Of an argument that is worth making lazy."""
    may_retreat: bool = False
    """Not every pickle has this, or what follows."""
    needs_view: bool = False


class Fused(Wrapper, Picklable, Generic[P, R]):
    """A function under `fuse`."""

    def __init__(self, function: Callable[P, R], fastmath: bool) -> None:
        functools.update_wrapper(self, function)
        self._fastmath = fastmath
        self._last_call: Log | str = _NOT_CALLED

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        function: Callable[..., R] = self.__wrapped__
        arguments = (*args, *kwargs.values())
        lends = self._is_worth_lending(arguments)
        if not (lends or self._traits.makes_arrays):
            self._last_call = _TOO_SMALL
            return function(*args, **kwargs)
        may_retreat = self._traits.may_retreat and not registry.chosen()
        key = likeness((*arguments, *kwargs)) if may_retreat else None
        started = perf_counter()
        if key in self._retreats:
            self._last_call, result = _SMALL_STEPS, function(*args, **kwargs)
            self._retreats.review(key, perf_counter() - started)
            return result
        found = survey(function, arguments, special_methods=True)
        has_view = self._traits.needs_view or self._traits.makes_arrays
        try:
            _check_suitable(function, arguments, found, has_view)
            loan = Loan(args, kwargs, lends)
        except Unsuitable as reason:
            counters.count("fallbacks")
            self._last_call = f"It ran on NumPy, because {reason}."
            return function(*args, **kwargs)
        function = namespaces.rebound(function) if has_view else function
        result = self._call_lazily(function, loan, lends, account := Account(tests_numbers(found)))
        if key is not None and account.is_a_loss:
            self._retreats.begin(key, perf_counter() - started)
        return small.with_scalars_read(result)

    def _call_lazily(
        self, function: Callable[..., R], loan: Loan, lends: bool, account: Account
    ) -> R:
        callers_observer = passes.observer.get()
        self._last_call = log = Log()

        def observe(each: Pass, blueprint: Blueprint, decision: Decision) -> None:
            log.note(each, blueprint, decision)
            account.note(each)
            if callers_observer:
                callers_observer(each, blueprint, decision)

        def run(*args: Any, **kwargs: Any) -> Any:
            tally = None if loan.stays_lazy else account
            fusing = {backlog.fusing: True, backlog.fastmath: self._fastmath, small.allowed: tally}
            try:
                with _set(fusing):
                    return function(*args, **kwargs)
            except ValueError as error:
                if "read-only" in str(error):
                    error.add_note(_READ_ONLY)
                raise

        least_made = max(small.LEAST_SIZE, 0 if lends else self._traits.least_size)
        with _set({passes.observer: observe, namespaces.least_size: least_made}):
            result: R = loan.repaid(run)
        return result

    @functools.cached_property
    def _retreats(self) -> Retreats:
        """They rest on one process's timings, so a pickle has none."""
        return Retreats()

    @functools.cached_property
    def _traits(self) -> _Traits:
        """From its first call on, by when its helpers have been defined."""
        found = survey(self.__wrapped__)
        draws = "random" in found.names and any(x is sys.modules["abreast"] for x in found.objects)
        draws = draws or any(type(x).__module__ == "abreast.random" for x in found.objects)
        makes_arrays = draws or not namespaces.MAKERS.isdisjoint(found.names)
        may_retreat = not (draws or self._fastmath) and is_predictable(found)
        return _Traits(makes_arrays, _least_size(found), may_retreat, namespaces.needs_view(found))

    def _is_worth_lending(self, arguments: tuple[Any, ...]) -> bool:
        least = 0 if registry.chosen() else self._traits.least_size
        for given in arguments:
            for x in (given,) if type(given) is np.ndarray else leaves(given):
                if isinstance(x, Array) or (isinstance(x, np.ndarray) and x.size >= least):
                    return True
        return False

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getstate__(self) -> State:
        state = super().__getstate__() | {"_last_call": _NOT_CALLED}
        state.pop("_retreats", None)
        return state

    def explained(self) -> str:
        """Of its last call."""
        if isinstance(self._last_call, str):
            return self._last_call
        return "\n".join(self._last_call.lines()) or "Its last call needed no kernel."


_NOT_CALLED = "It has not been called yet."
_TOO_SMALL = "It ran on NumPy, because no argument is a large enough array."
_SMALL_STEPS = "It ran on NumPy, because an earlier call like it was mostly small steps."
_READ_ONLY = (
    "Under @fuse, other libraries and some of NumPy's views are given read-only copies. "
    "If this write works without the decorator, move it out of the fused function."
)
_LONG_FORMULA = 12


def _least_size(found: Survey) -> int:
    """A call has a fixed cost of about a millisecond, which more work on each element repays."""
    codes = [code_of(function.__code__) for function in found.functions]
    if any(map(inserts_axes, found.functions)):
        return 2**10
    is_long = any(x.loops for x in codes) or sum([x.operators for x in codes]) >= _LONG_FORMULA
    return 2**15 if is_long and not any(x.subscripts for x in codes) else 2**19


@contextlib.contextmanager
def _set(values: Mapping[Any, object]) -> Iterator[None]:
    """The keys are context variables."""
    tokens = [variable.set(value) for variable, value in values.items()]
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)


def _check_suitable(
    function: Any, arguments: tuple[Any, ...], found: Survey, has_view: bool
) -> None:
    tests = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    if any(test(function) for test in tests):
        raise Unsuitable("its body runs after the call has returned")
    if has_view and namespaces.is_seen_through(found):
        raise Unsuitable("it compares `numpy` or a helper, and would be shown another in its place")
    for hazard in hazards(arguments, found):
        raise Unsuitable(hazard)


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
        cause = f"{a_kind_of(function)} cannot be fused"
        raise ConfigError(cause, remedy="Write @ab.fuse above a def.")
    return Fused(function, bool(fastmath))
