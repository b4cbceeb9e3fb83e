"""Where the user acts on floating-point errors, they come from NumPy, at their own line."""

import contextlib
import functools
import warnings

import numpy as np
import pytest

import abreast as ab

CASES = """
    1 / x | x / x | np.log(x) | xp.sqrt(x - 1) | x * x | x ** 2 | x ** -1.0 | np.exp(-x) | i // i
    i % 0 | x.sum() | np.prod(x) | x.mean() | x.var() | np.cumsum(x) | x @ x | np.dot(x, x)
    np.linalg.norm(x) | np.add.reduce(x) | np.multiply.outer(x, x) | np.diff(x * [1, -1, 1])
    x.astype("f4") | x.astype(int) | xp.asarray(x, "f4") | i.__setitem__(slice(None), x)
    x.__itruediv__(0) | np.multiply(x, 2, out=x) | np.copyto(i, x, "unsafe") | i[1] * i[1]
    x[1] / x[0] | i.astype("f4") > 1e300 | np.round(x, 5) | np.median(x[1:]) | np.nanmean(x)
    np.where(x > 0, i.astype("f4"), 1e300) | xp.logspace(1, 400, 3) | np.average(x, weights=x)
    i * i | x > 1 | np.sort(x) | x[i % 2] | x.max() | np.concatenate([x, x], dtype="f4")
    np.histogram(i, 2)[0] | np.unique(x) | np.interp(x, [0, 1], [0, 1]) | np.pad(x, 1) | np.tril(x)
"""


def outcome(case, xp, setting):
    names = {"x": xp.asarray([0, 1.5e308, 1.5e308]), "i": xp.asarray([0, 2**62, 3])}
    with setting():
        try:
            result = eval(case, names | {"np": np, "xp": xp})
        except (FloatingPointError, RuntimeWarning) as error:
            result = repr(error)
    return [np.array(x) for x in (result, *names.values())]


@pytest.mark.parametrize(
    "setting", [lambda: np.errstate(all="raise"), lambda: warnings.catch_warnings(action="error")]
)
@pytest.mark.parametrize("case", [x.strip() for x in CASES.strip().replace("\n", "|").split("|")])
def test_the_error_and_the_state_that_it_leaves_are_numpys(case, setting):
    np.testing.assert_equal(outcome(case, ab, setting), outcome(case, np, setting))


@pytest.mark.parametrize("size", [3, 600_000])
def test_only_operations_inside_the_block_raise(device, size, counted):
    x = ab.zeros(size)
    earlier = 1 / x
    with np.errstate(divide="raise"):
        assert earlier[0].item() == np.inf
        with pytest.raises(FloatingPointError, match="divide by zero"):
            1 / x
    counted.reset()
    assert (1 / x).numpy().min() == np.inf
    assert counted.launches[device] and not counted.fallbacks


def test_call_log_and_print(capfd):
    heard = []

    class Log:
        write = heard.append

    for action, callback in [("call", lambda kind, _: heard.append(kind)), ("log", Log())]:
        with np.errstate(all=action, call=callback):
            ab.log(ab.zeros(2))
    with np.errstate(all="print"):
        ab.log(ab.zeros(2))
    assert len(heard) == 2 and all("divide by zero" in x for x in (*heard, capfd.readouterr().err))


def test_a_filter_for_the_users_module_sees_the_warning():
    with warnings.catch_warnings(), pytest.raises(RuntimeWarning):
        warnings.filterwarnings("error", module=__name__)
        1 / ab.zeros(2)


def test_a_seed_keeps_its_draws():
    def draws(setting):
        with setting:
            rng = ab.random.default_rng(1)
            return [rng.normal(1, 2, 9).tolist(), rng.normal(0, 1e-310, 9).tolist()]

    assert draws(np.errstate(all="raise")) == draws(contextlib.nullcontext())


@ab.kernel
def apply(function, xs):
    function(xs[0])


WAYS = {
    "map": lambda f, xs: ab.map(f, xs).numpy(),
    "fromiter": lambda f, xs: ab.fromiter(f(x) for x in xs).numpy(),
    "reduce": lambda f, xs: ab.reduce(lambda t, x: f(x), xs, 0).numpy(),
    "kernel": lambda f, xs: apply[1, 1](f, xs),
}
ELEMENTS = [
    (lambda x: 1 / x, np.float32([0, 1, np.nan, np.inf, 1e-45])),
    (lambda x: np.log(x) - x, np.array([0, -1, 2, np.inf])),
    (lambda x: np.exp(x), np.array([1000, np.inf, 0])),
    (lambda x: x**-1.0, np.array([0, 1e-320, 2])),
    (lambda x: 7 % x + 124, np.int8([0, 1, 8])),
    (lambda x: np.multiply(x, x), np.int8([100])),
    (lambda x: x * x - 2, np.uint64([0, 2, 2**32])),
    (lambda x: x + x, np.int64([2**62, -(2**62)])),
]


def error_of(compute, *args):
    try:
        compute(*args)
    except (FloatingPointError, RuntimeWarning) as error:
        return type(error), str(error).partition(" encountered")[0]


@pytest.mark.parametrize(("function", "values"), ELEMENTS)
def test_a_device_function_raises_them_too(device, function, values):
    with np.errstate(all="raise", under="ignore"):
        for i, value in enumerate(values):
            assert error_of(WAYS["map"], function, values[i : i + 1]) == error_of(function, value)


@pytest.mark.parametrize("way", WAYS)
def test_each_way_in_follows_the_settings_at_its_line(way):
    run = functools.partial(error_of, WAYS[way], lambda x: 1 / x, np.zeros(1))
    with warnings.catch_warnings(), ab.on("cpu"):
        warnings.simplefilter("error")
        assert run() == (RuntimeWarning, "divide by zero")
        with np.errstate(divide="ignore"):
            assert run() is None
