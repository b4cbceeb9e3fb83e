"""`sort` and `argsort` against NumPy's stable sort and Python's."""

import numpy as np
import pytest
from collectives import Line, lines, peak_memory, resident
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


def test_named_tuples_and_generators():
    slopes, offsets = lines(50)
    with ab.on("cpu"):
        found = ab.sort(Line(slopes, offsets), key=lambda line: line.offset)
        assert_identical(found.slope, slopes[offsets.argsort()])
        assert ab.sort(-i * i for i in range(5) if i != 2).tolist() == [-16, -9, -1, 0]


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(5, 30, 70), (1, 9, 1), (3, 0, 2)])
def test_along_an_axis(shape, axis):
    xs = np.random.default_rng(2).integers(-9, 9, shape, np.int16)
    with ab.on("cpu"):
        assert_identical(ab.sort(xs, axis=axis), np.sort(xs, axis))
        assert_identical(ab.argsort(xs, axis=axis), np.argsort(xs, axis, stable=True))


@pytest.mark.parametrize("length", [3, 64, 65, 5000])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_a_cpu_sorts_each_line_in_one_go(counted, dtype, length):
    xs = awkward(dtype, 70 * length).reshape(70, length)
    with ab.on("cpu"):
        assert_identical(ab.sort(xs), np.take_along_axis(xs, np.argsort(xs, stable=True), 1))
        assert counted.launches.total() == 1
        assert_identical(ab.argsort(xs.T, axis=0), np.argsort(xs.T, 0, stable=True))


def test_records_are_ordered_by_their_fields(device):
    xs = np.zeros(700, [("a", "i1"), ("inner", [("b", "?"), ("c", "f4")])])
    xs["a"], xs["inner"]["b"], xs["inner"]["c"] = (
        awkward("i1"),
        np.arange(700) % 2,
        awkward("f4")[::-1],
    )
    assert_identical(ab.sort(xs), xs[np.argsort(xs, stable=True)])


def test_columns_of_a_computed_matrix(device):
    xs = np.random.default_rng(3).integers(-99, 99, (17, 300), np.int8)
    assert_identical(ab.sort(-ab.asarray(xs), axis=0), np.sort(-xs, 0))


LONG = 2**20 + 77
"""A CPU splits so many into parts."""


def long_arrays(rng):
    bits = rng.integers(2**32, size=LONG, dtype=np.uint32)
    yield bits.view(np.float32)
    yield rng.choice(np.append(awkward(np.float32), rng.normal(size=9999).astype("f4")), LONG)
    yield np.where(bits % 100_000, bits % 300, bits).astype(np.float32)
    yield np.where(bits % 9, 1, bits).astype(np.float32)
    yield np.zeros(LONG, np.float32)
    yield np.arange(LONG, dtype=np.float32)[::-1]
    yield rng.normal(size=LONG)
    yield np.append(rng.integers(-(2**20), 2**20, LONG), edges(np.int64))


def test_long_arrays_that_split_evenly_or_not():
    with ab.on("cpu"):
        for xs in long_arrays(np.random.default_rng(4)):
            assert_identical(ab.sort(xs), xs[np.argsort(xs, stable=True)])


def test_parts_are_sorted_stably_by_a_key(counted):
    xs, modulus = np.random.default_rng(5).integers(2**31, size=LONG), 100_003
    with ab.on("cpu"):
        found = ab.argsort(xs, key=lambda x: x % modulus, descending=True)
        assert_identical(found, np.argsort(-(xs % modulus), stable=True))
    assert counted.launches.total() < 9, "a pass for each digit would take 18"


def test_a_sort_needs_twice_its_input(device):
    for length in (2**17, 2**20) if device == "cpu" else (2**17,):
        xs = resident(np.random.default_rng(6).random(length, np.float32))
        assert xs.nbytes <= peak_memory(lambda xs=xs: ab.sort(-xs)) < 2.1 * xs.nbytes


def test_the_memory_of_indices_and_of_lines():
    with ab.on("cpu"):
        xs, table = (
            resident(np.random.default_rng(6).random(n, "f4")) for n in (2**21, (512, 4096))
        )
        assert peak_memory(lambda: ab.argsort(xs)) < 3.2 * xs.nbytes
        assert peak_memory(lambda: ab.sort(table, axis=0)) < 2.1 * table.nbytes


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


@pytest.mark.parametrize(("xs", "axis"), [(1.0, -1), ([1], 1), ([[1]], -3)])
def test_a_missing_axis_is_refused(xs, axis):
    with pytest.raises(ab.ShapeError, match=r"no axis(.|\n)*test_sort.py"):
        ab.sort(xs, axis=axis)


@pytest.mark.parametrize("name", ["sort", "argsort"])
def test_numpys_arguments_are_taken(name):
    ours, numpys = getattr(ab, name), getattr(np, name)
    grid = np.random.default_rng(0).permutation(12).reshape(3, 4)
    records = np.array([(1, 9), (0, 7), (2, 7), (-1, 9)], [("a", "i4"), ("b", "f8")])
    for args in (grid, 0), (grid, None), (grid, 1, "heapsort"), (records, -1, "stable", "b"):
        assert ours(*args).tolist() == numpys(*args).tolist()
    for options in {"kind": "bubble"}, {"order": "c"}, {"order": "a", "key": abs}:
        with pytest.raises(ab.ConfigError, match=next(iter(options))):
            ours(records, **options)
