"""Python's builtins and its `math` module, on the values of a region."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from abreast.frontend.tracing.values import PARTS
from abreast.ir import ops
from abreast.ir.kernel.analyses.intervals import Interval
from abreast.ir.kernel.nodes import ONE, ZERO, Const, Value
from abreast.ir.program.boundary import SMALL
from abreast.ir.types import F64
from abreast.numpy import indexing, library, scalars
from abreast.numpy.trace import unsupported
from abreast.numpy.values import (
    FLOAT64,
    INT64,
    Scalar,
    Tensor,
    as_index,
    as_scalar,
    describe,
    is_number,
    python_bool,
    python_int,
    scalar,
)
from abreast.regions.tracing.inputs import MAX_ITEMS
from abreast.regions.tracing.objects import Objects
from abreast.regions.tracing.values import Counted, GrowingList, Reference, UnionValue

F = TypeVar("F", bound=Callable[..., Any])

BUILTINS: dict[Any, Callable[..., Any]] = {}
"""The implementation of each builtin, which takes the tracer and then the same arguments."""

_FARTHEST = 2**61
"""The largest magnitude of a range's ends, so that arithmetic on them cannot overflow."""


def _implements(*originals: Any) -> Callable[[F], F]:
    def register(function: F) -> F:
        BUILTINS.update(dict.fromkeys(originals, function))
        return function

    return register


# Sequences


def as_counted(t: Objects, value: Any) -> Counted:
    """A value in the form that can be looped over, with no need to know how long it is."""
    if isinstance(value, Reference) and type(value.object) is range:
        return _range(t, *(t.attribute_at(value, name) for name in ("start", "stop", "step")))
    if isinstance(value, Tensor) and value.ndim:
        return Counted(iter, (value,), value.extents[0], functools.partial(indexing.row, t, value))
    if not isinstance(value, Counted):
        unsupported(f"it loops over {describe(value)}", "Loop over a range or a NumPy array.")
    return value


def items_of(t: Objects, value: Any, expected: int | None = None) -> list[Any]:
    """Each item of something short, whose length is known or is checked to be as expected."""
    if t.is_sequence(value):
        return t.items_of(value)
    counted = as_counted(t, value)
    if expected is not None:
        t.check(t.equal(counted.length, expected))
    elif isinstance(counted.length, Const) and counted.length.value <= MAX_ITEMS:
        expected = counted.length.value
    else:
        unsupported(f"it needs the items of {describe(value)}, whose number is not known")
    return [counted.item(t.add(position)) for position in range(expected)]


@_implements(range)
def _range(t: Objects, first: Any, /, *rest: Any) -> Counted:
    given = [as_index(t, each) for each in (first, *rest)]
    if len(given) > 3:
        unsupported("range() has too many arguments")
    start, stop, step = (*[ZERO, *given][-max(len(given), 2) :], ONE)[:3]
    t.check(t.all(t.all([t.less(-_FARTHEST, x), t.less(x, _FARTHEST)]) for x in (start, step)))
    t.check(t.apply(ops.NOT_EQUAL, step, ZERO))
    # No loop gets as far as what this cuts off, and `len` refuses to count it.
    end = t.maximum(t.minimum(stop, 2 * _FARTHEST), -2 * _FARTHEST)
    rises = t.less(0, step)
    span = t.maximum(t.select(rises, t.subtract(end, start), t.subtract(start, end)), 0)
    size = t.select(rises, step, t.subtract(0, step))
    t.check(t.any([t.equal(end, stop), t.less(size, 2**8)]))
    length = span if size == ONE else t.divide_up(span, size)

    def item(position: Value) -> Any:
        value = t.add(start, t.multiply(position, step))
        low = t.low(start) if t.low(step) > 0 else min(t.low(start), t.low(end) + 1)
        high = t.high(start) if t.high(step) < 0 else max(t.high(start), t.high(end) - 1)
        t.facts.narrow(value, Interval(low, high))
        return python_int(t, value)

    return Counted(range, tuple(python_int(t, x) for x in (start, stop, step)), length, item)


def _combined(
    t: Objects,
    function: Any,
    args: tuple[Any, ...],
    sources: tuple[Any, ...],
    make: Callable[..., Any],
) -> Any:
    """Iterate over several sources at once. `make` is given a position, and their items at it."""
    if any(map(t.is_sequence, sources)):
        known = [t.items_of(x) if t.is_sequence(x) else None for x in sources]
        count = min(len(items) for items in known if items is not None)
        counted = [as_counted(t, x) for x in sources if not t.is_sequence(x)]
        t.check(t.all(t.at_most(count, each.length) for each in counted))
        rest = iter(counted)
        columns = [(lambda i, x=x: x[i.value]) if x is not None else next(rest).item for x in known]
        length: Value = t.add(count)
    else:
        counted = [as_counted(t, x) for x in sources]
        columns = [each.item for each in counted]
        length = functools.reduce(t.minimum, [each.length for each in counted])
    is_unrolled = any(map(t.is_sequence, sources)) or any(each.is_unrolled for each in counted)
    return Counted(function, args, length, lambda i: make(i, *(f(i) for f in columns)), is_unrolled)


@_implements(enumerate)
def _enumerate(t: Objects, iterable: Any, start: Any = 0) -> Any:
    first = python_int(t, as_index(t, start))
    return _combined(
        t, enumerate, (iterable, first), (iterable,), lambda i, x: (first + python_int(t, i), x)
    )


@_implements(zip)
def _zip(t: Objects, first: Any, /, *rest: Any) -> Any:
    return _combined(t, zip, (first, *rest), (first, *rest), lambda _, *items: items)


@_implements(reversed)
def _reversed(t: Objects, sequence: Any, /) -> Any:
    if t.is_sequence(sequence):
        items = t.items_of(sequence)
        return Counted(reversed, (sequence,), t.add(len(items)), lambda i: items[~i.value], True)  # type: ignore[union-attr]
    last, source = t.subtract(as_index(t, _len(t, sequence)), 1), as_counted(t, sequence)
    return Counted(reversed, (sequence,), source.length, lambda i: source.item(t.subtract(last, i)))


@_implements(len)
def _len(t: Objects, value: Any, /) -> Any:
    if t.is_sequence(value):
        return t.inputs.length(value) if isinstance(value, Reference) else len(value)
    if isinstance(value, GrowingList):
        guard, length = library.number_guard(t, INT64, weak=True)
        library.emit(t, len, [value], {}, [guard])
        return length
    if isinstance(value, Reference) and type(value.object) is not range:
        unsupported(f"the length of {describe(value)} is left to Python")
    if (counted := as_counted(t, value)).function not in (range, iter):
        unsupported(f"{describe(value)} has no length")
    t.check(t.at_most(counted.length, SMALL))
    return python_int(t, counted.length)


@_implements(tuple)
def _tuple(t: Objects, iterable: Any = (), /) -> Any:
    return tuple(items_of(t, iterable))


@_implements(slice)
def _slice(t: Objects, first: Any, /, *rest: Any) -> Any:
    return scalars.fold(t, slice, first, *rest)


def _best(beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def best(t: Objects, first: Any, /, *rest: Any) -> Any:
        def better(old: Any, new: Any) -> Any:
            if not (is_number(old) and is_number(new)):
                unsupported(f"it compares {describe(old)} with {describe(new)}")
            wins, (a, b) = t.call(beats, new, old), (as_scalar(t, x) for x in (new, old))
            if (a.dtype, a.weak) == (b.dtype, b.weak):
                return scalars.select(t, wins, a, b)
            return t.branch(scalars.truth(t, wins), lambda: new, lambda: old)

        if not (items := [first, *rest] if rest else items_of(t, first)):
            unsupported("there is nothing to choose from")
        return functools.reduce(functools.partial(t.dispatch, better), items)

    return best


BUILTINS |= {min: _best(operator.lt), max: _best(operator.gt)}


# Numbers


@_implements(bool, operator.truth)
def _bool(t: Objects, value: Any = False, /) -> Any:
    return python_bool(t, truth(t, value))


def truth(t: Objects, value: Any) -> Value:
    if isinstance(value, UnionValue):
        return as_scalar(t, t.dispatch(functools.partial(_bool, t), value)).parts[0]
    if isinstance(value := t.resolved(value) if not t.is_sequence(value) else value, str | None):
        return as_scalar(t, bool(value)).parts[0]
    if t.is_sequence(value) or isinstance(value, GrowingList):
        value = _len(t, value)
    if isinstance(value, Tensor) and value.ndim:
        t.check(t.equal(t.count(value.extents), 1))
        value = value.at(*[0] * value.ndim)
    return scalars.truth(t, value)


def _of_numbers(function: Any) -> Callable[..., Any]:
    """A builtin that the kernel language has with Python's meaning, on Python's numbers."""

    def call(t: Objects, first: Any, /, *rest: Any) -> Any:
        args = [t.resolved(each) for each in (first, *rest)]
        if not any(isinstance(x, Scalar | Tensor) for x in args):
            if not all(is_number(x) or type(x) is str for x in args):
                unsupported(f"{function.__name__}() is given {describe(first)}")
            return scalars.fold(t, function, *args)
        given = [as_scalar(t, each) for each in args]
        are_plain = all(x.weak or x.dtype == FLOAT64 for x in given)
        if function in (round, pow) and not are_plain:
            unsupported(f"{function.__name__}() of NumPy's numbers is left to NumPy")
        if function is round and rest and not given[0].weak:
            unsupported("NumPy rounds to decimals in a way of its own")
        if function is not complex and any(x.dtype.kind == "c" for x in given):
            unsupported(f"{function.__name__}() is given a complex number")
        return scalars.inline(t, function, *given)

    return call


_EXACT = "floor ceil trunc isnan isinf isfinite gcd lcm isqrt comb perm factorial degrees radians"
BUILTINS |= {
    f: _of_numbers(f) for f in (int, float, complex, round, *map(vars(math).get, _EXACT.split()))
}


@_implements(abs)
def _abs(t: Objects, value: Any, /) -> Any:
    return t.call(operator.abs, value)


@_implements(divmod)
def _divmod(t: Objects, a: Any, b: Any, /) -> Any:
    return t.call(operator.floordiv, a, b), t.call(operator.mod, a, b)


@_implements(pow)
def _pow(t: Objects, base: Any, exp: Any, mod: Any = None) -> Any:
    return t.call(operator.pow, base, exp) if mod is None else _of_numbers(pow)(t, base, exp, mod)


def _cast(kind: type) -> Callable[..., Any]:
    def cast(t: Objects, value: Any = 0, /) -> Any:
        if isinstance(value, Tensor) and value.ndim:
            return t.call(np.asarray, value, kind)
        convert = scalars.stored if as_scalar(t, value).dtype.kind == "f" else scalars.convert
        return convert(t, value, np.dtype(kind))

    return cast


BUILTINS |= {dtype.type: _cast(dtype.type) for dtype in PARTS}


def _of_floats(op: ops.Op) -> Callable[..., Any]:
    """A function of `math`, by the C library's. Where Python may raise, it is not finite."""

    def call(t: Objects, *args: Any) -> Any:
        if len(args) != len(op.operands):
            unsupported("this function of `math` is not compiled with these arguments")
        floats = [as_scalar(t, scalars.convert(t, each, FLOAT64)).parts[0] for each in args]
        result = t.apply(op, *floats)

        def is_finite(x: Value) -> Value:
            return t.apply(ops.LESS, t.apply(ops.ABS, x), Const(math.inf, F64))

        is_nan = [t.apply(ops.NOT_EQUAL, x, x) for x in floats]
        is_exact = op in (ops.ABS, ops.COPYSIGN)
        t.check(t.any([is_finite(result), *is_nan, as_scalar(t, is_exact).parts[0]]))
        return scalar(t, [result], FLOAT64, weak=True)

    return call


_FLOAT_OPS = {op.name.removeprefix("host_"): op for op in ops.HOST_MATH.values()}
_FLOAT_OPS |= {"sqrt": ops.SQRT, "fabs": ops.ABS, "copysign": ops.COPYSIGN}
_FLOAT_OPS |= {name: ops.MATH[name] for name in ("fmod", "hypot", "gamma", "lgamma")}
BUILTINS |= {getattr(math, name): _of_floats(op) for name, op in _FLOAT_OPS.items()}


@_implements(math.log)
def _log(t: Objects, x: Any, base: Any = None, /) -> Any:
    log = _of_floats(_FLOAT_OPS["log"])
    return log(t, x) if base is None else log(t, x) / log(t, base)


# Types


def type_of(t: Objects, value: Any) -> type:
    if isinstance(value, Scalar):
        return value.kind
    if isinstance(value, Tensor):
        if any(type(x) is np.memmap for x in t.inputs.objects):
            unsupported("an array may be a memmap")
        return np.ndarray
    if isinstance(value, Reference) and (t.is_sequence(value) or type(value.object) in (dict, str)):
        return type(value.object)
    if not (is_number(value) or isinstance(value, tuple | list | str | None)):
        unsupported(f"it asks for the type of {describe(value)}")
    return type(value)


@_implements(isinstance)
def _isinstance(t: Objects, value: Any, kinds: Any, /) -> Any:
    classes = kinds if isinstance(kinds := t.resolved(kinds), tuple) else (kinds,)
    if not all(isinstance(each, type) for each in classes):
        unsupported("it tests for a class of the user's")
    return issubclass(type_of(t, value), classes)


@_implements(np.isscalar)
def _isscalar(t: Objects, element: Any) -> Any:
    return issubclass(type_of(t, element), np.generic | numbers.Number | str)


def _known(function: Callable[..., Any]) -> Callable[..., Any]:
    """The implementation of a function of types, which takes an array for its dtype."""

    def call(t: Objects, *args: Any) -> Any:
        given = [t.resolved(x.dtype if isinstance(x, Tensor) else x) for x in args]
        if not all(isinstance(x, type | np.dtype | str) for x in given):
            unsupported(f"{function.__name__}() is given something other than a type")
        return scalars.fold(t, function, *given)

    return call


BUILTINS |= {
    f: _known(f) for f in (np.dtype, np.finfo, np.iinfo, np.result_type, np.can_cast, np.issubdtype)
}
