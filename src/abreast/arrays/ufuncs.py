"""Recording a ufunc. It is the commonest operation by far, so its plainest case is kept short.

Numbers are converted here, to the type in which NumPy would compute. So one that does not fit is
refused at its own line, and the kernel has nothing to check.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays.graph import (
    Call,
    Elementwise,
    Handle,
    Node,
    Scalar,
    distinct,
    holding,
    make,
)
from abreast.arrays.memory.layouts import contiguous
from abreast.arrays.recording import Recording, broadcast_shapes, checked_size
from abreast.arrays.running import uncompiled
from abreast.arrays.running.backlog import record
from abreast.arrays.sites import calling_site
from abreast.arrays.views import orders
from abreast.arrays.views.strided_access import value_of
from abreast.errors import AbreastError, ConfigError, TypingError, UnsupportedError
from abreast.frontend.tracing.specs import KnownSpec, NumberSpec, PartialSpec, Spec
from abreast.frontend.tracing.tracing import trace_call
from abreast.frontend.tracing.values import PARTS, DType
from abreast.mathlib import special
from abreast.patterns.jobs import Shape
from abreast.runtime import registry
from abreast.runtime.floating_point import errors_are_acted_on

Kind = DType | type
"""An operand's dtype, or the class of a Python number, which takes the other's dtype."""

_PYTHON_NUMBERS = (float, int, complex)
_SURE_TO_FIT_FLOAT32 = 2.0**127
COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
_EXACT = {*COMPARISONS, np.add, np.subtract, np.multiply, np.divide, np.negative, np.absolute}
_EXACT |= {np.sqrt, np.square, np.floor_divide, np.remainder}
_EXACT |= {np.bitwise_and, np.bitwise_or, np.invert}
"""The ufuncs whose results for real numbers have the same bits in NumPy and on a device."""
_WHOLE_POWERS = (1, 2, 3, 4)


class Loop(NamedTuple):
    call: Call
    dtypes: tuple[DType, ...]
    """The dtypes to which the operands are converted."""


class _Plain(NamedTuple):
    """How a ufunc is recorded for operands of some forms."""

    shape: Shape
    dtypes: tuple[DType, ...]
    call: Call
    ways: list[Any]
    """How each operand is taken: None for as it is, the shape for a strided read, or a dtype."""


def apply_plainly(ufunc: np.ufunc, first: Any, second: Any = None) -> Node | None:
    """Record a ufunc of arrays with axes and of Python's numbers, if its result is in C order."""
    plain = _plain_for(
        ufunc,
        first._form if isinstance(first, Handle) else type(first),
        second._form if isinstance(second, Handle) else type(second),
    )
    if not plain or errors_are_acted_on():
        return None
    shape, dtypes, call, ways = plain
    site, operands = calling_site(3), []
    for way in ways:
        if way is None:
            (output := first._output).node.shared = True
        elif way is shape:
            output = value_of(first, site, shape)
        else:  # A cache would take a zero for one of the other sign.
            output = _remembered(first, way) if first else _convert(first, way)
        operands.append(output)
        first = second
    return record(shape, dtypes, make(Elementwise, (call, tuple(operands), ())), site)


def _plain(ufunc: np.ufunc, *forms: Any) -> _Plain | None:
    forms = forms[: ufunc.nin]
    arrays = [form for form in forms if type(form) is tuple]
    numbers = {form for form in forms if type(form) is not tuple}
    if ufunc is np.power or not numbers <= ({float} if ufunc in COMPARISONS else {float, int}):
        return None
    if not arrays or not all(own for _, own, _ in arrays):
        return None
    if any(view and len(own) > 1 for _, own, view in arrays) and orders.of_elementwise(
        *[view or contiguous(own) for _, own, view in arrays]
    ):
        return None
    if not (loop := _loop(ufunc, *[form[0] if type(form) is tuple else form for form in forms])):
        return None
    try:
        shape = checked_size(broadcast_shapes([own for _, own, _ in arrays]))
    except AbreastError:
        return None
    ways = [
        dtype if type(form) is not tuple else None if form[1:] == (shape, None) else shape
        for form, dtype in zip(forms, loop.dtypes, strict=True)
    ]
    return _Plain(shape, loop.call.traced.dtypes, loop.call, ways)


_plain_for: Callable[..., _Plain | None] = functools.lru_cache(maxsize=1024)(_plain)


def apply(recording: Recording, ufunc: np.ufunc, inputs: Sequence[Any]) -> Node | None:
    """Record any ufunc, or return None to leave it to NumPy, which may only know what to raise."""
    inputs = [x if type(x) in _PYTHON_NUMBERS else recording.operand(x) for x in inputs]
    kinds: list[Any] = [type(x) if type(x) in _PYTHON_NUMBERS else x.dtype for x in inputs]
    if not (loop := _loop(ufunc, *kinds)):
        return None
    if ufunc in _EXACT and not any(isinstance(x, Handle) for x in inputs) and _is_free(loop):
        with np.errstate(all="ignore"):
            return holding(np.array(ufunc(*inputs))).node
    if ufunc is np.power and (shortcut := _constant_power(loop, kinds[0], *inputs)):
        loop, inputs = shortcut, inputs[:1]
    if ufunc in COMPARISONS and not all(map(_fits, inputs, loop.dtypes)):
        return _compare_beyond(recording, ufunc, inputs)
    numbers = zip(inputs, loop.dtypes, strict=False)
    given = [_converted(x, dtype) if type(x) in _PYTHON_NUMBERS else x for x, dtype in numbers]
    shape, operands = recording.broadcast(given)
    return recording.node(shape, Elementwise(loop.call, operands))


def _is_free(loop: Loop) -> bool:
    """Whether NumPy may work on a few numbers in a device's place, to the same bits."""
    return not registry.chosen() and loop.dtypes[0].kind != "c"


def _converted(number: Any, dtype: DType) -> Scalar:
    """A Python number in a dtype. No zero is cached, since -0.0 would pass for 0.0."""
    is_plain = number and type(number) is not complex
    return (_remembered if is_plain else _convert)(number, dtype)


def _convert(number: Any, dtype: DType) -> Scalar:
    if dtype.kind == "f" and abs(number) < _SURE_TO_FIT_FLOAT32:
        return Scalar(dtype, (distinct(float(number)),))
    with np.errstate(over="ignore"):
        return Scalar.of(np.array(number, dtype)[()], dtype)


_remembered = functools.lru_cache(maxsize=256, typed=True)(_convert)


def _fits(given: Any, dtype: DType) -> bool:
    if type(given) is not int or dtype.kind not in "iu":
        return True
    return bool(PARTS[dtype][0].min <= given <= PARTS[dtype][0].max)


def _compare_beyond(recording: Recording, ufunc: np.ufunc, inputs: Sequence[Any]) -> Node | None:
    """Record a comparison with an integer beyond a dtype, which is the same as with 0."""
    arrays = [x for x in inputs if type(x) is not int]
    if not arrays:
        return None
    answer = ufunc(*[np.array(x if type(x) is int else 0, object) for x in inputs])
    return recording.filled(np.bool_(answer), arrays[0].shape)


def _constant_power(loop: Loop, kind: Kind, base: Any, exponent: Any) -> Loop | None:
    """The loop for a power that NumPy computes exactly, or that is a few products."""
    if type(exponent) not in (int, float) and not isinstance(exponent, np.integer | np.floating):
        return None
    dtype = loop.dtypes[0]
    if dtype.kind in "iu" and exponent < 0:
        cause = "Integers to negative integer powers are not allowed."
        raise ConfigError(cause, remedy="Convert the base to floats.")
    if exponent in _WHOLE_POWERS or (exponent in (0.5, -1) and dtype.kind in "fc"):
        return _power(dtype if isinstance(kind, type) else kind, dtype, float(exponent))
    return None


@functools.lru_cache(maxsize=256)
def _power(base: DType, dtype: DType, exponent: float) -> Loop:
    known = KnownSpec(dtype.type), KnownSpec(exponent if exponent == 0.5 else int(exponent))
    traced = trace_call(PartialSpec(KnownSpec(special.power), known), (NumberSpec(base),))
    return Loop(Call(traced), (dtype,))


@functools.lru_cache(maxsize=4096)
def _loop(ufunc: np.ufunc, *kinds: Kind) -> Loop | None:
    if ufunc.signature or not (function := _device_function(ufunc)):
        return None
    try:
        dtypes = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))
    except TypeError:
        return None
    if not all(dtype in PARTS for dtype in dtypes):
        return None
    given = zip(kinds, dtypes, strict=False)
    args = tuple([NumberSpec(dtype if isinstance(kind, type) else kind) for kind, dtype in given])
    if function is not ufunc:
        if any(dtype.kind != "f" for dtype in dtypes):
            return None
        spec: Spec = PartialSpec(KnownSpec(function), (KnownSpec(dtypes[0].type),))
    else:
        spec = KnownSpec(ufunc)
    try:
        traced = trace_call(spec, args, dtypes[ufunc.nin :])
    except (UnsupportedError, TypingError):
        return None
    if ufunc in _EXACT and dtypes[0].kind != "c":
        uncompiled.equivalents[traced] = ufunc
    return Loop(Call(traced), dtypes[: ufunc.nin])


def _device_function(ufunc: np.ufunc) -> object:
    name = ufunc.__name__
    if getattr(np, name, None) is ufunc:
        return ufunc
    is_scipys = getattr(sys.modules.get("scipy.special"), name, None) is ufunc
    return special.BY_SCIPYS_NAME.get(name) if is_scipys else None
