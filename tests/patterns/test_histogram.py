"""`histogram` and `bincount` against NumPy's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import FLOATS, INTEGERS, assert_same_bits, edges

import abreast as ab

SEAMS = [16, 2048, 16400, 18432]
"""Of vectors, steps and shares."""
lengths = st.builds(int.__add__, st.sampled_from(SEAMS), st.integers(-1, 1)) | st.integers(0, 9)


def agrees(xs, *args, **options):
    assert_same_bits(ab.histogram(xs, *args, **options), np.histogram(xs, *args, **options))


@settings(max_examples=25)
@given(lengths, st.integers(1, 300), st.floats(-100, 100), st.floats(0.01, 1000))
def test_numbers_on_and_beside_the_edges(device, length, bins, low, width):
    bounds, rng = (low, low + width), np.random.default_rng(bins)
    on = np.histogram_bin_edges(np.float32([]), bins, bounds)
    between = rng.uniform(low - width, low + 2 * width, bins).astype(np.float32)
    near = [on, np.nextafter(on, -np.inf), np.nextafter(on, np.inf), between, edges(np.float32)]
    agrees(rng.choice(np.concatenate(near), length), bins, bounds)


def test_fastmath_moves_no_number_to_another_bin():
    on = np.histogram_bin_edges(np.float32([]), 256, (0, 3.0))
    xs = np.concatenate([on, np.nextafter(on, -1), np.nextafter(on, 4)])
    with ab.on("cpu"):
        found = ab.fuse(fastmath=True)(lambda x: ab.histogram(x, 256, (0, 3.0))[0])(xs)
    assert_same_bits(found, np.histogram(xs, 256, (0, 3.0))[0])


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS])
def test_every_dtype(dtype):
    xs = edges(dtype)
    with ab.on("cpu"):
        agrees(xs, 7, (-4, 300))
        agrees(xs[abs(xs.astype(float)) < 1e30], 7)


def test_given_edges(device):
    xs = np.append(edges(np.float32), np.random.default_rng(0).normal(size=3000).astype("f4"))
    for given_edges in ([-np.inf, 0.1, 0.1, 1, 2.5, 7], [0, 1], [3], np.arange(-9, 9) / 3):
        agrees(xs.reshape(-1, 5), given_edges)


@pytest.mark.parametrize("xs", [[], [2.5, 2.5], 3.0, np.zeros((0, 3))])
def test_no_spread(device, xs):
    agrees(xs)
    agrees(xs, 4, (2.5, 2.5))


def test_a_generator():
    assert ab.bincount(i * i % 4 for i in range(9) if i).tolist() == [4, 4]


def test_density():
    agrees(np.random.default_rng(1).normal(size=99), [-2, 0, 0.5, 3], density=True)


def test_a_producer_is_fused(remote, counted):
    counts, _ = ab.histogram(ab.tabulate(lambda i: i % 10, 50_000), 5, (0, 10))
    ab.evaluate(counts)
    assert counted.launches.total() == 2
    assert counts.tolist() == [10_000] * 5


@pytest.mark.parametrize("limit", [1, 2047, 2048, 8191, 8192, 40_000])
def test_bincount(device, limit):
    xs = np.random.default_rng(2).integers(limit, size=20_000, dtype=np.uint16)
    assert_same_bits(ab.bincount(xs, minlength=limit), np.bincount(xs, minlength=limit))


@pytest.mark.parametrize("xs", [[], [True, True], np.uint8([255, 0]), np.int8([127])])
def test_bincount_at_the_ends_of_a_dtype(device, xs):
    for minlength in (0, 300):
        expected = np.bincount(np.array(xs, int), minlength=minlength)
        assert_same_bits(ab.bincount(xs, minlength=minlength), expected)


@pytest.mark.parametrize(
    ("name", "args", "error"),
    [
        ("histogram", ([1.0], 0), ValueError),
        ("histogram", ([1.0], 2.5), TypeError),
        ("histogram", ([1.0], [2, 1]), ValueError),
        ("histogram", ([1.0], [[1, 2]]), ValueError),
        ("histogram", ([1.0], 3, (2, 1)), ValueError),
        ("histogram", ([1.0], 3, (0, np.inf)), ValueError),
        ("histogram", ([1.0, np.nan],), ValueError),
        ("bincount", ([1, -1],), ValueError),
        ("bincount", ([[1]],), ValueError),
        ("bincount", (np.ones(1),), TypeError),
        ("bincount", ([1], None, -1), ValueError),
        ("bincount", ([1], None, 1.5), TypeError),
    ],
)
def test_numpys_errors(name, args, error):
    with pytest.raises(error):
        getattr(np, name)(*args)
    with pytest.raises(error, match=r"test_histogram\.py"):
        getattr(ab, name)(*args)


def test_what_is_not_supported_says_so():
    with pytest.raises(ab.UnsupportedError, match="histogram_bin_edges"):
        ab.histogram([1], "auto")
    with pytest.raises(ab.DTypeError, match="real numbers"):
        ab.histogram([1j])


def test_a_range_whose_width_overflows_is_refused():
    with pytest.raises(ab.ConfigError, match="overflows float64"):
        ab.histogram([-1e308, 1e308], 1)
