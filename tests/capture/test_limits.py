"""Up to the limits that the manual states a function compiles, and past them it is refused."""

import runpy

import pytest

import abreast as ab


def chain(depth, call):
    links = [f"def f{i + 1}(x): return {call.replace('g', f'f{i}')}" for i in range(depth)]
    return "\n".join(["def f0(x): return x + 1", *links, f"f = f{depth}"])


def branches(count):
    cases = [f"    elif x < {i}: return x * {i}" for i in range(count)]
    return "\n".join(["def f(x):", "    if x < 0: return 0", *cases, "    return x"])


def terms(count):
    return "def f(x): return " + " + ".join(f"x * {i}" for i in range(count))


@pytest.fixture
def function(request, tmp_path):
    (tmp_path / "large.py").write_text(request.param)
    return runpy.run_path(str(tmp_path / "large.py"))["f"]


@pytest.mark.parametrize(
    "function", [chain(60, "g(x) * 1"), branches(100), terms(200)], indirect=True, ids=len
)
def test_within_the_limits(function):
    with ab.on("cpu"):
        assert ab.map(function, [3, 500]).tolist() == [function(3), function(500)]


@pytest.mark.parametrize(
    "function",
    [chain(200, "g(x) * 1"), chain(40, "g(g(x))"), branches(800), terms(700)],
    indirect=True,
    ids=len,
)
def test_past_the_limits(function):
    with pytest.raises(ab.UnsupportedError, match=r"too deeply|over 10,000"):
        ab.map(function, [3])
