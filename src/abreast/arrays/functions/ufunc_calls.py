"""A ufunc's call in full, with `out`, `where` and `dtype`, and its methods."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.arrays import pandas, ufuncs
from abreast.arrays.array import Array, arrays_of
from abreast.arrays.dispatch import IMPLEMENTATIONS, implementation
from abreast.arrays.functions import indexing
from abreast.arrays.functions.adapters import traced
from abreast.arrays.functions.fallback import NeedsNumPy, as_values, on_numpy
from abreast.arrays.functions.primitives import as_array, copied, in_common_order, mapped, prepared
from abreast.arrays.graph import Elementwise, Handle, Node, Output
from abreast.arrays.recording import Recording, broadcast_shapes
from abreast.arrays.views import orders, writing
from abreast.errors import DTypeError, ShapeError
from abreast.frontend.tracing.intrinsics import select
from abreast.frontend.tracing.values import PARTS
from abreast.runtime.floating_point import errors_are_acted_on

_traced_method = functools.cache(traced)

_QUIET = {*ufuncs.COMPARISONS, np.minimum, np.maximum, np.isnan, np.isinf, np.isfinite, np.invert}
_QUIET |= {np.logical_and, np.logical_or, np.logical_not}
_QUIET |= {np.bitwise_and, np.bitwise_or, np.bitwise_xor}
"""The ufuncs that report no floating-point error."""
_QUIET_FOR_INTEGERS = {np.add, np.subtract, np.multiply, np.negative, np.absolute, np.square}
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def call(ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
    if not isinstance(inputs[0], Array) and _are_aligned(inputs):
        return as_values(on_numpy(getattr(ufunc, method), *inputs, **options))
    try:
        if errors_are_acted_on() and _can_report(ufunc, inputs):
            raise NeedsNumPy
        if method == "__call__" and ufunc.signature:
            return implementation(ufunc)(*inputs, **_with_one_out(**options))
        if method == "__call__" and options.keys() <= {"out", "where", "dtype", "casting"}:
            return _elementwise(ufunc, inputs, **options)
        if method == "outer" and not ufunc.signature:
            a, b = map(as_array, inputs)
            return call(ufunc, "__call__", a[(..., *[None] * b.ndim)], b, **options)
        if method == "at" and len(inputs) == 3:
            return indexing.at(ufunc, *inputs)
        if method in ("reduce", "accumulate"):
            return _traced_method(getattr(ufunc, method))(*inputs, **_with_one_out(**options))
    except (NeedsNumPy, DTypeError):
        pass
    return on_numpy(getattr(ufunc, method), *inputs, **options)


IMPLEMENTATIONS[np.ufunc] = call


def _can_report(ufunc: np.ufunc, inputs: Sequence[Any]) -> bool:
    """Whether NumPy could find a floating-point error in a ufunc's call, or in its numbers."""
    if any(type(x) in (int, float) and _FLOAT32_MAX < abs(x) < np.inf for x in inputs):
        return True
    return not (ufunc in _QUIET or (ufunc in _QUIET_FOR_INTEGERS and all(map(_is_whole, inputs))))


def _is_whole(operand: Any) -> bool:
    is_typed = isinstance(operand, Handle | np.ndarray | np.generic)
    return operand.dtype.kind in "biu" if is_typed else isinstance(operand, int)


def _are_aligned(inputs: Sequence[Any]) -> bool:
    """Whether pandas would match a ufunc's operands by their labels."""
    return len(inputs) > 1 and all(map(pandas.is_labelled, inputs))


def _with_one_out(out: Sequence[Any] = (), **options: Any) -> dict[str, Any]:
    """The options as a function takes them, whose `out` is not a tuple."""
    return {**options, "out": out[0]} if out else options


def _elementwise(
    ufunc: np.ufunc,
    inputs: Sequence[Any],
    out: Sequence[Any] = (),
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if casting not in ("same_kind", "unsafe") or (where is not True and len(out) != 1):
        raise NeedsNumPy
    if not out:
        order, inputs = in_common_order(inputs)
        results = _applied(ufunc, inputs, dtype, casting)
        if order:
            results = tuple([orders.restored(result, order) for result in results])
        return results[0] if len(results) == 1 else results
    if len(out) > 1 or not isinstance(out[0], Array) or out[0]._layout is None:
        return _applied_into(ufunc, inputs, out, where, dtype, casting)
    _, (target, where, *inputs) = in_common_order((out[0], where, *inputs), out[0])
    _applied_into(ufunc, inputs, [target], where, dtype, casting)
    return out[0]


def _applied(ufunc: np.ufunc, inputs: Sequence[Any], dtype: Any, casting: Any) -> tuple[Array, ...]:
    if dtype is not None:
        inputs = _for_dtype(ufunc, inputs, dtype, casting)
    if len(inputs) > 2 or not (node := ufuncs.apply_plainly(ufunc, *inputs)):
        with Recording() as recording:
            if not (node := ufuncs.apply(recording, ufunc, inputs)):
                raise NeedsNumPy
            recording.settle(node)
    return arrays_of(node)


def _applied_into(
    ufunc: np.ufunc, inputs: Sequence[Any], out: Sequence[Any], where: Any, dtype: Any, casting: Any
) -> Any:
    results = _applied(ufunc, inputs, dtype, casting)
    node = results[0]._output.node
    pairs = [(x, result) for x, result in zip(out, results, strict=True) if x is not None]
    if not all(x.dtype == y.dtype or np.can_cast(y.dtype, x.dtype, casting) for x, y in pairs):
        raise NeedsNumPy
    if len(pairs) > 1:
        node.shared = True
    is_plain = len(out) == 1 and dtype is None
    for target, result in pairs:
        _store(target, result, where, _own_reader(node, inputs, target) if is_plain else None)
    given = [y if x is None else x for x, y in zip(out, results, strict=True)]
    return given[0] if len(given) == 1 else tuple(given)


def _for_dtype(ufunc: np.ufunc, inputs: Sequence[Any], dtype: Any, casting: Any) -> list[Any]:
    """The operands, in the types of the loop that gives a dtype."""
    given = [x if type(x) in (int, float, complex) else as_array(x) for x in inputs]
    kinds = [x.dtype if isinstance(x, Array) else type(x) for x in given]
    signature = (*[None] * ufunc.nin, *[np.dtype(dtype)] * ufunc.nout)
    loop = ufunc.resolve_dtypes(
        (*kinds, *[None] * ufunc.nout), signature=signature, casting=casting
    )
    if not all(each in PARTS for each in loop):
        raise NeedsNumPy
    pairs = zip(given, loop, strict=False)
    return [copied(x, each) if isinstance(x, Array) else each.type(x) for x, each in pairs]


def _own_reader(node: Node, inputs: Sequence[Any], target: Any) -> Node | None:
    """The strided read of the part in `a[part] += b`."""
    operands = node.state.operands if isinstance(node.state, Elementwise) else ()
    if inputs[0] is not target or not operands:
        return None
    first = operands[0]
    is_view = getattr(target, "_layout", None) and target.shape == node.shape
    return first.node if is_view and isinstance(first, Output) and first.node.reads else None


def _store(target: Any, result: Array, where: Any, own_reader: Node | None) -> None:
    with Recording() as recording:
        shape = target.shape
        if result.shape != shape and broadcast_shapes([result.shape, shape]) != shape:
            cause = f"an array of shape {shape} cannot hold a result of shape {result.shape}"
            raise ShapeError(cause, remedy="Write `a = a + b`, or give a larger `out`.")
        if not isinstance(target, Array):
            np.copyto(target, result._as_numpy(), "unsafe", where=np.asarray(where))
            return
        with writing.begin(target):
            if where is not True:
                where = as_array(where)
                if where.dtype != bool or broadcast_shapes([where.shape, shape]) != shape:
                    raise NeedsNumPy
                result = mapped(select, where, copied(result, target.dtype), target)
            same = (result.shape, result.dtype) == (shape, target.dtype)
            value = result._output if same else prepared(recording, result, target.dtype, shape)
            writing.write(target, value, recording.site, own_reader)
