"""`sort` and `argsort` against NumPy's stable sort and Python's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import DTYPES, edges

import abreast as ab

SEAMS = [256, 2048, 3840, 8192, 65536]
"""Of threads, steps, tiles and shares."""
lengths = st.builds(int.__add__, st.sampled_from(SEAMS), st.integers(-1, 1)) | st.integers(0, 20)


def assert_identical(actual, expected):
    """To the bit, so that zeros and NaNs that compare equal must be in their places."""
    actual = actual.numpy()
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def awkward(dtype, size=700):
    rng, values = np.random.default_rng(0), edges(dtype)
    if values.dtype.kind == "f":
        values = np.append(values, -values[-1])
    if values.dtype.kind == "c":
        gaps = [complex(a, b) for a in (np.nan, 1, -np.inf) for b in (np.nan, 2, -3)]
        values = np.append(values, np.array(gaps, dtype))
    return rng.choice(values, size)


@settings(max_examples=12)
@given(lengths, st.integers(0, 2**32))
def test_any_bits_at_any_length(device, length, seed):
    xs = np.random.default_rng(seed).integers(2**32, size=length, dtype=np.uint32).view(np.float32)
    assert_identical(ab.sort(xs), xs[np.argsort(xs, stable=True)])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    xs = awkward(dtype)
    with ab.on("cpu"):
        assert_identical(ab.sort(xs), xs[np.argsort(xs, stable=True)])


@pytest.mark.parametrize("dtype", [np.int8, np.complex128])
def test_argsort_of_the_narrowest_and_the_widest(device, dtype):
    xs = awkward(dtype, 9000 if dtype is np.int8 else 700)
    assert_identical(ab.argsort(xs), np.argsort(xs, stable=True))


@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.float64, np.complex64])
def test_descending_is_stable_and_leaves_nan_last(dtype):
    xs = awkward(dtype)
    expected = np.argsort(-xs if xs.dtype.kind in "fc" else ~xs, stable=True)
    with ab.on("cpu"):
        assert_identical(ab.sort(xs, descending=True), xs[expected])


def test_a_key_of_tuples_over_a_tuple_of_arrays(device):
    rng, modulus = np.random.default_rng(1), np.uint8(7)
    a, b = rng.integers(256, size=5000, dtype=np.uint8), rng.random(5000)
    found = ab.sort((a, b), key=lambda p: (p[0] % modulus, p[1] > 0.5), descending=True)
    pairs = sorted(zip(a, b), key=lambda p: (p[0] % modulus, p[1] > 0.5), reverse=True)
    for column, expected in zip(found, zip(*pairs), strict=True):
        assert_identical(column, np.array(expected))


def test_a_key_that_looks_up_python_numbers():
    ranks = [3, -1, 2**40, 0]
    with ab.on("cpu"):
        assert ab.sort(range(4), key=lambda i: ranks[i]).tolist() == [1, 3, 0, 2]
        assert ab.argsort(([1, 0, 1], [5.0, 9.0, 2.0])).tolist() == [1, 2, 0]


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(5, 30, 70), (1, 9, 1), (3, 0, 2)])
def test_along_an_axis(shape, axis):
    xs = np.random.default_rng(2).integers(-9, 9, shape, np.int16)
    with ab.on("cpu"):
        assert_identical(ab.sort(xs, axis=axis), np.sort(xs, axis))
        assert_identical(ab.argsort(xs, axis=axis), np.argsort(xs, axis, stable=True))


def test_columns_of_a_computed_matrix(device):
    xs = np.random.default_rng(3).integers(-99, 99, (17, 300), np.int8)
    assert_identical(ab.sort(-ab.asarray(xs), axis=0), np.sort(-xs, 0))


def test_an_input_travels_once_and_is_left_alone(remote, counted):
    xs = np.arange(70_000, dtype=np.float32)[::-1].copy()
    result = ab.sort(xs)
    assert xs[0] == 69_999
    xs[:] = 0
    assert_identical(result, np.arange(70_000, dtype=np.float32))
    assert counted.bytes_to_device == xs.nbytes


def test_an_error_in_the_key_is_raised(device):
    table = np.arange(3, dtype=np.uint8)
    with pytest.raises(IndexError, match="index 5"):
        ab.sort(np.uint8([0, 5, 1]), key=lambda x: table[x]).numpy()


@pytest.mark.parametrize(("xs", "axis"), [(1.0, -1), ([1], 1), ([[1]], -3), ([1], None)])
def test_a_missing_axis_is_refused(xs, axis):
    with pytest.raises(ab.ShapeError, match=r"no axis(.|\n)*test_sort.py"):
        ab.sort(xs, axis=axis)
