"""`@ab.fuse`, which must do just what the plain function does."""

import copy
import dataclasses
import inspect
import pickle
import tracemalloc
from typing import NamedTuple

import numpy as np
import pytest
from numpy import ones
from oracle import assert_same_bits

import abreast as ab
from abreast.runtime import pools

X = np.random.default_rng(0).random((6, 8))
calls = 0


@pytest.fixture(autouse=True)
def on_the_cpu():
    with ab.on("cpu"):
        yield


def assert_alike(ours, numpys):
    assert type(ours) is type(numpys)
    if isinstance(ours, np.ndarray | np.generic):
        np.testing.assert_array_equal(ours, numpys, strict=True)
    elif isinstance(ours, dict) or dataclasses.is_dataclass(ours):
        assert_alike(*[[*getattr(x, "__dict__", x).items()] for x in (ours, numpys)])
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, numpys, strict=True):
            assert_alike(*pair)
    else:
        assert ours == numpys


def agree(function, make=lambda x: (x,)):
    """In the results, and in what is left in the arguments."""
    ours, numpys = X.copy(), X.copy()
    our_args, numpys_args = make(ours), make(numpys)
    assert_alike(ab.fuse(function)(*our_args), function(*numpys_args))
    assert_alike((ours, our_args), (numpys, numpys_args))


@ab.fuse
def nearest(lat, lon):
    """The least distance."""
    return np.sqrt((lat - 30) ** 2 + (lon - 90) ** 2).min()


def test_one_pass(device, counted):
    with ab.on(device):
        assert_alike(nearest(X, X[::-1]), nearest.__wrapped__(X, X[::-1]))
    assert counted.launches == {device: 1} and not counted.fallbacks
    assert f"on {device}" in ab.explain(nearest) and ".min()" in ab.explain(nearest)


def test_nothing_is_copied():
    x, scaled = np.ones((2, 2**18)), ab.fuse(lambda x, y: {"result": x * y[::-1] + 1})
    for function, most in ((nearest, 0.1), (scaled, 1.2)):
        function(*x)
        pools._host.release_idle()
        tracemalloc.start()
        function(*x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < most * x[0].nbytes


def test_it_looks_like_the_function():
    assert pickle.loads(pickle.dumps(nearest)) is nearest
    assert (nearest.__doc__, str(inspect.signature(nearest))) == (
        "The least distance.",
        "(lat, lon)",
    )


def test_small_arrays_stay_on_numpy_unless_a_device_is_named(counted):
    with ab.on("auto"):
        nearest(X, X)
        assert not counted.launches and "on NumPy" in ab.explain(nearest)
        nearest(big := np.ones(2**19), big)
    assert counted.launches


class Pair(NamedTuple):
    low: object
    high: object


@dataclasses.dataclass(frozen=True)
class Result:
    values: object


def test_results_in_containers():
    agree(lambda x: (x + 1, [x[0] * 2, 3], {"a": Pair(x[0, 0] + 1, (x * 2).T)}, Result(-x), None))


def test_results_alias_as_they_would():
    x = X.copy()
    same, view, twin, y, row = ab.fuse(lambda x: (x, x[1:, 2], x.copy(), y := x + 1, y[0]))(x)
    assert same is x and np.shares_memory(view, x) and np.shares_memory(y, row)
    assert not np.shares_memory(twin, x) and twin.flags.writeable and y.flags.writeable


def shift(a, b):
    a += b
    b[0] = a[1] * 2
    return a + b


def swap(a, b):
    a[:], b[:] = b.copy(), a.copy()


@pytest.mark.parametrize("function", [shift, swap])
@pytest.mark.parametrize(
    "make",
    [
        lambda x: (x[:3], x[3:]),
        lambda x: (x, x),
        lambda x: (x[1:], x[:-1]),
        lambda x: (x[:, 0], x[::-1, 1]),
        lambda x: (x.T, x.T.astype(">f8")),
    ],
)
def test_writes_reach_the_arguments(device, function, make):
    with ab.on(device):
        agree(function, make)


def test_writes_are_kept_if_it_raises():
    @ab.fuse
    def fails(x):
        x += 1
        raise KeyError

    with pytest.raises(KeyError):
        fails(x := X.copy())
    assert_same_bits(x, X + 1)


def test_a_read_only_argument_is_not_written():
    with pytest.raises(ValueError, match="read-only"):
        ab.fuse(shift)(np.frombuffer(bytes(16)), np.ones(2))


def test_containers_of_arguments_can_be_changed():
    def update(columns, history):
        columns["c"] = columns.pop("a") * columns["b"]
        history.append(columns["c"] + 1)
        return columns

    agree(update, lambda x: ({"a": x[0], "b": x[1]}, []))


def test_methods_and_their_attributes():
    class Model:
        @ab.fuse
        def fit(self, x):
            self.weights = x * 2

    (model := Model()).fit(X)
    assert_alike(model.weights, X * 2)


def test_an_array_that_escapes_keeps_its_values():
    kept, x = [], X.copy()
    result = ab.fuse(lambda x: kept.append((y := x + 1) * x) or y)(x)
    x[:], result[:] = 0, 0
    assert_same_bits(kept[0], (X + 1) * X)


def ramp(n):
    return np.arange(n) * ones(n)


def test_arrays_that_it_makes_are_lazy(counted):
    def made(x):
        assert isinstance(x, np.ndarray) and np.isscalar(x[0, 0]) and not np.isscalar(x)
        return np.zeros(x.shape) + np.asarray(x) + ramp(8)

    agree(made)
    assert counted.launches == {"cpu": 1} and not counted.fallbacks


def test_a_loop_over_elements_needs_no_kernels(counted):
    def running(x):
        for i in range(1, 8):
            x[0, i] = x[0, i - 1] * 0.5 + x[1, -i]

    agree(running)
    assert not counted.launches


def test_globals_are_written_and_numpys_seeds_kept():
    def draws(x):
        global calls
        calls += 1
        return np.zeros(8) + x * np.random.default_rng(5).standard_normal(8)

    agree(draws)
    agree(lambda x: np.random.default_rng(5).shuffle(x))
    assert calls == 2


def test_lazy_arguments_give_lazy_results(counted):
    result = nearest(ab.asarray(X), x := X.copy())
    x[:] = 0
    assert isinstance(result, ab.Array) and not counted.launches
    assert result == nearest.__wrapped__(X, X)


def test_what_abreast_lacks_runs_on_numpy(counted):
    agree(lambda x: np.unwrap(x * 9) + 1)
    assert counted.fallbacks == 1
    agree(lambda x: np.fill_diagonal(x, 7) or np.add.at(x, [0, 0], 1) or x.partition(2))


def test_scipys_functions_are_fused(counted):
    special = pytest.importorskip("scipy.special")

    def function(x):
        return special.erf(x) + special.erfc(x / 2) * special.ndtr(-9 * x) + special.expit(x)

    np.testing.assert_allclose(ab.fuse(function)(X), function(X), rtol=1e-14)
    assert counted.launches == {"cpu": 1} and not counted.fallbacks


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (np.ma.masked_array([1.0, 2.0], [True, False]), "masked"),
        (np.array([1, 2**70], object), "object"),
        (np.array(["a", "b"]), "<U1"),
        (np.array([1, 2], "timedelta64[s]"), "timedelta64"),
    ],
)
def test_other_data_is_never_misread(data, name, counted):
    agree(lambda x: x + x, lambda _: (copy.copy(data),))
    assert counted.fallbacks == 1 and not counted.launches
    with pytest.raises(TypeError, match=name):
        ab.asarray(data)


def test_masks_and_series_keep_their_meaning():
    masked = np.ma.masked_array(X[0], X[0] > 0.5)
    assert ab.fuse(lambda x: (x + masked).sum())(X) == (X + masked).sum()
    series = pytest.importorskip("pandas").Series(X[0], index=[*"abcdefgh"])
    for function in (lambda x, s: x * s, lambda x, s: s * x, np.hypot):
        assert ab.fuse(function)(X[1], series).equals(function(X[1], series))
    assert_same_bits(ab.asarray(series) + 1, X[0] + 1)


def test_fastmath_fuses_a_multiplication_and_an_addition():
    def function(x):
        return x * 10.0 - 1.0

    tenth = np.array([0.1])
    assert (ab.fuse(function)(tenth), ab.fuse(fastmath=True)(function)(tenth)) == (0, 2.0**-54)
