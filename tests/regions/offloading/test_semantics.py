"""Effects, scopes, frames and decorators are those of the original code."""

import asyncio
import enum
import functools
import inspect
import pickle
import sys
import threading
import traceback

import numpy as np
import pytest
from regions.offloading.cases import compare, compiles, stays

import abreast as ab

NUMBERS = [*range(1, 9)]


@pytest.fixture(autouse=True)
def cpu():
    with ab.on("cpu"):
        yield


def effects(log):
    class Loud(int):
        def __add__(self, other):
            log.append("add")
            return 0

    class Listed(list):
        def __iter__(self):
            log.append("iter")
            return iter([5])

    class Gauge:
        level = enum.IntEnum("Level", "low").low

        @property
        def rate(self):
            log.append("rate")
            return len(log)

        def __getattr__(self, name):
            log.append(name)
            return 1

    def note(x):
        log.append(x)
        return x

    gauge, loud, shared, grows = Gauge(), Loud(1), iter(NUMBERS), [1, 2]
    return [
        [note(x) for x in NUMBERS],
        [x * gauge.rate for x in NUMBERS],
        [x * gauge.other for x in NUMBERS],
        [x for x in NUMBERS for _ in range(gauge.rate % 2)],
        [gauge.level for _ in NUMBERS],
        [x + 1 for x in [loud, loud]],
        [loud + x for x in NUMBERS],
        [x for x in Listed([1])],
        [(last := x) for x in NUMBERS] + [last],
        any(x > 2 for x in shared),
        [a * b for a, b in zip(shared, (1, 2))],
        sum(x for x in shared),
        [grows.append(x) or x for x in grows if len(grows) < 9],
        min((x for x in NUMBERS), key=note),
        [x * 2 for x in "ab"],
    ]


def test_what_cannot_compile_has_its_effects_once():
    plain, offloaded = [], []
    assert repr(ab.offload(effects)(offloaded)) == repr(effects(plain))
    assert offloaded == plain


def test_operands_are_evaluated_once_and_in_order():
    def function():
        log = []

        def given(x):
            log.append(x)
            return x

        return sum((x + 1 for x in given(NUMBERS)), given(10)), log

    compiles(function)


def test_shadowed_builtins_are_respected():
    def consumers(sum=lambda items: ("mine", type(items), *items)):
        return sum(x for x in NUMBERS), sum([x for x in NUMBERS])

    def sources(zip=lambda *given: [(1, 2)], map=lambda f, xs: [7]):
        return [a + b for a, b in zip(NUMBERS, reversed(NUMBERS))], list(map(abs, NUMBERS))

    def bodies(abs=lambda x: x + 100, range=lambda n: (n, n)):
        return [abs(x) for x in NUMBERS], [y for x in NUMBERS for y in range(3)]

    stays(consumers)
    stays(sources)
    compare(bodies)


def test_scopes_and_frames_are_unchanged():
    def function(x):
        class Table:
            scale, xs = 100, NUMBERS
            doubled = tuple([2 * x for x in xs])

        def caller(items):
            return sys._getframe(1).f_code.co_name

        max = caller
        return Table.doubled, [x for x in NUMBERS], x, max(y for y in NUMBERS), sorted(locals())

    compare(function, 5)


@pytest.mark.parametrize(
    "function",
    [
        lambda: [1 // (x - 3) for x in NUMBERS],
        lambda: sum(1 // (x - 3) for x in NUMBERS),
        lambda: min(x for x in NUMBERS if x > 9),
        lambda: bytes([-x for x in NUMBERS]),
        lambda: [x for x in zip(NUMBERS, 5)],
        lambda: [x for x in 5],
        lambda: list(map(abs, 5)),
    ],
)
def test_tracebacks_are_unchanged(function):
    def trace(call):
        with pytest.raises(Exception) as caught:
            call()
        return traceback.format_exception(caught.value)

    assert trace(ab.offload(function)) == trace(function)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


class Base:
    def gain(self):
        return 2


class Model(Base):
    __scale = 3

    @ab.offload
    def method(self, xs: list, /, *, bias=1) -> list:
        """Documented."""
        gain = super().gain()
        return [gain * self.__scale * x + bias for x in xs]

    @ab.offload
    @staticmethod
    def static(xs):
        return [-x for x in xs]

    @ab.offload
    @property
    def total(self):
        return sum(x for x in NUMBERS)


@ab.offload
@functools.cache
@logged
def decorated(n):
    return sum(x * x for x in range(n))


@ab.offload
def generator(xs):
    yield [x + 1 for x in (yield)]


@ab.offload
async def coroutine(xs):
    return sum(x for x in await asyncio.sleep(0, xs))


def sent(running, value):
    next(running)
    return running.send(value)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: Model().method([1, 2]), [7, 13]),
        (lambda: Model.static([1]), [-1]),
        (lambda: Model().total, 36),
        (lambda: decorated(4), 14),
        (lambda: sent(generator([]), [1]), [2]),
        (lambda: asyncio.run(coroutine([1, 2])), 3),
    ],
)
def test_every_kind_of_function(counted, call, expected):
    assert call() == expected and counted.launches and not counted.fallbacks


def test_a_function_keeps_its_looks():
    method = Model.method
    assert pickle.loads(pickle.dumps(method)) is method and method.__doc__ == "Documented."
    assert str(inspect.signature(method)) == "(self, xs: list, /, *, bias=1) -> list"
    assert inspect.getsource(method).startswith("    @ab.offload\n    def method")
    assert inspect.iscoroutinefunction(coroutine) and inspect.isgeneratorfunction(generator)


def test_an_offloaded_function_can_be_a_helper_or_a_device_function():
    @ab.offload
    def triangle(n):
        return sum(k for k in range(n)) + sum(1 for _ in range(2))

    compiles(lambda: [triangle(n) for n in NUMBERS])
    assert ab.map(triangle, [4]).tolist() == [8]


def test_a_switchable_helper_is_the_one_selected():
    rate = ab.switchable(lambda x: x + 1)
    rate.add("double", lambda x: 2 * x)
    for name in ("default", "double"):
        rate.select(name)
        compiles(lambda: [rate(x) for x in NUMBERS])


def test_threads_and_recursion_share_a_site():
    @ab.offload
    def nest(n):
        return sum((x * n for x in range(50)), nest(n - 1) if n else 0)

    def work(n):
        with ab.on("cpu"):
            results[n] = [nest(n) for _ in range(10)]

    results, threads = {}, [threading.Thread(target=work, args=[n]) for n in range(6)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert results == {n: [1225 * n * (n + 1) // 2] * 10 for n in range(6)}


def test_a_function_without_source_warns_once_and_runs():
    exec("def f(xs):\n    ys = [x + 1 for x in xs]\n    return ys", scope := {})
    with pytest.warns(RuntimeWarning, match="cannot find the source of f") as given:
        functions = [ab.offload(scope["f"]) for _ in range(2)]
    assert len(given) == 1 and functions[1]([1]) == [2]


def test_explain_says_where_each_site_ran_or_why_not():
    def ordered(x):
        return sorted((x, 1))[0]

    @ab.offload
    def function(xs):
        return [x + 1 for x in xs], [ordered(x) for x in xs], [f"{x}" for x in xs]

    assert "has not run" in ab.explain(function)
    function(np.arange(3))
    text, line = ab.explain(function), ordered.__code__.co_firstlineno + 1
    assert "cpu: 1 call" in text and "it has an f-string" in text
    assert f"sorted() is not known to give the same result on a device (line {line})" in text
    with pytest.raises(ab.ConfigError, match="cannot be offloaded"):
        ab.offload(3)


def test_a_consumers_other_arguments_may_raise_or_change_the_source():
    def total(xs, starts):
        return sum([x for x in xs], starts["a"])

    def shrinking():
        xs = [*range(101)]
        return sum((x for x in xs), xs.pop())

    offloaded = ab.offload(total)
    with pytest.raises(KeyError):
        offloaded(NUMBERS, {})
    assert offloaded(iter([5]), {"a": 0}) == 5
    stays(shrinking)


def test_a_branch_that_only_the_first_item_takes_keeps_the_site_in_python():
    class Relative:
        base = 1.0

        def of(self, x):
            if self.base is not None:
                return x - self.base
            self.base = x
            return -1.0

    relative = Relative()
    stays(lambda: [relative.of(x) for x in NUMBERS])


def test_recursion_goes_as_deep():
    @ab.offload
    def depth(tree):
        return 1 + sum(depth(child) for child in tree)

    assert depth(functools.reduce(lambda tree, _: [tree], range(400), [])) == 401


def test_functions_of_arrays_are_left_to_numpy():
    def sums(rows):
        return [
            [row @ row for row in rows],
            [row.sum() for row in rows],
            [np.linalg.norm(row) for row in rows],
            [(row * 2)[0] for row in rows],
            [np.linalg.det(row.reshape(20, 20)) for row in rows],
        ]

    rows, before = np.random.default_rng(0).random((50, 400)), ab.stats().launches.total()
    compare(sums, rows)
    assert ab.stats().launches.total() == before
