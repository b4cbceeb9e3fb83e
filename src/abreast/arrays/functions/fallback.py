"""Standing in for NumPy's functions, and leaving to NumPy whatever abreast lacks."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from abreast.arrays import pandas
from abreast.arrays.array import Array, adopting
from abreast.arrays.dispatch import IMPLEMENTATIONS, ON_NUMPY, Function, implementation
from abreast.arrays.functions.retyping import view_at_bytes
from abreast.arrays.graph import holding
from abreast.arrays.memory import intake
from abreast.arrays.memory.layouts import Layout
from abreast.arrays.nesting import leaves, map_leaves
from abreast.arrays.sites import call_from_users_line, calling_site
from abreast.arrays.views import orders, reading
from abreast.backends.device import HostArray
from abreast.errors import ConfigError, DTypeError, OutOfMemoryError, ShapeError
from abreast.frontend.tracing.reflection import IN_DEVICE_CODE
from abreast.frontend.tracing.values import is_element
from abreast.runtime import counters
from abreast.runtime.floating_point import errors_are_acted_on

F = TypeVar("F", bound=Function)
Inferred = Any
"""A function that another makes. Editors then look at it, where `Function` hides its signature."""

_TOTALS = "sum prod mean var std cumsum cumprod median percentile quantile"
_ARITHMETIC = {
    *_TOTALS.split(),
    *[f"nan{name}" for name in _TOTALS.split()],
    *["nanmin", "nanmax", "cumulative_sum", "cumulative_prod", "average", "ptp", "trace", "diff"],
    *["matmul", "dot", "inner", "outer", "vdot", "vecdot", "tensordot", "convolve", "correlate"],
    *["norm", "vector_norm", "matrix_norm", "round", "sinc", "isclose", "allclose", "polyval"],
    *["clip", "where", "nan_to_num", "interp", "histogram", "linspace", "logspace"],
    *["full", "full_like", "cov", "corrcoef"],
}
"""NumPy's functions that can report a floating-point error, other than by a ufunc or a cast."""

_BY_METHOD = {"sum", "prod", "mean", "var", "std", "cumsum", "cumprod", "ptp"}
_BY_METHOD |= {"min", "max", "argmin", "argmax", "any", "all"}
"""NumPy's functions that call their argument's own method, which in pandas skips NaN."""

_WRITERS = {np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask}
_WRITERS |= {operator.setitem, np.ndarray.partition, np.ndarray.sort, np.ndarray.setfield}
"""NumPy's functions that change their first argument."""


class RefusedError(ShapeError, ConfigError):
    """NumPy's `ValueError` for a call. It does not say whether a shape or a value is at fault."""


class NeedsNumPy(Exception):
    """Raised by a function of this package, before it has changed anything, to leave the call."""


def implements(original: Function, *aliases: object) -> Callable[[F], F]:
    """Make a function the one that runs for one of NumPy's, and its other names.

    NumPy's runs after all if this one does not take the arguments, raises `NeedsNumPy`, or meets
    data that devices cannot hold. One that has no `out` is given that for nothing.
    """

    def register(function: F) -> F:
        takes_out = "out" in inspect.signature(function).parameters
        name = getattr(original, "__name__", "")
        is_arithmetic, is_method = name in _ARITHMETIC, name in _BY_METHOD

        @functools.wraps(function)
        def entry(*args: Any, **kwargs: Any) -> Any:
            if (
                is_method
                and type(first := args[0] if args else kwargs.get("a")) is not Array
                and pandas.reduces_in_its_own_way(first)
            ):
                return as_values(on_numpy(original, *args, **kwargs))
            try:
                if is_arithmetic and errors_are_acted_on():
                    raise NeedsNumPy
                if takes_out or "out" not in kwargs:
                    return function(*args, **kwargs)
                others = {name: value for name, value in kwargs.items() if name != "out"}
                return into(kwargs["out"], function(*args, **others))
            except (NeedsNumPy, DTypeError):
                pass
            except TypeError as error:
                if error.__traceback__ and error.__traceback__.tb_next:
                    raise
            try:
                return on_numpy(original, *args, **kwargs)
            except ValueError as error:
                if type(error) is not ValueError:
                    raise
                remedy = "Check the shapes and the values of the arguments."
                raise RefusedError(str(error), calling_site(1).span, remedy) from None
            except MemoryError as error:
                if isinstance(error, OutOfMemoryError):
                    raise
                remedy = "Drop arrays that are not needed any more, or work in pieces."
                raise OutOfMemoryError(str(error), calling_site(1).span, remedy) from None

        vars(entry)[IN_DEVICE_CODE] = original
        IMPLEMENTATIONS.update(dict.fromkeys((original, *aliases), entry))
        return cast(F, entry)

    return register


def delegated(original: Function) -> Function:
    """A function that runs one of NumPy's on lazy arrays, unless one of abreast's stands for it."""

    @functools.wraps(original, assigned=("__name__", "__qualname__"), updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        return implementation(original)(*args, **kwargs)

    function.__doc__ = f"As `{original.__module__}.{original.__name__}`, for lazy arrays too."
    return function


def named(function: F, name: str, doc: str) -> F:
    """Name and document a function that is made from a row of a table."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def into(out: Any, result: Any) -> Any:
    """A result, or the `out` that it has been copied to."""
    if out is None:
        return result
    if not isinstance(out, Array | np.ndarray) or not isinstance(result, Array):
        raise NeedsNumPy
    if (out.shape, out.dtype) != (result.shape, result.dtype):
        raise NeedsNumPy
    out[...] = result
    return out


def as_values(results: Any) -> Any:
    """Results with arrays in the place of any that have labels, as abreast's would give."""

    def values(result: Any) -> Any:
        if pandas.is_labelled(result) and is_element((elements := np.array(result)).dtype):
            return adopting(elements) if elements.shape else Array(holding(elements))
        return result

    return map_leaves(values, results)


def on_numpy(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of NumPy's functions on the elements, now, and return its results as arrays."""
    # The user's own function, as for `np.apply_along_axis`, may write to what it is given.
    calls_back = any(callable(x) and not isinstance(x, type) for x in (*args, *kwargs.values()))
    try:
        results = _call(function, args, kwargs, np.asarray if calls_back else reading.view_of)
    except _ViewOfACopy:
        results = _call(function, args, kwargs, _in_place)
    counters.count("fallbacks")
    return results


class _ViewOfACopy(Exception):
    """Raised when NumPy returns a view of a part that was copied out of its array."""


def _in_place(array: Array) -> HostArray:
    return array._among(reading.view_of(array._root).reshape(-1))


def _call(function: Function, args: Any, kwargs: Any, view_of: Callable[[Array], HostArray]) -> Any:
    written = [x for x in leaves(_destinations(function, args, kwargs)) if isinstance(x, Array)]
    lent: dict[int, tuple[Array, Any]] = {id(x): (x, x.numpy()) for x in written}

    def plain(given: Any) -> Any:
        if isinstance(given, Array) and id(given) not in lent:
            lent[id(given)] = given, given._as_numpy() if given._is_scalar else view_of(given)
        return lent[id(given)][1] if isinstance(given, Array) else given

    args, kwargs = map_leaves(plain, (args, kwargs))
    try:
        results = call_from_users_line(function, args, kwargs)
    except Exception:
        _write_back([x for x in written if not x._read_only], lent)  # NumPy raises after a write.
        raise
    _write_back(written, lent)
    originals = {id(stand_in): array for array, stand_in in lent.values()}
    inputs = [x for x in leaves((args, kwargs)) if isinstance(x, np.ndarray)]

    def lazy(result: Any) -> Any:
        if id(result) in originals:
            return originals[id(result)]
        is_plain = type(result) is np.ndarray or isinstance(result, np.generic)
        if not (is_plain and is_element(result.dtype)):
            return result
        if isinstance(result, np.generic):
            return Array(holding(np.array(result)))
        viewed = [x for x in inputs if np.may_share_memory(x, result)]
        if any(id(x) not in originals for x in viewed):
            return result
        if viewed and not written:
            return _as_view(originals[id(viewed[0])], viewed[0], result)
        dense = orders.permuted(result, order := orders.of_copy(result))
        dtype = intake.device_dtype(result.dtype)
        if viewed or not (dense.flags.writeable and intake.is_usable_in_place(dense, dtype)):
            dense = intake.copied(dense, dtype)
        return adopting(orders.restored(dense, order))

    return map_leaves(lazy, results)


IMPLEMENTATIONS[ON_NUMPY] = on_numpy


def _write_back(arrays: list[Array], lent: dict[int, tuple[Array, Any]]) -> None:
    for array in arrays:
        array[...] = lent[id(array)][1]


def _as_view(array: Array, elements: HostArray, part: HostArray) -> Array:
    """NumPy's view of an array's elements, as one of the array. NumPy's own was read-only."""
    offset, shape, strides = array._byte_layout
    if any(a != b for a, b, n in zip(elements.strides, strides, shape, strict=True) if n > 1):
        raise _ViewOfACopy
    layout = Layout(offset + part.ctypes.data - elements.ctypes.data, part.shape, part.strides)
    return view_at_bytes(array._root, layout, part.dtype, read_only=True)


def _destinations(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_at = isinstance(getattr(function, "__self__", None), np.ufunc) and function.__name__ == "at"
    if function in _WRITERS or is_at or (function is np.nan_to_num and not kwargs.get("copy", 1)):
        return (*args, *kwargs.values())[:1]
    position = _position_of_out(function)
    return kwargs.get("out", args[position : position + 1])


@functools.lru_cache(maxsize=1024)
def _position_of_out(function: Function) -> int:
    try:
        parameters = inspect.signature(function).parameters.values()
        return [x.name for x in parameters if x.kind < x.VAR_POSITIONAL].index("out")
    except (TypeError, ValueError):
        return 2**31
