"""Up to the limits that the manual states a function compiles, and past them it is refused."""

import runpy

import numpy as np
import pytest
from regions.offloading.cases import compiles, stays

import abreast as ab
from abreast import simt
from abreast.frontend.tracing import limits, reflection


def body(*lines):
    return "\n    ".join(["def f(x):", *lines, "return x"])


def chain(depth, call):
    links = [f"def f{i + 1}(x): return {call.replace('g', f'f{i}')}" for i in range(depth)]
    return "\n".join(["def f0(x): return x + 1", *links, f"f = f{depth}"])


def composed(depth):
    step = "def then(g): return lambda x: g(x) + 1"
    return f"{step}\nf = abs\nfor _ in range({depth}): f = then(f)"


def branches(count):
    return body("if x < 0: x = 0", *(f"elif x < {i}: x = {3 * i}" for i in range(count)))


def choices(count):
    return body("x = " + "".join(f"{3 * i} if x == {i} else " for i in range(count)) + "x")


def alternatives(count):
    return body("x = " + " or ".join(f"x // {count - i} * {i}" for i in range(count)))


def terms(count):
    return body("x = " + " + ".join(f"x * {i}" for i in range(count)))


def nest(depth, head):
    return body(*(" " * i + head.format(i) for i in range(depth)), " " * depth + "x += 1")


def sums(depth):
    return body(f"x = {'sum(' * depth}x / 2{' for _ in range(1))' * depth}")


@pytest.fixture
def function(request, tmp_path):
    (tmp_path / "large.py").write_text(request.param)
    with ab.on("cpu"):
        yield runpy.run_path(str(tmp_path / "large.py"))["f"]


@pytest.mark.parametrize(
    "function",
    [
        chain(60, "g(x) * 1"),
        composed(20),
        branches(120),
        choices(12),
        alternatives(12),
        body("x = int(" + " < ".join([*map(str, range(90)), "x", "900"]) + ")"),
        terms(200),
        nest(50, "if x > {}:"),
        nest(19, "for _ in range(1):"),
        body("if x < 0: x = 3 ** 10 ** 12 + pow(3, 10 ** 12) + (1 << 10 ** 15)"),
    ],
    indirect=True,
    ids=len,
)
def test_within_the_limits(function):
    assert ab.map(function, [3, 500]).tolist() == [function(3), function(500)]


@pytest.mark.parametrize("function", [choices(12), alternatives(12)], indirect=True, ids=len)
def test_a_long_chain_is_offloaded(function):
    compiles(lambda: [function(x) for x in range(-2, 15)])


@ab.kernel
def apply(xs, function):
    xs[simt.grid(1)] = function(xs[simt.grid(1)])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (chain(200, "g(x) * 1"), "too deeply"),
        (branches(600), "too deeply"),
        (terms(700), "too deeply"),
        (nest(90, "if x > {}:"), "too deeply"),
        (chain(7, "g(g(x))"), "every call is inlined"),
        (nest(8, "for _ in (1, 2, 3):"), "expressions"),
        (sums(7), "expressions"),
        (body("t = x, x", *["t = t, t"] * 40), "4,096 items"),
        (body("t = x, x", *["t += t"] * 14), "4,096 items"),
        (body("t = (x,) * 10**5"), "4,096 items"),
    ],
    indirect=["function"],
    ids=len,
)
def test_past_the_limits(function, cause, monkeypatch):
    if "deeply" not in cause:
        monkeypatch.setattr(limits, "MAX_CALLS", 100)
        monkeypatch.setattr(limits, "MAX_STEPS", 1000)
    with pytest.raises(ab.UnsupportedError, match=cause):
        ab.map(function, [3])
    with pytest.raises(ab.UnsupportedError, match=cause):
        apply[1, 1](np.array([3]), function)
    stays(lambda: [function(x) for x in (3, 500)])


@pytest.mark.parametrize(
    "function",
    [
        body("print(x)", *["x += 1"] * 400),
        body("print(x)", "y: int = x", *["if x < 0: x = -x", "x += 1"] * 200),
        body("if x < 0: return x", "print(x)", *["x += 1"] * 400),
        body("for _ in range(x):", " print(x)", *[" x += 1"] * 400),
    ],
    indirect=True,
    ids=len,
)
def test_too_long_a_row_of_statements_is_not_traced(function, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STEPS", 1000)
    with pytest.raises(ab.UnsupportedError, match="expressions"):
        ab.map(function, [3])


@pytest.mark.parametrize(
    "function",
    [
        body("if 0:", *[" x += 1"] * 400),
        body("if 1: return x", *["x += 1"] * 400),
        body(*["x = x + x + x + x + x + x if 0 else x"] * 100),
        body(*["x = 0 and x + x + x + x + x + x or x"] * 100),
        body(*["f = lambda: x + x + x + x + x + x"] * 100),
    ],
    indirect=True,
    ids=len,
)
def test_a_dead_branch_does_not_count(function, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STEPS", 1000)
    assert ab.map(function, [3]).tolist() == [3]


@pytest.mark.parametrize("function", [body(*["x = x * 3 % 1001"] * 4)], indirect=True, ids=len)
def test_the_librarys_operations_count(function, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WORK", 200)
    offloaded = ab.offload(lambda: [function(x) for x in range(3)])
    assert offloaded() == [0, 81, 162]
    assert "slow to compile" in ab.explain(offloaded)
    with pytest.raises(ab.UnsupportedError, match="slow to compile"):
        ab.tabulate(function, 3)


@pytest.mark.parametrize("function", [body(*["x = x * 3 + 1"] * 60_000)], indirect=True, ids=len)
def test_a_huge_function_is_refused_unread(function, monkeypatch):
    monkeypatch.delattr(reflection, "definition_of")
    with pytest.raises(ab.UnsupportedError, match="bytecode"):
        ab.map(function, [3])


def test_helpers_and_tuples_that_are_reached_by_countless_ways_are_refused(monkeypatch):
    monkeypatch.setattr(reflection, "_MAX_VISITS", 200)
    function, nested = abs, (1, 2.0)
    for _ in range(40):
        function, nested = (lambda f, g: lambda x: f(x) + g(x))(function, function), (nested,) * 2
    for each in (function, lambda x: x + len(nested[1][1]) + nested[1][1][1][0][0]):
        with pytest.raises(ab.UnsupportedError, match="counting each way"):
            ab.map(each, [3])
