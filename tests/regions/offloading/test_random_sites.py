"""Random comprehensions on awkward inputs, against CPython. PROGRAM_SEEDS=a:b picks others."""

import math
import os
import random
import runpy

import numpy as np
import pytest
from regions.offloading.cases import compare

import abreast as ab

SEEDS = range(*map(int, os.environ.get("PROGRAM_SEEDS", "0:18").split(":")))
DEVICES = [x.name for x in ab.devices()] if "PROGRAM_SEEDS" in os.environ else ["cpu"]
EDGES = {
    int: [0, -1, 2**31, 2**53 + 1, 2**63 - 1, -(2**63), 2**64, True],
    float: [0.0, -0.0, 1e-320, 1e308, math.inf, math.nan, 3],
}
FORMS = {
    int: [
        *(f"({{i}} {op} {{i}})" for op in "+-*&|^"),
        *("({i} // ({i} | 1))", "({i} % 7)", "({i} << 3)", "({i} >> 2)", "-{i}", "~{i}"),
        *("abs({i})", "round({f})", "int({f})", "math.floor({f})", "divmod({i}, -5)[1]"),
        *("({i} * {i} * 6364136223846793005 % M)", "({i} * 2654435761 * {i} & 0xFFFFFFFF)"),
        *("pow({i}, 5, 97)", "math.gcd({i}, {i})", "math.isqrt(abs({i}))", "T[{i} % 3]", "{b}"),
        *("sum(k * {i} for k in range({i} % 4))", "steps({i} % 50)", "({i} if {b} else {i})"),
    ],
    float: [
        *(f"({{f}} {op} {{n}})" for op in "+-*"),
        *("({n} / (abs({n}) + 1))", "({f} % 1.5)", "({f} // 0.3)", "({f} ** 2)", "float({i})"),
        *("math.sin({n})", "math.sqrt(abs({n}))", "math.log(abs({n}) + 1)", "math.tanh({f})"),
        *("max({f}, {n})", "min({n}, {f}, 1)", "({f} if {b} else {n})", "({f} or {n})"),
        *("sum({f} / k for k in range(1, {i} % 5))", "round({f}, 1)", "math.copysign(1, {f})"),
    ],
    bool: ["({n} < {n})", "({n} == {n})", "(not {n})", "({b} and {b})", "({n} in (0, 1.0, 2))"],
}
CONSUMERS = ["[{}]"] * 5 + [f"{name}({{}})" for name in "sum min max any all sorted tuple".split()]
CONSUMERS += ["sum([{}])", "np.array([{}])", "np.fromiter(({}), float)"]
PRELUDE = """import math, numpy as np
T, M = [3, -4, 5], 1_000_000_007
def steps(n):
    count = 0
    while n > 1:
        n, count = n // 2 if n % 2 == 0 else 3 * n + 1, count + 1
    return count
"""


class Expression:
    def __init__(self, rng, depth):
        self.rng, self.depth = rng, depth

    def __getitem__(self, letter):
        rng = self.rng
        kind = {"i": int, "f": float, "b": bool, "n": rng.choice([int, float])}[letter]
        if kind is not bool and (self.depth <= 0 or rng.random() < 0.15):
            return rng.choice(["i", "i", "j", "3"] if kind is int else ["x", "x", "0.1"])
        forms = FORMS[kind] if self.depth > 0 else FORMS[bool][:2]
        return rng.choice(forms).format_map(Expression(rng, self.depth - 1))


def site(rng):
    parts = Expression(rng, 3)
    element = rng.choice(["{n}"] * 5 + ["{b}", "({n}, {b})"]).format_map(parts)
    inner = rng.choice(["(2,)", "range(2)", "range(i % 3)"])
    test = rng.choice(["", "", " if {b}"]).format_map(Expression(rng, 2))
    return rng.choice(CONSUMERS).format(
        f"{element} for i, x in zip(ints, floats) for j in {inner}{test}"
    )


def inputs(rng, is_awkward):
    count = rng.choice([0, 1, 40, 300]) if is_awkward else 40
    ints = [rng.randint(-60, 60) for _ in range(count)]
    floats = [rng.uniform(-9, 9) for _ in range(count)]
    if is_awkward and count:
        for numbers, kind in rng.sample([(ints, int), (floats, float)], rng.randint(1, 2)):
            numbers[rng.randrange(count)] = rng.choice(EDGES[kind])
        with np.errstate(all="ignore"):
            floats = rng.choice([list, tuple, np.array, np.float32])(floats)
    elif is_awkward is None:
        ints = np.array(ints, rng.choice([np.int8, np.int32, np.int64]))
    return ints, floats


@pytest.mark.parametrize("device", DEVICES)
def test_random_sites_agree_with_python_and_most_are_compiled(device, tmp_path):
    compiled = []
    for seed in SEEDS:
        rng, path = random.Random(seed), tmp_path / f"site_{seed}.py"
        path.write_text(f"{PRELUDE}def function(ints, floats):\n    return {(text := site(rng))}\n")
        function = runpy.run_path(str(path))["function"]
        for is_awkward in (False, True, True if seed % 4 else None):
            print(seed, text)
            with ab.on(device):
                compiled.append(compare(function, *inputs(rng, is_awkward)))
    assert np.mean(compiled[::3]) > 0.85 and np.mean(compiled) > 0.5
