"""The tracer's `ArrayLibrary`: calls of NumPy's functions, methods and operators in device code.

The tracer's values become those of `abreast.numpy`, which writes the call as a small program. That
is lowered in place, and its results are turned back.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from abreast import numpy
from abreast.errors import UnsupportedError
from abreast.frontend.tracing import attributes, numbers, operators, sequences, unions
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.values import Computed, Known, Native, View
from abreast.frontend.tracing.values import Value as Traced
from abreast.numpy import primitives, scalars, ufuncs
from abreast.numpy.serial import faults, linalg
from abreast.numpy.serial.boundary import CallTrace, result_of, tensors_in
from abreast.numpy.serial.lowering import Lowering
from abreast.numpy.trace import Trace, invoke
from abreast.numpy.values import BOOL, Tensor, is_number

Keywords = Mapping[str, Any]

_IN_PLACE = {op.in_place: op.python for op in operators.OPERATORS.values() if op.in_place}
_LINEAR_ALGEBRA = {
    getattr(np.linalg, each.__name__): each
    for each in (linalg.cholesky, linalg.det, linalg.inv, linalg.solve)
}
_REMEDY = "A device cannot call NumPy. Write it with other functions, or as a loop."

has = numpy.is_known


def call(ctx: Context, function: Any, args: Sequence[Traced], kwargs: Keywords) -> Traced:
    if written := _LINEAR_ALGEBRA.get(function):
        return ctx.call(Known(written), args, kwargs)
    if function in (np.real, np.imag) and len(args) == 1 and sequences.is_array(args[0]):
        return attributes.attribute(ctx, args[0], function.__name__)
    op = operators.BY_FUNCTION.get(_IN_PLACE.get(function, function))
    ufunc = op.ufunc if op else function if isinstance(function, np.ufunc) else None
    if ufunc and not kwargs:
        args = _without_unions(ctx, ufunc, args)

    def write(t: Trace, args: Sequence[Any], kwargs: Keywords) -> Any:
        t.traps = ctx.traps if ufunc and not ufunc.signature else ()
        if function in _IN_PLACE:
            return ufuncs.update(t, _IN_PLACE[function], args[0], args[1], is_copy=False)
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

    write = functools.partial(_invoke, method)
    traced = functools.partial(_call, ctx, original, f"{name}()", write)
    return Native(lambda args, kwargs: _for_each_type(ctx, traced, [owner, *args], kwargs))


def _invoke(function: Callable[..., Any], t: Trace, args: Sequence[Any], kwargs: Keywords) -> Any:
    return invoke(t, function, args, kwargs)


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
    t, results = CallTrace(ctx), []
    given, named = t.argument(tuple(args)), {key: t.argument(x) for key, x in kwargs.items()}
    arrays = tensors_in([*given, *named.values()])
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
    lowering.call((*t.statements, *body.statements), {x.base for x in tensors_in(results)})
    if not results:
        ctx.fail(ValueError, f"{name} cannot take these arguments")
    return result_of(lowering, t, results[0])
