"""Every primitive op of the table, on every type, means on each device what its row says."""

import functools
import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_same_bits, edges, on_device

from abreast.frontend.tracing.intrinsics import primitive
from abreast.ir import exact, ops
from abreast.ir.kernel.analyses.intervals import Interval, interval_of
from abreast.ir.types import ALL, BOOL, I8, U8

TYPED = [op for op in vars(ops).values() if isinstance(op, ops.Op) and op.typing and op.meaning]


def taking(type):
    return [op for op in TYPED if all(type in allowed for allowed in op.operands)]


@pytest.mark.parametrize("type", sorted(ALL, key=str), ids=str)
def test_a_device_agrees_with_the_table(device, type):
    a, b, c = np.array([*itertools.product(edges(type.dtype), repeat=3)], type.dtype).T
    table = tuple((op, len(op.operands)) for op in taking(type))
    computed = on_device(applying(table), a, b, c)
    for (op, arity), result in zip(table, computed):
        assert_same_bits(result, op.evaluate([a, b, c][:arity], op.typing([type] * arity)))


def applying(table):
    calls = ", ".join(
        f"primitive(ops.{op.name.upper()}, {', '.join('abc'[:n])})" for op, n in table
    )
    return library_function(f"lambda a, b, c: ({calls},)")


@functools.cache
def library_function(source):
    """`primitive` is for the library's own functions, whose globals are constants."""
    return eval(source, {"__name__": "abreast.patterns.test", "primitive": primitive, "ops": ops})


@given(st.floats(allow_nan=False, allow_infinity=False), st.floats(-1e9, 1e9), st.integers(-3, 3))
def test_fma_rounds_once(a, b, nudge):
    with np.errstate(all="ignore"):
        c = np.clip(-np.float64(a) * b * (1 + nudge * 2.0**-52), -1e308, 1e308)
        (fused,) = exact.fma(np.array([a]), np.array([b]), np.array([c]))
    truth = Fraction(a) * Fraction(b) + Fraction(c)
    assert fused == float(truth) if abs(truth) < 1e308 else abs(fused) >= 1e308


@pytest.mark.parametrize("type", [I8, U8], ids=str)
@given(data=st.data())
def test_an_interval_holds_every_result(type, data):
    bounds = st.lists(st.integers(type.min, type.max), min_size=2, max_size=2).map(sorted)
    intervals = [Interval(*data.draw(bounds)) for _ in range(2)]
    grid = np.meshgrid(*(np.arange(low, high + 1).astype(type.dtype) for low, high in intervals))
    for op in taking(type):
        arity, result = len(op.operands), op.typing([type] * len(op.operands))
        values = op.evaluate([axis.ravel() for axis in grid[:arity]], result)
        low, high = interval_of(op, intervals[:arity], result)
        assert low <= values.min() and values.max() <= high, op
        assert result is BOOL or Interval(low, high).fits(type)
