"""`map`, `tabulate`, `map_rows` and `fromiter`, against NumPy and Python."""

import array
import functools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes
from oracle import DTYPES, agrees, assert_same_bits, edges, on_device

import abreast as ab

rng = np.random.default_rng(2)
A, B = rng.normal(size=(13, 70)), rng.normal(size=(70, 5))
XS, YS = rng.integers(-9, 9, 100), rng.integers(-9, 9, 77)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_at_lengths_around_the_tiles(device, dtype):
    for length in (1, 2, 15, 16, 17, 63, 65, 1023, 4097, 70_001):
        data = np.resize(edges(dtype), length)
        assert_same_bits(on_device(lambda x: x, data), data)


@settings(max_examples=25)
@given(shapes.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=40))
def test_operands_broadcast(device, drawn):
    a, b = (rng.integers(100, size=shape) for shape in drawn.input_shapes)
    assert_same_bits(ab.map(operator.sub, a, b), np.asarray(a - b))


@settings(max_examples=25)
@given(st.lists(st.sampled_from([0, 1, 2, 3, 31, 33]), max_size=3).map(tuple))
def test_tabulate_visits_every_index(device, shape):
    def digits(*indices):
        return sum(i * weight for i, weight in zip(indices, (1, 100, 10_000)))

    expected = np.array([digits(*index) for index in np.ndindex(shape)], int).reshape(shape)
    assert_same_bits(ab.tabulate(digits, shape), expected)


def test_python_numbers_are_weak_operands_and_numpy_scalars_are_not(device):
    data = np.ones(3, np.float32)
    assert_same_bits(ab.map(operator.mul, data, 0.7), data * 0.7)
    assert_same_bits(ab.map(operator.mul, data, np.float64(0.7)), data * np.float64(0.7))
    assert_same_bits(ab.map(operator.add, range(2, 11, 3), 1j), np.arange(2, 11, 3) + 1j)


def test_tuples_come_back_as_tuples(device, counted):
    total, (low, even) = ab.map(lambda x, y: (x + y, (min(x, y), x % 2 == 0)), XS, XS[::-1])
    assert_same_bits((total, low, even), (XS + XS[::-1], np.minimum(XS, XS[::-1]), XS % 2 == 0))
    assert counted.launches.total() == 1


@pytest.mark.parametrize("matrix", [A, A.T, A[:, :0], rng.normal(size=(5, 4, 3))[:, 0]], ids=str)
def test_map_rows(device, matrix):
    agrees(lambda row: sum((x * x for x in row), 0.0), matrix, skeleton=ab.map_rows)


@pytest.mark.parametrize(
    "make",
    [
        lambda: (XS[i] + YS[i] for i in range(77)),
        lambda: (i * i for i in range(90, -7, -4)),
        lambda: (x * y for x in XS for y in YS),
        lambda: (sum(A[i, k] * B[k, j] for k in range(70)) for i in range(13) for j in range(5)),
        lambda: (i + j * k for i in range(3) for j in [5, 6] for k in b"xyz"),
        lambda: (i * (x - y) for i, (x, y) in enumerate(zip(XS, YS), 5)),
        lambda: (x for x in reversed(XS)),
        lambda: (x / 3 for x in reversed([1, 2, 4])),
        lambda: (x + 1 for x in bytearray(b"\xff\x00")),
        lambda: (x for x in array.array("h", [-3, 4])),
        lambda: (n * x for n, x in [(1, 0.5), (2, 0.25)]),
        lambda: (max(row) for row in A),
        lambda: (x for row in A for x in row),
        lambda: (i - j for i in range(20) for j in range(i)),
        lambda: (100 // x + y for x in XS if x if x % 2 for y in range(x) if y != 3 for _ in b"ab"),
        lambda: (x * 2 for x in ab.asarray(XS)),
        lambda: (x for x in {3: "a", 4: "b"}),
        lambda: (a - b for a, b in zip(*[iter(range(10))] * 2)),
    ],
)
def test_fromiter(device, counted, make):
    assert_same_bits(ab.fromiter(make()), np.array(list(make())))
    assert counted.launches[device]


def test_fromiter_takes_up_where_an_iterator_stands_and_uses_it_up(device):
    for source in ([1, 2, 3], range(1, 4), np.array([1, 2, 3]), ab.asarray([1, 2, 3])):
        iterator = iter(source)
        next(iterator)
        generator = (x * 2 for x in iterator)
        assert ab.fromiter(generator).tolist() == [4, 6]
        assert list(generator) == []


def test_fromiter_converts_as_numpy_does(device):
    shifted = ab.fromiter(((x + 1) % 256 for x in b"\x00\xff"), np.uint8)
    assert_same_bits(shifted, np.array([1, 0], np.uint8))
    with pytest.raises(OverflowError):
        ab.fromiter((x + 1 for x in b"\x00\xff"), np.uint8).numpy()


def test_empty_inputs_give_empty_arrays_of_the_right_type(device):
    assert_same_bits(ab.map(lambda x: x / 2, np.empty((0, 3), int)), np.empty((0, 3)))
    assert_same_bits(ab.fromiter(i * j for i in range(0) for j in range(i)), np.empty(0, int))
    assert_same_bits(ab.map_rows(len, np.empty((0, 3))), np.empty(0, int))


def test_operators_are_numpys(device):
    x = ab.asarray(XS)
    assert_same_bits(abs(2 - x) * 0.5 + -x // XS.max(), abs(2 - XS) * 0.5 + -XS // XS.max())
    assert_same_bits((XS[::-1] < x) | (x == 3), (XS[::-1] < XS) | (XS == 3))


def started():
    generator = (x for x in range(3))
    next(generator)
    return generator


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: ab.map(min, XS, YS), ValueError, r"shapes \(100,\) and \(77,\)"),
        (lambda: ab.map(abs), ValueError, "needs an array"),
        (lambda: ab.map(abs, np.ones(2, np.float16)), TypeError, "float16"),
        (lambda: ab.map(abs, ["a"]), TypeError, "dtype <U1"),
        (lambda: ab.map(abs, [[1], [2, 3]]), ValueError, "not an array of numbers"),
        (lambda: ab.map(abs, np.ma.array([1], mask=[1])), TypeError, "masked"),
        (lambda: ab.tabulate(abs, -1), ValueError, "not a shape"),
        (lambda: ab.tabulate(abs, 2.5), ValueError, "not a shape"),
        (lambda: ab.tabulate(abs, 2**60), MemoryError, "too large"),
        (lambda: ab.tabulate(lambda *i: 1, (1,) * 65), ValueError, "65 dimensions"),
        (lambda: ab.random.default_rng(1).random((1,) * 65), ValueError, "65 dimensions"),
        (lambda: ab.map(lambda p: p[0] + p[1], [(1, 2), (3, 4)]), TypeError, "use ab.map_rows"),
        (lambda: ab.map(sum, zip(XS, XS)), TypeError, r"ab.map\(f, x, y\)"),
        (lambda: ab.map(np.vectorize(abs), XS), ab.UnsupportedError, "wrapped in np.vectorize"),
        (lambda: ab.map(functools.cache(abs), XS), ab.UnsupportedError, "in functools.cache"),
        (lambda: ab.map_rows(len, XS), ValueError, "needs a matrix"),
        (lambda: ab.fromiter([1, 2]), ValueError, "generator expression"),
        (lambda: ab.fromiter(started()), ab.UnsupportedError, "not been started"),
        (lambda: ab.reduce(min, XS, "a"), TypeError, "initial"),
        (lambda: ab.reduce(min, (XS, YS), (0, 0)), ValueError, "reduced together"),
        (lambda: ab.asarray(np.array(["2020"], "M8[D]")), TypeError, "datetime64"),
    ],
)
def test_bad_input_is_refused_at_the_users_line(call, error, cause):
    with pytest.raises(error, match=cause) as caught:
        call()
    assert (caught.value.span.filename, caught.value.span.function) == (__file__, "<lambda>")
    assert caught.value.remedy


def test_what_the_host_cannot_hold_raises_the_public_error():
    with pytest.raises(MemoryError) as caught, ab.on("cpu"):
        ab.zeros(2**56).numpy()
    assert caught.type is ab.OutOfMemoryError
