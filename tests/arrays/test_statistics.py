"""NumPy's reductions on lazy arrays. The wide tables run on the CPU alone."""

import operator

import numpy as np
import pytest
from array_oracle import agrees, same, sample

import abreast as ab

REDUCTIONS = [np.sum, np.prod, np.min, np.max, np.ptp, np.any, np.all, np.count_nonzero]
REDUCTIONS += [np.mean, np.var, np.std, np.average, np.argmin, np.argmax]
REDUCTIONS += [np.nansum, np.nanprod, np.nanmin, np.nanmax, np.nanmean, np.nanvar, np.nanstd]
REDUCTIONS += [np.nanargmin, np.nanargmax]
X = sample(float, (3, 4, 5), nans=0.05)


@pytest.fixture
def cpu():
    with ab.on("cpu"):
        yield


@pytest.mark.parametrize("function", REDUCTIONS)
def test_every_reduction(cpu, function):
    for array in (X, X[:0], X[:, :0]):
        if array.size or function is not np.average:
            agrees(lambda a: function(a, 1), array, exact=False)
            agrees(lambda a: function(a, axis=0, keepdims=True), array, exact=False)


@pytest.mark.parametrize("axis", [None, -1, (0, 2), (2, 1), (), 3, (1, 1), 1.0])
@pytest.mark.parametrize("keepdims", [False, True])
def test_axes_of_an_array_and_of_its_views(cpu, axis, keepdims):
    for view in (lambda a: a, lambda a: a.transpose(1, 2, 0)):
        agrees(lambda a: view(a).sum(axis, keepdims=keepdims), X)
    agrees(lambda a: a.transpose(2, 0, 1).argmax(axis, keepdims=keepdims), X)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f4", "c8"])
def test_dtypes_of_results(cpu, dtype):
    agrees(lambda a: (a.sum(), a.max(), a.argmin(), a.var()), sample(dtype, 70), exact=False)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: a.sum((0, 2), initial=5, where=a > 0),
        lambda a: a.sum(dtype=np.float32, where=a[0] > 0),
        lambda a: a.max(1, where=a > 3, initial=1),
        lambda a: a.max(where=a > 0),
        lambda a: a[:0].min(0, initial=2),
        lambda a: a.var(1, where=a > 0, ddof=1),
        lambda a: np.var(a, 1, correction=4),
        lambda a: np.nanvar(a, 1, ddof=4),
        lambda a: np.var(a, ddof=1, correction=1),
        lambda a: np.average(a, 1, np.arange(4), returned=True),
        lambda a: np.average(a, 1, [1, -1, 0, 0]),
        lambda a: np.nanargmax(a * np.nan, 1),
        lambda a: np.argmin(abs(a[0, 0]) + np.inf),
        lambda a: np.trace(a, 1),
        lambda a: np.sum(a[0, 0, 0], keepdims=True),
        lambda a: np.maximum.reduce(a),
        lambda a: np.logical_xor.reduce(a > 0, 1, out=a[:, 0] > 0),
        lambda a: np.bitwise_or.accumulate(a > 3, 2),
        lambda a: (a[1:] * 0 + 1e300).prod((0, 2), initial=0),
        lambda a: a.sum(1, out=a[:, 0].copy()),
    ],
)
def test_options(cpu, call):
    agrees(call, X, exact=False)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda a: a[:0].max(), ab.ShapeError),
        (lambda a: a[:0].argmin(), ab.ShapeError),
        (lambda a: a.sum(where=np.ones(7, bool)), ab.ShapeError),
        (lambda a: np.var(a, ddof=1, correction=1), ab.ConfigError),
    ],
)
def test_errors_have_their_documented_types_and_are_no_fallbacks(call, error, counted):
    with pytest.raises(ValueError) as expected:
        call(X)
    with pytest.raises(error) as raised:
        call(ab.asarray(X))
    assert raised.value.cause == str(expected.value) and not counted.fallbacks


def test_what_is_lacking_runs_on_numpy():
    agrees(lambda a: a.mean(dtype=int), sample(int, 5), fallbacks=1)


def test_dropping_imaginary_parts_warns_once():
    with pytest.warns(np.exceptions.ComplexWarning) as caught:
        total = ab.asarray([1 + 2j, 3]).sum(dtype=float)
    assert (total.item(), len(caught)) == (4, 1)


def test_on_every_device(device):
    agrees(lambda a: (a.argmax(1), np.nanmean(a)), X, exact=False)


@pytest.mark.parametrize("width", [2, 7, 31, 32, 100])
def test_short_and_long_rows(cpu, width):
    agrees(lambda a: (a.sum(0), a.sum(1), a.argmin(0), a.argmin(1)), sample(float, (700, width)))


def test_a_sum_has_the_bits_of_reduce(device):
    x = ab.asarray(np.random.default_rng(0).standard_normal(300, np.float32))
    assert x.sum().item() == ab.reduce(operator.add, x, 0).item()


def test_a_variance_is_accurate_far_from_zero(cpu):
    x = np.random.default_rng(0).standard_normal(10**5, np.float32) + 1e4
    assert float(ab.asarray(x).var()) == pytest.approx(x.var(dtype=float), rel=1e-5)


def test_a_mean_is_lazy_and_one_pass_with_its_producer(cpu, counted):
    x = np.linspace(0, 1, 1000)
    mean = np.exp(ab.asarray(x)).mean()
    assert not counted.launches
    same(mean, np.exp(x).mean(), exact=False)
    assert counted.launches.total() <= 2  # The other divides.


@pytest.mark.parametrize("function", [np.ptp, np.nanmean, np.nanmax])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_totals_that_are_needed_together_take_one_pass(cpu, counted, function, axis):
    x = sample(float, (40, 50))
    ab.evaluate(ab.asarray(x).mean(axis))
    for_a_mean = counted.launches.total()
    same(function(ab.asarray(x), axis), function(x, axis), exact=False)
    assert counted.launches.total() <= 2 * for_a_mean


def test_keeping_an_axis_costs_no_launch(cpu, counted):
    x = sample(float, (40, 50))
    same(ab.asarray(x).sum(1, keepdims=True), x.sum(1, keepdims=True))
    assert counted.launches.total() == 1


def test_a_place_beyond_32_bits(cpu):
    place = 2**31 + 3
    assert int(ab.tabulate(lambda i: i == place, place + 5).argmax()) == place


@pytest.mark.parametrize("function", ["sum", "std", "cumsum", "diff"])
def test_a_large_numpy_array_is_read_in_place_and_at_once(cpu, monkeypatch, function):
    x = np.asfortranarray(sample(float, (300, 200)))
    expected = getattr(np, function)(x, axis=0)
    monkeypatch.delattr("abreast.arrays.memory.intake.copied")
    found = getattr(ab, function)(x, axis=0)
    monkeypatch.undo()
    x[:] = 0
    same(found, expected, exact=False)
