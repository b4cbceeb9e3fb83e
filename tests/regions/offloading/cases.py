"""Comparing an offloaded function with the same function in CPython."""

import array
import struct
import warnings

import numpy as np

import abreast as ab


def exactly(value):
    """Equal for values of the same types and bits."""
    match value:
        case np.ndarray() if value.dtype == object:
            return np.ndarray, value.shape, exactly(value.tolist())
        case np.ndarray() | np.generic():
            return type(value), value.dtype.str, value.shape, value.tobytes()
        case float():
            return float, struct.pack("d", value)
        case complex():
            return complex, exactly((value.real, value.imag))
        case list() | tuple():
            return type(value), [exactly(item) for item in value]
        case array.array():
            return value.typecode, value.tobytes()
    return type(value), value


def outcome(function, *args):
    """What a call returns or raises, and what it warns of."""
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        try:
            result = exactly(function(*args))
        except Exception as error:
            result = type(error), str(error)
    return result, [(str(each.message), each.lineno) for each in given]


def compare(function, *args):
    """Assert that offloading changes nothing, and return whether every site ran compiled."""
    before = ab.stats()
    actual, expected = outcome(ab.offload(function), *args), outcome(function, *args)
    assert actual == expected, f"{actual}"[:300] + f" is not {expected}"[:300]
    after = ab.stats()
    return after.fallbacks == before.fallbacks and after.launches != before.launches


def compiles(function, *args):
    offloaded = ab.offload(function)
    assert compare(function, *args), ab.explain(offloaded)


def stays(function, *args):
    assert not compare(function, *args)
