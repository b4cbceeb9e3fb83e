"""NumPy's functions that are not ufuncs, on numbers and on rows, and the methods of rows."""

import importlib
import math

import numpy as np
import pytest
from oracle import COMPLEXES, FLOATS, agrees, edges, in_python, on_device, pairs

import abreast as ab
from abreast.errors import UnsupportedError
from abreast.frontend import prelude


def sample(kind, shape):
    rng = np.random.default_rng(0)
    values = rng.standard_normal(shape) * 10 ** rng.uniform(-2, 2, shape)
    if kind in COMPLEXES:
        return (values + 1j * rng.standard_normal(shape)).astype(kind)
    return (values if kind in FLOATS else values.astype(np.int64)).astype(kind)


@pytest.mark.parametrize("kind", [np.int8, np.float32, np.complex128])
def test_functions_of_numbers(device, kind):
    def results(a, b):
        chosen = np.where(a, b, 2), np.where(a > b, 1, 0.5), np.clip(a, 1, b), np.clip(a, None, 2)
        close = (
            np.isclose(a, b),
            np.isclose(a, b, rtol=0.45, atol=0),
            np.isclose(a, b, equal_nan=True),
        )
        finite = np.nan_to_num(a), np.nan_to_num(a, nan=1, posinf=2, neginf=3)
        return *chosen, *close, *finite, np.real(a), np.imag(a), np.dot(a, 2), np.sum(a), np.max(a)

    agrees(results, *pairs(edges(kind), edges(kind)))


def test_python_numbers_become_typed(device):
    def results(x):
        one, x = np.float32(1), float(x)
        return np.where(x, x, 1) * one, np.clip(x, 0, 1) * one, np.round(x) * one, np.real(x) * one

    agrees(results, np.array([0.1, 2.5]))


def test_clip_ignores_python_bounds_that_the_type_cannot_reach(device):
    low, high = -1, 2**40
    agrees(lambda x: (np.clip(x, low, high), x.clip(3, 300), np.clip(x, 0.5, 7)), edges(np.uint8))


@pytest.mark.parametrize("kind", [np.int32, np.float32, np.complex128])
def test_round(device, kind):
    values = sample(kind, 50) if kind is np.int32 else np.append(edges(kind), sample(kind, 50))
    places = np.array([0, 1, 2, 7, 15, 16, 23, 30, 400, -1, -2, -17, -30])

    def results(x, n):
        return np.round(x), np.around(x, 2), x.round(-1), np.round(x, n), round(x.real, n)

    agrees(results, *pairs(values, places))


@pytest.mark.parametrize("kind", FLOATS)
def test_angle_sinc_and_signed_infinities(device, kind):
    def results(x):
        z = x + 1j
        return np.angle(z), np.angle(z, deg=True), np.angle(x), np.sinc(x)

    values = np.array([0.0, 0.25, -0.5, 1.5, -7.3], kind)
    for actual, expected in zip(on_device(results, values), in_python(results, values)):
        np.testing.assert_allclose(actual, expected, rtol=8 * np.finfo(kind).eps, strict=True)
    agrees(lambda x: (np.isposinf(x), np.isneginf(x)), edges(kind))


@pytest.mark.parametrize("kind", [np.bool_, np.uint8, np.float32, np.complex128])
def test_sums_of_one_block_have_numpys_bits(device, kind):
    data = sample(kind, 64 if kind in COMPLEXES else 128)
    agrees(lambda n: (data[:n].sum(), np.mean(data[: n + 1])), np.arange(len(data) + 1))


@pytest.mark.parametrize("kind", [np.int16, np.float32])
def test_statistics(device, kind):
    def results(row):
        return row.var(), np.std(row, ddof=1), np.sum(row * 2, dtype=np.float64), np.ptp(row)

    agrees(results, sample(kind, (9, 21)), skeleton=ab.map_rows)


def test_long_sums_do_not_drift(device):
    matrix = np.full((3, 5003), 0.1, np.float32)
    matrix[1, 7], matrix[2] = np.inf, abs(sample(np.float32, 5003))
    sums = on_device(lambda row: row.sum(), matrix, skeleton=ab.map_rows)
    np.testing.assert_allclose(sums, [math.fsum(row) for row in matrix], rtol=2e-7)


@pytest.mark.parametrize("kind", [np.bool_, np.int8, np.float32, np.complex128])
def test_searches(device, kind):
    values = np.array([1, 0, -2, 1, np.nan if kind in (*FLOATS, *COMPLEXES) else 3]).astype(kind)
    matrix = np.random.default_rng(1).choice(values, (100, 4))

    def results(row):
        extremes = row.min(), row.max(), np.amin(row), np.amax(row), row.argmin(), np.argmax(row)
        return *extremes, row.any(), np.all(row), np.count_nonzero(row), (row * row).argmax()

    agrees(results, matrix, skeleton=ab.map_rows)


@pytest.mark.parametrize("kind", [np.bool_, np.int8, np.float32])
def test_products(device, kind):
    weights = np.arange(11, dtype=np.uint8)

    def results(row):
        return row.prod(), row.dot(row), np.dot(row, weights), np.dot(row, 2)[1]

    matrix = np.random.default_rng(2).integers(-9, 9, (20, 11)).astype(kind)
    agrees(results, matrix, skeleton=ab.map_rows)


def test_reductions_of_tuples_and_lists(device):
    items = [0.5, 0.25, 3.0]

    def results(x):
        of_tuples = np.sum((x, 0.1)), np.max([x, x + 1]), np.argmin((1, x)), np.prod((x, x, 2))
        return *of_tuples, np.mean(items) * x, np.dot((x, x, 1), items), np.sum(range(int(x)))

    agrees(results, np.float32([1.5, 4, 12]))


def test_elementwise_functions_of_rows(device):
    def results(row):
        kept = np.where(row > 0, row, 0).sum(), row.clip(-1, 1).sum(), np.round(row, 1)[2]
        return *kept, row.astype(np.int32).sum(), np.allclose(row, row.conj()), np.imag(row)[0]

    agrees(results, sample(np.float32, (9, 5)), skeleton=ab.map_rows)


@pytest.mark.parametrize(
    ("function", "error", "text"),
    [
        (lambda m: np.where(m[0]), UnsupportedError, "depend on the elements"),
        (lambda m: np.unique(m[0]), UnsupportedError, "not available"),
        (lambda m: np.any(x > 1 for x in m[0]), UnsupportedError, "Python's own"),
        (lambda m: m[0, :0].min(), ValueError, "zero-size"),
        (lambda m: m[0, :0].argmax(), ValueError, "empty"),
        (lambda m: np.dot(m[0], m[0, 1:]), ValueError, "not aligned"),
    ],
)
def test_errors(device, function, error, text):
    with pytest.raises(error, match=text):
        on_device(function, np.ones((2, 2, 2)), skeleton=ab.map_rows)


@pytest.mark.parametrize(
    ("mirror", "originals"),
    [
        ("number_methods", [int, float, np.generic]),
        ("real_ufuncs", [np]),
        ("complex_ufuncs", [np]),
    ],
)
def test_no_import_can_be_taken_for_an_implementation(mirror, originals):
    for name, value in vars(importlib.import_module(f"{prelude.__name__}.{mirror}")).items():
        if name != "select" and name[0] != "_" and any(hasattr(x, name) for x in originals):
            assert value.__module__.startswith(prelude.__name__), name
