"""Calling one of NumPy's functions on lazy arrays, by recording its program in the graph.

A call is traced once for the types of its arguments, and interpreted once for their shapes and
numbers. If that needed no element, its steps are kept, and a later call only records them again.
"""

from __future__ import annotations

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from abreast.arrays.array import Array
from abreast.arrays.graph import Output, share
from abreast.arrays.memory.layouts import Layout, contiguous, memory_order
from abreast.arrays.programs import tracing
from abreast.arrays.programs.executor import Executor, Placed, Run
from abreast.arrays.programs.formulas import Step
from abreast.arrays.programs.tracing import ArrayType, NumberType, Result
from abreast.arrays.sites import Site, calling_site
from abreast.backends.reference.formulas import CheckFailed
from abreast.errors import CompileError
from abreast.frontend.tracing.numbers import WEAK_DTYPES
from abreast.frontend.tracing.values import PARTS
from abreast.garbage import collector_paused
from abreast.ir.program import boundary
from abreast.ir.program.boundary import MAX_RANK
from abreast.numpy.values import is_number

_MAX_VERSIONS = 32
"""The most versions of one call's program, each for other values of what it asks about."""


class Untraceable(Exception):
    """Raised to leave to NumPy a call that `abreast.numpy` lacks, or that fails a check."""


class _Script(NamedTuple):
    """The steps of a call. The first slots hold its arrays, and each step fills the next."""

    steps: list[tuple[Step, list[int]]]
    results: Any
    returned: list[Any]

    def play(self, arrays: list[Array], site: Site) -> Any:
        slots = [array._owner._output for array in arrays]
        for step, inputs in self.steps:
            slots += step([slots[slot] for slot in inputs], site)
        if type(self.results) is Result and self.results.is_scalar:
            return Array(slots[self.returned[0].slot])
        owners = [*arrays, *map(Array, slots[len(arrays) :])]
        return _arranged(self.results, self.returned, owners)


def shortcut(function: Any, array: Array) -> Callable[[Output, Site], Array] | None:
    """What records a function of one array that owns its elements, if that is a single step."""
    kept = _scripts_for(function, _exactly([array], []))
    match kept:
        case [_Script([(step, inputs)], Result(0, True), [Placed(1)])] if array._base is None:
            count = len(inputs)
            return lambda output, site: Array(step([output] * count, site)[0])
    return None


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Record a call whose arguments are `Array`s, numbers, options, and sequences of them."""
    inputs: list[Any] = []
    try:
        kept = _scripts_for(function, _exactly((*args, *kwargs.values()), inputs), *kwargs)
    except TypeError:
        raise Untraceable from None
    arrays, site = [x for x in inputs if isinstance(x, Array)], calling_site(2)
    if kept:
        try:
            return kept[0].play(arrays, site)
        except CheckFailed:
            raise Untraceable from None
    executor, results = _version(function, args, kwargs, inputs)
    run = Run(executor, inputs, site)
    if (returned := run.run()()) is None:
        raise Untraceable
    if run.is_repeatable:
        kept.append(_Script(run.steps, results, returned))
    return _arranged(results, returned, run.slots)


@functools.lru_cache(maxsize=1024)
def _scripts_for(*key: Hashable) -> list[_Script]:
    """A place for the script of a call, which is empty until it has been interpreted."""
    return []


def _exactly(arguments: Iterable[Any], inputs: list[Any]) -> tuple[Hashable, ...]:
    """All that interpreting can depend on. The arrays and numbers are added to `inputs`."""
    key: list[Any] = []
    for given in arguments:
        if isinstance(given, Array):
            inputs.append(given)
            key.append((given._form, given._base is None, bool(given._read_only)))
        elif type(given) in (tuple, list):
            key.append((type(given), _exactly(given, inputs)))
        elif is_number(given) and type(given) is not bool:
            inputs.append(given)
            key.append((type(given), given if type(given) is int else repr(given)))
        else:
            key.append((type(given), given))
    return (*key,)


def _typed(given: Any) -> Any:
    """An argument, with types in the place of its arrays and numbers."""
    if isinstance(given, Array):
        if given.dtype not in PARTS or given.ndim > MAX_RANK:
            raise Untraceable
        return _array_type(given)
    if type(given) in (tuple, list):
        return type(given)(map(_typed, given))
    if is_number(given) and type(given) is not bool:
        is_weak = type(given) in WEAK_DTYPES
        return NumberType(WEAK_DTYPES[type(given)] if is_weak else given.dtype, is_weak)
    return given


def _array_type(array: Array) -> ArrayType:
    _, shape, strides = array._extent
    ones = tuple(axis for axis, length in enumerate(shape) if length == 1)
    still = [axis for axis in range(len(shape)) if axis not in ones and not strides[axis]]
    stretched = tuple(still) if array.size else ()
    lengths = tuple([1 if axis in stretched else length for axis, length in enumerate(shape)])
    by_stride, is_dense = memory_order(Layout(0, lengths, strides))
    order = tuple(sorted(by_stride, key=lambda axis: lengths[axis] != 1))
    is_unit = all(strides[axis] == 1 or axis in ones for axis in order[-1:])
    layout = boundary.Layout(order, ones, is_dense and not stretched, is_unit, not array._read_only)
    return ArrayType(array.dtype, layout, stretched)


class _Version(NamedTuple):
    """A call's program. One with no executor has been refused."""

    fixed: tracing.Answers
    executor: Executor | None = None
    results: Any = None

    def holds_for(self, inputs: Sequence[Any]) -> bool:
        return all(repr(ask(inputs[at])) == repr(x) for (at, ask), x in self.fixed.items())


@functools.lru_cache(maxsize=1024)
def _versions_for(types: Hashable, function: Any) -> deque[_Version]:
    return deque(maxlen=_MAX_VERSIONS)


def _version(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], inputs: list[Any]
) -> tuple[Executor, Any]:
    types, named = _typed([*args]), {name: _typed(value) for name, value in kwargs.items()}
    versions = _versions_for(_exactly([*types, *named.items()], []), function)
    version = next((each for each in [*versions] if each.holds_for(inputs)), None)
    if not version:
        version = _Version({})
        with contextlib.suppress(CompileError), collector_paused():
            program, results = tracing.trace(function, types, named, inputs, version.fixed)
            version = _Version(version.fixed, Executor(program), results)
        versions.append(version)
    if not version.executor:
        raise Untraceable
    return version.executor, version.results


def _arranged(results: Any, returned: Sequence[Any], owners: Sequence[Array]) -> Any:
    if type(results) is not Result:
        items = [_arranged(each, returned, owners) for each in results]
        return getattr(results, "_make", type(results))(items)
    if type(found := returned[results.position]) is not Placed:
        return found
    owner = owners[found.slot]._owner
    if results.is_scalar:
        return Array(owner._output)
    if owner.shape and not found.read_only and found.layout == contiguous(owner.shape):
        return owner
    return Array._viewing(owner if owner.shape else Array(share(owner._output)), *found[1:])
