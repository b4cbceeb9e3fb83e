"""Elementwise functions that are no ufuncs, by NumPy's own steps and so with its types."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from abreast.frontend.prelude import rounding
from abreast.frontend.tracing.numbers import WEAK_DTYPES
from abreast.frontend.tracing.values import PYTHON_TYPES
from abreast.ir.kernel.nodes import ONE, Const, Value
from abreast.mathlib import special
from abreast.numpy import primitives, scalars, ufuncs, views
from abreast.numpy.primitives import as_tensor, element_of
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import (
    BOOL,
    INT64,
    Axis,
    Tensor,
    as_index,
    as_scalar,
    python_bool,
    python_int,
    scalar,
)

_MAX_UNROLLED = 32
"""The most coefficients for which Horner's rule is written out."""
_ROUND_COPIES_INTEGERS = np.round(_integers := np.arange(1)) is not _integers
"""Whether rounding copies integers. Older releases of NumPy return the array itself."""


def _typed(t: Trace, value: Any) -> Any:
    """An operand with a dtype: an array with axes, or else one of NumPy's numbers."""
    if isinstance(value := primitives.operand(t, value), Tensor) and value.ndim:
        return value
    number = as_scalar(t, value)
    return scalar(t, number.parts, number.dtype)


@implements(np.select)
def select(t: Trace, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if not all(isinstance(each, tuple | list) for each in (condlist, choicelist)):
        unsupported("the conditions and the choices are not both in lists")
    conditions = [_typed(t, each) for each in condlist]
    if {each.dtype for each in conditions} != {BOOL} or len(conditions) != len(choicelist):
        unsupported("there is not one array of bools for each choice")
    choices = [primitives.operand(t, each) for each in (*choicelist, default)]
    dtype = primitives.result_type(t, *choices)
    choices = [x if isinstance(x, Tensor) else scalars.convert(t, x, dtype) for x in choices]
    given = *conditions, *choices
    shape = primitives.broadcast_shape(t, *(x.extents for x in given if isinstance(x, Tensor)))

    def element(*at: Any) -> Any:
        numbers = [element_of(primitives.fitted(t, x, shape), at) for x in given]
        chosen = scalars.convert(t, numbers.pop(), dtype)
        for holds in reversed(numbers[: len(conditions)]):
            chosen = scalars.select(t, holds, scalars.convert(t, numbers.pop(), dtype), chosen)
        return chosen

    return primitives.tabulate(t, shape, element)


@implements(np.round, np.around, method="round")
def round(t: Trace, a: Any, decimals: Any = 0) -> Any:
    a, most = _typed(t, a), np.iinfo(np.int32).max
    # The places decide a matrix's memory order, and whether integers are copied at all.
    matters = isinstance(a, Tensor) and (a.ndim > 1 or a.dtype.kind in "iu")
    places = views.as_option(decimals) if matters else python_int(t, as_index(t, decimals))
    t.check(scalars.truth(t, (-most <= places) & (places <= most)))
    if a.dtype == BOOL:
        unsupported("this rounding is left to NumPy")
    if a.dtype.kind == "f" and isinstance(places, int) and not places:
        return t.call(np.rint, a)

    def rounded(*at: Any) -> Any:
        return scalars.inline(t, rounding.numpy_number, element_of(a, at), places, constants=[1])

    if not isinstance(a, Tensor):
        return primitives.computed(t, rounded)
    is_unchanged = a.dtype.kind in "iu" and places >= 0
    if is_unchanged and not _ROUND_COPIES_INTEGERS:
        return a
    is_copy = is_unchanged or a.dtype.kind == "c"
    order = primitives.kept_order(a) if is_copy else primitives.fortran_or_c_order(t, a)
    return primitives.tabulate(t, a.extents, rounded, order)


@implements(np.angle)
def angle(t: Trace, z: Any, deg: Any = False) -> Any:
    z = _typed(t, z)

    def element(x: Any) -> Any:
        parts = (views.imag(t, x), views.real(t, x)) if x.dtype.kind == "c" else (0, x)
        return t.call(np.arctan2, *parts)

    radians = primitives.elementwise(t, element, z)
    return radians * (180 / np.pi) if deg else radians


@implements(np.sinc)
def sinc(t: Trace, x: Any) -> Any:
    turned = t.call(np.multiply, np.pi, _typed(t, x))
    tiny = np.finfo(turned.dtype).eps if turned.dtype.kind == "f" else 1e-20
    divisor = _typed(t, ufuncs.where(t, turned, turned, tiny))
    return t.call(np.divide, t.call(np.sin, divisor), divisor)


@implements(np.nan_to_num)
def nan_to_num(
    t: Trace, x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    given, x = x, _typed(t, x)
    if not (copy or isinstance(x, Tensor)):
        unsupported("this is not an array to write to")
    if x.dtype.kind not in "fc":
        return t.call(np.copy, x) if copy and isinstance(x, Tensor) else x
    limits = np.finfo(x.dtype)
    others = nan, limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
    nan, posinf, neginf = (scalars.convert(t, each, limits.dtype) for each in others)

    def replaced(part: Value) -> Value:
        number = scalar(t, [part], limits.dtype)
        bounded = scalars.select(t, number == -np.inf, neginf, number)
        bounded = scalars.select(t, number == np.inf, posinf, bounded)
        return as_scalar(t, scalars.select(t, number != number, nan, bounded)).parts[0]

    def element(z: Any) -> Any:
        return scalar(t, [*map(replaced, as_scalar(t, z).parts)], x.dtype)

    finite = primitives.elementwise(t, element, x)
    if copy:
        return finite
    primitives.assign(t, given, finite)
    return given


def _is_infinity(t: Trace, x: Any, infinity: float) -> Any:
    if (x := _typed(t, x)).dtype.kind == "c":
        unsupported("NumPy refuses to give a complex infinity a sign")
    return t.call(np.equal, x, infinity)


@implements(np.isposinf)
def isposinf(t: Trace, x: Any) -> Any:
    return _is_infinity(t, x, np.inf)


@implements(np.isneginf)
def isneginf(t: Trace, x: Any) -> Any:
    return _is_infinity(t, x, -np.inf)


@implements(np.isclose)
def isclose(
    t: Trace, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False
) -> Any:
    x, y, rtol, atol = (primitives.operand(t, each) for each in (a, b, rtol, atol))
    if primitives.result_type(t, y).kind not in "fc":
        y = y * 1.0
    is_near = t.call(np.less_equal, abs(x - y), atol + rtol * abs(y)) & t.call(np.isfinite, y)
    result = is_near | (x == y)
    return result | (t.call(np.isnan, x) & t.call(np.isnan, y)) if equal_nan else result


def _everywhere(t: Trace, holds: Any) -> Value:
    return scalars.truth(t, t.call(np.all, holds) if isinstance(holds, Tensor) else holds)


@implements(np.allclose)
def allclose(
    t: Trace, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False
) -> Any:
    return python_bool(t, _everywhere(t, isclose(t, a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(t: Trace, a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    a, b = as_tensor(t, a1), as_tensor(t, a2)
    if a.ndim != b.ndim:
        return False
    same_shape = t.all(map(t.equal, a.extents, b.extents))
    # Nothing is read if the shapes differ.
    shape = [t.count([t.select(same_shape, extent, 0)]) for extent in a.extents]
    x, y = (each.viewed(map(Axis, shape, (x.steps for x in each.axes))) for each in (a, b))
    same = x == y
    if equal_nan:
        same = same | (t.call(np.isnan, x) & t.call(np.isnan, y))
    return python_bool(t, t.all([same_shape, _everywhere(t, same)]))


@implements(np.polyval)
def polyval(t: Trace, p: Any, x: Any) -> Any:
    """A polynomial's values, by Horner's rule and in one pass."""
    coefficients, x = as_tensor(t, p), _typed(t, x)
    if coefficients.ndim != 1:
        unsupported("the coefficients are not in a vector")
    count, dtype = coefficients.extents[0], primitives.result_type(t, coefficients, x)
    t.check(t.less(0, count))

    def element(point: Any) -> Any:
        def step(i: Value, *parts: Value) -> tuple[Value, ...]:
            return as_scalar(t, scalar(t, parts, dtype) * point + coefficients.at(i)).parts

        total = as_scalar(t, dtype.type(0)).parts
        if not (isinstance(count, Const) and count.value <= _MAX_UNROLLED):
            return scalar(t, t.repeat(count, total, step), dtype)
        for i in range(count.value):
            total = step(t.add(i), *total)
        return scalar(t, total, dtype)

    if not isinstance(x, Tensor):
        return primitives.computed(t, lambda: element(x))
    return primitives.elementwise(t, element, x)


def _special(formula: Any, t: Trace, x: Any, /) -> Any:
    """One of the special functions, which NumPy lacks, with the types of SciPy's."""
    dtype = primitives.result_type(t, x := primitives.operand(t, x))
    if dtype.kind == "c":
        unsupported(f"{formula.__name__} does not take complex numbers")
    kind = np.float32 if dtype == np.float32 else np.float64
    return primitives.elementwise(t, functools.partial(scalars.inline, t, formula, kind), x)


for _formula in special.BY_SCIPYS_NAME.values():
    implements(_formula)(functools.partial(_special, _formula))


@implements(method="conj conjugate")
def conjugate(t: Trace, a: Any) -> Any:
    """The method `conj`. A real array is its own conjugate, and is not copied."""
    number = a if isinstance(a, Tensor) else as_scalar(t, a)
    is_pythons = not isinstance(a, Tensor) and number.weak
    if number.dtype.kind != "c":
        return +a if is_pythons else a
    result = t.call(np.conjugate, a)
    return scalar(t, as_scalar(t, result).parts, number.dtype, weak=True) if is_pythons else result


@implements(method="item")
def item(t: Trace, a: Any, *index: Any) -> Any:
    if isinstance(a, Tensor) and not index:
        primitives.same_extent(t, ONE, *a.extents)
        a = a.at(*[0] * a.ndim)
    elif index:
        if len(index) != views.as_array(a).ndim:
            unsupported("this way of picking an item is left to NumPy")
        if any(primitives.result_type(t, as_scalar(t, i)) == BOOL for i in index):
            unsupported("an index is a bool")
        a = a.at(*(t.index(as_index(t, i), n) for i, n in zip(index, a.extents, strict=True)))
    dtype = WEAK_DTYPES[PYTHON_TYPES[a.dtype.kind]]
    if dtype == INT64:
        return python_int(t, as_index(t, a))
    return scalar(t, as_scalar(t, scalars.convert(t, a, dtype)).parts, dtype, weak=True)


@implements(np.iscomplexobj)
def iscomplexobj(t: Trace, x: Any) -> Any:
    return primitives.result_type(t, primitives.operand(t, x)).kind == "c"


@implements(np.isrealobj)
def isrealobj(t: Trace, x: Any) -> Any:
    return not iscomplexobj(t, x)
