"""The tracer's `ArrayLibrary`: calls of NumPy's functions, methods and operators in device code.

The tracer's values become those of `abreast.numpy`, which writes the call as a small program. That
is lowered in place, and its results are turned back.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from abreast import numpy
from abreast.errors import UnsupportedError
from abreast.frontend.tracing import (
    attributes,
    deferring,
    enums,
    numbers,
    operators,
    sequences,
    unions,
    views,
)
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.values import (
    Computed,
    Known,
    Native,
    Number,
    Record,
    Series,
    Stream,
    View,
    describe,
    python_type,
)
from abreast.frontend.tracing.values import Value as Traced
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.analyses.intervals import Interval
from abreast.ir.kernel.nodes import Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import SMALL, Array, Box
from abreast.ir.types import I64
from abreast.numpy import primitives, scalars, ufuncs
from abreast.numpy.registry import invoke
from abreast.numpy.serial import faults, linalg
from abreast.numpy.serial.lowering import Lowering, Memory
from abreast.numpy.trace import Trace, unsupported
from abreast.numpy.values import BOOL, Scalar, Tensor, is_number, scalar

Keywords = Mapping[str, Any]

_OPERATORS = {op.python: op for op in (*operators.OPERATORS.values(), operators.ABS)}
_IN_PLACE = {
    in_place: function
    for function in _OPERATORS
    if (in_place := getattr(operator, f"__i{function.__name__.strip('_')}__", None))
}
_LINEAR_ALGEBRA = {
    getattr(np.linalg, each.__name__): each
    for each in (linalg.cholesky, linalg.det, linalg.inv, linalg.solve)
}
_SEQUENCES = np.ndarray, list, tuple, range
_REMEDY = "A device cannot call NumPy. Write it with other functions, or as a loop."

has = numpy.is_known


def call(ctx: Context, function: Any, args: Sequence[Traced], kwargs: Keywords) -> Traced:
    if written := _LINEAR_ALGEBRA.get(function):
        return ctx.call(Known(written), args, kwargs)
    if function in (np.real, np.imag) and len(args) == 1 and sequences.is_array(args[0]):
        return attributes.attribute(ctx, args[0], function.__name__)
    op = _OPERATORS.get(_IN_PLACE.get(function, function))
    ufunc = op.ufunc if op else function if isinstance(function, np.ufunc) else None
    if ufunc and not kwargs:
        args = _without_unions(ctx, ufunc, args)

    def write(t: Trace, args: Sequence[Any], kwargs: Keywords) -> Any:
        t.traps = ctx.traps if ufunc and not ufunc.signature else ()
        if function in _IN_PLACE:
            return _update(t, _IN_PLACE[function], *args)
        if function is operator.setitem and _fills_mask(*args):
            array, mask, value = args
            primitives.same_extent(t, t.add(0), *map(t.subtract, array.extents, mask.extents))
            return ufuncs.store(t, array, scalars.stored(t, value, array.dtype), mask)
        result = t.call(function, *args, **kwargs)
        is_choice = function in (np.where, np.select) and isinstance(result, Tensor)
        return result.at() if is_choice and not result.ndim else result

    name = f"`{op.symbol}`" if op else f"{function.__name__}()"
    return _for_each_type(ctx, functools.partial(_call, ctx, function, name, write), args, kwargs)


def attribute(ctx: Context, owner: Traced, name: str) -> Traced | None:
    if getter := numpy.ATTRIBUTES.get(name):
        write = functools.partial(_invoke, getter)
        return _call(ctx, operator.attrgetter(name), f"`.{name}`", write, [owner], {})
    if not (method := numpy.METHODS.get(name)):
        return None

    def original(owner: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, name)(*args, **kwargs)

    traced = functools.partial(
        _call, ctx, original, f"{name}()", functools.partial(_invoke, method)
    )
    return Native(lambda args, kwargs: _for_each_type(ctx, traced, [owner, *args], kwargs))


def _invoke(function: Callable[..., Any], t: Trace, args: Sequence[Any], kwargs: Keywords) -> Any:
    return invoke(t, function, args, kwargs)


def _update(t: Trace, function: Any, target: Tensor, value: Any) -> Any:
    return ufuncs.update(t, function, target, value, is_copy=False)


def _fills_mask(array: Tensor, key: Any, value: Any) -> bool:
    """`array[mask] = number`, which needs no list of the positions."""
    is_mask = isinstance(key, Tensor) and (key.dtype, key.ndim) == (BOOL, array.ndim)
    return is_mask and is_number(value)


def _without_unions(ctx: Context, ufunc: np.ufunc, args: Sequence[Traced]) -> Sequence[Traced]:
    """One type for a number that meets an array, if all that it may have would act alike."""
    if ufunc.signature or not any(map(numbers.is_indirect, args)):
        return args
    alike = [numbers.constant(0, x.dtype) if isinstance(x, View | Computed) else x for x in args]
    converted = unions.converted_for(ctx, ufunc, alike) or args
    return [new if numbers.is_indirect(old) else old for old, new in zip(args, converted)]  # noqa: B905


def _for_each_type(
    ctx: Context, function: Callable[..., Traced], args: Sequence[Traced], kwargs: Keywords
) -> Traced:
    def case(*given: Traced) -> Traced:
        return function(given[: len(args)], dict(zip(kwargs, given[len(args) :], strict=True)))

    return ctx.by_type(case, *args, *kwargs.values())


def _call(
    ctx: Context,
    original: Any,
    name: str,
    write: Callable[[Trace, Sequence[Any], Keywords], Any],
    args: Sequence[Traced],
    kwargs: Keywords,
) -> Traced:
    t, results = _CallTrace(ctx), []
    given, named = t.argument(tuple(args)), {key: t.argument(x) for key, x in kwargs.items()}
    arrays = [*_tensors([*given, *named.values()])]
    if arrays[1:] and any(x.ndim > 1 for x in arrays) and original is not operator.getitem:
        # Only an axis that is known to have length 1 is broadcast.
        ctx.need_constant(*(extent for array in arrays for extent in array.extents))
    failure = faults.Failure(original, name, given, named, ctx.span)
    try:
        body = t.block(lambda: results.append(write(t, given, named)))
    except UnsupportedError as error:
        if isinstance(refusal := failure.numpys_error(), TypeError | np.exceptions.AxisError):
            ctx.mistyped(str(refusal))
        ctx.unsupported(
            f"{name} is not available in device code: {error.cause}", error.remedy or _REMEDY
        )
    lowering = Lowering(ctx, t.given, functools.partial(failure.check, ctx))
    lowering.call((*t.statements, *body.statements), {x.base for x in _tensors(results)})
    if not results:
        ctx.fail(ValueError, f"{name} cannot take these arguments")
    return _result(lowering, t, results[0])


class _CallTrace(Trace):
    reduces_in_a_tree = True
    """Sums are pairwise and compensated. Other totals are taken in order, as NumPy's are."""

    def __init__(self, ctx: Context) -> None:
        super().__init__(fastmath=False)
        self._ctx = ctx
        self.given: dict[Array, Memory] = {}

    def argument(self, value: Traced) -> Any:
        """What stands here for one of the tracer's values."""
        ctx = self._ctx
        match value := enums.as_number(ctx.usable(value), for_numpy=True):
            case Record(kind=kind) if kind is slice:
                return slice(*map(self.argument, value))
            case tuple():
                return (list if python_type(value) is list else tuple)(map(self.argument, value))
            case Number(parts, weak):
                return scalar(self, parts, value.dtype, weak)
            case Known(known) if not isinstance(known, range):
                return known
            case View(containers=()):
                return self._tensor(value)
            case View() | Computed() | Series() | Known() if python_type(value) in _SEQUENCES:
                return self._tensor(sequences.as_array(ctx, value))
            case Stream(source=source) if source:
                ctx.need_constant(sequences.as_series(ctx, source).length)
        remedy = "Give it arrays, numbers, tuples or captured lists."
        if isinstance(value, Stream):
            remedy = "Use Python's own sum, min, max, any or all."
        ctx.unsupported(f"NumPy's functions take no {describe(value)} in device code", remedy)

    def _tensor(self, memory: Memory) -> Tensor:
        if memory.dtype.names:
            self._ctx.unsupported("NumPy's functions take no records here", "Name a field.")
        array = next((array for array, each in self.given.items() if each is memory), None)
        if array is None:
            for extent in memory.shape:
                self.facts.narrow(extent, Interval(0, SMALL))
            self.given[array := self._described(memory)] = memory
        return Tensor(self, array, isinstance(memory, Computed) or memory.writable)

    def _described(self, memory: Memory) -> Array:
        ctx, axes = self._ctx, range(len(memory.shape))
        if isinstance(memory, Computed):
            return self.array(memory.dtype, memory.shape, memory.order or axes)
        for order in (axes, axes[::-1]):
            if views.is_contiguous(ctx, memory, order):
                return self.array(memory.dtype, memory.shape, order)
        words = Const(memory.dtype.itemsize // memory.buffer.element.size, I64)
        strides = [
            x if words.value == 1 else ctx.apply(ops.FLOOR_DIVIDE, x, words) for x in memory.strides
        ]
        sizes = [abs(x.value) if isinstance(x, Const) else SMALL for x in strides]
        by_stride = sorted(axes, key=lambda axis: -sizes[axis])
        return Array(memory.dtype, memory.shape, tuple(strides), tuple(by_stride), False)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if numpy.is_known(function):
            return numpy.call(self, function, args, kwargs)
        is_known = not any(isinstance(arg, Scalar) for arg in args)
        return (scalars.fold if is_known else scalars.inline)(self, function, *args)

    def calls_numpy(self, function: Any) -> bool:
        return False

    def box(self, value: Any) -> Box:
        unsupported("it needs a Python object")

    def specialise(self, value: Value) -> Any:
        sources, pending = [], [value]
        while pending:
            sources.append(each := pending.pop())
            pending += self.facts.definitions[each][1] if each in self.facts.definitions else ()
        self._ctx.need_constant(*sources)
        if isinstance(value, Var):
            unsupported("an argument decides what is compiled", "Give a literal, or capture it.")
        return value.value

    def emit(self, statement: ir.Statement) -> None:
        self.dirty = False  # A failure raises, so nothing is ever done twice.
        super().emit(statement)

    def evaluate(self, function: kernel.Function, args: Sequence[Value]) -> tuple[Value, ...]:
        """A function's own checks know what to raise, so they stay in it."""
        if not ir.has_checks(function) or Var not in map(type, args):
            return super().evaluate(function, args)
        results = tuple(Var(param.type) for param in function.done.params)
        self.emit(ir.Evaluate(results, function, tuple(args)))
        return results


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    for item in value if isinstance(value, tuple | list) else ():
        yield from _tensors(item)


def _result(lowering: Lowering, t: _CallTrace, value: Any) -> Traced:
    """One of the tracer's values, for one of the call's."""
    ctx, names = lowering.ctx, lowering.names
    if isinstance(value, tuple | list):
        items = (_result(lowering, t, item) for item in value)
        return Record(list, items) if isinstance(value, list) else tuple(items)
    if isinstance(value, Scalar):
        return Number(tuple(names.get(part, part) for part in value.parts), value.weak)
    if not isinstance(value, Tensor):
        return operators.lift(value)
    memory = lowering.memory[value.base]
    if not (value.ndim or (value.base in t.given and not value.is_view)):
        ctx.unsupported("this would make an array with no axes", "Use a number.")
    if isinstance(memory, Computed) and value.base not in t.given:
        memory = deferring.array(ctx, memory)
    if value.is_view:
        origin, shape = ([names.get(x, x) for x in each] for each in (value.origin, value.extents))
        memory = _viewed(ctx, memory, origin, tuple(shape), value)
    return (
        memory
        if value.writable or isinstance(memory, Computed)
        else replace(memory, writable=False)
    )


def _viewed(
    ctx: Context, base: Memory, origin: Sequence[Value], shape: tuple[Value, ...], view: Tensor
) -> Memory:
    steps = [[Const(step, I64) for step in axis.steps] for axis in view.axes]

    def dot(start: Value, left: Sequence[Value], right: Sequence[Value]) -> Value:
        terms = [views.product(ctx, *x) for x in zip(left, right) if kernel.ZERO not in x]  # noqa: B905
        terms += [start] if start != kernel.ZERO or not terms else []
        return functools.reduce(functools.partial(ctx.apply, ops.ADD), terms)

    def element(at: Sequence[Value]) -> Traced:
        position = [dot(start, at, [each[k] for each in steps]) for k, start in enumerate(origin)]
        return views.element_at(ctx, base, position)

    if isinstance(base, Computed):
        return replace(base, shape=shape, element=element, order=view.order)
    strides = tuple(dot(kernel.ZERO, each, base.strides) for each in steps)
    return replace(
        base, offset=dot(base.offset, origin, base.strides), shape=shape, strides=strides
    )
