"""The order of sums, products and scans: the same on every device, and with NumPy's invariants."""

import math
import operator

import numpy as np
import pytest
from collectives import SEEDS, compose
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_same_bits

import abreast as ab
from abreast import config
from abreast.patterns import shares, tiling

INEXACT = [np.float32, np.float64, np.complex64]
LINES = [
    *[((length,), 0) for length in (7, 1000, 70_001)],
    *[((3, length), 1) for length in (5, 12, 20, 45, 300, 2100, 33_100)],
    ((70, 3), 0),
    ((300, 3), 0),
    ((16_500, 2), 0),
    ((2, 270, 131), 1),
]
"""Shapes and axes that between them take every pattern, in one piece and in several."""
SHAPES = st.lists(st.integers(1, 12) | st.integers(1, 300), min_size=1, max_size=3).filter(
    lambda shape: math.prod(shape) < 40_000
)


def normal(shape, dtype, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def along(line, shape, axis):
    """An array whose every line along an axis is this one."""
    return np.ascontiguousarray(np.moveaxis(np.broadcast_to(line, _last(shape, axis)), -1, axis))


def _last(shape, axis):
    return (*shape[:axis], *shape[axis + 1 :], shape[axis])


def computed(function, xs, *args, **options):
    """On the device that is forced, and by a kernel."""
    before = ab.stats()
    found = function(ab.asarray(xs), *args, **options).numpy()
    assert ab.stats().launches.total() > before.launches.total()
    assert ab.stats().fallbacks == before.fallbacks
    return found


def totals(xs, axis):
    """By a function that commutes, and by one that does not."""
    pairs = 1 + xs.real / 64, xs.real
    found = [computed(np.sum, xs, axis, initial=0.1), computed(np.cumsum, xs, axis)]
    found += [ab.reduce(compose, pairs, (0.5, 0.25), axis)[1], ab.scan(compose, pairs, axis)[1]]
    return tuple(map(np.asarray, found))


def assert_as_on_the_cpu(xs, axis):
    found = totals(xs, axis)
    with ab.on("cpu"):
        assert_same_bits(found, totals(xs, axis))


@pytest.mark.parametrize(("shape", "axis"), LINES, ids=str)
def test_every_pattern_has_the_cpus_bits(remote, shape, axis):
    assert_as_on_the_cpu(normal(shape, np.float32), axis)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@settings(max_examples=10)
@given(SHAPES, st.integers(0, 2), SEEDS)
def test_any_axis_of_any_shape_has_the_cpus_bits(remote, dtype, shape, axis, seed):
    assert_as_on_the_cpu(normal(shape, dtype, seed), axis % len(shape))


def rooted(i, j):
    """It has a loop, so a device takes it in other runs and shares than a stored array."""
    x = 2.0 + i
    for _ in range(j % 3 + 1):
        x = math.sqrt(x + j)
    return x


@pytest.mark.parametrize("shape", [(1, 2500), (3, 100), (2, 4200)], ids=str)
def test_a_producer_changes_no_bit(device, shape):
    stored = ab.tabulate(rooted, shape).numpy()
    for function in (np.sum, np.cumsum):
        with ab.on("cpu"):
            expected = computed(function, stored, 1)
        assert_same_bits(function(ab.tabulate(rooted, shape), 1), expected)


def test_neither_lanes_nor_shares_nor_threads_change_a_bit(monkeypatch):
    """Another producer makes a new kernel, which takes the tiling of the moment."""

    def results(function):
        arrays = [(ab.map(function, normal(shape, np.float32)), axis) for shape, axis in LINES]
        return tuple(f(xs, axis).numpy() for xs, axis in arrays for f in (np.sum, np.cumsum))

    with ab.on("cpu"):
        expected = results(lambda x: x)
        monkeypatch.setattr(tiling, "lanes_for", lambda *_: 8)
        monkeypatch.setattr(shares, "_SHARE", 1024)
        monkeypatch.setattr(config.THREADS, "get", lambda: 5)
        assert_same_bits(results(lambda x: x * 1), expected)


def test_a_scan_of_several_groups_has_the_cpus_bits_and_the_invariants(device):
    xs = np.maximum(normal([2, 1_100_000], np.float32), 0)
    found = computed(np.cumsum, xs, 1)
    steps = np.diff(found)
    assert (steps >= 0).all() and not steps[xs[:, 1:] == 0].any()
    np.testing.assert_allclose(found, np.cumsum(xs, 1, float), rtol=1e-5)
    with ab.on("cpu"):
        assert_same_bits(found[1], computed(np.cumsum, xs[1]))


def assert_keeps_invariants(shape, axis, dtype, seed):
    xs = normal(shape, dtype, seed)
    idle = np.random.default_rng(seed).random(shape) < 0.6
    later = np.delete(idle, 0, axis)
    assert not np.diff(computed(np.cumsum, np.where(idle, 0, xs), axis), axis=axis)[later].any()
    factors = np.where(idle, 1, 1 + xs / 64)
    assert not np.diff(computed(np.cumprod, factors, axis), axis=axis)[later].any()
    rising = computed(np.cumsum, np.where(idle, 0, abs(xs) ** 8).astype(dtype), axis)
    assert (np.diff(rising.real, axis=axis) >= 0).all()


@pytest.mark.parametrize("dtype", INEXACT)
def test_running_totals_are_flat_over_identities_and_monotonic(device, dtype):
    for shape, axis in LINES:
        assert_keeps_invariants(shape, axis, dtype, 1)


@settings(max_examples=20)
@given(SHAPES, st.integers(0, 2), SEEDS)
def test_so_are_those_along_any_axis_of_any_shape(device, shape, axis, seed):
    assert_keeps_invariants(shape, axis % len(shape), np.float32, seed)


def test_rolling_sums_of_squares_have_roots():
    squares = np.minimum(normal([1_000_000], float), 0) ** 2
    with ab.on("cpu"):
        for running in (computed(np.cumsum, squares), ab.scan(lambda a, b: a + b, squares).numpy()):
            assert (running[5:] >= running[:-5]).all()


def placed(length, dtype, filler, values, seed):
    """A line with some values side by side, at an odd place, so that branches part them."""
    line = np.full(length, filler, dtype)
    start = np.random.default_rng(seed).integers(length - len(values)) | 1
    line[start : start + len(values)] = values
    return line


def assert_as_in_order(ufunc, xs, axis):
    total, running = (np.sum, np.cumsum) if ufunc is np.add else (np.prod, np.cumprod)
    with np.errstate(all="ignore"):
        expected = running(xs, axis)
    np.testing.assert_array_equal(computed(running, xs, axis), expected)
    np.testing.assert_array_equal(computed(total, xs, axis), expected.take(-1, axis))


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize(("shape", "axis"), LINES, ids=str)
def test_what_stays_in_range_in_order_is_not_lost(shape, axis, dtype):
    """Powers of two, so that every order that stays in range is exact."""
    top = np.finfo(dtype).maxexp
    huge, big = 2.0 ** (top - 1), 2.0 ** (top * 3 // 4)
    cases = [
        (np.add, 0, [-huge, huge, huge, -huge]),
        (np.multiply, 1, [0, big, big, big]),
        (np.multiply, 1, [1 / big, big, big, 1 / big]),
        (np.multiply, 1, [big, 1 / big, 1 / big, big]),
    ]
    with ab.on("cpu"):
        for seed, (ufunc, filler, values) in enumerate(cases):
            line = placed(shape[axis], dtype, filler, values, seed)
            assert_as_in_order(ufunc, along(line, shape, axis), axis)


@pytest.mark.parametrize(("shape", "axis"), [((700,), 0), ((3, 200), 1), ((2, 200, 3), 1)])
def test_a_zero_and_then_overflow_or_underflow_and_then_overflow(device, shape, axis):
    length = shape[axis]
    for line in (np.arange(length), np.where(np.arange(length) < 20, 1e-30, 1e30)):
        assert_as_in_order(np.multiply, along(line.astype(np.float32), shape, axis), axis)


def test_a_long_product_from_zero():
    xs = np.arange(600_000, dtype=float)
    with ab.on("cpu"):
        assert_as_in_order(np.multiply, xs, 0)
        assert computed(np.nanprod, np.where(xs == 9, np.nan, xs)) == 0
        assert not computed(np.nancumprod, np.where(xs == 9, np.nan, xs)).any()
        assert ab.reduce(lambda a, b: a * b, xs, 1.0) == 0
        assert not ab.scan(operator.mul, xs).numpy().any()


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@settings(max_examples=15)
@given(st.integers(1, 40), st.integers(0, 300), SEEDS)
def test_a_sum_that_numpy_keeps_finite_is_finite(device, dtype, half, zeros, seed):
    huge = 2.0 ** (np.finfo(dtype).maxexp - 1)
    terms = np.array([huge, -huge] * (half % 5 + 1) + [0] * (half + zeros), dtype)
    xs = np.random.default_rng(seed).permuted(np.tile(terms, (8, 1)), axis=1)
    with np.errstate(all="ignore"):
        is_kept = np.isfinite(xs.sum(1)) | np.isfinite(xs.cumsum(1)[:, -1])
    assert not computed(np.sum, xs, 1)[is_kept].any()
    assert not computed(np.mean, xs, 1)[is_kept].any()


@settings(max_examples=25)
@given(st.lists(st.sampled_from([np.nan, np.inf, -np.inf, 0, -1, 1, 1, 1]), min_size=1), SEEDS)
def test_elements_that_are_extreme_themselves_give_numpys_totals(device, values, seed):
    line = placed(len(values) + 70, np.float32, 1, values, seed)
    for ufunc in (np.add, np.multiply):
        assert_as_in_order(ufunc, line, 0)


def test_a_nan_among_the_elements_changes_no_total_before_it(device):
    """So the line has not been taken in order, which would be slow."""
    xs = normal([40_000], np.float32)
    expected = computed(np.cumsum, xs)
    xs[-9] = np.nan
    assert_same_bits(computed(np.cumsum, xs)[:-9], expected[:-9])


def test_an_overflow_changes_no_other_reduction_in_its_pass(device):
    xs, scale = ab.asarray(np.arange(999, dtype=np.float32)), np.float32(1)
    alone = ab.sqrt(xs).sum().item()
    total, product = ab.sqrt(xs).sum(), ab.reduce(lambda a, b: a * b * scale, xs, 1)
    ab.evaluate(total, product)
    assert (total.item(), product.item()) == (alone, 0)


def test_a_product_that_is_split_or_streamed(remote):
    xs = np.arange(5000, dtype=np.float32)
    with ab.on("cpu", remote):
        assert computed(np.prod, xs) == 0


def test_a_product_over_axes_that_are_apart(device):
    xs = np.full((3, 2, 40), 1e30, np.float32)
    xs[0, :, 0] = 0
    assert computed(np.prod, xs, (0, 2)).tolist() == [0, 0]


def test_the_floats_in_tuples_and_records_count_too(device):
    slopes = np.where(np.arange(300), 1e30, 0)
    _, offsets = ab.scan(compose, (slopes, np.zeros(300)))
    assert not offsets.numpy().any()
    records = np.rec.fromarrays([slopes, np.arange(300)], names="x,n").view(np.ndarray)
    records["x"][:2] = 1, np.inf
    found = ab.scan(lambda a, b: a if a["x"] + 1 > b["x"] else b, records).numpy()
    assert_same_bits(found["n"], np.minimum(np.arange(300), 1))
