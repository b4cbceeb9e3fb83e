"""Comparing a call on lazy arrays with the same call on NumPy's."""

import warnings

import numpy as np
import pytest

import abreast as ab


def sample(dtype, shape, seed=0, nans=0.0):
    """Small whole numbers, with many ties, and halves if the dtype has them."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    data = rng.integers(0 if dtype.kind == "u" else -8, 9, shape)
    if dtype.kind in "iu":
        return np.asarray(data, dtype)
    data = data / 2 + (1j * rng.integers(-2, 3, shape) if dtype.kind == "c" else 0)
    return np.where(rng.random(shape) < nans, np.nan, data).astype(dtype)


def agrees(function, *arrays, exact=True, fallbacks=0):
    """In values, dtypes and shapes, or in the type of the error. NumPy must not have stood in."""
    lazy, before = [ab.asarray(array) for array in arrays], ab.stats().fallbacks
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = function(*arrays)
    except (ValueError, TypeError, ZeroDivisionError) as error:
        with pytest.raises(type(error)):
            function(*lazy)
        return
    same(function(*lazy), expected, exact)
    assert ab.stats().fallbacks - before == fallbacks


def same(found, expected, exact=True):
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            same(*pair, exact)
        return
    assert isinstance(found, ab.Array)
    found, expected = found.numpy(), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if exact or expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(found, expected)
    else:
        tolerance = 32 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
