"""NumPy's running totals, searches, sets and quantiles. The wide tables run on the CPU alone."""

import operator

import numpy as np
import pytest
from array_oracle import agrees, same, sample

import abreast as ab

X, LONG, SHORT = sample(float, (3, 4, 5), nans=0.1), sample(float, 40, 1, 0.1), sample(float, 7, 2)

CALLS = {
    "cumsum": lambda x, long, short: (x.cumsum(), x.cumsum(1), x.T.cumsum(1), x[:0].cumsum(1)),
    "cumsum of bools": lambda x, long, short: np.cumsum(long > 0),
    "cumsum off the axes": lambda x, long, short: x.cumsum(3),
    "nancumprod": lambda x, long, short: np.nancumprod(x, -1),
    "accumulate": lambda x, long, short: np.maximum.accumulate(x),
    "diff": lambda x, long, short: (np.diff(x, 2, 1), np.diff(long, prepend=0), np.diff(x > 0)),
    "sort": lambda x, long, short: (np.sort(x, 1), np.sort(x, None), x.argsort(kind="stable")),
    "nonzero": lambda x, long, short: (*x.nonzero(), np.argwhere(x), np.argwhere(x[:0])),
    "searchsorted": lambda x, long, short: (
        np.sort(long).searchsorted(x),
        np.searchsorted(long, x, "right", np.argsort(long)),
        np.searchsorted(long[:0], x),
    ),
    "digitize": lambda x, long, short: (np.digitize(x, [0, 2.5]), np.digitize(x, [2, 1, 1], True)),
    "digitize by a zigzag": lambda x, long, short: np.digitize(x, [0, 2, 1]),
    "interp": lambda x, long, short: (
        np.interp(x, [-3, 0, 1, 3], [0.1, 5, np.inf, 2]),
        np.interp(x, [1], [5], -1, 2),
    ),
    "isin": lambda x, long, short: (np.isin(x, long), np.isin(x, [], invert=True)),
    "unique": lambda x, long, short: (np.unique(x, True, True, True), np.unique(x[:0])),
    "unique_all": lambda x, long, short: np.unique_all(long),
    "median": lambda x, long, short: (np.median(x, 1), np.nanmedian(x, (0, 2), keepdims=True)),
    "percentile of too much": lambda x, long, short: np.percentile(x, 101),
    "convolve": lambda x, long, short: (np.convolve(long, short), np.convolve(short, long, "same")),
    "correlate": lambda x, long, short: (
        np.correlate(long, short),
        np.correlate(short[:4], long, "same"),
        np.correlate(short, long, "full"),
        np.convolve(short[:4], long, "same"),
    ),
    "histogram": lambda x, long, short: np.histogram(short, 4, (short.min(), short.max())),
    "bincount": lambda x, long, short: np.bincount(abs(short).astype(int), minlength=9),
}


@pytest.mark.parametrize("name", CALLS)
def test_agrees_with_numpy(name):
    with ab.on("cpu"):
        agrees(CALLS[name], X, LONG, SHORT)


def test_a_search_on_every_device(device):
    agrees(lambda x: np.interp(x, [-3, 0, 1, 3], [0.1, 5, np.inf, 2]), LONG)


def test_nonzero_is_one_filter_and_its_indices_stay_on_the_device(device, counted):
    x = ab.asarray(X)
    x[x > 0]
    filtering = counted.launches.total()
    counted.reset()
    found = np.nonzero(x > 0)
    assert counted.launches.total() == filtering
    assert counted.bytes_to_host <= 8
    same(found, np.nonzero(X > 0))


def test_a_single_result_is_lazy_too(device, counted):
    def numbers(x):
        top = (x := x * 2).max()
        return np.searchsorted(x, top), np.interp(1, x, x), np.polyval(x, top), np.round(top / 7, 1)

    found = numbers(ab.asarray(np.arange(5.0)))
    assert not counted.launches
    same(found, numbers(np.arange(5.0)))


def test_a_convolution_of_two_long_arrays_goes_to_numpy():
    agrees(lambda a: np.convolve(a, a), sample(float, 513), fallbacks=1)


@pytest.mark.parametrize("method", ["linear", "lower", "higher", "midpoint", "nearest"])
def test_quantiles_have_numpys_bits(method):
    x = np.random.default_rng(0).standard_normal((9, 20))
    x[:4, :3] = x[5] = np.nan
    with ab.on("cpu"):
        for function in (np.percentile, np.nanpercentile):
            agrees(lambda a: function(a, [0, 12.3, 50, 99, 100], 1, method=method), x)


def test_weights_are_added_on_the_device():
    agrees(lambda a: np.bincount([0, 1, 1], a), SHORT[:3])


def test_the_array_apis_running_totals():
    found = ab.cumulative_sum(np.ones((2, 3), np.int8), axis=1, include_initial=True)
    same(found, np.array([[0, 1, 2, 3]] * 2))
    with pytest.raises(ValueError, match="axis"):
        ab.cumulative_prod(found)


@pytest.mark.parametrize("shape", [(2, 70_000), (300, 3), (300, 70), (3, 140, 9)])
def test_running_totals_of_several_pieces(shape):
    with ab.on("cpu"):
        agrees(lambda a: (a.cumsum(0), a.cumsum(1)), sample(float, shape))


@pytest.mark.parametrize("shape", [(2, 600), (2, 40, 2)])
def test_a_scan_along_an_axis(device, shape):
    x = sample(np.int64, shape)
    same(ab.scan(operator.add, x, axis=1), x.cumsum(1))


def test_a_scan_along_an_axis_keeps_operands_in_order():
    x = sample(float, (200, 3), nans=0.3)
    expected = np.array([[*ab.scan(max, column).numpy()] for column in x.T]).T
    same(ab.scan(max, x, axis=0), expected)
    same(ab.scan(lambda a, b: a, x, axis=0), np.broadcast_to(x[0], x.shape))
