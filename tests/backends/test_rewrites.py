"""Expressions that a vendor's compiler is tempted to rewrite into something almost the same."""

import itertools
import runpy

import numpy as np
import pytest
from oracle import agrees, edges, pairs


def function_of(tmp_path, expressions):
    path = tmp_path / "expressions.py"
    path.write_text(f"def f(x, y): return {', '.join(expressions)}")
    return runpy.run_path(str(path), {"np": np})["f"]


@pytest.mark.parametrize("kind", ["float32", "float64"])
@pytest.mark.parametrize("compare", ["<", "<=", ">", ">=", "==", "!="])
def test_a_choice_between_zeros_or_nans(device, kind, compare, tmp_path):
    others = [f"np.{kind}({y})" for y in ("0.0", "-0.0", "2.5", "y", "y > 1")]
    choices = [
        f"({a} if x {compare} {y} else {b})"
        for y in others
        for a, b in (("x", y), (y, "x"), ("-x", "x"), ("x", f"-{y}"))
    ]
    values = np.array([0.0, -0.0, 2.5, -1.0, np.inf, np.nan], kind)
    agrees(function_of(tmp_path, choices), *pairs(values, values))


@pytest.mark.parametrize("kind", ["int8", "uint8", "int16", "uint16", "int32"])
def test_narrow_integers_wrap_before_they_are_widened(device, kind, tmp_path):
    one = f"np.{kind}(1)"
    wrapped = ["-x", "abs(x)", "(y - y - x)", f"(x * -{one})", f"(~x + {one})", f"(x // -{one})"]
    wrapped += ["np.int16(-np.int64(x))", "(x + y)", "(x * y)", "(x << 1)"]
    uses = ["np.int64({})", "np.float32({})", "{} > y", "{} // y", "{} >> 1"]
    expressions = [use.format(each) for use, each in itertools.product(uses, wrapped)]
    agrees(function_of(tmp_path, expressions), *pairs(edges(kind), edges(kind)[[0, 2, -1]]))


@pytest.mark.parametrize("kind", [np.int8, np.int16])
def test_a_clamped_integer_equals_its_limit_only_there(device, kind):
    def settle(x, laps):
        for _ in range(laps):
            x = min(kind(laps) % x, kind(0))
        return x

    agrees(settle, *pairs(np.arange(-99, 9, dtype=kind), np.arange(7)))
