"""Recording a ufunc. It is the commonest operation by far, so its plainest case is kept short.

Numbers are converted here, to the type in which NumPy would compute. So one that does not fit is
refused at its own line, and the kernel has nothing to check.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from abreast.arrays.graph import (
    Call,
    Elementwise,
    Handle,
    Node,
    Output,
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
_MAX_NUMBERS = 256


class Loop(NamedTuple):
    call: Call
    dtypes: tuple[DType, ...]
    """The dtypes to which the operands are converted."""


_Taking = Callable[[Any], Output | Scalar]
_Plain = tuple[Shape, tuple[DType, ...], Call, _Taking | None, _Taking | None]
"""How a ufunc is recorded for operands of some forms: the node, and how each operand is taken.

An array that is taken as it is has None. It is a plain tuple, which is quicker to unpack.
"""


def apply_plainly(ufunc: np.ufunc, first: Any, second: Any = None) -> Node | None:
    """Record a ufunc of arrays with axes and of Python's numbers, if its result is in C order."""
    plain = _plain_for(
        ufunc,
        first._form if isinstance(first, Handle) else type(first),
        second._form if isinstance(second, Handle) else type(second),
    )
    if not plain or errors_are_acted_on():
        return None
    shape, dtypes, call, left, right = plain
    first = left(first) if left else first._output
    operands = (first,) if second is None else (first, right(second) if right else second._output)
    return record(shape, dtypes, make(Elementwise, (call, operands, ())), calling_site(3))


def _plain(ufunc: np.ufunc, *forms: Any) -> _Plain | None:
    if ufunc.nin == 1 and forms[1] is not type(None):
        return None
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
    ways = [*map(functools.partial(_way_to_take, shape), forms, loop.dtypes), None]
    return shape, loop.call.traced.dtypes, loop.call, ways[0], ways[1]


def _way_to_take(shape: Shape, form: Any, dtype: DType) -> _Taking | None:
    if type(form) is not tuple:
        return _numbers_in(dtype, form).__getitem__
    if form[1:] == (shape, None):
        return None
    return lambda array: value_of(array, calling_site(4), shape)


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
    given = [_numbers_in(to, type(x))[x] if type(x) in _PYTHON_NUMBERS else x for x, to in numbers]
    shape, operands = recording.broadcast(given)
    return recording.node(shape, Elementwise(loop.call, operands))


def _is_free(loop: Loop) -> bool:
    """Whether NumPy may work on a few numbers in a device's place, to the same bits."""
    return not registry.chosen() and loop.dtypes[0].kind != "c"


class _Numbers(dict[Any, Scalar]):
    """Python's numbers of one class, as scalars of a dtype."""

    def __init__(self, dtype: DType, kind: type) -> None:
        self._dtype, self._is_real = dtype, kind is not complex

    def __missing__(self, number: Any) -> Scalar:
        if (dtype := self._dtype).kind == "f" and abs(number) < _SURE_TO_FIT_FLOAT32:
            scalar = make(Scalar, (dtype, (distinct(float(number)),)))
        else:
            with np.errstate(over="ignore"):
                scalar = Scalar.of(np.array(number, dtype)[()], dtype)
        if len(self) == _MAX_NUMBERS:
            self.clear()
        if number and self._is_real:  # A zero would be found for one of the other sign.
            self[number] = scalar
        return cast(Scalar, scalar)


_numbers_in: Callable[[DType, type], _Numbers] = functools.cache(_Numbers)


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
