"""Ufuncs and Python's operators on arrays. NumPy is asked for the types of each loop."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from abreast.frontend.tracing.values import PARTS
from abreast.ir.kernel.nodes import ONE, Const
from abreast.ir.program.boundary import DType
from abreast.mathlib import special
from abreast.numpy import primitives, scalars
from abreast.numpy.trace import FUNCTIONS, Trace, implements, invoke, unsupported
from abreast.numpy.values import Scalar, Tensor, as_dtype, as_scalar, describe, is_number

_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
_SHORTCUTS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}
"""What NumPy computes for `array ** constant`."""


def is_compiled(ufunc: np.ufunc) -> bool:
    name = ufunc.__name__
    if name in special.BY_SCIPYS_NAME:
        return getattr(sys.modules.get("scipy.special"), name, None) is ufunc
    return getattr(np, name, None) is ufunc and not ufunc.signature and ufunc is not np.isnat


def call(
    t: Trace, ufunc: np.ufunc, *args: Any, out: Any = None, where: Any = True, dtype: Any = None
) -> Any:
    inputs, given = args[: ufunc.nin], args[ufunc.nin :]
    given += out if isinstance(out, tuple) else () if out is None else (out,)
    if len(inputs) < ufunc.nin or len(given) > (ufunc.nout == 1):
        unsupported(f"np.{ufunc.__name__} is not compiled with these arguments")
    target, operands = given[0] if given else None, [primitives.operand(t, x) for x in inputs]
    if target is not None and not isinstance(target, Tensor):
        unsupported(f"`out` is {describe(target)}")
    result = compute(t, ufunc, operands, None if dtype is None else as_dtype(dtype))
    if target is None:
        if where is not True:
            unsupported("`where` without `out` leaves elements unset")
        return result
    store(t, target, _fitting(t, result, target), where)
    return target


def store(t: Trace, target: Tensor, value: Any, where: Any = True) -> None:
    """Cast a value, and write it where a mask holds."""
    value = _converted(t, value, target.dtype)
    if where is not True:
        mask = primitives.operand(t, where)
        if primitives.promoted_as(t, mask) != np.bool_:
            unsupported("`where` is not of bools")
        if isinstance(mask, Tensor) and mask.ndim > target.ndim:
            unsupported("`where` has more axes than the result")
        value = t.call(np.where, mask, value, target)
    primitives.assign(t, target, value)


def _fitting(t: Trace, result: Any, out: Tensor) -> Any:
    if result.ndim > out.ndim or not np.can_cast(result.dtype, out.dtype, "same_kind"):
        unsupported(f"NumPy refuses to store this {result.dtype} in an array of {out.dtype}")
    return _converted(t, result, out.dtype)


def _converted(t: Trace, value: Any, dtype: DType) -> Any:
    if isinstance(value, Tensor) and value.dtype == dtype:
        return value
    return primitives.elementwise(t, lambda x: scalars.convert(t, x, dtype), value)


def loop_of(
    t: Trace, ufunc: np.ufunc, operands: Sequence[Any], dtype: DType | None = None
) -> tuple[DType, ...]:
    kinds = [primitives.promoted_as(t, x) for x in operands]
    if all(isinstance(kind, type) for kind in kinds):
        kinds = [*map(np.dtype, kinds)]
    chosen = {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout} if dtype else {}
    try:
        loop = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), **chosen)  # type: ignore[arg-type]
    except TypeError:
        unsupported(f"np.{ufunc.__name__} has no loop for these types")
    if not all(each in PARTS for each in loop):
        unsupported(f"NumPy computes this in {loop[-1]}", "Convert the operand to float32 first.")
    return loop


def compute(t: Trace, ufunc: np.ufunc, operands: Sequence[Any], dtype: DType | None = None) -> Any:
    """A ufunc's result or results, as new arrays or as numbers."""
    loop = loop_of(t, ufunc, operands, dtype)
    by_value = ufunc in _COMPARISONS and all(np.dtype(x).kind in "iu" for x in loop[:2])
    if not by_value:
        pairs = zip(operands, loop, strict=False)
        operands = [x if isinstance(x, Tensor) else scalars.convert(t, x, k) for x, k in pairs]
    if ufunc is np.power and loop[0].kind == "i":
        _require_natural(t, operands[1])
    function: tuple[Any, ...] = (ufunc,)
    if ufunc is np.power and loop[0].kind == "f" and _is_one_unknown_exponent(*operands):
        function = (_power,)
    if written := special.BY_SCIPYS_NAME.get(ufunc.__name__):
        if loop[0].kind != "f":
            unsupported(f"{ufunc.__name__} of a complex number is left to SciPy")
        function = written, loop[0].type

    def element(*numbers: Any) -> Any:
        if not by_value:
            numbers = tuple(scalars.convert(t, x, k) for x, k in zip(numbers, loop, strict=False))
        return scalars.inline(t, *function, *numbers, constants=[1] * (ufunc is np.power))

    if ufunc.nout > 1:
        each = [lambda *xs, k=k: element(*xs)[k] for k in range(ufunc.nout)]
        return tuple(primitives.elementwise(t, one, *operands) for one in each)
    result = primitives.elementwise(t, element, *operands)
    if isinstance(result, Tensor):
        recipe = (ufunc, loop, *(_content(t, x) for x in operands))
        t.contents[result.base] = t.epoch, t.recipes.setdefault(recipe, len(t.recipes))
    return result


def _is_one_unknown_exponent(base: Any, exponent: Any) -> bool:
    is_unknown = isinstance(exponent, Scalar) and not isinstance(exponent.parts[0], Const)
    return isinstance(base, Tensor) and is_unknown


def _power(x: Any, exponent: Any) -> Any:
    """x ** exponent by NumPy's shortcuts, which differ at infinities, and are quicker."""
    if exponent == 2:
        return x * x
    if exponent == 0.5:
        return np.sqrt(x)
    return np.reciprocal(x) if exponent == -1 else np.power(x, exponent)


def _content(t: Trace, value: Any) -> Hashable:
    return value.content() if isinstance(value, Tensor) else as_scalar(t, value).parts


def _require_natural(t: Trace, exponent: Any) -> None:
    if isinstance(exponent, Tensor):
        primitives.require_all(t, lambda n: n >= 0, exponent)
    else:
        t.check(scalars.truth(t, exponent >= 0))


def operate(t: Trace, function: Callable[..., Any], *args: Any) -> Any:
    """One of Python's operators, on numbers or arrays."""
    if not any(isinstance(arg, Tensor) for arg in args):
        return scalars.operate(t, function, *args)
    return call(t, *_as_ufunc(function, args))


def _as_ufunc(function: Callable[..., Any], args: Sequence[Any]) -> tuple[Any, ...]:
    match function, args:
        case operator.pow, (Tensor() as base, exponent) if type(exponent) in (int, float):
            is_square = exponent == 2 and type(exponent) is int
            if exponent in _SHORTCUTS and (base.dtype.kind in "fc" or is_square):
                return _SHORTCUTS[exponent], base
        case operator.pow, (Tensor(dtype=np.dtypes.BoolDType()), Scalar(weak=True)):
            unsupported("the type of a power of bools depends on the exponent's value")
    return scalars.OPERATORS[function].ufunc, *args


def update(t: Trace, function: Callable[..., Any], target: Any, value: Any, is_copy: bool) -> Any:
    """`target += value` and its like, given the operator that is not in place."""
    if not isinstance(target, Tensor):
        return t.call(function, target, value)
    if function is operator.matmul:
        unsupported("`@=` is left to NumPy", "Write `a[...] = a @ b`.")
    if not is_copy:
        return call(t, *_as_ufunc(function, (target, value)), out=target)
    return _fitting(t, call(t, *_as_ufunc(function, (target, value))), target)


def _operator(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda t, *args: operate(t, function, *args)


FUNCTIONS.update({function: _operator(function) for function in scalars.OPERATORS})


def outer(t: Trace, ufunc: np.ufunc, a: Any, b: Any, /) -> Any:
    a, b = primitives.as_tensor(t, a), primitives.as_tensor(t, b)
    return compute(t, ufunc, [a.viewed([*a.axes, *[a.new_axis()] * b.ndim]), b])


@implements(np.where)
def where(t: Trace, condition: Any, /, *both: Any) -> Any:
    if not both:
        return t.call(np.nonzero, condition)
    if len(both) != 2:
        unsupported("np.where takes both `x` and `y`, or neither")
    options = [primitives.operand(t, each) for each in both]
    dtype = primitives.result_type(t, *options)
    options = [scalars.convert(t, x, dtype) if is_number(x) else x for x in options]

    def element(holds: Any, *numbers: Any) -> Any:
        return scalars.select(t, holds, *(scalars.convert(t, each, dtype) for each in numbers))

    return primitives.elementwise(t, element, condition, *options, dense=True)


@implements(np.clip)
def clip(t: Trace, a: Any, *args: Any, **options: Any) -> Any:
    bounds = [*args, *(options.pop(x) for x in ("a_min", "a_max")[len(args) :] if x in options)]
    if len(bounds) == 1:
        unsupported("NumPy takes both `a_min` and `a_max`, or neither")
    return invoke(t, _clip, (a, *bounds), options)


@implements(method="clip")
def _clip(t: Trace, a: Any, /, min: Any = None, max: Any = None, out: Any = None) -> Any:
    a = a if isinstance(a := primitives.operand(t, a), Tensor) else t.call(np.positive, a)
    low, high = (x if x is None else primitives.operand(t, x) for x in (min, max))
    bounds = [x for x in (low, high) if x is not None]
    dtype = primitives.result_type(t, a, *bounds)
    if a.dtype.kind in "iu":
        low, high = _without_idle_bounds(t, np.iinfo(a.dtype), low, high, dtype)
    if not bounds:
        return call(t, np.positive, a, out=out)
    if low is None or high is None:
        ufunc, bound = (np.minimum, high) if low is None else (np.maximum, low)
        return call(t, ufunc, a, bound, out=out)
    # Of two equal zeros NumPy gives the bound if it steps through the bounds, and else the element.
    arrays = [x for x in bounds if isinstance(x, Tensor) and x.ndim]
    is_stepped = any({*x.extents} != {ONE} or {*getattr(a, "extents", ())} <= {ONE} for x in arrays)
    step = -1 if dtype.kind == "c" or (dtype.kind == "f" and not is_stepped) else 1
    raised = compute(t, np.maximum, [a, low][::step], dtype)
    return call(t, np.minimum, *[raised, high][::step], out=out)


def _without_idle_bounds(t: Trace, limits: Any, low: Any, high: Any, dtype: DType) -> list[Any]:
    """The bounds, cut to fit: a Python int beyond an integer type's limits clips nothing."""
    if low is not None and primitives.promoted_as(t, low) is int:
        low = scalars.select(t, low < limits.min, limits.min, low)
    if high is not None and primitives.promoted_as(t, high) is int and is_number(limits.max):
        top = np.iinfo(dtype).max if dtype.kind in "iu" else np.inf
        fitted = scalars.convert(t, scalars.select(t, high < limits.max, high, 0), dtype)
        high = scalars.select(t, high < limits.max, fitted, dtype.type(top))
    return [low, high]
