"""Comparing abreast with what the same function gives on NumPy scalars."""

import gc
import os
import subprocess
import sys
import textwrap

import numpy as np

import abreast as ab

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float32, np.float64]
COMPLEXES = [np.complex64, np.complex128]
DTYPES = [np.bool_, *INTEGERS, *FLOATS, *COMPLEXES]


def edges(dtype):
    """The values of a dtype at which things go wrong, and a few ordinary ones."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        values = {0, 1, 2, 3, 7, 9, 33, 64, 100, -1, -2, -4, -9, info.min, info.min + 1}
        values |= {info.max, info.max - 1, info.max // 2 + 1, 2**31, 2**53 + 1}
        return np.array(sorted(v for v in values if info.min <= v <= info.max), dtype)
    info = np.finfo(dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 1.0, -2.5, 0.1, 7.0]
        return np.array([complex(a, b) for a in parts for b in parts], dtype)
    sizes = [
        0.0,
        0.1,
        0.5,
        1.0,
        1.5,
        2.5,
        3.0,
        7.0,
        1e10,
        info.max,
        info.smallest_subnormal,
        np.inf,
    ]
    return np.array([*sizes, *(-size for size in sizes), np.nan], dtype)


def pairs(a, b):
    """Every element of `a` with every element of `b`, as two arrays."""
    return np.repeat(a, len(b)), np.tile(b, len(a))


def in_python(function, *arrays):
    """`function` of each element. Python numbers take the type of the NumPy scalars among them."""
    with np.errstate(all="ignore"):
        results = [function(*items) for items in zip(*arrays)]
    if isinstance(results[0], tuple):
        return tuple(_as_array(column) for column in zip(*results))
    return _as_array(results)


def _as_array(results):
    kinds = {type(result): result for result in results}
    return np.array(results, np.result_type(*kinds.values()))


def on_device(function, *arrays, skeleton=ab.map):
    """Run a skeleton, and check that a kernel was launched for it."""
    before = ab.stats().launches.total()
    result = skeleton(function, *arrays)
    result = tuple(x.numpy() for x in result) if isinstance(result, tuple) else result.numpy()
    assert ab.stats().launches.total() > before
    return result


def assert_same_bits(actual, expected):
    """Same dtype, shape and bits, but for the sign and payload of a NaN."""
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_bits(*pair)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "c":
        assert_same_bits((actual.real, actual.imag), (expected.real, expected.imag))
        return
    np.testing.assert_array_equal(actual, expected)
    if expected.dtype.kind == "f":
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def agrees(function, *arrays, skeleton=ab.map):
    """Assert that a device gives exactly what Python does."""
    assert_same_bits(on_device(function, *arrays, skeleton=skeleton), in_python(function, *arrays))


def python(source, *args, stdin=None, check=True, **environment):
    """Run a script in a new process. `source` is its text, or a list of arguments for Python."""
    command = source if isinstance(source, list) else ["-c", textwrap.dedent(source)]
    env = {k: v for k, v in (os.environ | environment).items() if v is not None}
    done = subprocess.run(
        [sys.executable, *map(str, [*command, *args])],
        input=stdin,
        env={name: str(value) for name, value in env.items()},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


WARM = 8
"""Calls enough for a site to have a version."""


def python_calls(action, until=None):
    """How many of Python's functions a warm action calls, in all or before it calls one."""
    for _ in range(WARM):
        action()
    calls = []
    gc.collect()
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    try:
        action()
    finally:
        sys.setprofile(None)
    return (calls.index(until.__code__) if until else len(calls)) - 1
