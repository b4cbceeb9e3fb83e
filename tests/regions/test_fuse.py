"""`@ab.fuse`, which must do just what the plain function does."""

import copy
import dataclasses
import inspect
import pickle
import tracemalloc
from typing import NamedTuple

import numpy as np
import pytest
import region_oracle
from numpy import ones
from oracle import assert_same_bits

import abreast as ab

X = np.random.default_rng(0).random((6, 8))
LARGE = np.random.default_rng(0).random((512, 1024))
calls = 0


@pytest.fixture(autouse=True)
def on_the_cpu():
    with ab.on("cpu"):
        yield


def agree(function, make=lambda x: (x,), data=X, **options):
    region_oracle.agree(function, lambda: make(data.copy()), **options)


@ab.fuse
def nearest(lat, lon):
    """The least distance."""
    return np.sqrt((lat - 30) ** 2 + (lon - 90) ** 2).min()


def test_a_region_runs_on_the_device_that_is_named(device, counted):
    with ab.on(device):
        assert_same_bits(nearest(X, X[::-1]), nearest.__wrapped__(X, X[::-1]))
    assert counted.launches[device]


def test_an_expression_is_one_region_and_is_explained_by_its_source(counted):
    assert type(nearest(X, X[::-1])) is np.float64
    assert counted.launches == {"cpu": 1} and ".min()" in ab.explain(nearest)


def test_nothing_is_copied():
    x, scaled = np.ones((2, 2**18)), ab.fuse(lambda x, y: {"result": x * y[::-1] + 1})
    for function, most in ((nearest, 0.1), (scaled, 1.2)):
        function(*x)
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


@pytest.mark.parametrize("data", [X[0, :1], X, LARGE], ids=np.size)
def test_it_compiles_at_any_size(data):
    with ab.on("auto"):
        agree(nearest.__wrapped__, lambda x: (x, x), data, launches=True)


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
    assert_same_bits(model.weights, X * 2)


def test_an_array_that_escapes_keeps_its_values():
    kept, x = [], X.copy()
    result = ab.fuse(lambda x: kept.append((y := x + 1) * x) or y)(x)
    x[:], result[:] = 0, 0
    assert_same_bits(kept[0], (X + 1) * X)


def ramp(n):
    return np.arange(n) * ones(n)


def test_arrays_that_it_makes_are_numpys():
    def made(x):
        assert isinstance(x, np.ndarray) and np.isscalar(x[0, 0]) and not np.isscalar(x)
        return np.zeros(x.shape) + np.asarray(x) + ramp(8)

    agree(made, launches=True)


def test_a_loop_over_elements():
    def running(x):
        for i in range(1, 8):
            x[0, i] = x[0, i - 1] * 0.5 + x[1, -i]

    agree(running, launches=True)


def test_globals_are_written_and_numpys_seeds_kept():
    def draws(x):
        global calls
        calls += 1
        return np.zeros(8) + x * np.random.default_rng(5).standard_normal(8)

    before = calls
    ab.fuse(draws)(X)
    assert calls == before + 1
    agree(draws)
    agree(lambda x: np.random.default_rng(5).shuffle(x))


def test_abreasts_arrays_as_arguments_give_them_as_results():
    result = nearest(ab.asarray(X), x := X.copy())
    x[:] = 0
    assert isinstance(result, ab.Array)
    assert result == nearest.__wrapped__(X, X)


def test_what_abreast_lacks_runs_on_numpy():
    agree(lambda x: np.unwrap(x * 9) + 1)
    agree(lambda x: np.fill_diagonal(x, 7) or np.add.at(x, [0, 0], 1) or x.partition(2))


def test_scipys_functions_are_fused():
    special = pytest.importorskip("scipy.special")

    def function(x):
        return special.erf(x) + special.erfc(x / 2) * special.ndtr(-9 * x) + special.expit(x)

    agree(function, rtol=1e-14, launches=True)


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (np.ma.masked_array([1.0, 2.0], [True, False]), "masked"),
        (np.array([1, 2**70], object), "object"),
        (np.array(["a", "b"]), "<U1"),
        (np.array([1, 2], "timedelta64[s]"), "timedelta64"),
    ],
)
def test_other_data_is_never_misread(data, name):
    agree(lambda x: x + x, lambda _: (copy.copy(data),))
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


def recurrence(x):
    for t in range(1, len(x)):
        x[t] = np.tanh(0.2 * x[t] + 0.8 * x[t - 1] ** 2)
        x[t, ::2] += x[t - 1].max()


def test_a_long_loop_of_small_steps():
    agree(recurrence, data=LARGE, rtol=1e-12, launches=True)


def rows(x):
    doubled = x * 2
    return np.array([doubled[t] + 1 for t in range(len(x))])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.exp(x @ x[0]) @ x,
        lambda x: np.sin(x[:, 1]).std(),
        lambda x: abs(x[0, :, None] - x[1]).max(),
        lambda x: (2 * x.reshape(-1, 16)) @ x[0, :16],
        lambda x: (2 * x.reshape(-1, 16).T) @ x.reshape(-1, 16)[:, 0],
        rows,
    ],
)
def test_products_and_reductions_differ_at_most_in_their_last_bits(function):
    agree(function, data=LARGE, rtol=1e-11)


def test_abreasts_draws_come_back_as_numpys():
    mean = ab.fuse(lambda n: ab.random.default_rng(0).random(n).mean())(10**5)
    assert type(mean) is np.float64 and mean == pytest.approx(0.5, rel=0.01)


def exp_after_small_steps(x):
    recurrence(x)
    return np.exp(x)


def exp_if_first(x):
    return np.exp(x) if x[0, 0] else x


def exp_of_a_share(x, share=1.0):
    return np.exp(x[: int(share * len(x))])


@pytest.mark.parametrize(
    ("function", "other_call"),
    [
        (exp_after_small_steps, lambda fused: fused(LARGE.copy())),
        (exp_if_first, lambda fused: fused(np.zeros_like(LARGE))),
        (exp_of_a_share, lambda fused: fused(LARGE, 0.01)),
        (exp_of_a_share, lambda fused: fused(share=0.01, x=LARGE)),
    ],
)
def test_a_calls_bits_do_not_depend_on_earlier_calls(function, other_call, numpy_may_run):
    with ab.on("auto"):
        first = (fused := ab.fuse(function))(LARGE.copy())
        other_call(fused)
        assert_same_bits(fused(LARGE.copy()), first)


def test_keywords_and_defaults():
    def affine(x, /, scale=2, *more, offset=0.5, **others):
        return x * scale + offset, more, others

    fused = ab.fuse(affine)
    for more, named in [((), {}), ((3, 4), {}), ((), {"offset": 1}), ((), {"scale": 1, "x": 2})]:
        found, expected = fused(X, *more, **named), affine(X, *more, **named)
        assert_same_bits(found[0], expected[0])
        assert found[1:] == expected[1:]
    agree(affine, lambda x: (), raises=TypeError)


def test_a_fused_function_calls_another(counted):
    inner = ab.fuse(lambda x: float((x * 2).sum()))
    outer = ab.fuse(lambda x: [inner(x) for _ in range(2)])
    assert outer(X) == [pytest.approx(2 * X.sum(), rel=1e-14)] * 2 and counted.launches


def test_a_product_does_not_show_whether_its_matrix_was_computed():
    matrix, vector = ab.asarray(LARGE.reshape(-1, 16)) * 2, LARGE[0, :16]
    first = (matrix @ vector).numpy()
    ab.evaluate(matrix)
    assert_same_bits((matrix @ vector).numpy(), first)


def test_too_many_new_axes_are_refused():
    with pytest.raises(IndexError):
        ab.zeros(3)[(None,) * 64]
