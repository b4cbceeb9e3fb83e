"""Draws from NumPy's generators, by NumPy's own C functions and so in its own stream.

A draw cannot be taken back, so its arguments are checked and its result is allocated first.
"""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.ir import ops
from abreast.ir.kernel.nodes import ONE, ZERO, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array, DType
from abreast.ir.program.builder import integer, part_types
from abreast.ir.types import I32, I64, U32, U64
from abreast.numpy import library, primitives, scalars, searching
from abreast.numpy.trace import Trace, invoke, unsupported
from abreast.numpy.values import (
    BOOL,
    FLOAT64,
    INT64,
    Scalar,
    Tensor,
    as_dtype,
    as_index,
    as_scalar,
    as_shape,
    python_int,
    require,
)

_MODULE = "numpy.random._generator"
_BINOMIAL_WORDS = 32
"""Room for a `binomial_t`, which only caches what follows from `n` and `p`."""


class RandomSource(NamedTuple):
    generator: Any
    is_legacy: bool
    """Whether it is a `RandomState`, as that behind `np.random.rand` is."""
    state: Callable[[], Value]
    """The function that gives the address of its `bitgen_t`, and has the region hold its lock."""


def draw(
    t: Trace, source: RandomSource, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Trace a call of a generator's method."""
    if method := (_OF_LEGACY if source.is_legacy else _OF_GENERATOR).get(name):
        return invoke(t, method, (source, *args), kwargs)
    if name not in _DISTRIBUTIONS:
        unsupported(f"the draw `{name}` is left to NumPy")
    try:
        bound = _signature(name).bind(*args, **kwargs)
    except TypeError:
        unsupported(f"{name} is not compiled with these arguments")
    bound.apply_defaults()
    *given, size = bound.args
    return (_by_method if source.is_legacy else _distributed)(t, source, name, given, size)


# Calling NumPy


def _variate(
    t: Trace, source: RandomSource, name: str, dtype: DType, *args: Value | Array
) -> Scalar:
    result = Var(part_types(dtype)[0])
    t.emit(ir.Foreign((result,), _MODULE, f"random_{name}", (source.state(), *args)))
    return Scalar(t, [result], dtype, weak=False)


def _as_python(number: Scalar) -> Scalar:
    kind = FLOAT64 if number.dtype.kind == "f" else number.dtype
    parts = as_scalar(number.trace, scalars.convert(number.trace, number, kind)).parts
    return Scalar(number.trace, parts, kind, weak=True)


def _filled(t: Trace, result: Tensor, element: Callable[..., Any]) -> Tensor:
    """Write a new array's elements one by one, in C order. They may have effects."""
    shape = result.extents

    def visit(*at: Value) -> Sequence[Value]:
        if len(at) < len(shape):
            return t.repeat(shape[len(at)], (), functools.partial(visit, *at))
        t.emit(ir.Write(result.base, at, as_scalar(t, element(*at)).parts))
        return ()

    visit()
    return result


def _by_method(t: Trace, source: RandomSource, name: str, given: Sequence[Any], size: Any) -> Any:
    """Draw by calling the method: mtrand exports no C function, and hides every second Gaussian."""
    if not isinstance(np.random.PCG64(0).lock, type(threading.RLock())):
        unsupported(f"RandomState.{name} needs a lock that the region may hold", "Use a Generator.")
    given = [primitives.operand(t, x) for x in given]
    shape, args = _shape_of(t, given, size), (source.generator, *given, size)
    method, is_count = getattr(np.random.RandomState, name), name in _COUNTS
    if shape is None:
        guard, number = library.number_guard(t, INT64 if is_count else FLOAT64, weak=True)
        library.emit(t, method, args, {}, [guard], has_effects=True)
        return number
    dtype = np.dtype("long") if is_count else FLOAT64
    return library.array_from(t, method, args, dtype, shape, has_effects=True)


def _shape_of(t: Trace, parameters: Sequence[Any], size: Any) -> Sequence[Value] | None:
    """The shape of a draw, or None if one number is drawn."""
    shapes = [x.extents for x in parameters if isinstance(x, Tensor)]
    if size is None:
        return primitives.broadcast_shape(t, *shapes) or None
    shape = as_shape(t, size)
    if any(len(each) > len(shape) for each in shapes):
        unsupported("a parameter has more axes than `size`")
    return shape


# Distributions


def _is_unsigned(t: Trace, x: Any) -> Any:
    return ~t.call(np.signbit, x)


def _is_positive(t: Trace, x: Any) -> Any:
    return x > 0


def _is_count(t: Trace, x: Any) -> Any:
    return (x >= 0) & (x <= 9e18)


def _is_probability(t: Trace, x: Any) -> Any:
    return (x >= 0) & (x <= 1)


class _Parameter(NamedTuple):
    name: str
    is_valid: Callable[[Trace, Any], Any] | None = None
    default: Any = inspect.Parameter.empty
    dtype: DType = FLOAT64


_LOCATION, _SCALE = _Parameter("loc", None, 0.0), _Parameter("scale", _is_unsigned, 1.0)
_DISTRIBUTIONS = {
    "beta": [_Parameter("a", _is_positive), _Parameter("b", _is_positive)],
    "binomial": [_Parameter("n", _is_count, dtype=INT64), _Parameter("p", _is_probability)],
    "chisquare": [_Parameter("df", _is_positive)],
    "exponential": [_SCALE],
    "gamma": [_Parameter("shape", _is_unsigned), _SCALE],
    "geometric": [_Parameter("p", lambda t, p: (p > 0) & (p <= 1))],
    "gumbel": [_LOCATION, _SCALE],
    "laplace": [_LOCATION, _SCALE],
    "logistic": [_LOCATION, _SCALE],
    "lognormal": [_Parameter("mean", None, 0.0), _Parameter("sigma", _is_unsigned, 1.0)],
    "normal": [_LOCATION, _SCALE],
    "pareto": [_Parameter("a", _is_positive)],
    "poisson": [_Parameter("lam", _is_count, 1.0)],
    "rayleigh": [_SCALE],
    "standard_cauchy": [],
    "standard_exponential": [],
    "standard_gamma": [_Parameter("shape", _is_unsigned)],
    "standard_normal": [],
    "standard_t": [_Parameter("df", _is_positive)],
    "weibull": [_Parameter("a", _is_unsigned)],
}
"""The parameters that come before `size`, by the name of the method and of the C function."""
_COUNTS = {"binomial", "geometric", "poisson"}


@functools.cache
def _signature(name: str) -> inspect.Signature:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [*_DISTRIBUTIONS[name], _Parameter("size", default=None)]
    return inspect.Signature(
        [inspect.Parameter(x.name, kind, default=x.default) for x in parameters]
    )


def _checked(t: Trace, parameter: _Parameter, value: Any) -> Any:
    """A number or an array of the parameter's type, which NumPy would take."""
    value, is_valid = primitives.operand(t, value), parameter.is_valid
    if not np.can_cast(primitives.result_type(t, value), parameter.dtype):
        unsupported(f"`{parameter.name}` is not of {parameter.dtype}")
    if not (isinstance(value, Tensor) and value.dtype == parameter.dtype):
        value = primitives.elementwise(t, lambda x: scalars.convert(t, x, parameter.dtype), value)
    if is_valid and isinstance(value, Tensor):
        primitives.require_all(t, functools.partial(is_valid, t), value)
    elif is_valid:
        require(t, is_valid(t, value))
    return value


def _distributed(t: Trace, source: RandomSource, name: str, given: Sequence[Any], size: Any) -> Any:
    values = [_checked(t, *pair) for pair in zip(_DISTRIBUTIONS[name], given, strict=True)]
    dtype = INT64 if name in _COUNTS else FLOAT64
    variate = functools.partial(_variate, t, source, name, dtype)
    if name != "binomial":
        return _sampled(t, variate, values, size, dtype)
    cache = primitives.allocate(t, [integer(_BINOMIAL_WORDS)], INT64, zeroed=True)
    return _sampled(t, lambda n, p: variate(p, n, cache.base), values, size, dtype)


def _sampled(
    t: Trace, variate: Callable[..., Scalar], parameters: Sequence[Any], size: Any, dtype: DType
) -> Any:
    """One variate for each position of the parameters, or of `size`."""
    shape = _shape_of(t, parameters, size)
    fitted = [primitives.fitted(t, x, shape or ()) for x in parameters]

    def element(*at: Value) -> Scalar:
        return variate(*(as_scalar(t, primitives.element_of(x, at)).parts[0] for x in fitted))

    if shape is None:
        return _as_python(element())
    return _filled(t, primitives.allocate(t, shape, dtype), element)


def _standard(name: str) -> Callable[..., Any]:
    """A distribution with no parameters, for which NumPy can fill a whole array."""

    def standard(t: Trace, source: RandomSource, size: Any = None, dtype: Any = np.float64) -> Any:
        if (kind := as_dtype(dtype)).kind != "f":
            unsupported(f"NumPy does not draw this in {kind}")
        suffix = "" if kind == FLOAT64 else "_f"
        if size is None:
            return _as_python(_variate(t, source, name + suffix, kind))
        result = primitives.allocate(t, as_shape(t, size), kind)
        args = source.state(), t.count(result.extents), result.base
        t.emit(ir.Foreign((), _MODULE, f"random_{name}_fill{suffix}", args))
        return result

    return standard


_random = _standard("standard_uniform")


def _uniform(
    t: Trace, source: RandomSource, low: Any = 0.0, high: Any = 1.0, size: Any = None
) -> Any:
    def is_width(t: Trace, x: Any) -> Any:
        return t.call(np.isfinite, x) & (source.is_legacy or _is_unsigned(t, x))

    low, high = _checked(t, _Parameter("low"), low), _checked(t, _Parameter("high"), high)
    width = _checked(t, _Parameter("high - low", is_width), t.call(np.subtract, high, low))
    variate = functools.partial(_variate, t, source, "uniform", FLOAT64)
    return _sampled(t, variate, [low, width], size, FLOAT64)


# Integers


class _Range(NamedTuple):
    """The integers from `first` to `first + span`, both unsigned, as the C functions take them."""

    first: Value
    span: Value


def _range(t: Trace, low: Any, high: Any, dtype: DType, endpoint: bool) -> _Range:
    first, end = (as_index(t, x) for x in ((0, low) if high is None else (low, high)))
    least, most = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    fits = t.at_most(least, first), t.at_most(end, min(most + (not endpoint), I64.max))
    t.check(t.all([*fits, (t.at_most if endpoint else t.less)(first, end)]))
    first, end = (t.apply(ops.CAST, x, type=U64) for x in (first, end))
    last = t.apply(ops.SUBTRACT, end, Const(int(not endpoint), U64))
    return _Range(first, t.apply(ops.SUBTRACT, last, first))


def _bounded(t: Trace, source: RandomSource, among: _Range) -> Scalar:
    """Draw an integer of 32 bits or more. A `RandomState` masks draws until one is in the range."""
    mask = among.span
    for shift in (1, 2, 4, 8, 16, 32) * source.is_legacy:
        mask = t.apply(ops.OR, mask, t.apply(ops.SHIFT_RIGHT, mask, Const(shift, U64)))
    is_masked = Const(int(source.is_legacy), I32)
    return _variate(t, source, "bounded_uint64", INT64, *among, mask, is_masked)


def _all_bounded(t: Trace, source: RandomSource, among: _Range, size: Any, dtype: DType) -> Tensor:
    result = primitives.allocate(t, as_shape(t, size), dtype)
    # C's narrow arguments are passed as 32 bits, with zeros above their own.
    own, passed = part_types(np.dtype(f"u{dtype.itemsize}"))[0], U64 if dtype.itemsize > 4 else U32
    ends = (t.apply(ops.CAST, t.apply(ops.CAST, x, type=own), type=passed) for x in among)
    count, is_masked = t.count(result.extents), Const(int(source.is_legacy), I32)
    name = f"random_bounded_{'bool' if dtype == BOOL else own.dtype}_fill"
    t.emit(ir.Foreign((), _MODULE, name, (source.state(), *ends, count, is_masked, result.base)))
    return result


def _integers(
    t: Trace,
    source: RandomSource,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: Any = False,
) -> Any:
    kind = as_dtype("long" if dtype is int and source.is_legacy else dtype)
    if kind.kind not in "biu":
        unsupported(f"NumPy does not draw integers in {kind}")
    among = _range(t, low, high, kind, bool(endpoint))
    if size is not None:
        return _all_bounded(t, source, among, size, kind)
    is_wide = kind.itemsize >= 4
    number = _bounded(t, source, among) if is_wide else _all_bounded(t, source, among, (), kind)
    if dtype is int or dtype is bool:
        return _as_python(as_scalar(t, number))
    return scalars.convert(t, number, kind)


def _randint(
    t: Trace, source: RandomSource, low: Any, high: Any = None, size: Any = None, dtype: Any = int
) -> Any:
    return _integers(t, source, low, high, size, dtype)


# Choices and permutations


def _choice(
    t: Trace, source: RandomSource, a: Any, size: Any = None, replace: Any = True, p: Any = None
) -> Any:
    a = primitives.operand(t, a)
    is_array = isinstance(a, Tensor)
    if not replace or (is_array and a.ndim != 1):
        unsupported("a choice without replacement, or among rows, is left to NumPy")
    count = a.extents[0] if is_array else as_index(t, a)
    among = _range(t, count, None, INT64, False)
    totals = p if p is None else _cumulative(t, p, count)

    def pick(*_: Value) -> Scalar:
        return _bounded(t, source, among) if totals is None else _weighted(t, source, totals)

    if size is None:
        return a.at(pick()) if is_array else _as_python(pick())
    if not (shape := as_shape(t, size)) or (source.is_legacy and np.dtype("long") != INT64):
        unsupported("this `size` of a choice is left to NumPy")
    # The elements are read after all the draws, so that their cache misses overlap.
    result = primitives.allocate(t, shape, a.dtype) if is_array else None
    if totals is None:
        picks = _all_bounded(t, source, among, size, INT64)
    else:
        picks = _filled(t, primitives.allocate(t, shape, INT64), pick)
    return picks if result is None else _filled(t, result, lambda *at: a.at(picks.at(*at)))


def _cumulative(t: Trace, p: Any, count: Value) -> Tensor:
    """The distribution function of some probabilities."""
    p = primitives.as_tensor(t, p)
    if p.ndim != 1 or p.dtype != FLOAT64:
        unsupported("the probabilities are not a row of float64")
    primitives.same_extent(t, count, p.extents[0])
    primitives.require_all(t, lambda x: x >= 0, p)
    totals = t.call(np.cumsum, p)
    require(t, abs(totals[-1] - 1) < 1e-8)
    result: Tensor = totals / totals[-1]
    return result


def _weighted(t: Trace, source: RandomSource, cumulative: Tensor) -> Scalar:
    chance = _variate(t, source, "standard_uniform", FLOAT64)
    found = searching.bisect(t, cumulative.extents[0], lambda i: cumulative.at(i) <= chance)
    return Scalar(t, [found], INT64, weak=False)


def _shuffle(t: Trace, source: RandomSource, x: Any) -> None:
    """Shuffle by Fisher and Yates's method, from the last element down."""
    if not (isinstance(x, Tensor) and x.ndim == 1):
        unsupported("only an array with one axis is shuffled in compiled code")
    primitives.check_writable(x)
    last = t.subtract(x.extents[0], ONE)

    def swap(iteration: Value) -> Sequence[Value]:
        i = t.subtract(last, iteration)
        (j,) = _variate(t, source, "interval", INT64, i).parts
        for index, element in ((i, x.at(j)), (j, x.at(i))):
            t.emit(ir.Write(x.base, x.position([index]), element.parts))
        return ()

    t.repeat(t.maximum(last, ZERO), (), swap)


def _permutation(t: Trace, source: RandomSource, x: Any) -> Any:
    if isinstance(x := primitives.operand(t, x), Tensor):
        result = primitives.cast(t, x, x.dtype)
    elif type(x) is int or getattr(x, "dtype", None) == INT64:
        dtype = np.dtype("long") if source.is_legacy else INT64
        result = t.call(np.arange, python_int(t, as_index(t, x)), dtype=dtype)
    else:
        unsupported("this permutation is left to NumPy")
    _shuffle(t, source, result)
    return result


# RandomState's own


def _random_sample(t: Trace, source: RandomSource, size: Any = None) -> Any:
    return _random(t, source, size)


def _rand(t: Trace, source: RandomSource, *shape: Any) -> Any:
    return _random(t, source, shape or None)


def _randn(t: Trace, source: RandomSource, *shape: Any) -> Any:
    return _by_method(t, source, "standard_normal", (), shape or None)


def _exponential(t: Trace, source: RandomSource, scale: Any = 1.0, size: Any = None) -> Any:
    """Draw exponentials by inversion, with the C library's logarithm."""

    def variate(factor: Value) -> Scalar:
        rest = 1.0 - _variate(t, source, "standard_uniform", FLOAT64)
        standard = t.apply(ops.NEGATE, t.apply(ops.HOST_MATH[ops.MATH["log"]], *rest.parts))
        return Scalar(t, [t.apply(ops.MULTIPLY, factor, standard)], FLOAT64, weak=False)

    return _sampled(t, variate, [_checked(t, _SCALE, scale)], size, FLOAT64)


_OF_BOTH: dict[str, Callable[..., Any]] = {
    "choice": _choice,
    "permutation": _permutation,
    "shuffle": _shuffle,
    "uniform": _uniform,
}
_OF_GENERATOR = _OF_BOTH | {
    "integers": _integers,
    "random": _random,
    "standard_exponential": _standard("standard_exponential"),
    "standard_normal": _standard("standard_normal"),
}
_OF_LEGACY = _OF_BOTH | {
    "exponential": _exponential,
    "rand": _rand,
    "randint": _randint,
    "randn": _randn,
    "random": _random_sample,
    "random_sample": _random_sample,
}
